package parse

import "github.com/mqtd/mqtd/planner/internal/rel"

// testClocks gives a boolean column to each comparison of a time with the clock, so that the operators
// above see a change only where its answer changes. It takes only comparisons that cannot fail,
// since it takes them from under any CASE or OR that guards them.
func (t *translator) testClocks(node rel.Node, exprs []*rel.Expr) (rel.Node, []*rel.Expr) {
	isClock := func(e *rel.Expr) bool { return e.HasClock() && len(rel.Uses(e)) == 0 }
	exprs = rel.Each(exprs, func(e *rel.Expr) *rel.Expr {
		if !e.HasClock() {
			return e
		}
		return e.Rewrite(func(part *rel.Expr) *rel.Expr {
			if !part.HasClock() {
				return part
			}
			switch crossing, found := rel.FindCrossing(part, isClock); {
			case found && !crossing.Subtracts && part.IsComparison():
				node, part = t.testClock(node, part)
			case found && crossing.Subtracts && part.IsComparison() && rel.IsFiniteClock(crossing.Bound):
				node, part = t.testDistance(node, part, crossing)
			default:
				return nil
			}
			return part
		})
	})
	return node, exprs
}

// testDistance is testClock for a comparison that subtracts, and so may fail on an infinite time. For such
// a time any finite clock gives the same outcome, so that case stays under its guards, with a constant.
func (t *translator) testDistance(node rel.Node, test *rel.Expr, crossing rel.Crossing) (rel.Node, *rel.Expr) {
	tested, answer := t.testClock(node, rel.IfFinite(crossing.Column, test))
	if tested == node {
		return node, test
	}
	timeless := test.Rewrite(func(part *rel.Expr) *rel.Expr {
		if part != crossing.Bound {
			return nil
		}
		return rel.Cast(rel.Verbatim("'epoch'"), t.typeOf(part))
	})
	either := rel.Format("coalesce(?, ?)", answer, timeless)
	either.Whole = true
	return tested, either
}

// testClock computes a condition in a column, if it reads the clock once and otherwise only a node's rows.
func (t *translator) testClock(node rel.Node, test *rel.Expr) (rel.Node, *rel.Expr) {
	clocks := test.Find(func(part *rel.Expr) bool { return part.HasClock() && len(rel.Uses(part)) == 0 })
	used := rel.Uses(test)
	if len(clocks) != 1 || len(used) == 0 || !rel.Within(used, node.Columns()) || len(test.Subqueries()) > 0 || test.HasSet() || rel.SingleRow(node) {
		return node, test
	}
	joined, hoisted := t.hoist(node, []*rel.Expr{test})
	answer := t.define("in_time", hoisted[0])
	if answer.Column.Type.Base != "bool" || hoisted[0].Moves() {
		return node, test
	}
	return rel.With(&rel.Map{Input: joined, Defs: []rel.Def{answer}, TestsClock: true}, node.Columns(), []*rel.Column{answer.Column}), rel.Ref(answer.Column)
}
