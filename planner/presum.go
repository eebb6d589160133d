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
	facts, keys, above := findFacts(group, rel.Uses(operands...))
	if facts == nil {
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
		if function == "count" {
			function = "sum"
		}
		partials, totals = append(partials, partial), append(totals, c.aggregate(function, rel.Ref(partial.Column)))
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

	summed := rel.NewGroup(*facts, keys, partials)
	gone := rel.Without((*facts).Columns(), keys)
	for _, n := range above {
		rel.With(n, rel.Without(n.Columns(), gone), rel.Defined(summed.Defs()))
	}
	*facts = c.chooseForGroup(summed)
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

// findFacts returns the place of the lowest operand of a join that is worth summing, its columns that are
// used other than as operands, and the nodes between it and the group. The place is nil if there is none.
func findFacts(group *rel.Group, operands []*rel.Column) (facts *rel.Node, keys []*rel.Column, above []rel.Node) {
	var passed []rel.Node
	used := group.Keys
	for n := group.Input; ; {
		var next *rel.Node
		switch n := n.(type) {
		case *rel.Filter:
			next = &n.Input
		case *rel.Map:
			if !n.TestsClock {
				next = &n.Input
			}
		case *rel.Join:
			if next = &n.Left; n.Kind == rel.Inner && rel.LargestTable(n.Right) > rel.LargestTable(n.Left) {
				next = &n.Right
			} else if n.Kind == rel.Full {
				next = nil
			}
		}
		if next == nil || !rel.Within(operands, (*next).Columns()) {
			return facts, keys, above
		}
		passed, used = append(passed, n), rel.Merge(used, rel.Uses(rel.Exprs(n)...))
		if join, ok := n.(*rel.Join); ok && !rel.SingleRow(join.Right) && rel.Condenses(*next, rel.Common(used, (*next).Columns())) {
			facts, keys, above = next, rel.Common(used, (*next).Columns()), passed
		}
		n = *next
	}
}
