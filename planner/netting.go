package planner

import "github.com/mqtd/mqtd/planner/internal/rel"

// Netting a change costs about as much as finding one match for it. So before a join it is worth a step
// only where two changes that cancel might each set off more work than that.

// findWorthNetting marks the operators whose changes may go on to meet many matches, or to have rows read again.
func (b *builder) findWorthNetting(root rel.Node) {
	for _, n := range rel.FromRoot(root) {
		for i, input := range rel.Inputs(n) {
			if i >= len(rel.Operands(n)) || !b.takesLightly(n, i) {
				b.worthNetting[*input] = true
			}
		}
	}
}

// takesLightly tells whether a change to an operand costs little, in an operator and in all above it.
func (b *builder) takesLightly(n rel.Node, operand int) bool {
	switch n := n.(type) {
	case *rel.Filter, *rel.Map, *rel.Union, *rel.Shared:
		return !b.worthNetting[n]
	case *rel.Join:
		other := *rel.Operands(n)[1-operand]
		return !b.worthNetting[n] && (n.Kind == rel.Inner || n.Kind != rel.Full && operand == 0) && rel.Pinned(other, n.Conditions)
	}
	switch rule := b.operators[n].(type) {
	case *accumulation:
		return rule.insertsOnly || len(rule.rereads) == 0
	case *firstRows:
		return true
	}
	return false
}

// toJoin gives the changes of one side of a join.
func (b *builder) toJoin(side rel.Node) *variable {
	if d := b.delta(side); d != nil && d.variable == nil && !b.worthNetting[side] && !rel.SingleRow(side) {
		if rows, ok := b.selected(side); ok {
			rows = rows.Only(withWeight(side.Columns())...)
			return &variable{fields: rows.Names(), query: parens(rows), when: d.when}
		}
	}
	return b.held(side)
}

// selected gives an operator's delta, if that is just a cheap selection from the changes of a source or a store.
// The server takes each coalesce to hold for half of them. If it expected far too few, it would join two arrays row by row.
func (b *builder) selected(n rel.Node) (rows rel.Select, ok bool) {
	switch n := n.(type) {
	case *rel.Filter, *rel.Map:
		exprs := rel.Exprs(n)
		if rows, ok = b.selected(*rel.Operands(n)[0]); !ok || !rel.AreSafe(exprs) || len(rel.Inputs(n)) > 1 {
			return rows, false
		} else if _, filters := n.(*rel.Filter); filters && len(exprs) > 0 {
			return b.printer.Where(rows, "coalesce("+b.printer.Expr(rel.And(exprs))+", false)"), true
		}
		return b.printer.RowWise(n, rows), true
	case *rel.Scan:
		return b.delta(n).rows, true
	}
	if !keepsRows(n) {
		return rows, false
	}
	return b.delta(n).rows, true
}
