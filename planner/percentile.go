package planner

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// cursor is the rule for a Percentile. Beneath it a store counts each value, under an index in
// their order. It remembers where the answer stood, and steps from there:
//
//	counts  3×2  5×1  8×4        the median is 8, with 3 values before it
//	+1 +2                        now 5 are before it; the place to find is 5, so it steps back to 5
//
// A change of n rows moves the answer by at most n distinct values.
type cursor struct{ *rel.Percentile }

func (cursor) sumsUp() bool { return false }

func (c cursor) compute(p *rel.Printer, input rel.Select) rel.Select {
	return p.Keyed(c.Percentile, input)
}

func (c cursor) maintain(b *builder) {
	changed, value := b.held(c.Input), c.Value.Column
	s := b.newStore(c.Percentile, "percentile", c.Columns(), c.Keys)
	for _, origin := range rel.Origins(c.Input, []*rel.Column{value}) {
		b.indexInOrder(b.stores[origin.Node].table, c.Keys, value.Name)
	}
	b.describe("a percentile of "+b.words.column(value, false)+b.words.columns(" by ", c.Keys)+" over "+b.words.sources(c.Input), InOrder,
		"it steps from the last answer over the counts of the values, at most one step for each changed row")

	p, count := b.printer, c.Count.Name
	moved := grouped(p, b.read(changed), rel.Merge(c.Keys, []*rel.Column{value}), item("mqtd_moved", "abs(sum(mqtd_weight * "+count+"))"))
	touched := grouped(p, moved, c.Keys, append(asWanted(c.Keys), item("mqtd_steps", "sum(mqtd_moved)::bigint + 3"))...)
	old := named{"mqtd_cursors", s.ofKeys(p, touched.Only(append(keyNames(c.Keys), "mqtd_steps")...), "mqtd_steps")}

	counted, about := c.Input.Columns(), "Move "+s.title
	rows := byImage(p, p.UnionAll([]rel.Select{
		b.metered(p.UnionAll([]rel.Select{c.around(b, old, c.Value.Reversed(), "", count), c.around(b, old, c.Value, "=", "0")}), about),
		selecting(p, b.read(changed), counted, item(Weight, ""), item("mqtd_passed", "NULL"), item("mqtd_before", "NULL"), item("mqtd_total", "NULL")),
	}), counted, "", item(Weight, "sum(mqtd_weight)"), item("mqtd_gained", "sum(mqtd_weight * "+count+") FILTER (WHERE mqtd_total IS NULL)"),
		item("mqtd_passed", "sum(mqtd_passed)"), item("mqtd_before", "max(mqtd_before)"), item("mqtd_total", "max(mqtd_total)"))

	// Of the values before those that were read, only their number is known. Changes among them just add to it.
	all, sorted := " OVER "+rel.PartitionBy(c.Keys), " OVER "+rel.PartitionBy(c.Keys, rel.OrderBy([]rel.Sort{c.Value}, nil))
	unread := "coalesce(max(mqtd_before)" + all + " - sum(mqtd_passed)" + all + ", 0)"
	rows = selecting(p, rows, counted, item(Weight, ""),
		item(rel.Through, "("+unread+" + sum(mqtd_weight * "+count+")"+sorted+")::bigint"),
		item(c.Total.Name, "(coalesce(max(mqtd_total)"+all+", 0) + coalesce(sum(mqtd_gained)"+all+", 0))::bigint"),
		item("mqtd_known", unread+" = 0 OR count(mqtd_total)"+sorted+" > 0"))
	fresh := p.Pick(c.Percentile, p.Where(rows, "mqtd_weight > 0", "mqtd_known"))
	b.assign(s.changes, changed.guard().String(), about, with(p, s.difference(p, old.read(p), fresh), old))
}

// around reads the stored counts from each cursor on in one direction. Passed is what a row counts for
// among the values before the cursor.
func (c cursor) around(b *builder, cursors named, way rel.Sort, orEqual, passed string) rel.Select {
	p, value := b.printer, c.Value.Column.Name
	beyond, direction := " >", ""
	if way.Descending {
		beyond, direction = " <", " DESC"
	}
	counts := p.Where(p.UnionAll(b.cheaperState(c.Input)), append(sameKey(c.Keys, rel.NamesOf(c.Keys), keyNames(c.Keys)), value+beyond+orEqual+" mqtd_datum")...)
	counts.Tail = "ORDER BY " + value + direction + "\nLIMIT mqtd_steps"
	from := selecting(p, cursors.read(p), nil, slices.Concat(asWanted(c.Keys),
		[]rel.Item{item("mqtd_datum", value), item("mqtd_steps", ""), item("mqtd_before", c.Before.Name), item("mqtd_total", c.Total.Name)})...)
	return selecting(p, p.Lateral(rel.Inner, from, p.Nest(counts.String()).From), c.Input.Columns(),
		item(Weight, "1"), item("mqtd_passed", passed), item("mqtd_before", ""), item("mqtd_total", ""))
}
