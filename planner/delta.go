package planner

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// delta is how an operator's rows change. It is nil for an operator that cannot change.
type delta struct {
	// rows has Weight and the operator's columns.
	rows rel.Select
	// when fails only if there are no rows.
	when guard
	// variable holds the rows, if they need no more work.
	variable *variable
	// phantoms are the conditions, any of which lets a streamed delta hold rows that never existed.
	// Their weights add up to nothing.
	phantoms []string
}

func (b *builder) deltaIn(v *variable) *delta {
	return &delta{rows: b.read(v), when: v.guard(), variable: v}
}

// delta applies the rule for an operator, once.
func (b *builder) delta(n rel.Node) *delta {
	known := b.deltas
	if b.isStreamed(n) {
		known = b.stream.deltas
	}
	if d, done := known[n]; done || rel.Constant(n) {
		return d
	}
	var d *delta
	switch n := n.(type) {
	case *rel.Scan:
		source := b.scans[n]
		d = b.deltaIn(&variable{Variable: Variable{source.Parameter, source.ChangeType}, fields: slices.Concat([]string{Weight}, b.ownNames(n))})
	case *rel.Union:
		d = b.unionDelta(n)
	case *rel.Join:
		d = b.joinDelta(n)
	default:
		if keepsRows(n) {
			d = b.storeDelta(n)
		} else if group, ok := n.(*rel.Group); ok {
			d = b.recountedDelta(group)
		} else if test, join := clockTest(n); test != nil {
			d = b.clockTestDelta(test, join)
		} else {
			d = b.rowWiseDelta(n)
		}
	}
	d.rows = d.rows.Only(withWeight(n.Columns())...)
	known[n] = d
	return d
}

// rowWiseDelta: Δf(A) = f(ΔA), for an operator that looks at one row at a time.
func (b *builder) rowWiseDelta(n rel.Node) *delta {
	exprs := rel.Exprs(n)
	if apply, ok := n.(*rel.Apply); ok {
		exprs = []*rel.Expr{rel.Subquery(apply.Body)}
	}
	input := b.operandDelta(*rel.Operands(n)[0], exprs)
	return &delta{rows: b.printer.RowWise(n, input.rows), when: input.when, phantoms: input.phantoms}
}

// unionDelta: Δ(A ∪ B) = ΔA + ΔB.
func (b *builder) unionDelta(n *rel.Union) *delta {
	var arms []rel.Select
	sum := &delta{}
	for _, arm := range n.Arms {
		if d := b.operandDelta(arm.Input, arm.Row(n.Columns())); d != nil {
			arms = append(arms, b.printer.Arm(arm, n.Columns(), d.rows, Weight))
			sum.when, sum.phantoms = either(sum.when, d.when), append(sum.phantoms, d.phantoms...)
		}
	}
	sum.rows = b.printer.UnionAll(arms)
	return sum
}

// held returns a variable with an operator's delta, for steps that read it more than once.
// Netting it first spares them the changes that the operator's columns do not show.
func (b *builder) held(n rel.Node) *variable {
	d := b.delta(n)
	switch {
	case d == nil:
		return nil
	case d.variable != nil:
		return d.variable
	case b.isStreamed(n):
		return b.streamedVariable(n, d)
	case b.netted[n] == nil:
		b.netted[n] = b.declareFor(n, d.when, "netted", []*rel.Column{weightColumn}, n.Columns())
		step := b.assign(b.netted[n], d.when.String(), "Net the changes of "+b.words.sources(n), net(b.printer, d.rows, n.Columns()))
		if onlySelects(n) {
			step.Counted = Afterwards
		}
	}
	return b.netted[n]
}

// onlySelects tells whether an operator's changes are some of those of a source or a store, and hardly longer than they are.
func onlySelects(n rel.Node) bool {
	const mostComputed = 2
	origin, _ := beneathRowWise(n)
	_, scans := origin.(*rel.Scan)
	computed := rel.Without(n.Columns(), origin.Columns())
	return (scans || keepsRows(origin)) && len(computed) <= mostComputed && fixedBytes(computed) > 0
}

// readNow gives the new state of a scan, or of an operator that has a store.
func (b *builder) readNow(n rel.Node) (rel.Select, bool) {
	if scan, ok := n.(*rel.Scan); ok {
		b.plan.reread[b.scans[scan].View] = true
		return b.readSource(n)
	}
	if !keepsRows(n) || len(rel.Free(n)) > 0 || b.delta(n) == nil {
		return rel.Select{}, false
	}
	s := b.stores[n]
	var rows rel.Select
	if b.asStored {
		rows = rel.FromItem(s.table+" AS "+b.printer.Alias(), rel.NamesOf(s.columns)...)
	} else {
		rows = b.overlay(s)
	}
	rows = s.visible(b.printer, rows)
	if rel.SingleRow(n) {
		// The server takes a table that it never analyzed for ten pages, and multiplies such guesses.
		rows.Tail = "LIMIT 1"
	}
	return rows, true
}

// readApart gives the new state of a store as the rows that stay and those that come. Those that come have no index,
// so in an overlay each lookup passes them all. For many lookups the server would rather read the whole store.
func (b *builder) readApart(n rel.Node) []rel.Select {
	if !keepsRows(n) || len(rel.Free(n)) > 0 || b.delta(n) == nil || len(b.stores[n].keys) == 0 || rel.SingleRow(n) {
		return nil
	}
	s := b.stores[n]
	staying := b.printer.Where(s.rows(), Tid+" <> ALL "+b.goneTids(s))
	coming := b.printer.Where(b.read(s.changes), "mqtd_weight > 0")
	names := rel.NamesOf(s.columns)
	return rel.Each([]rel.Select{staying, coming}, func(rows rel.Select) rel.Select {
		// Nesting hides the weight, which the other side of a join has too.
		return b.printer.Nest(s.visible(b.printer, rows).Only(names...).String(), names...)
	})
}

// isStored tells whether an operator's rows follow from stores alone.
func isStored(n rel.Node) bool {
	if _, ok := n.(*rel.Scan); ok {
		return false
	}
	return keepsRows(n) || !slices.ContainsFunc(rel.Operands(n), func(input *rel.Node) bool { return !isStored(*input) })
}

// cheaperState gives the state of an operator that is the cheaper to read: the old one if it is stored,
// which needs no changes laid over it, and else the new one.
func (b *builder) cheaperState(n rel.Node) []rel.Select {
	b.asStored = isStored(n)
	defer func() { b.asStored = false }()
	return b.printer.Arms(n)
}

// cheaperArms is cheaperState for a caller that joins to each arm. A stream reads so many rows that it gains nothing by more arms.
func (b *builder) cheaperArms(n rel.Node) []rel.Select {
	if isStored(n) || b.stream != nil {
		return b.cheaperState(n)
	}
	return b.printer.ArmsApart(n)
}
