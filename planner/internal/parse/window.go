package parse

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/mqtd/mqtd/planner/internal/rel"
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
	keys []*rel.Column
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

func (t *translator) windowCall(node *pg.Node, s *scope) *rel.Expr {
	node = proto.CloneOf(node)
	over := s.windows.resolve(node.GetFuncCall().Over)
	node.GetFuncCall().Over = over
	var call windowCall
	for i, term := range over.PartitionClause {
		key := t.windowTerm(term, s)
		call.keys, over.PartitionClause[i] = rel.Merge(call.keys, []*rel.Column{key}), t.bind(rel.Ref(key))
	}
	for _, term := range over.OrderClause {
		by := term.GetSortBy()
		column := t.windowTerm(by.Node, s)
		call.Order, by.Node = append(call.Order, sortBy(by, column)), t.bind(rel.Ref(column))
	}
	call.Order = slices.Concat(call.Order, s.windows.order)
	_, name := qualified(node.GetFuncCall().Funcname)
	if len(call.Order)+len(call.keys) == 0 && !orderBlind[name] {
		t.query.Arbitrary = true
	}
	call.Def = t.define(name, t.spell(node, s))
	s.windows.calls = append(s.windows.calls, call)
	return t.standIn(call.Def)
}

// buildWindows stacks one operator for each PARTITION BY.
func (t *translator) buildWindows(node rel.Node, w *windows) rel.Node {
	for _, term := range w.terms {
		if term.Expr != nil {
			node = t.compute(node, term.Def)
		}
	}
	for calls := w.calls; len(calls) > 0; {
		window := &rel.Window{Keys: calls[0].keys}
		var same []windowCall
		same, calls = rel.Split(calls, func(call windowCall) bool {
			return rel.Within(call.keys, window.Keys) && rel.Within(window.Keys, call.keys)
		})
		for _, call := range same {
			node, call.Expr.Args = t.lower(node, call.Expr.Args)
			window.Calls = append(window.Calls, call.WindowCall)
		}
		window.Input = node
		node = rel.With(window, node.Columns(), rel.Defined(window.Defs()))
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
