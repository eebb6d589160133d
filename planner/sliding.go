package planner

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// sliding is the rule for window functions in one order. It stores each input row with its results, under an
// index in that order, and recomputes a span around each change:
//
//	from      first    change      last      to
//	 |  read   |     recomputed     |  read  |
//
// The rows from first to last may get other results, and their frames reach no further than from and to.
// Running totals and ranks go on from the row before first. Their span lasts until later changes make up
// for the earlier ones, as when a row only moves, or else to the end of the partition.
type sliding struct {
	*rel.Window
	position position
	// back and ahead are the extents of all calls together.
	back, ahead extent
	// local holds the calls that see no further than that, and running the others.
	local   []rel.WindowCall
	running []running
	// before holds a column for what was stored of each call.
	before []*rel.Column
}

var spanColumn = &rel.Column{Name: "mqtd_span", Type: bigint}

func (w *sliding) findPosition() bool {
	order, shifts := rel.WithinKeys(w.Calls[0].Sequence(), w.Keys), len(w.back.distances)+len(w.ahead.distances) > 0
	if len(order) == 0 || !isPosition(order[0]) || !rel.ByOwnOperators(order) {
		return false
	}
	w.position = position{order[0]}
	if slices.ContainsFunc(w.Calls, func(call rel.WindowCall) bool { return seesPeers(call) && len(rel.WithinKeys(call.Order, w.Keys)) == 0 }) {
		return false // Only a sorted subquery orders the rows, so peers do not share a position.
	}
	return !shifts || w.position.canShift()
}

func seesPeers(call rel.WindowCall) bool {
	_, lags := call.Lag()
	return !lags && call.Function != "row_number" && (!call.IsFramed() || call.Frame.Unit != rel.Rows || call.Frame.Exclude != "")
}

func (*sliding) sumsUp() bool { return false }

func (w *sliding) compute(p *rel.Printer, input rel.Select) rel.Select {
	return p.Keyed(w.Window, input)
}

func (w *sliding) maintain(b *builder) {
	changed := b.held(w.Input)
	for i, call := range w.Calls {
		w.before = append(w.before, &rel.Column{Name: "mqtd_before_" + strconv.Itoa(i+1), Type: call.Column.Type})
	}
	s := b.newTable(w.Window, "sorted_rows", w.Columns(), w.Keys)
	s.updatable, s.steady = "", w.Input.Columns()
	s.omitsReplaced = s.inResult == nil && b.replacesByKey(w.Window, s.steady)
	// A changed total moves its row, and with it the results of all rows that it passes.
	if s.shifts = len(w.running) > 0 && isStored(w.Input); s.shifts && b.last.node == rel.Node(w.Window) {
		b.plan.Shifts = true
	}
	onDisk := w.position
	onDisk.Column = s.spelledOnDisk(onDisk.Column)[0]
	b.indexInOrder(s.onDisk(), s.spelledOnDisk(w.Keys...), "("+onDisk.value()+")")
	b.describe("window functions"+b.words.columns(" by ", w.Keys)+" in order of "+b.words.column(w.position.Column, false)+" over "+b.words.sources(w.Input), InOrder,
		"the rows around a change are recomputed, as far as their results may differ")

	p, about := b.printer, "Recompute "+s.title+" around the changes"
	changes := named{"mqtd_changes", w.inSpans(p, s, b.read(changed))}
	spans := named{"mqtd_spans", w.spans(p, changes.read(p))}
	near := s.rows()
	near.Where, near.Tail = append(w.ofKey(), w.position.between("mqtd_from", "mqtd_to")), "OFFSET 0"
	near = p.Lateral(rel.Inner, spans.read(p).Only(spanColumn.Name), p.Nest(near.String()).From, near.Names()...)
	near = b.metered(p.Extend(near, item("mqtd_affected", w.position.between("mqtd_first", "mqtd_last"))), about)
	list := []named{changes, spans}
	if len(w.local) > 0 {
		list = append(list, named{"mqtd_near", near})
		near = list[len(list)-1].read(p)
	}

	merged := named{"mqtd_merged", w.merged(p, near, changes.read(p))}
	rows := selecting(p, p.Where(merged.read(p), "mqtd_stays"), w.carried(), item("mqtd_affected", "true"))
	if len(w.local) > 0 {
		rows = p.UnionAll([]rel.Select{rows, w.asBefore(p, p.Where(near, "NOT mqtd_affected"), item("mqtd_affected", ""))})
		rows = p.Where(p.Windowed(rows, []*rel.Column{spanColumn}, w.localCalls(), w.ties()), "mqtd_affected")
	}
	if len(w.running) > 0 {
		rows = w.resume(p, s, spans, rows)
	}
	b.step(Step{About: about, When: changed.guard().String(), Into: s.changes.Name, SQL: with(w.compared(p, s, rows, merged.read(p)), append(list, merged)...)})
}

// nthColumn keeps identical rows in the order in which the local calls saw them.
var nthColumn = &rel.Column{Name: "mqtd_nth", Type: bigint}

func (w *sliding) localCalls() []rel.WindowCall {
	if len(w.running) == 0 {
		return w.local
	}
	nth := rel.WindowCall{Def: rel.Def{Column: nthColumn, Expr: rel.Verbatim("row_number()")}, Order: w.local[0].Order, Arrival: w.local[0].Arrival, Frame: w.local[0].Frame}
	return append(slices.Clone(w.local), nth)
}

func (w *sliding) ofKey() []string {
	return sameKey(w.Keys, qualify("mqtd_stored", w.Keys), keyNames(w.Keys))
}

// byPosition is the window in which each change follows those before it.
func (w *sliding) byPosition() string {
	return rel.PartitionBy(w.Keys, "ORDER BY "+w.position.sorted("mqtd_at"))
}

// inSpans gives each change the four bounds of its own span, and a number that it shares with the changes whose spans it meets.
func (w *sliding) inSpans(p *rel.Printer, s *store, changes rel.Select) rel.Select {
	on, window := w.position, " OVER "+w.byPosition()
	rows := w.unsettled(p, s, p.Extend(changes, append(asWanted(w.Keys), item("mqtd_at", on.value()))...))
	follows, endless := "lag(mqtd_unsettled)"+window+" IS TRUE", item("mqtd_endless", "mqtd_unsettled AND lead(true)"+window+" IS NULL")
	starts := func(follows, from, previousTo string) rel.Item {
		return item("mqtd_starts", "NOT ("+follows+") AND coalesce("+on.after(from, previousTo)+", true)")
	}
	read := w.back
	if slices.ContainsFunc(w.running, func(call running) bool { return !call.countsRows() }) {
		// The row that it goes on from must be among those that are known not to change. A count of the rows before a span is right in any case.
		read.rows = max(read.rows, 1)
	}
	if read.isEmpty() && w.ahead.isEmpty() {
		rows = p.Extend(rows, item("mqtd_from", "mqtd_at"), item("mqtd_first", "mqtd_at"), item("mqtd_last", "mqtd_settles"), item("mqtd_to", "mqtd_settles"),
			starts(follows, "mqtd_at", "lag(mqtd_settles)"+window), endless)
	} else {
		rows = w.withBounds(p, s, p.Extend(rows, item("mqtd_follows", follows), item("mqtd_turn", "row_number()"+window), endless), read)
		// Changes that share a position must come in the same order as they did for mqtd_follows, which a second sort need not keep.
		rows = p.Extend(rows, starts("mqtd_follows", "mqtd_from", "lag(mqtd_to) OVER "+rel.PartitionBy(w.Keys, "ORDER BY "+on.sorted("mqtd_at")+", mqtd_turn")))
	}
	// Changes that share a position are peers here, so they get one number in whatever order they come.
	return p.Extend(rows, item(spanColumn.Name, "count(*) FILTER (WHERE mqtd_starts) OVER "+
		"(ORDER BY "+strings.Join(append(rel.NamesOf(w.Keys), on.sorted("mqtd_at")), ", ")+")"))
}

// withBounds looks the four bounds up. Read is how far before the first row that is recomputed others are read.
func (w *sliding) withBounds(p *rel.Printer, s *store, changes rel.Select, read extent) rel.Select {
	on := w.position
	// A change that follows an unsettled one is in that one's span, and need not look back.
	before := func(from string, by extent) string {
		if by.isEmpty() {
			return from
		}
		return "CASE WHEN mqtd_follows THEN " + from + " ELSE " + w.beyond(p, s, from, on.reversed(), by) + " END"
	}
	// The OFFSET has each bound looked up once.
	rows := p.Extend(changes, item("mqtd_first", before("mqtd_at", w.ahead)), item("mqtd_last", w.beyond(p, s, "mqtd_settles", on, w.back)))
	rows.Tail = "OFFSET 0"
	rows = p.Extend(rows, item("mqtd_from", before("mqtd_first", read)), item("mqtd_to", w.beyond(p, s, "mqtd_last", on, w.ahead)))
	rows.Tail = "OFFSET 0"
	return rows
}

// beyond is the position that lies an extent further than another in some direction, or the very end if the stored rows run out.
func (w *sliding) beyond(p *rel.Printer, s *store, from string, way position, by extent) string {
	if by.rows > 0 {
		next := rel.Select{Items: []rel.Item{item("mqtd_position", way.value())}, From: s.rows().From}
		next.Where, next.Tail = append(w.ofKey(), way.after(way.value(), from)), "ORDER BY "+way.sorted("1")+"\nLIMIT "+strconv.Itoa(by.rows)
		from = parens(selecting(p, next, nil, item("mqtd_position",
			"CASE count(*) WHEN "+strconv.Itoa(by.rows)+" THEN "+way.farthest("mqtd_position")+" ELSE "+way.end()+" END")))
	}
	if len(by.distances) > 0 {
		return way.shifted(from, p.Expr(rel.Joined("greatest(", ", ", ")", by.distances)))
	}
	return from
}

// spans gives one row for each span, with its keys and bounds.
func (w *sliding) spans(p *rel.Printer, changes rel.Select) rel.Select {
	on, back := w.position, w.position.reversed()
	end := func(name string) rel.Item {
		return item(name, "CASE WHEN bool_or(mqtd_endless) THEN "+on.end()+" ELSE "+on.farthest(name)+" END")
	}
	rows := grouped(p, changes, rel.Merge([]*rel.Column{spanColumn}, w.Keys),
		append(asWanted(w.Keys), item("mqtd_from", back.farthest("mqtd_from")), item("mqtd_first", back.farthest("mqtd_first")), end("mqtd_last"), end("mqtd_to"))...)
	return rows.Only(slices.Concat(keyNames(w.Keys), []string{spanColumn.Name, "mqtd_from", "mqtd_first", "mqtd_last", "mqtd_to"})...)
}

// resume adds the running calls to the rows that are recomputed. Each span's seed is the stored row before it.
func (w *sliding) resume(p *rel.Printer, s *store, spans named, rows rel.Select) rel.Select {
	back, sequence := w.position.reversed(), w.running[0].Sequence()
	seed := s.rows()
	seed.Where = append(w.ofKey(), back.after(back.value(), "mqtd_first"))
	seed.Tail = strings.Replace(rel.OrderBy(rel.Each(sequence, rel.Sort.Reversed), nil), "ORDER BY ", "ORDER BY "+back.sorted(back.value())+", ", 1) + "\nLIMIT 1"

	kept := rel.Merge(w.carried(), rel.Each(w.local, func(call rel.WindowCall) *rel.Column { return call.Column }))
	seeded, plain, ties := []rel.Item{item("mqtd_seed", "true")}, []rel.Item{item("mqtd_seed", "false")}, w.ties()
	for _, carry := range rel.Merge(rel.Each(w.running, func(call running) *rel.Column { return call.carry })) {
		seeded, plain = append(seeded, item(carry.Name, "")), append(plain, item(carry.Name, carry.Type.Cast("NULL")))
	}
	if len(w.local) > 0 {
		seeded, plain, ties = append(seeded, item(nthColumn.Name, "0")), append(plain, item(nthColumn.Name, "")), []*rel.Column{nthColumn}
	}
	seeds := w.withCounts(p, s, p.Lateral(rel.Inner, spans.read(p), p.Nest(seed.String()).From, seed.Names()...))
	rows = p.Open(p.UnionAll([]rel.Select{
		selecting(p, rows, kept, plain...),
		selecting(p, p.Extend(seeds, w.noneBefore()...), kept, seeded...),
	}))
	rows.Tail = rel.OrderBy(slices.Concat(rel.Ascending([]*rel.Column{spanColumn}), sequence), ties)
	results := rel.Each(w.running, func(call running) rel.Item {
		return item(call.Column.Name, p.Expr(call.resumed([]*rel.Column{spanColumn})))
	})
	return p.Where(selecting(p, rows, kept, append(results, item("mqtd_seed", ""))...), "NOT mqtd_seed")
}
