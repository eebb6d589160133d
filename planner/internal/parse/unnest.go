package parse

import (
	"context"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// Unnest turns subqueries that equalities tie to their outer row into joins, so that a change need not
// evaluate them again. The inner sides of the equalities become the keys of an aggregate or of a LIMIT:
//
//	(SELECT count(*) FROM b WHERE b.k = a.k)   becomes   coalesce(n, 0) over a LEFT JOIN (count(*) AS n by k over b)
//
// The join also computes what no outer row asks for, so it takes only what is safe to.
func Unnest(ctx context.Context, catalog schema.Catalog, query *Query) (err error) {
	defer recoverFailure(&err)
	t := &translator{ctx: ctx, catalog: catalog, query: *query}
	seen := map[rel.Node]bool{}
	var visit func(place *rel.Node)
	visit = func(place *rel.Node) {
		if seen[*place] {
			return
		}
		if apply, ok := (*place).(*rel.Apply); ok && !rel.SingleRow(apply.Input) && !rel.Constant(apply.Body) {
			*place = (&unnesting{translator: t, input: apply.Input, outer: apply.Input.Columns()}).apply(apply)
		}
		seen[*place] = true
		operands := rel.Operands(*place)
		if _, looksUp := (*place).(*rel.Apply); looksUp {
			operands = operands[:1] // A body is evaluated for one row at a time, where a join would compute every key.
		}
		for _, operand := range operands {
			visit(operand)
		}
	}
	visit(&query.Root)
	return nil
}

// unnesting joins the subqueries of one Apply to its input.
type unnesting struct {
	*translator
	input rel.Node
	outer []*rel.Column
	joins []*keyed
}

// keyed is a subquery for all outer rows at once.
type keyed struct {
	// result is computed from rows, for each value of the keys.
	rows, result rel.Node
	keys         []*rel.Column
	// kind and on give each outer row its part of the result.
	kind rel.JoinKind
	on   []*rel.Expr
}

func (u *unnesting) apply(apply *rel.Apply) rel.Node {
	if lookups, ok := apply.Body.(*rel.Map); ok && rel.IsOne(lookups.Input) {
		defs := rel.Each(lookups.Defs, func(def rel.Def) rel.Def { return rel.Def{Column: def.Column, Expr: def.Expr.Rewrite(u.subquery)} })
		left, joined := rel.Split(defs, func(def rel.Def) bool { return def.Expr.Moves() })
		switch node := rel.NewMap(u.joined(), joined...); {
		case len(u.joins) == 0:
			return apply
		case len(left) > 0:
			return rel.NewApply(node, rel.NewMap(rel.One(), left...))
		default:
			return node
		}
	}

	kind, body := rel.Inner, apply.Body
	if join, ok := body.(*rel.Join); ok && join.Kind == rel.Left && rel.IsOne(join.Left) && len(join.Conditions) == 0 {
		kind, body = rel.Left, join.Right
	}
	if values := u.aggregated(body); values != nil {
		return rel.NewMap(u.joined(), rel.Each(body.Columns(), func(column *rel.Column) rel.Def { return rel.Def{Column: column, Expr: values[column]} })...)
	} else if u.joinRows(kind, body) {
		return u.joined()
	}
	return apply
}

// joined makes the joins, once it is known which aggregates each has.
func (u *unnesting) joined() rel.Node {
	node := u.input
	for _, k := range u.joins {
		node = rel.NewJoin(k.kind, node, k.result, k.on)
	}
	return node
}

// subquery returns what stands for a part of an expression once it is joined, or nil.
func (u *unnesting) subquery(e *rel.Expr) *rel.Expr {
	switch {
	case e.Operator == "EXISTS":
		count := u.count()
		if values := u.aggregated(rel.NewGroup(e.Args[0].Query, nil, []rel.Aggregate{count})); values != nil {
			return rel.Format("(? > 0)", values[count.Column])
		}
		return e
	case e.Query == nil || len(e.Args) != 1:
		return nil
	}
	if top, ok := e.Query.(*rel.Top); ok && top.KeepsOne() && u.joinRows(rel.Left, top) {
		return e.Args[0]
	}
	return u.aggregated(e.Query)[e.Args[0].Column]
}

// joinRows joins a LIMIT or a GROUP BY, under any conditions, and tells whether it could.
func (u *unnesting) joinRows(kind rel.JoinKind, body rel.Node) bool {
	var conditions []*rel.Expr
	if filter, ok := body.(*rel.Filter); ok {
		body, conditions = filter.Input, filter.Conditions
	}
	if !rel.AreSafe(conditions) {
		return false
	}
	var k *keyed
	switch n := body.(type) {
	case *rel.Top:
		if _, known := rel.Count(n.Limit); known && n.Offset == nil && len(n.Keys) == 0 {
			if k = u.byKey(n.Input); k != nil {
				k.result = rel.With(&rel.Top{Input: k.rows, Keys: k.keys, Order: n.Order, Ranking: n.Ranking, Limit: n.Limit}, k.rows.Columns())
			}
		}
	case *rel.Group:
		if len(n.Keys) > 0 && u.canGroup(n) {
			if k = u.byKey(n.Input); k != nil {
				k.result = rel.NewGroup(k.rows, rel.Merge(k.keys, n.Keys), n.Aggregates)
			}
		}
	}
	if k != nil {
		k.kind, k.on, u.joins = kind, slices.Concat(k.on, conditions), append(u.joins, k)
	}
	return k != nil
}

func (u *unnesting) canGroup(group *rel.Group) bool {
	return rel.IsSafe(group) && rel.Within(rel.Uses(rel.Exprs(group)...), group.Input.Columns())
}

// aggregated joins expressions over aggregates that have no GROUP BY, and returns the value of each column, or nil.
func (u *unnesting) aggregated(n rel.Node) map[*rel.Column]*rel.Expr {
	if mapped, ok := n.(*rel.Map); ok && !slices.ContainsFunc(rel.Exprs(n), func(e *rel.Expr) bool { return len(e.Subqueries()) > 0 }) {
		values := u.aggregated(mapped.Input)
		for _, def := range mapped.Defs {
			if values != nil {
				values[def.Column] = rel.Cast(substitute(def.Expr, values), def.Column.Type)
			}
		}
		return values
	}
	group, ok := n.(*rel.Group)
	if !ok || len(group.Keys) > 0 || !u.canGroup(group) {
		return nil
	}
	k := u.byKey(group.Input)
	if k == nil {
		return nil
	}
	into, aggregates := u.groupFor(k, group.Aggregates)
	values := map[*rel.Column]*rel.Expr{}
	for _, aggregate := range aggregates {
		own := aggregate.Column
		aggregate.Column = u.query.Names.Column(own.Name, own.Type)
		into.Aggregates = append(into.Aggregates, aggregate)
		rel.With(into, into.Columns(), []*rel.Column{aggregate.Column})
		// Over no rows, all the other aggregates that are safe give NULL.
		if values[own] = rel.Ref(aggregate.Column); aggregate.Function == "count" {
			values[own] = rel.Format("coalesce(?, 0)", values[own])
		}
	}
	return values
}

func substitute(e *rel.Expr, values map[*rel.Column]*rel.Expr) *rel.Expr {
	return e.Rewrite(func(part *rel.Expr) *rel.Expr { return values[part.Column] })
}

// groupFor returns the GROUP BY that is to compute some aggregates, and those in its terms. Subqueries
// that read one table by the same keys share one, if the first reads all the rows that the others do.
func (u *unnesting) groupFor(k *keyed, aggregates []rel.Aggregate) (*rel.Group, []rel.Aggregate) {
	scan, filters := filteredScan(k.rows)
	for _, known := range u.joins {
		group, isGroup := known.result.(*rel.Group)
		first, firstFilters := filteredScan(known.rows)
		if !isGroup || scan == nil || first == nil || scan.Relation != first.Relation || scan.Only != first.Only ||
			slices.ContainsFunc(aggregates, func(a rel.Aggregate) bool { return a.Within != nil }) {
			continue
		}
		columns := map[*rel.Column]*rel.Expr{}
		for i, column := range scan.All {
			columns[column] = rel.Ref(first.All[i])
		}
		moved := func(e *rel.Expr) *rel.Expr { return substitute(e, columns) }
		own := rel.Each(filters, moved)
		if slices.EqualFunc(own, firstFilters, rel.Same) {
			own = nil
		} else if len(firstFilters) > 0 {
			continue
		}
		if slices.EqualFunc(rel.Each(k.on, moved), known.on, rel.Same) {
			return group, rel.Each(aggregates, func(a rel.Aggregate) rel.Aggregate {
				var argument *rel.Expr
				if a.Argument != nil {
					argument = moved(a.Argument)
				}
				if a.Filter != nil {
					return rel.NewAggregate(a.Column, a.Function, a.Distinct, argument, append(slices.Clone(own), moved(a.Filter))...)
				}
				return rel.NewAggregate(a.Column, a.Function, a.Distinct, argument, own...)
			})
		}
	}
	group := rel.NewGroup(k.rows, k.keys, nil)
	k.result, k.kind, u.joins = group, rel.Left, append(u.joins, k)
	return group, aggregates
}

// filteredScan returns the scan, if a node only filters one, and the conditions.
func filteredScan(n rel.Node) (*rel.Scan, []*rel.Expr) {
	if filter, ok := n.(*rel.Filter); ok {
		scan, conditions := filteredScan(filter.Input)
		return scan, slices.Concat(conditions, filter.Conditions)
	}
	scan, _ := n.(*rel.Scan)
	return scan, nil
}

// byKey takes the conditions on the outer row off some rows. It is nil unless all are equalities or about that row
// alone, and also where a lookup is the better rule: it reads a few rows through an index, and has no more to store.
func (u *unnesting) byKey(input rel.Node) *keyed {
	rows, on, untied := untie(input, u.outer)
	if !untied || len(rel.Free(rows)) > 0 || !rel.IsSafe(rows) || !rel.AreSafe(on) || rel.Constant(rows) ||
		rel.FewAgree(rows, rel.Equated(rows, on)) && rel.LargestTable(u.input) <= rel.LargestTable(rows) {
		return nil
	}
	k := &keyed{rows: rows}
	for _, condition := range on {
		if !rel.Within(rel.Uses(condition), u.outer) {
			if condition = u.equate(k, condition); condition == nil {
				return nil
			}
		}
		k.on = append(k.on, condition)
	}
	if len(k.keys) == 0 {
		return nil
	}
	return k
}

// equate adds the key of an equality and returns that in terms of the key, if an outer value equals all rows of one key or none.
func (u *unnesting) equate(k *keyed, condition *rel.Expr) *rel.Expr {
	if condition.Operator != "=" || slices.ContainsFunc(condition.Args, func(side *rel.Expr) bool { return side.Row }) {
		return nil
	}
	inner, outer := condition.Args[0], condition.Args[1]
	if !rel.Within(rel.Uses(outer), u.outer) {
		inner, outer = outer, inner
	}
	if !rel.Within(rel.Uses(outer), u.outer) || !rel.Within(rel.Uses(inner), k.rows.Columns()) {
		return nil
	}
	of, other := u.typeOf(inner), u.typeOf(outer)
	isInteger := func(t schema.Type) bool { return slices.Contains([]string{"int2", "int4", "int8"}, t.Base) }
	alike := of.Base == other.Base && (of.Base != "" || of.Name == other.Name) && of.Collation == other.Collation
	if !of.Sortable || strings.TrimSpace(condition.Text[1]) != of.Equals || !alike && (!isInteger(of) || !isInteger(other)) {
		return nil
	}
	if inner.Column == nil {
		key := u.define("key", inner)
		k.rows, inner = rel.NewMap(k.rows, key), rel.Ref(key.Column)
	}
	k.keys = rel.Merge(k.keys, []*rel.Column{inner.Column})
	return rel.Equal(inner, of.Equals, outer)
}
