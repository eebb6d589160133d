package planner

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// What the move of a bound costs.
const (
	boundReadsCrossings = "when its bound moves, the rows between the old bound and the new one are read"
	boundReadsAll       = "when its bound moves, every row is read again; to avoid that, compare a plain column with the bound, as in at > now() - interval '1 day'"
)

// isBound tells whether the left side is one row, such as now() - interval '1 day', that only
// decides which rows of the right side pass.
func (j joining) isBound() bool {
	return j.leftDelta != nil && rel.SingleRow(j.left) && len(j.conditions) > 0 &&
		len(rel.Common(j.columns, j.left.Columns())) == 0 && len(rel.And(j.conditions).Subqueries()) == 0
}

// compared returns, if the condition sets a plain column against the bound, that column and which
// operand the bound is. Only then can an index find the rows between two values of the bound.
func (j joining) compared() (column *rel.Column, bound int) {
	if condition := j.conditions[0]; len(j.conditions) == 1 && condition.IsComparison() {
		for i, side := range condition.Args {
			if other := condition.Args[1-i].Column; other != nil && rel.Within(rel.Uses(side), j.left.Columns()) {
				return other, i
			}
		}
	}
	return nil, 0
}

// crossings adds Δb ⋈ A for a bound b. Rows that pass under both its old and new value cancel
// out, so only those that pass under just one are read.
func (j joining) crossings() {
	old, current := j.beforeAndAfter(rel.And(j.conditions))
	for _, way := range []struct {
		about, weight string
		passes, fails *rel.Expr
	}{{"came within", "1", current, old}, {"left", "-1", old, current}} {
		var arms []rel.Select
		for _, failing := range j.notTrue(way.fails) {
			for _, arm := range j.cheaperState(j.right) {
				arms = append(arms, j.printer.Where(arm, j.printer.Expr(way.passes), j.printer.Expr(failing)))
			}
		}
		j.add(j.leftDelta.guard().String(), "Find the rows of "+j.words.sources(j.right)+" that "+way.about+" the bound", way.weight, arms...).Whole = j.readsAll()
	}
}

// beforeAndAfter gives an expression under the old and the new value of the single row on the left.
func (j joining) beforeAndAfter(e *rel.Expr) (old, current *rel.Expr) {
	under := func(sign string) *rel.Expr {
		return e.Rewrite(func(part *rel.Expr) *rel.Expr {
			if !slices.Contains(j.left.Columns(), part.Column) {
				return nil
			}
			// As a subquery, the value is a parameter that an index can take a range from.
			return rel.Verbatim("(SELECT " + part.Column.Name + " FROM " + j.read(j.leftDelta).From + " WHERE mqtd_weight " + sign + " 0)::" + part.Column.Type.Name)
		})
	}
	return under("<"), under(">")
}

// notTrue lists the separate ways in which the condition can fail on a row that passes it under
// the other value of the bound. For a comparison they are ones that an index can serve.
func (j joining) notTrue(condition *rel.Expr) []*rel.Expr {
	column, bound := j.compared()
	if column == nil {
		return []*rel.Expr{rel.And(append(j.nearBound(), rel.Format("(? IS NOT TRUE)", condition)))}
	}
	j.needIndex(j.right, []*rel.Column{column})
	return []*rel.Expr{rel.Not(condition), rel.Format("(num_nulls(?) = 1)", condition.Args[bound])}
}

// readsAll tells whether a change to a single row on the left means reading all of the right.
func (j joining) readsAll() bool {
	if j.leftDelta == nil || !rel.SingleRow(j.left) || rel.SingleRow(j.right) {
		return false
	}
	if j.isBound() {
		column, _ := j.compared()
		_, near := j.crossing()
		return column == nil && !near
	}
	return len(rel.Equated(j.right, j.conditions)) == 0
}
