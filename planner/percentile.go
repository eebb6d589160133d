package planner

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// cursor is the rule for a Percentile. Beneath it a store counts each value, under an index in
// their order. It remembers where each answer stood, and steps from there:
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
	changed, value, keys := b.held(c.Input), c.Value.Column, c.RowKeys()
	s := b.newStore(c.Percentile, "percentiles", c.Columns(), keys)
	s.title = "the percentiles of " + b.words.column(value, false) + c.Value.Direction() + b.words.columns(" by ", c.Keys)
	for _, origin := range rel.Origins(c.Input, []*rel.Column{value}) {
		b.indexInOrder(b.stores[origin.Node].table, c.Keys, value.Name)
	}
	b.describe(s.title+" over "+b.words.sources(c.Input), InOrder,
		"each steps from its last answer over the counts of the values, at most one step for each changed row")

	p, count := b.printer, c.Count.Name
	moved := grouped(p, b.read(changed), rel.Merge(c.Keys, []*rel.Column{value}), item("mqtd_moved", "abs(sum(mqtd_weight * "+count+"))"))
	touched := grouped(p, moved, c.Keys, append(asWanted(c.Keys), item("mqtd_steps", "sum(mqtd_moved)::bigint + 3"))...)
	touched = p.EachPlace(c.Percentile, touched.Only(append(keyNames(c.Keys), "mqtd_steps")...), keyNames(keys)[len(c.Keys)])
	old := named{"mqtd_cursors", s.ofKeys(p, touched, "mqtd_steps")}

	counted, about := c.counted(), "Move "+s.title
	rows := p.UnionAll([]rel.Select{
		c.around(b, old),
		selecting(p, p.EachPlace(c.Percentile, b.read(changed), c.Nth.Name), counted,
			item(Weight, ""), item("mqtd_passed", "NULL"), item("mqtd_before", "NULL"), item("mqtd_total", "NULL")),
	})
	rows = byImage(p, b.inTime(rows, about), counted, "",
		item(Weight, "sum(mqtd_weight)"), item("mqtd_gained", "sum(mqtd_weight * "+count+") FILTER (WHERE mqtd_total IS NULL)"),
		item("mqtd_passed", "sum(mqtd_passed)"), item("mqtd_before", "max(mqtd_before)"), item("mqtd_total", "max(mqtd_total)"))

	// Of the values before those that were read, only their number is known. Changes among them just add to it.
	all, sorted := " OVER "+rel.PartitionBy(keys), " OVER "+rel.PartitionBy(keys, rel.OrderBy([]rel.Sort{c.Value}, nil))
	unread := "coalesce(max(mqtd_before)" + all + " - (sum(mqtd_passed)" + all + ")::bigint, 0)"
	rows = selecting(p, rows, counted, item(Weight, ""),
		item(rel.Through, unread+" + (sum(mqtd_weight * "+count+")"+sorted+")::bigint"),
		item(c.Total.Name, "coalesce(max(mqtd_total)"+all+", 0) + coalesce((sum(mqtd_gained)"+all+")::bigint, 0)"),
		item("mqtd_known", unread+" = 0 OR count(mqtd_total)"+sorted+" > 0"))
	fresh := p.Pick(c.Percentile, p.Where(rows, "mqtd_weight > 0", "mqtd_known"))
	b.step(Step{About: about, When: changed.guard().String(), Into: s.changes.Name, SQL: with(s.changes.packed(p, s.exchange(p, old.read(p), fresh)), old)})
}

// counted are the columns of the counts, as one cursor sees them.
func (c cursor) counted() []*rel.Column { return rel.Merge(c.RowKeys(), c.Input.Columns()) }

// around reads the stored counts on both sides of each cursor. Mqtd_passed is what a row counts for among the values before the cursor.
func (c cursor) around(b *builder, cursors named) rel.Select {
	p, value := b.printer, c.Value.Column.Name
	side := func(way rel.Sort, orEqual, passed string) rel.Select {
		beyond, direction := " >", ""
		if way.Descending {
			beyond, direction = " <", " DESC"
		}
		counts := p.Where(p.UnionAll(b.cheaperState(c.Input)), append(sameKey(c.Keys, rel.NamesOf(c.Keys), keyNames(c.Keys)), value+beyond+orEqual+" mqtd_datum")...)
		counts = selecting(p, counts, c.Input.Columns(), item("mqtd_passed", passed))
		counts.Tail = "ORDER BY " + value + direction + "\nLIMIT mqtd_steps"
		return counts
	}
	both := p.UnionAll([]rel.Select{side(c.Value.Reversed(), "", c.Count.Name), side(c.Value, "=", "0")})
	from := selecting(p, cursors.read(p), nil, slices.Concat(asWanted(c.Keys),
		[]rel.Item{item(c.Nth.Name, ""), item("mqtd_datum", value), item("mqtd_steps", ""), item("mqtd_before", c.Before.Name), item("mqtd_total", c.Total.Name)})...)
	return selecting(p, p.Lateral(rel.Inner, from, both.From), c.counted(),
		item(Weight, "1"), item("mqtd_passed", ""), item("mqtd_before", ""), item("mqtd_total", ""))
}
