package planner

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// maintain is the rule for a GROUP BY whose aggregates are all accumulators. It stores one row
// for each group, and adds the delta's totals to it:
//
//	stored  (north, rows 2, sum 15)
//	delta   +1 (north, 4)   -1 (north, 10)   +1 (east, 1)
//	changes (north, 2, 15) becomes (north, 2, 9);  (east, 1, 1) is new
//
// A group whose totals do not tell its new value, as when its maximum leaves, is stale. It gets a
// change of weight 0, and is then recomputed by key.
func (a *accumulation) maintain(b *builder) {
	group := a.totals
	b.delta(group.Input) // The stores beneath come first.
	// Statistics may change the choice, and a store that counts padding must not be taken for one that does not.
	hint := "totals"
	if a.isPadded {
		hint = "padded_totals"
	}
	s := b.newStore(group, hint, group.Columns(), group.Keys)
	s.onePerKey, s.omitsReplaced = true, s.inResult == nil && b.canMirror(group, group.Keys)

	partials, grouping := rel.Pass(rel.NamesOf(group.Keys)...), rel.GroupBy(rel.NamesOf(group.Keys))
	merged := rel.Select{Tail: "OFFSET 0"}
	for _, key := range group.Keys {
		value := "mqtd_change." + key.Name
		if !key.Type.EqualMeansIdentical {
			value = "coalesce(mqtd_old." + key.Name + ", " + value + ")"
		}
		merged.Items = append(merged.Items, rel.Item{Name: key.Name, SQL: value})
	}
	var doubts []string
	for _, accumulator := range a.accumulators {
		partials = append(partials, accumulator.partials...)
		merged.Items = append(merged.Items, rel.Item{Name: accumulator.Column.Name, SQL: accumulator.Column.Type.Cast("(" + accumulator.merged + ")")})
		if accumulator.stale != "" && !b.request.InsertsOnly {
			doubts = append(doubts, accumulator.stale)
		}
	}
	holes := sqltext.Holes{
		"type": s.changes.Type, "rows": "mqtd_new." + a.rows.Name, "stale": strings.Join(doubts, "\n  OR "),
		"old_values": sqltext.List(qualify("mqtd_old", s.columns)), "new_values": sqltext.List(qualify("mqtd_new", s.columns)),
	}
	var verdicts []string
	if len(group.Keys) == 0 {
		grouping = "HAVING count(*) > 0"
	} else {
		verdicts = append(verdicts, sqltext.Fill(`
			WHEN {rows} <= 0 THEN CASE WHEN mqtd_tid IS NOT NULL THEN
			  ARRAY[ROW(-1, mqtd_tid, false, {old_values})::{type}] END`, holes))
	}
	if len(doubts) > 0 {
		verdicts = append(verdicts, sqltext.Fill(`
			WHEN {stale} THEN
			  ARRAY[ROW(0, NULL, false, {new_values})::{type}]`, holes))
	}
	if s.inResult != nil {
		verdicts = append(verdicts, sqltext.Fill(`
			WHEN record_image_eq(ROW({old_values}), ROW({new_values})) THEN NULL`, holes))
	}
	if !s.omitsReplaced {
		verdicts = append(verdicts, sqltext.Fill(`
			WHEN mqtd_tid IS NOT NULL THEN ARRAY[
			  ROW(-1, mqtd_tid, true, {old_values})::{type},
			  ROW(1, mqtd_tid, true, {new_values})::{type}]`, holes))
	}
	if len(verdicts) == 0 {
		verdicts = []string{"WHEN false THEN NULL"} // A CASE needs one.
	}
	holes["verdicts"], holes["new"] = lines(verdicts), parens(merged)
	holes["old"] = s.probe(qualify("mqtd_change", s.keys))
	linear := !slices.ContainsFunc(a.accumulators, func(each accumulator) bool { return !each.linear })
	a.addSums = func(sums string) string {
		holes["change"] = sums
		return sqltext.Fill(`
			SELECT unnest(CASE
			  {verdicts}
			  ELSE ARRAY[ROW(1, mqtd_tid, mqtd_tid IS NOT NULL, {new_values})::{type}]
			END)
			FROM {change} AS mqtd_change
			LEFT JOIN LATERAL {old} AS mqtd_old ON true
			CROSS JOIN LATERAL {new} AS mqtd_new`, holes)
	}
	b.consume(group.Input, s.changes, "Add the changes to "+s.title, linear, func(rows rel.Select) string {
		if a.takesSingleRows {
			rows = singleRows(b.printer, rows, group.Input.Columns())
		}
		change := b.printer.Open(rows)
		change.Items, change.Tail = partials, grouping
		return a.addSums(parens(change))
	})
	a.stepsAfter = len(b.plan.Program.Steps)

	how := "each change is added to its group's stored totals"
	if len(doubts) > 0 {
		b.recomputeMarked(group, "Pick the groups that the totals cannot settle")
		if len(a.rereads) > 0 {
			how += "; a group's rows are read again when " + strings.Join(slices.Compact(a.rereads), " or ")
			b.needIndex(group.Input, group.Keys)
			b.plan.rereadsGroups = true
		}
	}
	b.describe(b.words.group(a.keys, a.asked)+" over "+b.words.sources(group.Input), Accumulated, how)
}

func (*accumulation) sumsUp() bool { return true }

func (a *accumulation) compute(p *rel.Printer, input rel.Select) rel.Select {
	return p.Keyed(a.totals, input)
}
