package planner

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// partial is an operator in two halves. Each shard runs the lower one, and the upper one combines what they give:
//
//	avg(x) by k   is   sum(s) / sum(n) by k   over   sum(x) AS s, count(x) AS n by k
type partial struct {
	lower rel.Node
	upper func(gathered rel.Node) rel.Node
	// group is the upper half's GROUP BY, if it has one, without its input.
	group *rel.Group
}

// hasOnly tells whether the upper half is a GROUP BY whose keys have one spelling each, and whose aggregates all pass a test.
func (p *partial) hasOnly(test func(rel.Aggregate) bool) bool {
	return p != nil && p.group != nil &&
		areSpelledOneWay(p.group.Keys) &&
		!slices.ContainsFunc(p.group.Aggregates, func(a rel.Aggregate) bool { return !test(a) })
}

// halver cuts operators in two.
type halver struct {
	names  *rel.Names
	typeOf func(*rel.Expr) schema.Type
	// keys are the distribution keys of the operator's input.
	keys []*rel.Column
}

// halve returns nil for an operator that needs all rows of its input in one place.
func (h halver) halve(n rel.Node) *partial {
	switch n := n.(type) {
	case *rel.Group:
		return h.halveGroup(n)
	case *rel.Top:
		if n.Offset != nil || n.Limit == nil || n.Place != nil || len(rel.Inputs(n)) > 1 {
			return nil
		}
		lower, upper := *n, *n
		return &partial{lower: &lower, upper: func(gathered rel.Node) rel.Node {
			upper.Input = gathered
			return &upper
		}}
	}
	return nil
}

// halves collects the two halves of a GROUP BY.
type halves struct {
	halver
	// distinct are the values that the shards group by too, so that each reaches the coordinator once for each shard.
	distinct     []rel.Def
	lower, upper []rel.Aggregate
	// definitions tells how the input computes its columns.
	definitions definitions
}

func (h halver) halveGroup(group *rel.Group) *partial {
	if len(rel.Inputs(group)) > 1 {
		return nil
	}
	g := &halves{halver: h, definitions: definitionsUnder(group.Input)}
	var results []rel.Def
	for _, aggregate := range group.Aggregates {
		value := g.combined(aggregate)
		if value == nil {
			return nil
		}
		results = append(results, rel.Def{Column: aggregate.Column, Expr: rel.Cast(value, aggregate.Column.Type)})
	}
	// One shard may now have a distribution value in several of its groups.
	if len(g.distinct) > 0 && slices.ContainsFunc(g.lower, func(a rel.Aggregate) bool { return a.Distinct }) {
		h.keys = nil
		return h.halveGroup(group)
	}
	// A shard keeps the number of a group's rows in any case. If its result shows that too, it needs no other store.
	if slices.ContainsFunc(g.lower, func(a rel.Aggregate) bool { return a.Function == "count" }) {
		g.call(&g.lower, "count", false, nil)
	}
	lower := rel.NewGroup(rel.NewMap(group.Input, g.distinct...), rel.Merge(group.Keys, rel.Defined(g.distinct)), g.lower)
	return &partial{
		lower: lower,
		upper: func(gathered rel.Node) rel.Node {
			return narrowed(rel.NewGroup(gathered, group.Keys, g.upper), results, group.Columns())
		},
		group: &rel.Group{Keys: group.Keys, Aggregates: g.upper},
	}
}

// combined returns an aggregate as an expression over the upper half, or nil.
func (g *halves) combined(a rel.Aggregate) *rel.Expr {
	if a.Function == "" || a.Within != nil {
		return nil
	}
	var filters []*rel.Expr
	if a.Filter != nil {
		filters = []*rel.Expr{a.Filter}
	}
	twice := func(below, above string, argument *rel.Expr) *rel.Expr {
		return g.call(&g.upper, above, false, g.call(&g.lower, below, a.Distinct, argument, filters...))
	}
	count := func() *rel.Expr { return rel.Format("coalesce(?, 0)", twice("count", "sum", a.Argument)) }
	switch {
	case slices.Contains([]string{"min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or"}, a.Function):
		a.Distinct = false
		return twice(a.Function, a.Function, a.Argument)
	case a.Distinct && !slices.Contains(g.keys, withoutRelabelling(a.Argument).Column):
		return g.call(&g.upper, a.Function, true, g.groupBy(filteredArgument(a)))
	case a.Function == "count":
		return count()
	case a.Function == "sum" && isExact(a.Column.Type):
		return rel.Format("CASE WHEN ? > 0 THEN ? END", count(), twice("sum", "sum", a.Argument))
	case a.Function == "sum" || a.Function == "bit_xor":
		return twice(a.Function, a.Function, a.Argument)
	case a.Function == "avg":
		if !isExact(a.Column.Type) {
			a.Argument = rel.Cast(a.Argument, a.Column.Type)
		}
		return rel.Format("(? / nullif(?, 0))", twice("sum", "sum", a.Argument), count())
	}
	return nil
}

// isExact tells whether the result of a sum or an average is an exact number.
func isExact(of schema.Type) bool { return of.Base == "int8" || of.Base == "numeric" }

// call adds an aggregate to one of the halves, once. An exact sum is the bare total, so that a shard's result can be its only store.
func (g *halves) call(half *[]rel.Aggregate, function string, distinct bool, argument *rel.Expr, filters ...*rel.Expr) *rel.Expr {
	a := rel.NewAggregate(nil, function, distinct, argument, filters...)
	if i := slices.IndexFunc(*half, func(known rel.Aggregate) bool { return rel.Same(known.Expr, a.Expr) }); i >= 0 {
		return rel.Ref((*half)[i].Column)
	}
	a.Column = g.names.Column(function, g.typeOf(a.Expr))
	a.MayGiveZero = function == "sum" && !distinct && isExact(a.Column.Type)
	if a.Column.Type.Base == "numeric" && g.definitions.hasOneScale(argument, g.typeOf) {
		a.Column.Type.EqualMeansIdentical = true
	}
	*half = append(*half, a)
	return rel.Ref(a.Column)
}

func (g *halves) groupBy(value *rel.Expr) *rel.Expr {
	if i := slices.IndexFunc(g.distinct, func(def rel.Def) bool { return rel.Same(def.Expr, value) }); i >= 0 {
		return rel.Ref(g.distinct[i].Column)
	}
	def := rel.Def{Column: g.names.Column("value", g.typeOf(value)), Expr: value}
	g.distinct = append(g.distinct, def)
	return rel.Ref(def.Column)
}
