package planner

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// The least spare rows for a key. Where no index finds its rows again, running out costs a whole scan.
const (
	sparesWithIndex    = 8
	sparesWithoutIndex = 32
)

// firstRows is the rule for a Top. For each key it stores the start of its sorted input: the rows that
// show, and spares to take their places. A change that sorts after the last stored row is passed over.
//
//	LIMIT 2 of 9 8 7 6 5 stores  9 8 | 7 6 and more
//	-9 -5 +1 leaves              8 7 | 6 and more
//
// Only when too few rows are left, and there are more, is the key's input read again.
type firstRows struct {
	*rel.Top
	offset, limit, spares int
	// hidden is 0 in a row that shows. Any other row stands for that many identical ones.
	hidden *rel.Column
	// more is set in all rows of a key whose input may go on after them.
	more *rel.Column
}

func (c chooser) chooseForTop(top *rel.Top) rel.Node {
	limit, known := rel.Count(top.Limit)
	offset, skips := rel.Count(top.Offset)
	if known && (top.Offset == nil || skips && top.Ranking == rel.RowNumber) && sortable(top.Keys) && rel.ByOwnOperators(top.Order) {
		c.operators[top] = &firstRows{Top: top, offset: offset, limit: limit, hidden: c.names.Column("hidden", integer), more: c.names.Column("more", boolean)}
	}
	return top
}

func (*firstRows) sumsUp() bool { return true }

func (f *firstRows) columns() []*rel.Column {
	return rel.Merge(f.Columns(), []*rel.Column{f.hidden, f.more})
}

func (f *firstRows) capacity() int { return f.offset + f.limit + f.spares }

// isSingle tells whether it stores one row for each key. That row then stands for no others, and there may always be more.
func (f *firstRows) isSingle() bool { return f.capacity() == 1 && f.KeepsOne() }

func (f *firstRows) maintain(b *builder) {
	b.delta(f.Input) // The stores beneath come first.
	b.needIndex(f.Input, f.Keys)
	how := "changes are compared with the stored rows; when one of those leaves, the few input rows of its key are read again"
	if !rel.FewAgree(f.Input, f.Keys) {
		if f.spares = max(f.limit/4, sparesWithoutIndex); b.isIndexed(f.Input, f.Keys) {
			f.spares = max(f.limit/4, sparesWithIndex)
		}
		how = "changes are compared with the stored rows and " + strconv.Itoa(f.spares) + " spares; the input is read again only when those run out"
	}
	first := "the first row"
	if f.offset+f.limit != 1 {
		first = "the first " + strconv.Itoa(f.offset+f.limit) + " rows"
	}
	b.describe(first+" of "+b.words.sources(f.Input)+b.words.columns(" in order of ", rel.Sorted(rel.WithinKeys(f.Order, f.Keys)))+
		b.words.columns(", for each ", f.Keys), InOrder, how)

	// Statistics may change the choice, and a store that has spares must not be taken for one that has none.
	hint := "first_rows"
	if f.isSingle() {
		hint = "first_row"
	}
	s := b.newStore(f.Top, hint, f.columns(), f.Keys)
	planned := &b.plan.Stores[len(b.plan.Stores)-1]
	planned.RowsPerKey, planned.Keys = f.capacity(), rel.CountValues(f.Input, f.Keys)
	s.shown, s.onePerKey = f.hidden.Name+" < 1", f.isSingle()
	if !s.onePerKey {
		s.updatable = ""
	}
	about := "Merge the changes into " + s.title
	b.consume(f.Input, s.changes, about, true, func(rows rel.Select) string { return pack(b.printer, f.merge(b, rows, about), s.changes.Type) })

	short := b.declare(s.name+"_short", s.changes.Type, s.changes.fields...)
	b.pick(short, s.changes, s.changes.guard(), "Pick the keys that have too few rows left", "mqtd_weight = 0")
	same := short.as("mqtd_short").Only()
	same.Where = sameKey(f.Keys, qualify("mqtd_short", f.Keys), qualify("mqtd_change", f.Keys))
	b.pick(s.changes, s.changes, short.guard(), "Keep the changes of the others", "NOT EXISTS "+parens(same))
	b.recomputeKeysOf(f.Top, short)
}

// merge selects the store's changes for a delta, and a row of weight 0 for each key that is short of rows.
func (f *firstRows) merge(b *builder, delta rel.Select, step string) rel.Select {
	p, s, carried, more := b.printer, b.stores[f.Top], f.Carried(), f.more.Name
	keysOf := func(rows named) rel.Select {
		return grouped(p, rows.read(p), f.Keys, asWanted(f.Keys)...).Only(keyNames(f.Keys)...)
	}
	all := named{"mqtd_changes", net(p, delta, carried)}
	changes := named{"mqtd_within", f.within(p, s, all.read(p), keysOf(all))}
	stored := named{"mqtd_kept", b.metered(s.ofKeys(p, keysOf(changes)), step)}

	rows := byImage(p, p.UnionAll([]rel.Select{
		selecting(p, stored.read(p), carried, item(Weight, "greatest("+f.hidden.Name+", 1)"), item(more, "")),
		selecting(p, changes.read(p), carried, item(Weight, ""), item(more, "mqtd_more")),
	}), carried, "sum(mqtd_weight) > 0", item("mqtd_copies", "sum(mqtd_weight)::integer"), item("mqtd_more", "bool_or("+more+")"))
	placed := named{"mqtd_placed", f.place(p, rows, "mqtd_more OR ")}

	short := selecting(p, p.UnionAll([]rel.Select{
		selecting(p, p.Where(stored.read(p), more), f.Keys, item("mqtd_enough", "false")),
		selecting(p, p.Where(placed.read(p), "mqtd_through >= "+strconv.Itoa(f.offset+f.limit)), f.Keys, item("mqtd_enough", "true")),
	}), f.Keys)
	short.Tail = rel.GroupBy(rel.NamesOf(f.Keys)) + "\nHAVING NOT bool_or(mqtd_enough)"
	return with(p, p.UnionAll([]rel.Select{s.difference(p, stored.read(p), f.keep(p, placed.read(p))), s.markers(p, short)}), all, changes, stored, placed)
}

// within keeps the changes that sort no later than their key's last stored row, or whose key has no more
// than those. It adds mqtd_more, which tells the two apart.
func (f *firstRows) within(p *rel.Printer, s *store, changes, keys rel.Select) rel.Select {
	carried := f.Carried()
	last := s.rows()
	last.Where = append(sameKey(f.Keys, qualify("mqtd_stored", f.Keys), keyNames(f.Keys)), f.more.Name)
	last.Tail = strings.TrimSpace(f.Backwards() + "\nLIMIT 1")
	rows := p.UnionAll([]rel.Select{
		changes.Only(withWeight(carried)...),
		weighted(p, p.Lateral(rel.Inner, p.Open(keys), p.Nest(last.String()).From), "0", carried),
	})
	order := f.Backwards()
	if len(f.Keys)+len(f.Order) == 0 {
		order = "" // Any rows will do, so none is passed over.
	}
	const isLast = "bool_or(mqtd_weight = 0) OVER "
	rows = p.Extend(rows, item("mqtd_more", isLast+rel.PartitionBy(f.Keys)), item("mqtd_within", isLast+rel.PartitionBy(f.Keys, order)))
	return p.Where(rows, "mqtd_weight <> 0", "(mqtd_within OR NOT mqtd_more)")
}

func (f *firstRows) compute(p *rel.Printer, input rel.Select) rel.Select {
	switch {
	case f.isSingle():
		return f.keep(p, f.place(p, input, ""))
	case f.Ranking == rel.RowNumber && len(f.Keys) > 0:
		// Ranking by every column keeps all copies of the last row.
		input = p.Extend(input, item("mqtd_place", "rank() OVER "+rel.PartitionBy(f.Keys, f.OrderBy())))
		input = p.Where(input, "mqtd_place <= "+strconv.Itoa(f.capacity()))
	default:
		input = p.Keyed(f.first(f.capacity()), input)
	}
	return f.keep(p, f.place(p, byImage(p, input, f.Carried(), "count(*) > 0", item("mqtd_copies", "count(*)::integer")), ""))
}

// first keeps so many places, and only the columns of the input.
func (f *firstRows) first(limit int) *rel.Top {
	return rel.With(&rel.Top{Keys: f.Keys, Order: f.Order, Ranking: f.Ranking, Limit: rel.Literal(limit)}, f.Carried())
}

// place gives distinct rows, which have their count in mqtd_copies, the places that are taken before
// them and through them. Unless is a condition and an OR, under which there is more in any case.
func (f *firstRows) place(p *rel.Printer, rows rel.Select, unless string) rel.Select {
	if f.isSingle() {
		return p.Extend(p.Keyed(f.first(1), rows), item("mqtd_copies", "1"), item("mqtd_before", "0::bigint"), item("mqtd_through", "1"), item(f.more.Name, "true"))
	}
	sum := func(frame string) string {
		return "sum(mqtd_copies) OVER " + rel.PartitionBy(f.Keys, f.OrderBy(), frame)
	}
	through, taken := sum("ROWS UNBOUNDED PRECEDING"), "mqtd_copies"
	switch f.Ranking {
	case rel.Rank:
		through, taken = sum(""), sum("RANGE CURRENT ROW")
	case rel.DenseRank:
		through, taken = "dense_rank() OVER "+rel.PartitionBy(f.Keys, f.OrderBy()), "1"
	case rel.RowNumber:
	}
	return selecting(p, rows, f.Carried(), item("mqtd_copies", ""),
		item("mqtd_before", through+" - "+taken), item("mqtd_through", through),
		item(f.more.Name, unless+"sum(mqtd_copies) OVER "+rel.PartitionBy(f.Keys)+" >= "+strconv.Itoa(f.capacity())))
}

// keep turns placed rows into the store's: one for each copy that shows, and one for all other copies.
func (f *firstRows) keep(p *rel.Printer, placed rel.Select) rel.Select {
	holes := sqltext.Holes{"offset": strconv.Itoa(f.offset), "end": strconv.Itoa(f.offset + f.limit)}
	shown, place := `CASE WHEN mqtd_before < {end} THEN mqtd_copies ELSE 0 END`, "mqtd_before + 1"
	if f.Ranking == rel.RowNumber {
		shown, place = `greatest(least(mqtd_through, {end}) - greatest(mqtd_before, {offset}), 0)`, "mqtd_before + mqtd_copy"
	}
	rows := p.Extend(p.Where(placed, "mqtd_before < "+strconv.Itoa(f.capacity())), item("mqtd_shown", sqltext.Fill(shown, holes)))
	copies := "generate_series((mqtd_copies = mqtd_shown)::integer, mqtd_shown)"
	if f.isSingle() {
		copies = "1"
	}
	rows = p.Extend(rows, item("mqtd_copy", copies))
	computed := []rel.Item{item(f.hidden.Name, "CASE WHEN mqtd_copy = 0 THEN (mqtd_copies - mqtd_shown)::integer ELSE 0 END"), item(f.more.Name, "")}
	if f.Place != nil {
		computed = slices.Insert(computed, 0, item(f.Place.Name, "CASE WHEN mqtd_copy > 0 THEN "+place+" END"))
	}
	return selecting(p, rows, f.Carried(), computed...).Only(rel.NamesOf(f.columns())...)
}
