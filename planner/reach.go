package planner

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// reach is a part of a subquery that is maintained on its own. A change to it can alter the
// subquery's result only for the outer rows with which it meets the conditions.
type reach struct {
	node       rel.Node
	delta      *variable
	conditions []*rel.Expr
}

// reaches finds the largest parts of a subquery that use no outer row. Conditions are those that
// a row of n must meet to matter; leaving one out is always safe.
func (b *builder) reaches(n rel.Node, conditions []*rel.Expr, outer []*rel.Column) []reach {
	if rel.Constant(n) {
		return nil
	}
	if maintainable(n) {
		usable, _ := rel.Split(conditions, func(c *rel.Expr) bool { return rel.Within(rel.Uses(c), slices.Concat(n.Columns(), outer)) })
		b.needIndexFor(n, usable)
		return []reach{{n, b.held(n), usable}}
	}
	inputs := rel.Inputs(n)
	passed := make([][]*rel.Expr, len(inputs))
	switch n := n.(type) {
	case *rel.Filter:
		passed[0] = slices.Concat(conditions, n.Conditions)
	case *rel.Map, *rel.Expand, *rel.Apply:
		passed[0] = conditions
	case *rel.Join:
		switch all := slices.Concat(conditions, n.Conditions); n.Kind {
		case rel.Inner, rel.Semi:
			passed[0], passed[1] = all, all
		case rel.Left, rel.Anti:
			passed[0], passed[1] = conditions, n.Conditions
		case rel.Full:
		}
	}
	var found []reach
	for i, input := range inputs {
		found = append(found, b.reaches(*input, passed[i], outer)...)
	}
	return found
}

// maintainable tells whether a part of a subquery has a rule. A join with no condition is better
// taken apart, since only the outer row ties its sides together.
func maintainable(n rel.Node) bool {
	switch n := n.(type) {
	case *rel.Recursive:
		return false
	case *rel.Join:
		if n.Kind == rel.Inner && len(n.Conditions) == 0 {
			return false
		}
	case *rel.Map:
		if slices.ContainsFunc(rel.Exprs(n), (*rel.Expr).Moves) {
			return false
		}
	}
	return len(rel.Free(n)) == 0
}
