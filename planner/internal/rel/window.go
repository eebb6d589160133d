package rel

import (
	"slices"

	"github.com/mqtd/mqtd/planner/schema"
)

// Window adds the window functions that share a PARTITION BY.
type Window struct {
	node
	Input Node
	Keys  []*Column
	Calls []WindowCall
}

// WindowCall is a window function. Its Expr is the call up to the word OVER.
type WindowCall struct {
	Def
	// Function is the name of a built-in function, else empty. Only then are Arguments and Filter known.
	Function  string
	Arguments []*Expr
	Filter    *Expr
	// IsAggregate is set for an aggregate, built in or not.
	IsAggregate bool
	// Order is the window's own. Arrival is that of a sorted subquery, which peers keep.
	Order, Arrival []Sort
	Frame          Frame
	// CastTo is set if the result needs a cast before its column can hold it.
	CastTo *schema.Type
}

// FrameUnit is what a frame's offsets count.
type FrameUnit string

// The units.
const (
	Rows   FrameUnit = "ROWS"
	Range  FrameUnit = "RANGE"
	Groups FrameUnit = "GROUPS"
)

// Side says where an edge of a frame lies.
type Side string

// The sides.
const (
	Preceding  Side = "PRECEDING"
	CurrentRow Side = "CURRENT ROW"
	Following  Side = "FOLLOWING"
)

// Edge is an end of a frame. With no Offset it is the current row, or else unbounded.
type Edge struct {
	Side   Side
	Offset *Expr
}

// Frame is the rows of its partition that a call sees.
type Frame struct {
	Unit       FrameUnit
	Start, End Edge
	// Exclude is what follows that word, if it is there.
	Exclude string
}

// DefaultFrame reaches from the first row to the current row's last peer.
var DefaultFrame = Frame{Unit: Range, Start: Edge{Side: Preceding}, End: Edge{Side: CurrentRow}}

// Unbounded tells whether the edge is an end of the partition.
func (e Edge) Unbounded() bool { return e.Side != CurrentRow && e.Offset == nil }

func (e Edge) expr() *Expr {
	switch {
	case e.Side == CurrentRow:
		return Verbatim(string(CurrentRow))
	case e.Offset == nil:
		return Verbatim("UNBOUNDED " + string(e.Side))
	}
	return Format("? "+string(e.Side), e.Offset)
}

// Over is the call with its window, as a select list spells it.
func (c WindowCall) Over(keys []*Column) *Expr {
	var clauses []*Expr
	if len(keys) > 0 {
		clauses = append(clauses, Joined("PARTITION BY ", ", ", "", Refs(keys)))
	}
	if len(c.Order) > 0 {
		clauses = append(clauses, Joined("ORDER BY ", ", ", "", Each(c.Order, Sort.Term)))
	}
	if c.Frame != DefaultFrame {
		clauses = append(clauses, Format(string(c.Frame.Unit)+" BETWEEN ? AND ?", c.Frame.Start.expr(), c.Frame.End.expr()))
	}
	if c.Frame.Exclude != "" {
		clauses = append(clauses, Verbatim("EXCLUDE "+c.Frame.Exclude))
	}
	call := Format("? OVER ?", c.Expr, Joined("(", " ", ")", clauses))
	if c.CastTo != nil {
		return Cast(call, *c.CastTo)
	}
	return call
}

// Sequence is the order in which the call sees its rows, as far as the query settles it.
func (c WindowCall) Sequence() []Sort { return slices.Concat(c.Order, c.Arrival) }

// Ranking is set if the call numbers or ranks its rows.
func (c WindowCall) Ranking() (Ranking, bool) {
	ranking := Ranking(c.Function)
	return ranking, ranking == RowNumber || ranking == Rank || ranking == DenseRank
}

// Layers groups the calls by their Sequence.
func (w *Window) Layers() (layers [][]WindowCall) {
	for calls := w.Calls; len(calls) > 0; {
		var layer []WindowCall
		sequence := calls[0].Sequence()
		layer, calls = Split(calls, func(call WindowCall) bool { return slices.Equal(call.Sequence(), sequence) })
		layers = append(layers, layer)
	}
	return layers
}

// NewWindow adds calls to an input.
func NewWindow(input Node, keys []*Column, calls []WindowCall) *Window {
	return With(&Window{Input: input, Keys: keys, Calls: calls}, input.Columns(), Each(calls, func(c WindowCall) *Column { return c.Column }))
}

// Windowed adds calls that have the same Sequence. It sorts the rows itself, and breaks their ties by
// the given columns, so that peers always come in the same order.
func (p *Printer) Windowed(rows Select, keys []*Column, calls []WindowCall, ties []*Column) Select {
	rows = p.Open(rows)
	if sequence := calls[0].Sequence(); len(keys)+len(sequence) > 0 {
		rows.Tail = OrderBy(slices.Concat(Ascending(Without(keys, Sorted(sequence))), sequence), ties)
	}
	return p.Extend(rows, Each(calls, func(call WindowCall) Item { return Item{call.Column.Name, p.Expr(call.Over(keys))} })...)
}
