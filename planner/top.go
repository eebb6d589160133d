package planner

import (
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// keepTop is the rule for DISTINCT ON, and for LIMIT without OFFSET. As long as no stored row of a
// key leaves, its first rows are among those stored and those that came, and the input is not read.
func (b *builder) keepTop(top *rel.Top) {
	changed := b.held(top.Input)
	s := b.newStore(top, "first_rows", top.Columns(), top.Keys)
	if len(top.Keys) > 0 {
		b.describe("DISTINCT ON"+listed(" ", top.Keys)+" over "+label(top.Input), ByKey,
			"new rows are compared with the stored one; when that leaves, all input rows of its key are read again")
		b.needIndex(top.Input, top.Keys)
	} else {
		b.describe("ORDER BY and "+b.printer.Expr(top.Range)+" over "+label(top.Input), Whole,
			"new rows are compared with the stored ones; when one of those leaves, all of its input is read again")
	}

	lost := b.declare(s.name+"_lost", changed.Type, changed.fields...)
	stored := s.rows().Only()
	stored.Where, stored.Tail = s.holding("mqtd_change"), "OFFSET 0"
	b.assign(lost, changed.guard().String(), "Find the rows that leave "+s.name,
		b.printer.Where(changed.as("mqtd_change"), "mqtd_weight < 0", "EXISTS "+parens(stored)))
	b.recomputeKeysOf(top, lost)

	wanted := keyNames(top.Keys)
	unsettled := lost.as("mqtd_lost").Only()
	unsettled.Where = sameKey(top.Keys, qualify("mqtd_lost", top.Keys), qualify("mqtd_change", top.Keys))
	came := b.declare(s.name+"_came", changed.Type, changed.fields...)
	b.assign(came, changed.guard().String(), "Pick the rows that came, for the other keys",
		b.printer.Where(changed.as("mqtd_change"), "mqtd_weight > 0", "NOT EXISTS "+parens(unsettled)))

	keys := b.printer.Open(b.read(came))
	keys.Items, keys.Tail = nil, rel.GroupBy(rel.NamesOf(top.Keys))
	for i, key := range top.Keys {
		keys.Items = append(keys.Items, rel.Item{Name: wanted[i], SQL: key.Name})
	}
	held := b.printer.Lateral(rel.Inner, b.printer.Open(keys).Only(), s.probe(wanted)+" AS "+b.printer.Alias(), s.rows().Names()...)
	rivals := b.printer.Extend(b.read(came), rel.Item{Name: "mqtd_copy", SQL: "generate_series(1, mqtd_weight)"})
	names := rel.NamesOf(s.columns)
	incumbents := rel.FromItem("mqtd_incumbents", s.rows().Names()...)
	best := b.printer.Keyed(top, b.printer.UnionAll([]rel.Select{incumbents.Only(names...), b.printer.Open(rivals).Only(names...)}))
	step := b.extend(s.changes, came.guard().String(), "Let them compete with the stored rows", s.difference(b.printer, incumbents, best))
	step.SQL = "WITH mqtd_incumbents AS MATERIALIZED " + parens(held) + "\n" + step.SQL
}
