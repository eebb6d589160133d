package planner

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// presum rewrites a GROUP BY over a join so that the facts are summed by their join keys first, where
// the statistics say that this leaves far fewer rows. A changed dimension row then meets totals, not facts:
//
//	sum(x) by region over facts ⋈ stores   =   sum(s) by region over (sum(x) AS s by store over facts) ⋈ stores
//
// It returns nil if it leaves the group as it is.
func (c chooser) presum(group *rel.Group) rel.Node {
	var operands []*rel.Expr
	for _, aggregate := range group.Aggregates {
		if !addsUp(aggregate) || !rel.AreSafe(aggregate.Operands) {
			return nil
		}
		operands = append(operands, aggregate.Operands...)
	}
	facts := findFacts(group, rel.Uses(operands...))
	if facts.place == nil {
		return nil
	}

	var partials, totals []rel.Aggregate
	var results []rel.Def
	total := func(function string, of rel.Aggregate) *rel.Expr {
		var filters []*rel.Expr
		if of.Filter != nil {
			filters = []*rel.Expr{of.Filter}
		}
		partial := c.aggregate(function, of.Argument, filters...)
		part := rel.Ref(partial.Column)
		if function == "count" {
			if function = "sum"; facts.mayLack && of.Argument == nil {
				part = rel.Format("coalesce(?, 1)", part) // A row with no match counts too.
			}
		}
		partials, totals = append(partials, partial), append(totals, c.aggregate(function, part))
		return rel.Ref(totals[len(totals)-1].Column)
	}
	for _, aggregate := range group.Aggregates {
		var value *rel.Expr
		switch aggregate.Function {
		case "count":
			value = rel.Format("coalesce(?, 0)", total("count", aggregate))
		case "avg":
			value = rel.Format("(? / ?)", total("sum", aggregate), total("count", aggregate))
		default:
			value = total(aggregate.Function, aggregate)
		}
		results = append(results, rel.Def{Column: aggregate.Column, Expr: rel.Cast(value, aggregate.Column.Type)})
	}

	summed := rel.NewGroup(*facts.place, facts.keys, partials)
	gone := rel.Without(summed.Input.Columns(), facts.keys)
	for _, n := range facts.above {
		rel.With(n, rel.Without(n.Columns(), gone), rel.Defined(summed.Defs()))
	}
	*facts.place = c.chooseForGroup(summed)
	return narrowed(c.chooseForGroup(rel.NewGroup(group.Input, group.Keys, totals)), results, group.Columns())
}

func (c chooser) aggregate(function string, argument *rel.Expr, filters ...*rel.Expr) rel.Aggregate {
	aggregate := rel.NewAggregate(nil, function, false, argument, filters...)
	aggregate.Column = c.names.Column(function, c.typeOf(aggregate.Expr))
	return aggregate
}

// addsUp tells whether an aggregate follows exactly from its results over parts. A float would be rounded twice.
func addsUp(aggregate rel.Aggregate) bool {
	of := aggregate.Column.Type.Base
	switch aggregate.Function {
	case "count", "sum":
		return !aggregate.Distinct && !strings.HasPrefix(of, "float")
	case "avg":
		return !aggregate.Distinct && of == "numeric"
	}
	return slices.Contains([]string{"min", "max", "bool_and", "bool_or", "every"}, aggregate.Function)
}

// facts is an operand of a join beneath a GROUP BY.
type facts struct {
	place *rel.Node
	// keys are its columns that are used other than by the aggregates.
	keys []*rel.Column
	// above are the nodes between it and the group.
	above []rel.Node
	// mayLack is set when an outer join gives the group rows that have none of its own.
	mayLack bool
}

// findFacts returns the lowest that has all the aggregates' operands and is worth summing. Its place is nil if there is none.
func findFacts(group *rel.Group, operands []*rel.Column) (found facts) {
	// Any other operand might have a value in a row that an outer join made up.
	onlyColumns := !slices.ContainsFunc(group.Aggregates, func(a rel.Aggregate) bool {
		return a.Filter != nil || a.Argument != nil && a.Argument.Column == nil
	})
	var at facts
	used := group.Keys
	for n := group.Input; ; n = *at.place {
		at.place = nil
		switch n := n.(type) {
		case *rel.Filter:
			at.place = &n.Input
		case *rel.Map:
			if !n.TestsClock {
				at.place = &n.Input
			}
		case *rel.Join:
			if rel.LargestTable(n.Right) > rel.LargestTable(n.Left) && (n.Kind == rel.Inner || n.Kind == rel.Left && onlyColumns) {
				at.place, at.mayLack = &n.Right, at.mayLack || n.Kind == rel.Left
			} else if n.Kind != rel.Full {
				at.place = &n.Left
			}
		}
		if at.place == nil || !rel.Within(operands, (*at.place).Columns()) {
			return found
		}
		used = rel.Merge(used, rel.Uses(rel.Exprs(n)...))
		at.above, at.keys = append(at.above, n), rel.Common(used, (*at.place).Columns())
		if join, ok := n.(*rel.Join); ok && !rel.SingleRow(join.Right) && rel.Condenses(*at.place, at.keys) {
			found = at
		}
	}
}
