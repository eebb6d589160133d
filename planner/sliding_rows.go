package planner

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// A row keeps its Tid and its stored results while its span is recomputed. So nothing has to be matched up afterwards,
// and a row whose results change is updated where it is, with no new entry in the index.

// carried are the columns of a row that is being recomputed.
func (w *sliding) carried() []*rel.Column {
	return rel.Merge([]*rel.Column{spanColumn, tidColumn}, w.Input.Columns(), w.before)
}

// ties orders identical rows by their stored results, so that most get the same again.
func (w *sliding) ties() []*rel.Column { return rel.Merge(w.Input.Columns(), w.before) }

// asBefore selects the carried columns of stored rows.
func (w *sliding) asBefore(p *rel.Printer, stored rel.Select, more ...rel.Item) rel.Select {
	var results []rel.Item
	for i, call := range w.Calls {
		results = append(results, item(w.before[i].Name, call.Column.Name))
	}
	return selecting(p, stored, rel.Without(w.carried(), w.before), append(results, more...)...)
}

func (w *sliding) noneBefore() []rel.Item {
	return rel.Each(w.before, func(column *rel.Column) rel.Item { return item(column.Name, column.Type.Cast("NULL")) })
}

// merged has the affected rows and each copy that comes, and tells which of them stay. Among identical rows,
// those that go sort first, so each cancels one that is there:
//
//	weight   -2   1   1   1
//	so far   -2  -1   0   1
//	stays    no  no  no yes
func (w *sliding) merged(p *rel.Printer, near, changes rel.Select) rel.Select {
	const oneForEachCopy = "unnest(array_fill(least(mqtd_weight, 1), ARRAY[greatest(mqtd_weight, 1)]))"
	changes = p.Extend(changes, append(w.noneBefore(), item(Tid, "NULL::tid"), item("mqtd_sign", oneForEachCopy))...)
	both := p.UnionAll([]rel.Select{
		w.asBefore(p, p.Where(near, "mqtd_affected"), item(Weight, "1")), selecting(p, changes, w.carried(), item(Weight, "mqtd_sign")),
	})
	terms := sortableImage(rel.Merge([]*rel.Column{spanColumn, w.position.Column}, w.Input.Columns()))
	return selecting(p, both, w.carried(), item("mqtd_stays",
		"sum(mqtd_weight) OVER (PARTITION BY "+strings.Join(terms, ", ")+" ORDER BY mqtd_weight ROWS UNBOUNDED PRECEDING) > 0"))
}

// sortableImage is image for a window, which must sort. A type such as xid has equality but no order.
func sortableImage(columns []*rel.Column) []string {
	terms := rel.Each(image(columns), func(term rel.Item) string { return cmp.Or(term.SQL, term.Name) })
	for i, column := range columns {
		if !column.Type.Sortable {
			terms[i] = column.Name + "::text"
		}
	}
	return terms
}

// compared selects the store's changes, each as one value, from the rows with their new results and those that do not stay.
func (w *sliding) compared(p *rel.Printer, s *store, fresh, merged rel.Select) string {
	change := func(flags string, results []*rel.Column) string {
		return "ROW(" + flags + ", " + sqltext.List(rel.NamesOf(slices.Concat(w.Input.Columns(), results))) + ")::" + s.changes.Type
	}
	results := rel.Without(s.columns, w.Input.Columns())
	typed := rel.Each(results, func(column *rel.Column) string { return column.Type.Cast(column.Name) })
	differs := "NOT " + identical(results, rel.NamesOf(w.before), typed)
	coming := change("1, mqtd_tid, mqtd_tid IS NOT NULL", results)
	if !s.omitsReplaced {
		coming = sqltext.Fill(`
			unnest(CASE
			  WHEN mqtd_tid IS NULL THEN ARRAY[{new}]
			  ELSE ARRAY[
			    {from},
			    {to}]
			END)`, sqltext.Holes{"new": change("1, NULL, false", results), "from": change("-1, mqtd_tid, true", w.before), "to": change("1, mqtd_tid, true", results)})
	}
	return rel.Stacked(
		selecting(p, p.Where(fresh, "(mqtd_tid IS NULL OR "+differs+")"), nil, item("mqtd_change", coming)),
		selecting(p, p.Where(merged, "NOT mqtd_stays", "mqtd_tid IS NOT NULL"), nil, item("mqtd_change", change("-1, mqtd_tid, false", w.before))),
	)
}
