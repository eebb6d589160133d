package rel

import "slices"

// joinInOrder starts from the largest input, where most changes are, and adds the others one
// by one, so that a change meets the narrowing joins first. What a dimension looks up by key is
// joined to it beforehand: a supplier that moves is tested for its region before its sales are read.
func joinInOrder(inputs []Node, conditions []*Expr) Node {
	join := func(left, right Node) Node {
		var on []*Expr
		on, conditions = about(conditions, Merge(left.Columns(), right.Columns()))
		return NewJoin(Inner, left, right, on)
	}
	ties := func(left, right Node) []*Expr {
		on, _ := about(conditions, Merge(left.Columns(), right.Columns()))
		return on
	}
	// A single row that bounds one input goes straight onto it.
	bounds, tables := Split(inputs, SingleRow)
	_, bounds = Split(bounds, func(bound Node) bool {
		i := slices.IndexFunc(tables, func(table Node) bool { return len(ties(table, bound)) > 0 })
		if i >= 0 {
			tables[i] = join(tables[i], bound)
		}
		return i >= 0
	})

	joinAll := func(joined Node, others []Node) Node {
		for len(others) > 0 {
			joined = join(joined, takeBest(&others, func(next Node) float64 { return promise(next, ties(joined, next)) }))
		}
		return joined
	}
	var dimensions func(Node) []Node
	dimensions = func(of Node) (found []Node) {
		found, tables = Split(tables, func(next Node) bool { return len(ties(of, next)) > 0 && Pinned(next, ties(of, next)) })
		return Each(found, func(dimension Node) Node { return joinAll(dimension, dimensions(dimension)) })
	}
	if len(tables) == 0 {
		tables, bounds = bounds, nil
	}
	largest := takeBest(&tables, LargestTable)
	found := dimensions(largest)
	return joinAll(largest, slices.Concat(found, tables, bounds))
}

// takeBest removes the node with the highest score from a list.
func takeBest(nodes *[]Node, score func(Node) float64) Node {
	scores := Each(*nodes, score)
	i := slices.Index(scores, slices.Max(scores))
	best := (*nodes)[i]
	*nodes = slices.Delete(*nodes, i, i+1)
	return best
}

// LargestTable estimates the rows of the largest table beneath a node.
func LargestTable(n Node) (rows float64) {
	if SingleRow(n) {
		return -1
	}
	Walk(n, func(n Node) {
		if scan, ok := n.(*Scan); ok {
			rows = max(rows, scan.Relation.Rows)
		}
	})
	return rows
}

// promise ranks an input as the next to join. It prefers, in order: an equality, any condition,
// at most one match, and a filter.
func promise(next Node, on []*Expr) (score float64) {
	filtered := false
	Walk(next, func(n Node) {
		_, isFilter := n.(*Filter)
		filtered = filtered || isFilter
	})
	for _, holds := range []bool{len(Equated(next, on)) > 0, len(on) > 0, len(on) > 0 && Pinned(next, on), filtered} {
		if score *= 2; holds {
			score++
		}
	}
	return score
}
