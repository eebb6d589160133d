package planner

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// Some aggregates need more than a total: each distinct value, the best few, the one in the middle. Each gets
// a branch, an operator of its own over the same input, whose rows join the group's through a UNION ALL:
//
//	count(*), max(x) by k   =   count(each), only(best) by k   over   (k, 1, NULL) for each row
//	                                                           UNION ALL (k, NULL, x) for each k's first row by x DESC

// branch is such an operator, with the columns that it adds to the union.
type branch struct {
	build  func(input rel.Node) rel.Node
	values []rel.Def
}

// maxBranches bounds the stores of one GROUP BY, each of which costs steps in every merge and a pass in every load.
const maxBranches = 8

// needsMoreThanTotals tells whether an aggregate must have its group read again, unless it has a branch.
func needsMoreThanTotals(aggregate rel.Aggregate) bool {
	return aggregate.Function == "min" || aggregate.Function == "max" || aggregate.Within != nil || aggregate.Function == "" && aggregate.Distinct
}

func countBranches(aggregates []rel.Aggregate) (count int) {
	for i, aggregate := range aggregates {
		shared := slices.ContainsFunc(aggregates[:i], func(earlier rel.Aggregate) bool { return sharesBranch(earlier, aggregate) })
		if needsMoreThanTotals(aggregate) && !shared {
			count++
		}
	}
	return count
}

func (a *accumulation) hasBranch(aggregate rel.Aggregate) bool {
	if needsMoreThanTotals(aggregate) {
		return !a.mayReread
	}
	return aggregate.Distinct
}

// withBranches returns the accumulators' input. In each arm of the union, the other arms' columns are NULL.
func (a *accumulation) withBranches(group *rel.Group) rel.Node {
	computed, _ := rel.Split(a.arguments, func(def rel.Def) bool { return def.Column != def.Expr.Column })
	input := group.Input
	for _, def := range a.beforehand {
		// The server would copy an expression to each mention. A function in FROM it calls once.
		results := []*rel.Column{def.Column}
		input = rel.With(&rel.Expand{Input: input, Call: rel.Format("coalesce(?)", def.Expr), Results: results}, input.Columns(), results)
	}
	input = rel.NewMap(input, computed...)
	if len(a.branches) == 0 {
		return input
	}
	plain := &branch{build: func(input rel.Node) rel.Node { return input }, values: rel.Each(a.arguments, func(def rel.Def) rel.Def {
		return rel.Def{Column: def.Column, Expr: rel.Ref(def.Column)}
	})}
	all := slices.Concat([]*branch{plain}, a.branches)
	columns := rel.Merge(group.Keys, slices.Concat(rel.Each(all, func(each *branch) []*rel.Column { return rel.Defined(each.values) })...))
	return rel.With(&rel.Union{Arms: rel.Each(all, func(each *branch) rel.Arm {
		values := map[*rel.Column]*rel.Expr{}
		for _, column := range columns {
			if values[column] = rel.Null(column.Type); slices.Contains(group.Keys, column) {
				values[column] = rel.Ref(column)
			}
		}
		for _, def := range each.values {
			values[def.Column] = def.Expr
		}
		return rel.Arm{Input: each.build(input), Values: values}
	})}, columns)
}

// addBranch returns the union's column for a value of a branch's rows.
func (a *accumulation) addBranch(hint string, value *rel.Expr, build func(input rel.Node) rel.Node) *rel.Column {
	a.branches = append(a.branches, &branch{build: build})
	return a.addValue(a.branches[len(a.branches)-1], hint, value)
}

// addValue is addBranch for one that is there already.
func (a *accumulation) addValue(to *branch, hint string, value *rel.Expr) *rel.Column {
	def := rel.Def{Column: a.names.Column(hint, a.typeOf(value)), Expr: value}
	to.values, a.definitions[def.Column] = append(to.values, def), value
	return def.Column
}

// once returns the column that holds each distinct value of an argument once for each group.
func (a *accumulation) once(argument *rel.Column) *rel.Column {
	if a.distinct[argument] == nil {
		a.distinct[argument] = a.addBranch("distinct_"+argument.Name, rel.Ref(argument), func(input rel.Node) rel.Node {
			if a.canRecount(input, argument) {
				return recounted(a.valuesOf(input, argument), a.keys, argument)
			}
			return a.chooseForGroup(rel.NewGroup(input, rel.Merge(a.keys, []*rel.Column{argument}), nil))
		})
	}
	return a.distinct[argument]
}

// typesWithOwnMax need no array around them, whose order a new connection would first have to look up.
// They go by their full names, since max would drop a modifier such as that of numeric(8, 2).
var typesWithOwnMax = []string{"smallint", "integer", "bigint", "real", "double precision", "numeric", "date", "timestamp with time zone", "timestamp without time zone"}

// only is the accumulator of a column that has a value in at most one row of a group.
func (a *accumulation) only(column *rel.Column) *rel.Expr {
	// Any type can be in an array but an array, and max never compares a value that it finds alone.
	pick := func(also string) string {
		return "(max(ARRAY[{x}]) FILTER (WHERE " + also + "{x} IS DISTINCT FROM NULL))[1]"
	}
	if strings.HasSuffix(column.Type.Name, "[]") || slices.Contains(typesWithOwnMax, column.Type.Name) {
		pick = func(also string) string { return "max({x}) FILTER (WHERE " + also + "{x} IS NOT NULL)" }
	}
	return rel.Ref(a.add(formula{
		hint: "only", fresh: pick(""), came: pick("mqtd_weight > 0 AND "), went: "bool_or(mqtd_weight < 0 AND {x} IS DISTINCT FROM NULL)",
		merged: "coalesce({came}, CASE WHEN {went} THEN NULL ELSE {old} END)", linear: true,
	}, column, nil))
}

// valuesOf keeps the keys and an argument, of the rows in which that is not NULL.
func (a *accumulation) valuesOf(input rel.Node, argument *rel.Column) rel.Node {
	// The server would parse the other aggregates' arguments, only to drop them.
	if mapped, ok := input.(*rel.Map); ok && !a.insertsOnly && !mapped.TestsClock && rel.Within(rel.Merge(a.keys, []*rel.Column{argument}), mapped.Input.Columns()) {
		input = mapped.Input
	}
	return rel.With(&rel.Filter{Input: input, Conditions: []*rel.Expr{rel.NotNull(argument)}}, a.keys, []*rel.Column{argument})
}

// first is min or max, as the first row in an order.
func (a *accumulation) first(argument *rel.Column, function string) *rel.Expr {
	order := rel.Sort{Column: argument}
	if function == "max" {
		order = order.Reversed()
	}
	return a.only(a.addBranch(argument.Name+"_"+function, rel.Ref(argument), func(input rel.Node) rel.Node {
		return a.chooseForTop(rel.NewFirst(a.valuesOf(input, argument), a.keys, []rel.Sort{order}))
	}))
}

// tally counts each value of an argument in each group.
type tally struct {
	count *rel.Column
	node  rel.Node
}

// tally returns the count's column, and what builds the counts once for all branches that read them.
func (a *accumulation) tally(argument *rel.Column) (*rel.Column, func(input rel.Node) rel.Node) {
	if a.tallies[argument] == nil {
		a.tallies[argument] = &tally{count: a.names.Column("occurrences", bigint)}
	}
	t := a.tallies[argument]
	return t.count, func(input rel.Node) rel.Node {
		if t.node == nil {
			count := rel.NewAggregate(t.count, "count", false, nil)
			t.node = a.chooseForGroup(rel.NewGroup(a.valuesOf(input, argument), rel.Merge(a.keys, []*rel.Column{argument}), []rel.Aggregate{count}))
		}
		return t.node
	}
}

// mode is the first of the counted values, with the commonest first.
func (a *accumulation) mode(order rel.Sort) *rel.Expr {
	count, counts := a.tally(order.Column)
	return a.only(a.addBranch(order.Column.Name+"_mode", rel.Ref(order.Column), func(input rel.Node) rel.Node {
		return a.chooseForTop(rel.NewFirst(counts(input), a.keys, []rel.Sort{rel.Sort{Column: count}.Reversed(), order}))
	}))
}

// overDistinct is for an aggregate such as array_agg(DISTINCT x). It returns what builds the aggregate over
// a store of its distinct operands, so that it is computed again only when those change, and from them alone.
func (a *accumulation) overDistinct(aggregate rel.Aggregate) func(input rel.Node) rel.Node {
	var operands []*rel.Column
	aggregate.Expr = aggregate.Expr.Rewrite(func(part *rel.Expr) *rel.Expr {
		if !slices.Contains(aggregate.Operands, part) || len(rel.Uses(part)) == 0 {
			return nil
		}
		operands = append(operands, a.argument(part))
		return rel.Ref(operands[len(operands)-1])
	})
	if !sortable(operands) || slices.ContainsFunc(aggregate.Operands, func(e *rel.Expr) bool { return a.typeOf(e).NeedsCast() }) {
		return nil
	}
	return func(input rel.Node) rel.Node {
		return rel.NewGroup(a.chooseForGroup(rel.NewGroup(input, rel.Merge(a.keys, operands), nil)), a.keys, []rel.Aggregate{aggregate})
	}
}

// branched returns an aggregate that hasBranch, and does not just count its values once. It is nil if it cannot.
func (a *accumulation) branched(aggregate rel.Aggregate) *rel.Expr {
	if aggregate.Function == "" {
		aggregate.Column = a.names.Column(aggregate.Column.Name, aggregate.Column.Type)
		if build := a.overDistinct(aggregate); build != nil {
			return a.only(a.addBranch(aggregate.Column.Name, rel.Ref(aggregate.Column), build))
		}
		return nil
	}
	x := a.argument(filteredArgument(aggregate))
	switch {
	case aggregate.Within == nil && x.Type.Sortable:
		return a.first(x, aggregate.Function)
	case aggregate.Within == nil:
		return a.extreme(x, aggregate.Function)
	case !x.Type.Sortable:
		return nil
	}
	order := *aggregate.Within
	if order.Column = x; aggregate.Function == "mode" {
		return a.mode(order)
	}
	return a.percentiles(aggregate, order)
}
