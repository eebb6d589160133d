package rel

import "slices"

// Factor takes out of each OR the conditions that all its arms repeat, so that they can join or sink on their own:
//
//	(k = j AND a) OR (k = j AND b)   becomes   k = j AND (a OR b)
func Factor(root Node) {
	Walk(root, func(n Node) {
		switch n := n.(type) {
		case *Filter:
			n.Conditions = slices.Concat(Each(n.Conditions, factors)...)
		case *Join:
			n.Conditions = slices.Concat(Each(n.Conditions, factors)...)
		}
	})
}

func factors(condition *Expr) []*Expr {
	if condition.Operator != "OR" {
		return []*Expr{condition}
	}
	among := func(list []*Expr) func(*Expr) bool {
		return func(e *Expr) bool { return slices.ContainsFunc(list, func(other *Expr) bool { return Same(e, other) }) }
	}
	arms := Each(condition.Args, func(arm *Expr) []*Expr { return slices.Concat(Each(arm.Conjuncts(), factors)...) })
	common := arms[0]
	for _, arm := range arms {
		common, _ = Split(common, among(arm))
	}
	if len(common) == 0 {
		return []*Expr{condition}
	}
	for i := range arms {
		if _, arms[i] = Split(arms[i], among(common)); len(arms[i]) == 0 {
			return common
		}
	}
	return append(common, Or(Each(arms, And)))
}
