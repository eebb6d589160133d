package rel

import "slices"

// Prune narrows every node to the columns in use, so that only those are captured and stored.
func Prune(root Node, needed []*Column) { pruner{}.prune(root, needed) }

type pruner map[*Shared]bool

func (done pruner) prune(n Node, needed []*Column) {
	wanted := func(def Def) bool { return slices.Contains(needed, def.Column) }
	keep := needed
	switch n := n.(type) {
	case *Shared:
		if done[n] {
			return
		}
		done[n], keep = true, n.out
	case *Values, *WorkTable, *Recursive:
		keep = n.Columns()
	case *Map:
		n.Defs, _ = Split(n.Defs, wanted)
	case *Group:
		n.Aggregates, _ = Split(n.Aggregates, func(a Aggregate) bool { return wanted(a.Def) })
		keep = Merge(needed, n.Keys)
	case *Window:
		n.Calls, _ = Split(n.Calls, func(c WindowCall) bool { return wanted(c.Def) })
		keep = Merge(needed, n.Keys)
	case *Top:
		keep = Merge(needed, n.Keys, Sorted(n.Order))
	}
	n.base().out = Common(n.Columns(), keep)

	for _, e := range Exprs(n) {
		for _, subquery := range e.Subqueries() {
			done.prune(subquery.Query, Uses(subquery.Args...))
		}
	}
	below := Merge(n.Columns(), Uses(Exprs(n)...))
	if apply, ok := n.(*Apply); ok {
		done.prune(apply.Body, below)
		done.prune(apply.Input, Merge(below, Free(apply.Body)))
		return
	}
	for _, input := range Operands(n) {
		done.prune(*input, below)
	}
}
