package rel

import "slices"

// Arrange moves each condition as far down as it can go, and orders inner joins so that each
// input is tied to those before it. A condition on an enclosing query's columns stays where it
// is, which keeps the operators beneath it maintainable on their own.
func Arrange(root Node) Node { return arranger{}.push(root, nil) }

type arranger map[*Shared]bool

// push arranges a node and filters it by conditions on its own columns.
func (done arranger) push(n Node, conditions []*Expr) Node {
	var sinking []*Expr
	switch n := n.(type) {
	case *Shared:
		if done[n] {
			return NewFilter(n, conditions)
		}
		done[n] = true
	case *Filter:
		own, outer := about(n.Conditions, n.Input.Columns())
		return NewFilter(done.push(n.Input, slices.Concat(own, conditions)), outer)
	case *Join:
		return done.pushIntoJoin(n, conditions)
	case *Map, *Expand, *Apply:
		sinking, conditions = about(conditions, (*Operands(n)[0]).Columns())
	case *Group, *Window, *Top:
		sinking, conditions = aboutKeys(conditions, KeysOf(n))
	}
	for _, input := range Inputs(n) {
		*input, sinking = done.push(*input, sinking), nil
	}
	return NewFilter(n, conditions)
}

// about separates the conditions that use only the given columns from the rest.
func about(conditions []*Expr, columns []*Column) (own, rest []*Expr) {
	return Split(conditions, func(condition *Expr) bool { return Within(Uses(condition), columns) })
}

// aboutKeys finds the conditions that keep or drop whole groups.
func aboutKeys(conditions []*Expr, keys []*Column) (own, rest []*Expr) {
	tight, _ := Split(keys, func(key *Column) bool { return key.Type.EqualMeansIdentical })
	if len(tight) == 0 {
		return nil, conditions
	}
	return about(conditions, tight)
}

func (done arranger) pushIntoJoin(join *Join, conditions []*Expr) Node {
	if join.Kind == Inner {
		inputs, all := flatten(join)
		inputs, all, lifted := lift(inputs, slices.Concat(all, conditions))
		all, outer := about(all, Merge(Each(inputs, Node.Columns)...))
		for i, input := range inputs {
			var own []*Expr
			own, all = about(all, input.Columns())
			inputs[i] = done.push(input, slices.Concat(own, implied(all, input.Columns())))
		}
		joined := joinInOrder(inputs, all)
		for _, mapped := range slices.Backward(lifted) {
			joined = NewMap(joined, mapped.Defs...)
		}
		return NewFilter(joined, outer)
	}
	var left, right []*Expr
	if join.Kind != Full {
		left, conditions = about(conditions, join.Left.Columns())
		right, join.Conditions = about(join.Conditions, join.Right.Columns())
	}
	join.Left, join.Right = done.push(join.Left, left), done.push(join.Right, right)
	return NewFilter(join, conditions)
}

// implied returns what conditions across several inputs ask of one of them in any case:
// (a = 1 AND b = 2) OR (a = 3 AND b = 4) implies a = 1 OR a = 3.
func implied(conditions []*Expr, columns []*Column) (own []*Expr) {
	for _, condition := range conditions {
		if condition.Operator != "OR" {
			continue
		}
		parts := Each(condition.Args, func(arm *Expr) []*Expr {
			part, _ := about(arm.Conjuncts(), columns)
			part, _ = Split(part, func(e *Expr) bool { return len(Uses(e)) > 0 && e.CannotFail() })
			return part
		})
		if !slices.ContainsFunc(parts, func(part []*Expr) bool { return len(part) == 0 }) {
			own = append(own, Or(Each(parts, And)))
		}
	}
	return own
}

func flatten(n Node) (inputs []Node, conditions []*Expr) {
	switch n := n.(type) {
	case *Filter:
		inputs, conditions = flatten(n.Input)
		return inputs, slices.Concat(conditions, n.Conditions)
	case *Join:
		if n.Kind == Inner {
			left, onLeft := flatten(n.Left)
			right, onRight := flatten(n.Right)
			return slices.Concat(left, right), slices.Concat(onLeft, onRight, n.Conditions)
		}
	}
	return []Node{n}, nil
}

// lift takes from the inputs of a join the expressions that it does not need, outermost first. They
// are computed after it, as the server would, and so not for rows that it drops and they could fail on.
func lift(inputs []Node, conditions []*Expr) (rest []Node, all []*Expr, lifted []*Map) {
	for len(inputs) > 0 {
		mapped, ok := inputs[0].(*Map)
		if !ok || mapped.TestsClock || SingleRow(mapped) || !Within(mapped.Input.Columns(), mapped.Columns()) || len(Common(Defined(mapped.Defs), Uses(conditions...))) > 0 {
			rest, inputs = append(rest, inputs[0]), inputs[1:]
			continue
		}
		inner, more := flatten(mapped.Input)
		inputs, conditions, lifted = slices.Concat(inner, inputs[1:]), slices.Concat(conditions, more), append(lifted, mapped)
	}
	return rest, conditions, lifted
}
