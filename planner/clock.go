package planner

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// clockTest returns an operator that computes a condition on the clock, and the join beneath it that
// has the rows on its left and the clock's value on its right. Both are nil for any other operator.
func clockTest(n rel.Node) (*rel.Map, *rel.Join) {
	test, ok := n.(*rel.Map)
	if !ok || !test.TestsClock || len(test.Defs) != 1 || !isCrossJoin(test.Input) {
		return nil, nil
	}
	join := test.Input.(*rel.Join)
	if !rel.SingleRow(join.Right) || !isStored(join.Right) || rel.Constant(join.Right) || len(rel.Common(test.Columns(), join.Right.Columns())) > 0 {
		return nil, nil
	}
	return test, join
}

// clockTestDelta is the rule for a condition t that rows carry as a column, under a bound b:
//
//	Δt(A, b) = t(ΔA, b) + t(C, b′) − t(C, b),  where C is the rows of A′ for which the two answers differ
//
// Each condition adds only its own crossings, so any number of them cost their sum.
func (b *builder) clockTestDelta(test *rel.Map, join *rel.Join) *delta {
	j, answer := b.startJoining(test, join), test.Defs[0]
	if j.leftDelta != nil {
		rows := b.printer.Join(rel.Inner, b.read(j.leftDelta), b.printer.UnionAll(b.cheaperState(j.right)), nil)
		j.add(j.leftDelta.guard().String(), "Test the changes of "+b.words.sources(j.left)+" against the clock", Weight, b.printer.RowWise(test, rows))
	}

	bound := j.swapped()
	bound.conditions = []*rel.Expr{answer.Expr}
	old, current := bound.beforeAndAfter(answer.Expr)
	near := bound.nearBound()
	crossed := b.printer.Exprs(append(near, rel.Format("(? IS DISTINCT FROM ?)", old, current)))
	answers := "(VALUES (-1, " + b.printer.Expr(old) + "), (1, " + b.printer.Expr(current) + "))"
	arms := rel.Each(b.printer.Arms(j.left), func(arm rel.Select) rel.Select {
		names := []string{Weight, answer.Column.Name}
		return b.printer.Lateral(rel.Inner, b.printer.Where(arm, crossed...), rel.Aliased(answers, b.printer.Alias(), names), names...)
	})
	j.add(j.rightDelta.guard().String(), "Find the rows of "+b.words.sources(j.left)+" that crossed the bound", Weight, arms...).Whole = near == nil

	if near == nil {
		b.describe(b.words.conditions("the condition ", bound.conditions, false)+" on "+b.words.sources(j.left), Whole, boundReadsAll)
	} else {
		b.describe(b.words.conditions("the condition ", bound.conditions, false)+" on "+b.words.sources(j.left), Linear, boundReadsCrossings)
	}
	return j.total()
}

// crossing tells where the condition changes its answer, if it sets a time on the right against a time on the left.
func (j joining) crossing() (rel.Crossing, bool) {
	c, found := rel.FindCrossing(rel.And(j.conditions), func(e *rel.Expr) bool {
		return slices.Contains(j.left.Columns(), e.Column) && rel.IsTime(e.Column)
	})
	return c, found && slices.Contains(j.right.Columns(), c.Column)
}

// zoneSlack covers a time zone's offset and its changes, wherever a date or a local time meets an instant.
const zoneSlack = `CASE WHEN current_setting('TimeZone') IN ('UTC', 'Etc/UTC', 'GMT') THEN interval '0' ELSE interval '2 days' END`

// nearBound returns conditions that an index can serve, and that every row meets whose answer
// the move of the bound changes. There are none if it cannot tell.
func (j joining) nearBound() []*rel.Expr {
	c, found := j.crossing()
	if !found {
		return nil
	}
	j.needIndex(j.right, []*rel.Column{c.Column})
	old, current := j.beforeAndAfter(c.Bound)
	bounds := j.printer.Expr(old) + ", " + j.printer.Expr(current)

	plain := slices.ContainsFunc(rel.And(j.conditions).Args, func(side *rel.Expr) bool { return side.Column == c.Column })
	var slack []string
	if !plain || c.Column.Type.Base != c.Bound.Column.Type.Base {
		slack = append(slack, zoneSlack)
	}
	slack = append(slack, monthSlack(c.Shifts)...)
	end := func(pick, open, sign string, margins []string) string {
		moves := slices.Concat(c.Shifts, rel.Each(margins, func(margin string) string { return sign + " " + margin }))
		return sqltext.Parens(sqltext.Fill(`
			SELECT CASE WHEN num_nulls({bounds}) > 0 THEN '{open}'
			  ELSE {pick}({bounds}) {moves} END`,
			sqltext.Holes{"bounds": bounds, "open": open, "pick": pick, "moves": strings.Join(moves, " ")}))
	}
	return []*rel.Expr{
		rel.Verbatim(c.Column.Name + " >= " + end("least", "-infinity", "-", slack)),
		rel.Verbatim(c.Column.Name + " <= " + end("greatest", "infinity", "+", slices.Concat(slack, c.Spans))),
	}
}

// monthSlack covers the lengths of the months in some shifts.
func monthSlack(shifts []string) (slack []string) {
	for _, shift := range shifts {
		// A month has 28 to 31 days when it is added, and 30 when intervals are compared.
		if strings.Contains(shift, "mon") || strings.Contains(shift, "year") {
			length := "(interval '0' " + shift + ")"
			slack = append(slack, "make_interval(days => 4 + abs(12 * extract(year FROM "+length+") + extract(month FROM "+length+"))::integer)")
		}
	}
	return slack
}
