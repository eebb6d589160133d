package rel

import "slices"

// Walk visits each node under a root once, inputs first.
func Walk(root Node, visit func(Node)) {
	seen := map[Node]bool{}
	var walk func(Node)
	walk = func(n Node) {
		if seen[n] {
			return
		}
		seen[n] = true
		for _, input := range Inputs(n) {
			walk(*input)
		}
		visit(n)
	}
	walk(root)
}

// FromRoot lists the nodes under a root, each after all that read it.
func FromRoot(root Node) (nodes []Node) {
	Walk(root, func(n Node) { nodes = append(nodes, n) })
	slices.Reverse(nodes)
	return nodes
}

// Replace puts what a function returns in the place of each node, inputs first. It asks once about a node that several read.
// The order decides how the columns of stores are numbered, so it must not change.
func Replace(root *Node, replace func(Node) Node) {
	var places []*Node
	Walk(*root, func(n Node) { places = append(places, Inputs(n)...) })
	replaced := map[Node]Node{}
	for _, place := range append(places, root) {
		if replaced[*place] == nil {
			replaced[*place] = replace(*place)
		}
		*place = replaced[*place]
	}
}

// Free returns the columns that a node takes from an enclosing query.
func Free(root Node) []*Column {
	var used []*Column
	bound := map[*Column]bool{}
	Walk(root, func(n Node) {
		for _, e := range Exprs(n) {
			for _, ref := range e.Find(func(part *Expr) bool { return part.Column != nil }) {
				used = append(used, ref.Column)
			}
		}
		for _, column := range n.Columns() {
			bound[column] = true
		}
		if recursive, ok := n.(*Recursive); ok {
			bound[recursive.Handle] = true
		}
	})
	_, free := Split(Merge(used), func(column *Column) bool { return bound[column] })
	return free
}

// ReadsClock tells whether a node, or one beneath it, reads the time.
func ReadsClock(root Node) (reads bool) {
	Walk(root, func(n Node) { reads = reads || slices.ContainsFunc(Exprs(n), (*Expr).HasClock) })
	return reads
}

// Constant tells whether a node reads neither a table nor the time.
func Constant(root Node) bool {
	scans := false
	Walk(root, func(n Node) {
		_, isScan := n.(*Scan)
		scans = scans || isScan
	})
	return !scans && !ReadsClock(root)
}

// SingleRow tells whether a node always yields exactly one row.
func SingleRow(n Node) bool {
	switch n := n.(type) {
	case *Values:
		return len(n.Rows) <= 1
	case *Group:
		return len(n.Keys) == 0
	case *Map:
		return SingleRow(n.Input)
	case *Shared:
		return SingleRow(n.Input)
	case *Apply:
		return SingleRow(n.Input) && SingleRow(n.Body)
	case *Join:
		return n.Kind == Inner && len(n.Conditions) == 0 && SingleRow(n.Left) && SingleRow(n.Right)
	}
	return false
}

// KeysOf returns the columns by which an operator takes its input apart.
func KeysOf(n Node) []*Column {
	switch n := n.(type) {
	case *Group:
		return n.Keys
	case *Window:
		return n.Keys
	case *Top:
		return n.Keys
	}
	return nil
}

// Key returns columns that probably tell a node's rows apart. Only speed may depend on it,
// since it trusts primary keys.
func Key(n Node) (key []*Column, known bool) {
	switch n := n.(type) {
	case *Scan:
		for i, column := range n.Relation.Columns {
			if slices.Contains(n.Relation.Key, column.Name) {
				key = append(key, n.All[i])
			}
		}
		return key, key != nil
	case *Group:
		if inner, known := Key(n.Input); known && len(inner) > 0 && Within(inner, n.Keys) {
			return inner, true
		}
		return n.Keys, true
	case *Top:
		if len(n.Keys) > 0 && n.KeepsOne() {
			return n.Keys, true
		}
	case *Apply:
		if !SingleRow(n.Body) {
			return nil, false
		}
	case *Join:
		return joinKey(n)
	case *Filter, *Map, *Window:
	default:
		return nil, SingleRow(n)
	}
	return Key(*Inputs(n)[0])
}

func joinKey(join *Join) ([]*Column, bool) {
	left, leftKnown := Key(join.Left)
	if join.Kind == Semi || join.Kind == Anti || join.Kind != Full && Pinned(join.Right, join.Conditions) {
		return left, leftKnown
	}
	right, rightKnown := Key(join.Right)
	if join.Kind == Inner && Pinned(join.Left, join.Conditions) {
		return right, rightKnown
	}
	return Merge(left, right), leftKnown && rightKnown
}

// Pinned tells whether conditions probably leave at most one row of a node.
func Pinned(n Node, conditions []*Expr) bool {
	key, known := Key(n)
	return known && Within(key, Equated(n, conditions))
}

// Equated returns the columns of a node that conditions set equal to a value from elsewhere.
func Equated(n Node, conditions []*Expr) []*Column {
	var equated []*Column
	for _, condition := range conditions {
		if condition.Operator != "=" {
			continue
		}
		for i, side := range condition.Args {
			own, other := Uses(side), Uses(condition.Args[1-i])
			if len(own) == 1 && Within(own, n.Columns()) && len(other) > 0 && len(Common(other, n.Columns())) == 0 {
				equated = Merge(equated, own)
			}
		}
	}
	return equated
}

// Origin is where columns are stored: a Scan, or an operator that keeps its rows.
type Origin struct {
	Node    Node
	Columns []*Column
}

// Origins traces columns of a node down to where they are stored. Computed columns have no origin.
func Origins(n Node, columns []*Column) []Origin {
	if columns = Common(columns, n.Columns()); len(columns) == 0 {
		return nil
	}
	switch n := n.(type) {
	case *Apply:
		if !Constant(n.Body) {
			return []Origin{{n, columns}}
		}
	case *Scan, *Group, *Window, *Top, *Percentile:
		return []Origin{{n, columns}}
	case *Map:
		return Origins(n.Input, Merge(columns, n.sourcesOf(columns)))
	case *Union:
		return slices.Concat(Each(n.Arms, func(arm Arm) []Origin { return Origins(arm.Input, copied(arm.Row(columns))) })...)
	}
	return slices.Concat(Each(Inputs(n), func(input *Node) []Origin { return Origins(*input, columns) })...)
}

// copied returns the columns that some of the expressions only refer to.
func copied(exprs []*Expr) []*Column {
	refs, _ := Split(exprs, func(e *Expr) bool { return e != nil && e.Column != nil })
	return Uses(refs...)
}

// sourcesOf returns the input's columns of which some of the given ones are copies.
func (m *Map) sourcesOf(columns []*Column) []*Column {
	wanted, _ := Split(m.Defs, func(def Def) bool { return slices.Contains(columns, def.Column) })
	return copied(valuesOf(wanted))
}
