package planner

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// The least spare rows for a key. Each adds to the cost of every change that reaches it. But where no index finds its rows again, running out costs a whole scan.
const (
	sparesWithIndex    = 4
	sparesWithoutIndex = 24
)

// fewPerChange is so few stored rows to read for each change that they need not be counted, as the changes have been.
const fewPerChange = 100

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
	hint, constants := "first_rows", []rel.Item(nil)
	if f.isSingle() {
		hint, constants = "first_row", f.constants()
	}
	s := b.newTable(f.Top, hint, f.columns(), f.Keys, constants...)
	f.index(b, s)
	s.rowsPerKey, s.keyCount = f.capacity(), rel.CountValues(f.Input, f.Keys)
	s.shown, s.onePerKey = f.hidden.Name+" < 1", f.isSingle()
	if !s.onePerKey {
		s.updatable = ""
	}
	p, within := b.printer, b.declareRows(s.name+"_within", []*rel.Column{weightColumn}, f.Carried(), []*rel.Column{f.more})
	b.consume(f.Input, within, "Find the changes that reach "+s.title, true, func(rows rel.Select) string {
		if b.isStreamed(f.Input) {
			rows = net(p, rows, f.Carried()) // Many of them may cancel, and would otherwise be held.
		}
		return f.within(p, s, rows, within)
	})
	if onlySelects(f.Input) {
		b.lastStep().Counted = Afterwards
	}
	about := "Merge those into " + s.title
	b.step(Step{About: about, When: within.guard().String(), Into: s.changes.Name, SQL: f.merge(b, within, about)})
	b.recomputeMarked(f.Top, "Pick the keys that have too few rows left")
}

// index finds the rows of a key. Where it has spares, the last is found without reading them all, if the order allows.
func (f *firstRows) index(b *builder, s *store) {
	if order := rel.Sorted(rel.WithinKeys(f.Order, f.Keys)); f.spares > 0 && len(f.Keys) > 0 && len(order) > 0 {
		if of := order[0].Type; of.Short && of.Sortable && of.EqualMeansIdentical {
			b.indexInOrder(s.table, f.Keys, order[0].Name)
			return
		}
	}
	b.indexHash(s.onDisk(), f.Keys, rel.NamesOf(s.spelledOnDisk(f.Keys...)))
}

// touchedKeys selects each key of some rows once, under its keyNames.
func (f *firstRows) touchedKeys(p *rel.Printer, rows rel.Select) rel.Select {
	return grouped(p, rows, f.Keys, asWanted(f.Keys)...).Only(keyNames(f.Keys)...)
}

// merge selects the store's changes, but only rows of weight 0 for a key that is short of rows. Identical rows are placed
// together, and are written anew if their number, their place or what shows of them has changed.
func (f *firstRows) merge(b *builder, within *variable, step string) string {
	p, s, carried, more := b.printer, b.stores[f.Top], f.Carried(), f.more.Name
	change := func(weight, tid string, values []string) string {
		return row(append([]string{weight, tid, "false"}, values...)) + "::" + s.changes.Type
	}
	var hadPlace, noPlace, leastPlace []rel.Item
	if f.Place != nil {
		hadPlace, noPlace = []rel.Item{item("mqtd_place", f.Place.Name)}, []rel.Item{item("mqtd_place", "NULL")}
		leastPlace = []rel.Item{item("mqtd_had_place", "min(mqtd_place)")}
	}
	limited := b.metered
	if f.Ranking == rel.RowNumber && f.capacity() <= fewPerChange {
		limited = b.inTime
	}
	stored := limited(s.ofKeys(p, f.touchedKeys(p, b.read(within))), step)
	both := p.UnionAll([]rel.Select{
		selecting(p, stored, carried, append(hadPlace, item(Weight, "greatest("+f.hidden.Name+", 1)"), item(more, ""), item(f.hidden.Name, ""),
			item("mqtd_going", change("-1", Tid, rel.NamesOf(s.columns))))...),
		selecting(p, b.read(within), carried, append(noPlace, item(Weight, ""), item(more, ""), item(f.hidden.Name, "NULL"), item("mqtd_going", "NULL"))...),
	})
	copies, isStored := "greatest(sum(mqtd_weight), 0)::integer", " FILTER (WHERE "+f.hidden.Name+" >= 0)"
	if f.isSingle() {
		copies = "(sum(mqtd_weight) > 0)::integer"
	}
	order := rel.OrderBy(slices.Concat(rel.Ascending(f.Keys), rel.WithinKeys(f.Order, f.Keys)), carried)
	rows := byImageInOrder(p, both, carried, order, append(leastPlace, item("mqtd_copies", copies), item("mqtd_had_more", "bool_or("+more+")"),
		item("mqtd_going", "array_agg(mqtd_going)"+isStored), item("mqtd_had_copies", "sum(mqtd_weight)"+isStored),
		item("mqtd_had_shown", "count(*) FILTER (WHERE "+f.hidden.Name+" = 0)"))...)

	rows = f.place(p, rows, "mqtd_had_more")
	isShort := "mqtd_had_more AND coalesce(mqtd_reach, 0) < " + strconv.Itoa(f.offset+f.limit)
	differences := []string{isShort, "mqtd_before >= " + strconv.Itoa(f.capacity()), "mqtd_copies IS DISTINCT FROM mqtd_had_copies",
		"mqtd_shown <> mqtd_had_shown", more + " <> mqtd_had_more"}
	if f.Place != nil {
		differences = append(differences, "mqtd_had_place <> mqtd_before + 1")
	}
	rows = p.Where(rows, "("+strings.Join(differences, "\n  OR ")+")")

	coming := f.coming(p, rows.Names(), func(values []string) string { return change("1", "NULL", values) })
	rows.Items = []rel.Item{item("mqtd_change", sqltext.Fill(`
		unnest(CASE
		  WHEN {is_short} THEN ARRAY[{marker}]
		  ELSE array_cat(mqtd_going, {coming})
		END)`, sqltext.Holes{"is_short": isShort, "marker": change("0", "NULL", s.keysAlone()), "coming": coming}))}
	if !s.onePerKey {
		return rows.String()
	}
	changes := selecting(p, rows, nil, rel.Each(s.changes.fields, func(field string) rel.Item { return item(field, "(mqtd_change)."+field) })...)
	return s.changes.packed(p, s.paired(p, changes, hashOf(s.keys, rel.NamesOf(s.keys))))
}

// coming is an array of what keep makes of one placed row, which has the given names. Unless
// each copy has a place of its own, that needs no subquery, which would cost as much as all the rest.
func (f *firstRows) coming(p *rel.Printer, names []string, change func(values []string) string) string {
	if f.Place != nil {
		kept := p.Open(f.keep(p, rel.Select{Items: rel.Pass(names...)}))
		kept.Items = []rel.Item{item("mqtd_coming", change(rel.NamesOf(f.columns())))}
		return "ARRAY" + parens(kept)
	}
	hiding := func(copies string) string { return change(append(rel.NamesOf(f.Columns()), copies, f.more.Name)) }
	return sqltext.Fill(`
		CASE WHEN mqtd_before < {capacity} THEN array_cat(
		  array_fill({shown}, ARRAY[mqtd_shown::integer]),
		  CASE WHEN mqtd_copies > mqtd_shown THEN ARRAY[{hidden}] END
		) END`, sqltext.Holes{"capacity": strconv.Itoa(f.capacity()), "shown": hiding("0"), "hidden": hiding("mqtd_copies - mqtd_shown")})
}

// within keeps the changes that sort no later than their key's last stored row, or whose key has no
// more than those. The column more tells the two apart.
func (f *firstRows) within(p *rel.Printer, s *store, delta rel.Select, into *variable) string {
	carried := f.Carried()
	changes := named{"mqtd_changes", delta.Only(withWeight(carried)...)}
	last := s.rows()
	last.Where = append(sameKey(f.Keys, qualify("mqtd_stored", f.Keys), keyNames(f.Keys)), f.more.Name)
	last.Tail = strings.TrimSpace(f.Backwards() + "\nLIMIT 1")
	rows := p.UnionAll([]rel.Select{
		changes.read(p).Only(withWeight(carried)...),
		weighted(p, p.Lateral(rel.Inner, p.Open(f.touchedKeys(p, changes.read(p))), p.Nest(last.String()).From), "0", carried),
	})
	order := f.Backwards()
	if len(f.Keys)+len(f.Order) == 0 {
		order = "" // Any rows will do, so none is passed over.
	}
	const isLast = "bool_or(mqtd_weight = 0) OVER "
	rows = p.Extend(rows, item(f.more.Name, isLast+rel.PartitionBy(f.Keys)), item("mqtd_within", isLast+rel.PartitionBy(f.Keys, order)))
	return with(into.packed(p, p.Where(rows, "mqtd_weight <> 0", "(mqtd_within OR NOT "+f.more.Name+")")), changes)
}

func (f *firstRows) compute(p *rel.Printer, input rel.Select) rel.Select {
	switch {
	case f.isSingle():
		return p.Extend(p.Keyed(f.first(1), input), f.constants()...).Only(rel.NamesOf(f.columns())...)
	case f.Ranking == rel.RowNumber && len(f.Keys) > 0:
		// Ranking by every column keeps all copies of the last row.
		input = p.Extend(input, item("mqtd_place", "rank() OVER "+rel.PartitionBy(f.Keys, f.OrderBy())))
		input = p.Where(input, "mqtd_place <= "+strconv.Itoa(f.capacity()))
	default:
		input = p.Keyed(f.first(f.capacity()), input)
	}
	return f.keep(p, f.place(p, byImage(p, input, f.Carried(), "count(*) > 0", item("mqtd_copies", "count(*)::integer")), "false"))
}

// first keeps so many places, and only the columns of the input.
func (f *firstRows) first(limit int) *rel.Top {
	return rel.With(&rel.Top{Keys: f.Keys, Order: f.Order, Ranking: f.Ranking, Limit: rel.Literal(limit)}, f.Carried())
}

// constants are what a single row has in the store's other columns.
func (f *firstRows) constants() []rel.Item {
	items := []rel.Item{item(f.hidden.Name, "0"), item(f.more.Name, "true")}
	if f.Place != nil {
		items = append(items, item(f.Place.Name, "1::bigint"))
	}
	return items
}

// place gives distinct rows, which have their count in mqtd_copies, the places that are taken before them and by their
// whole key, and how many of them show. There is more after a key's rows if they fill the store, or else if a condition holds.
func (f *firstRows) place(p *rel.Printer, rows rel.Select, hadMore string) rel.Select {
	sum := func(frame string) string {
		return "sum(mqtd_copies) OVER " + rel.PartitionBy(f.Keys, f.OrderBy(), frame)
	}
	through, taken := sum("ROWS UNBOUNDED PRECEDING"), "mqtd_copies"
	holes := sqltext.Holes{"offset": strconv.Itoa(f.offset), "end": strconv.Itoa(f.offset + f.limit)}
	shown := `CASE WHEN mqtd_before < {end} THEN mqtd_copies ELSE 0 END`
	switch f.Ranking {
	case rel.Rank:
		through, taken = sum(""), sum("RANGE CURRENT ROW")
	case rel.DenseRank:
		// Rows that have no copy left take no place.
		rows = p.Extend(rows, item(goneColumn.Name, "mqtd_copies = 0"))
		through, taken = "dense_rank() OVER "+rel.PartitionBy(rel.Merge(f.Keys, []*rel.Column{goneColumn}), f.OrderBy()), "1"
	case rel.RowNumber:
		shown = `greatest(least(mqtd_through, {end}) - greatest(mqtd_before, {offset}), 0)`
	}
	rows = p.Extend(rows, item("mqtd_before", through+" - "+taken), item("mqtd_through", through))
	// Each copy takes a place, so their sum is the last one, and needs no further level. Under dense_rank, peers share a place.
	if all := " OVER " + rel.PartitionBy(f.Keys); f.Ranking == rel.DenseRank {
		rows = p.Extend(rows, item("mqtd_reach", "max(mqtd_through) FILTER (WHERE mqtd_copies > 0)"+all))
	} else {
		rows.Items = append(rows.Items, item("mqtd_reach", "sum(mqtd_copies)"+all))
	}
	return p.Extend(rows, item("mqtd_shown", sqltext.Fill(shown, holes)), item(f.more.Name, hadMore+" OR mqtd_reach >= "+strconv.Itoa(f.capacity())))
}

var goneColumn = &rel.Column{Name: "mqtd_is_gone", Type: boolean}

// keep turns placed rows into the store's: one for each copy that shows, and one for all other copies.
func (f *firstRows) keep(p *rel.Printer, placed rel.Select) rel.Select {
	rows := p.Where(placed, "mqtd_before < "+strconv.Itoa(f.capacity()))
	rows = p.Extend(rows, item("mqtd_copy", "generate_series((mqtd_copies = mqtd_shown)::integer, mqtd_shown)"))
	computed := []rel.Item{item(f.hidden.Name, "CASE WHEN mqtd_copy = 0 THEN (mqtd_copies - mqtd_shown)::integer ELSE 0 END"), item(f.more.Name, "")}
	if f.Place != nil {
		place := "mqtd_before + 1"
		if f.Ranking == rel.RowNumber {
			place = "mqtd_before + mqtd_copy"
		}
		computed = slices.Insert(computed, 0, item(f.Place.Name, "CASE WHEN mqtd_copy > 0 THEN "+place+" END"))
	}
	return selecting(p, rows, f.Carried(), computed...).Only(rel.NamesOf(f.columns())...)
}
