package parse

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// windows collects the window functions of one SELECT.
type windows struct {
	named []*pg.Node
	// order is that of the rows as they arrive.
	order []rel.Sort
	// terms are what the calls partition and sort by.
	terms []windowTerm
	calls []windowCall
}

type windowTerm struct {
	node *pg.Node
	rel.Def
}

type windowCall struct {
	rel.WindowCall
	keys      []*rel.Column
	arguments int
}

// resolve spells out a window that refers to a named one.
func (w *windows) resolve(over *pg.WindowDef) *pg.WindowDef {
	named := func(name string) *pg.WindowDef {
		return w.named[slices.IndexFunc(w.named, func(n *pg.Node) bool { return n.GetWindowDef().Name == name })].GetWindowDef()
	}
	var inherit func(*pg.WindowDef) *pg.WindowDef
	inherit = func(window *pg.WindowDef) *pg.WindowDef {
		window = proto.CloneOf(window)
		if window.Refname != "" {
			parent := inherit(named(window.Refname))
			window.PartitionClause = parent.PartitionClause
			window.OrderClause = append(window.OrderClause, parent.OrderClause...)
		}
		window.Name, window.Refname = "", ""
		return window
	}
	if over.Name != "" {
		over = named(over.Name)
	}
	return inherit(over)
}

func (t *translator) windowTerm(node *pg.Node, s *scope) *rel.Column {
	w := s.windows
	if i := slices.IndexFunc(w.terms, func(term windowTerm) bool { return proto.Equal(term.node, node) }); i >= 0 {
		return w.terms[i].Column
	}
	e := t.expr(node, s)
	def := rel.Def{Column: e.Column}
	if !slices.Contains(s.from.node.Columns(), e.Column) {
		def = t.define("term", e)
	}
	w.terms = append(w.terms, windowTerm{node, def})
	return def.Column
}

// fieldsIfRow takes ROW(…) apart, since no column can hold it. It sorts and groups as its fields do.
func fieldsIfRow(term *pg.Node) []*pg.Node {
	if row := term.GetRowExpr(); len(row.GetArgs()) > 0 {
		return slices.Concat(rel.Each(row.Args, fieldsIfRow)...)
	}
	return []*pg.Node{term}
}

func (t *translator) windowCall(node *pg.Node, s *scope) *rel.Expr {
	node = proto.CloneOf(node)
	function := node.GetFuncCall()
	over := s.windows.resolve(function.Over)
	function.Over = nil

	var call windowCall
	for _, term := range slices.Concat(rel.Each(over.PartitionClause, fieldsIfRow)...) {
		call.keys = rel.Merge(call.keys, []*rel.Column{t.windowTerm(term, s)})
	}
	for _, term := range over.OrderClause {
		by := term.GetSortBy()
		for _, field := range fieldsIfRow(by.Node) {
			sort := sortBy(by, t.windowTerm(field, s))
			if field != by.Node {
				if sort.NullsFirst = sort.Descending; sort.Using != "" { // NULLS FIRST is about the row, which is never NULL.
					unsupported("it sorts a window by ROW(…) with USING")
				}
			}
			call.Order = append(call.Order, sort)
		}
	}
	call.Arrival, call.Frame, call.IsAggregate = s.windows.order, t.frame(over, s), t.functionKind(function) == schema.Aggregate
	schemaName, name := qualified(function.Funcname)
	if len(call.Sequence())+len(call.keys) == 0 && !orderBlind[name] {
		t.query.Arbitrary = true
	}
	if schemaName == "" && !slices.ContainsFunc(function.Args, func(arg *pg.Node) bool { return arg.GetNamedArgExpr() != nil }) {
		// Bound, even a constant is an operand of the call, so its operands are its arguments and then its filter.
		call.Function, call.arguments = name, len(function.Args)
		function.Args = rel.Each(function.Args, func(arg *pg.Node) *pg.Node { return t.bind(t.expr(arg, s)) })
		if function.AggFilter != nil {
			function.AggFilter = t.bind(t.expr(function.AggFilter, s))
		}
	}
	call.Expr = t.spell(node, s)
	whole := call.Over(call.keys)
	def := t.define(name, whole)
	if call.Column = def.Column; def.Expr != whole {
		call.CastTo = &def.Column.Type
	}
	s.windows.calls = append(s.windows.calls, call)
	return t.standIn(def)
}

// The bits of a window's FrameOptions, as the server's parsenodes.h has them.
const (
	frameRows = 1 << (iota + 2)
	frameGroups
	_ // BETWEEN
	startUnboundedPreceding
	_ // An end cannot be unbounded preceding.
	_ // A start cannot be unbounded following.
	endUnboundedFollowing
	_ // The start is the current row.
	_ // The end is.
	startPreceding
	endPreceding
	startFollowing
	endFollowing
	excludeCurrentRow
	excludeGroup
	excludeTies
)

func (t *translator) frame(over *pg.WindowDef, s *scope) rel.Frame {
	options := over.FrameOptions
	edge := func(offset *pg.Node, preceding, following int32) rel.Edge {
		edge := rel.Edge{Side: rel.CurrentRow}
		if options&preceding != 0 {
			edge.Side = rel.Preceding
		} else if options&following != 0 {
			edge.Side = rel.Following
		}
		if offset != nil {
			if edge.Offset = t.expr(offset, s); edge.Offset.Moves() {
				unsupported("a window's frame depends on a subquery or the clock")
			}
		}
		return edge
	}
	return rel.Frame{
		Unit:    cmp.Or(map[int32]rel.FrameUnit{frameRows: rel.Rows, frameGroups: rel.Groups}[options&(frameRows|frameGroups)], rel.Range),
		Start:   edge(over.StartOffset, startUnboundedPreceding|startPreceding, startFollowing),
		End:     edge(over.EndOffset, endPreceding, endFollowing|endUnboundedFollowing),
		Exclude: map[int32]string{excludeCurrentRow: "CURRENT ROW", excludeGroup: "GROUP", excludeTies: "TIES"}[options&(excludeCurrentRow|excludeGroup|excludeTies)],
	}
}

// buildWindows stacks one operator for each PARTITION BY.
func (t *translator) buildWindows(node rel.Node, w *windows) rel.Node {
	for _, term := range w.terms {
		if term.Expr != nil {
			node = t.compute(node, term.Def)
		}
	}
	for calls := w.calls; len(calls) > 0; {
		keys := calls[0].keys
		var same []windowCall
		same, calls = rel.Split(calls, func(call windowCall) bool { return rel.Within(call.keys, keys) && rel.Within(keys, call.keys) })
		lowered := rel.Each(same, func(call windowCall) rel.WindowCall {
			node, call.Expr.Args = t.lower(node, call.Expr.Args)
			if call.Function != "" {
				if call.Arguments = call.Expr.Args[:call.arguments]; len(call.Expr.Args) > call.arguments {
					call.Filter = call.Expr.Args[call.arguments]
				}
			}
			return call.WindowCall
		})
		node = rel.NewWindow(node, keys, lowered)
	}
	return node
}

// compute adds a column that was named before its expression was lowered.
func (t *translator) compute(node rel.Node, def rel.Def) rel.Node {
	if def.Expr.HasSet() {
		unsupported("it partitions or sorts a window by a set-returning function")
	}
	node, lowered := t.lower(node, []*rel.Expr{def.Expr})
	return rel.NewMap(node, rel.Def{Column: def.Column, Expr: lowered[0]})
}
