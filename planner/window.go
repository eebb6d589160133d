package planner

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// chooseForWindow gives each order of a Window an operator of its own, if each has a rule that reads less than a partition.
func (c chooser) chooseForWindow(window *rel.Window) rel.Node {
	if !sortable(window.Keys) || rel.FewAgree(window.Input, window.Keys) || isCut(window.Input, window.Keys) {
		return window
	}
	top := window.Input
	var results []rel.Def
	for _, calls := range window.Layers() {
		if len(calls) == 1 && calls[0].Function == "row_number" && len(calls[0].Sequence())+len(window.Keys) == 0 {
			numbered := rel.NewWindow(top, nil, calls)
			top, c.operators[numbered] = numbered, numbering{numbered}
			continue
		}
		w := &sliding{Window: rel.NewWindow(top, window.Keys, nil)}
		for _, call := range calls {
			if !w.takes(c, call, &results) {
				return window
			}
		}
		w.Window = rel.NewWindow(top, window.Keys, w.Calls)
		if !w.findPosition() || len(w.Columns()) > maxColumns/2 || rowBytes(w.Columns()) > maxRowBytes {
			return window
		}
		top, c.operators[w.Window] = w.Window, w
	}
	return narrowed(top, results, window.Columns())
}

// isCut tells whether a node keeps only the first rows of each key.
func isCut(n rel.Node, keys []*rel.Column) bool {
	top, ok := n.(*rel.Top)
	return ok && top.Limit != nil && rel.Within(top.Keys, keys)
}

// extent is how far from a row, in one direction, the rows lie that its results depend on.
type extent struct {
	rows int
	// distances are the offsets of RANGE frames.
	distances []*rel.Expr
}

func (e extent) isEmpty() bool { return e.rows == 0 && len(e.distances) == 0 }

// takes adds a call, and tells whether it can be maintained. It may add other calls instead, and
// its result as an expression over those.
func (w *sliding) takes(c chooser, call rel.WindowCall, results *[]rel.Def) bool {
	frame := call.Frame
	_, ranks := call.Ranking()
	switch rows, lags := call.Lag(); {
	case ranks:
		return w.takesRunning(c, call)
	case lags && call.Function == "lag":
		w.back.rows = max(w.back.rows, rows)
	case lags:
		w.ahead.rows = max(w.ahead.rows, rows)
	case !call.IsFramed():
		return false
	case !frame.Start.Unbounded():
		if !w.extend(frame.Unit, frame.Start) || !w.extend(frame.Unit, frame.End) {
			return false
		}
	case call.Function == "last_value" && frame.End.Side == rel.CurrentRow && frame.Exclude == "":
	case call.Function == "avg":
		return w.takesAverage(c, call, results)
	default:
		return w.takesRunning(c, call)
	}
	w.Calls, w.local = append(w.Calls, call), append(w.local, call)
	return true
}

// extend widens an extent to an edge of a frame. Peers are always read together, so the current row needs none.
func (w *sliding) extend(unit rel.FrameUnit, edge rel.Edge) bool {
	if edge.Offset == nil {
		return !edge.Unbounded()
	}
	toward := &w.back
	if edge.Side == rel.Following {
		toward = &w.ahead
	}
	if unit == rel.Range {
		toward.distances = append(toward.distances, edge.Offset)
		return !strings.Contains(strings.ToLower((&rel.Printer{}).Expr(edge.Offset)), "inf")
	}
	rows, known := rel.Count(edge.Offset)
	toward.rows = max(toward.rows, rows)
	return known && unit == rel.Rows
}

// resumable holds the aggregates that can go on from their own result.
var resumable = []string{"count", "sum", "min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or", "first_value"}

func (w *sliding) takesRunning(c chooser, call rel.WindowCall) bool {
	carry := call
	if carry.Frame = rel.DefaultFrame; !seesPeers(call) {
		carry.Order, carry.Arrival = call.Sequence(), nil
	}
	switch ranking, ranks := call.Ranking(); {
	case ranking == rel.DenseRank:
	case ranks:
		w.Calls, w.running = append(w.Calls, call), append(w.running, running{call, c.names.Column(call.Column.Name+"_so_far", bigint)})
		return true
	default:
		before, known := rel.Count(call.Frame.End.Offset)
		lagsByOne := call.Frame.Unit == rel.Rows && call.Frame.End.Side == rel.Preceding && known && before == 1
		if !slices.Contains(resumable, call.Function) || call.Frame.Exclude != "" || call.Frame.End.Side != rel.CurrentRow && !lagsByOne {
			return false
		} else if lagsByOne {
			w.back.rows = max(w.back.rows, 1)
		}
	}
	w.Calls = append(w.Calls, call)
	i := slices.IndexFunc(w.Calls, func(known rel.WindowCall) bool { return rel.Same(known.Over(nil), carry.Over(nil)) })
	if i >= 0 {
		carry = w.Calls[i]
	} else {
		carry.Column = c.names.Column(call.Column.Name+"_so_far", call.Column.Type)
		w.Calls, w.running = append(w.Calls, carry), append(w.running, running{carry, carry.Column})
	}
	w.running = append(w.running, running{call, carry.Column})
	return true
}

// takesAverage takes a running sum and count instead, and divides as the server does.
func (w *sliding) takesAverage(c chooser, call rel.WindowCall, results *[]rel.Def) bool {
	value := call.Arguments[0]
	if call.Column.Type.Base == "float8" {
		value = rel.Format("(?)::float8", value)
	}
	var parts []*rel.Expr
	for _, function := range []string{"sum", "count"} {
		part := call
		part.Function, part.Arguments, part.Expr = function, []*rel.Expr{value}, rel.Format(function+"(?)", value)
		if call.Filter != nil {
			part.Expr = rel.Format("? FILTER (WHERE ?)", part.Expr, call.Filter)
		}
		part.Column = c.names.Column(function, c.typeOf(part.Expr))
		if parts = append(parts, rel.Ref(part.Column)); !w.takesRunning(c, part) {
			return false
		}
	}
	*results = append(*results, rel.Def{Column: call.Column, Expr: rel.Format("(? / ?)", rel.Cast(parts[0], call.Column.Type), parts[1])})
	return true
}
