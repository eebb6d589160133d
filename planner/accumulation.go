package planner

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// accumulation rewrites one GROUP BY as accumulators, with an expression over them for each aggregate.
type accumulation struct {
	chooser
	// insertsOnly is set when no group can be read again.
	insertsOnly bool
	// mayReread is set when an aggregate should not get a branch just to spare its group being read again.
	mayReread bool

	// isPadded is set when padEveryRow has rewritten the input.
	isPadded bool

	// asked are the aggregates as the query has them.
	asked []rel.Aggregate
	keys  []*rel.Column
	// arguments are computed from the input, and from the values that are computed beforehand.
	arguments, beforehand []rel.Def
	branches              []*branch
	// distinct and tallies hold, by argument, what several aggregates may share.
	distinct map[*rel.Column]*rel.Column
	tallies  map[*rel.Column]*tally
	// percentileBranches holds those by their order.
	percentileBranches map[rel.Sort]percentileBranch
	accumulators       []accumulator
	// totals is the GROUP BY that computes the accumulators.
	totals *rel.Group
	// rows counts the group's rows.
	rows *rel.Column
	// takesSingleRows is set when an accumulator cannot take a weight into account.
	takesSingleRows bool
	// rereads are the everyday reasons for which a group is recomputed.
	rereads []string
	// addSums is the step that adds an item of FROM, with the keys and the partials, to the store. The plan's steps from stepsAfter on follow it.
	addSums    func(sums string) string
	stepsAfter int
}

// chooseForGroup returns the group itself if one of its aggregates has no accumulator, or if its totals are too wide.
func (c chooser) chooseForGroup(group *rel.Group) rel.Node { return c.chooseForTotals(group, false) }

func (c chooser) chooseForTotals(group *rel.Group, isPadded bool) rel.Node {
	a := &accumulation{
		chooser: c, isPadded: isPadded, asked: group.Aggregates, keys: group.Keys, insertsOnly: c.request.InsertsOnly,
		distinct: map[*rel.Column]*rel.Column{}, tallies: map[*rel.Column]*tally{}, percentileBranches: map[rel.Sort]percentileBranch{},
	}
	a.mayReread = a.insertsOnly || !sortable(group.Keys) || rel.FewAgree(group.Input, group.Keys) || countBranches(group.Aggregates) > maxBranches ||
		slices.ContainsFunc(group.Aggregates, func(aggregate rel.Aggregate) bool { return aggregate.Function == "" && aggregate.Call != nil })
	if len(group.Aggregates) == 1 && group.Aggregates[0].Function == "" && a.hasBranch(group.Aggregates[0]) {
		if build := a.overDistinct(group.Aggregates[0]); build != nil {
			return build(a.withBranches(group))
		}
		return group
	}

	var each *rel.Column
	if slices.ContainsFunc(group.Aggregates, a.hasBranch) {
		each = a.argument(rel.Verbatim("1"))
	}
	a.rows = a.count(each)
	for _, key := range group.Keys {
		if !key.Type.EqualMeansIdentical {
			a.watchSpelling(key)
		}
	}
	var results []rel.Def
	for _, aggregate := range group.Aggregates {
		value := a.result(aggregate, each)
		if value == nil {
			return group
		}
		results = append(results, rel.Def{Column: aggregate.Column, Expr: value})
	}
	if !a.fits() {
		return group
	}

	a.totals = rel.NewGroup(a.withBranches(group), group.Keys, rel.Each(a.accumulators, func(acc accumulator) rel.Aggregate {
		return rel.Aggregate{Def: acc.Def}
	}))
	c.operators[a.totals] = a
	return narrowed(a.totals, results, group.Columns())
}

// argument returns the column that holds an expression, once.
func (a *accumulation) argument(e *rel.Expr) *rel.Column {
	if known := a.knownArgument(e); known != nil {
		return known
	}
	// A key has its value in the rows of branches too, where an argument must be NULL.
	if e.Column == nil || slices.Contains(a.keys, e.Column) {
		return a.typedArgument("argument", e, a.typeOf(e))
	}
	a.arguments = append(a.arguments, rel.Def{Column: e.Column, Expr: e})
	return e.Column
}

// typedArgument is argument for an expression that needs a column of its own, and whose type is known.
func (a *accumulation) typedArgument(hint string, e *rel.Expr, of schema.Type) *rel.Column {
	if known := a.knownArgument(e); known != nil {
		return known
	}
	def := rel.Def{Column: a.names.Column(hint, of), Expr: e}
	if of.NeedsCast() {
		def.Expr = rel.Cast(e, of)
	}
	a.arguments, a.definitions[def.Column] = append(a.arguments, def), e
	return def.Column
}

func (a *accumulation) knownArgument(e *rel.Expr) *rel.Column {
	if i := slices.IndexFunc(a.arguments, func(def rel.Def) bool { return rel.Same(def.Expr, e) }); i >= 0 {
		return a.arguments[i].Column
	}
	return nil
}
