package parse

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// lower turns the subqueries and clocks in expressions into operators over a node.
// What is left of the expressions depends on the row alone.
func (t *translator) lower(node rel.Node, exprs []*rel.Expr) (rel.Node, []*rel.Expr) {
	node, exprs = t.hoist(t.testClocks(node, exprs))
	var lookups []rel.Def
	exprs = rel.Each(exprs, func(e *rel.Expr) *rel.Expr {
		return e.Rewrite(func(part *rel.Expr) *rel.Expr {
			if !part.Whole && part.Query == nil || !part.Moves() {
				return nil
			}
			lookups = append(lookups, t.define("lookup", part))
			return t.standIn(lookups[len(lookups)-1])
		})
	})
	if len(lookups) > 0 {
		node = rel.NewApply(node, rel.NewMap(rel.One(), lookups...))
	}
	return node, exprs
}

// hoist joins a node to the values that are the same for all its rows, each as a relation of one row.
func (t *translator) hoist(node rel.Node, exprs []*rel.Expr) (rel.Node, []*rel.Expr) {
	// Under a CASE, what is done with a subquery's value may be safe only where the CASE says so.
	var rewrite func(e *rel.Expr, guarded bool) *rel.Expr
	rewrite = func(e *rel.Expr, guarded bool) *rel.Expr {
		return e.Rewrite(func(part *rel.Expr) *rel.Expr {
			switch {
			case !part.Moves():
				return part
			case len(rel.Uses(part)) > 0 && part.Whole && !guarded:
				return rewrite(part, true)
			case len(rel.Uses(part)) > 0 || part.HasSet() || part.Row || guarded && part.Query == nil && len(part.Subqueries()) > 0:
				return nil
			}
			value, column := t.singleValue(part)
			node = cross(node, value)
			return t.standIn(rel.Def{Column: column, Expr: part})
		})
	}
	exprs = rel.Each(exprs, func(e *rel.Expr) *rel.Expr { return rewrite(e, false) })
	return node, exprs
}

func (t *translator) singleValue(e *rel.Expr) (rel.Node, *rel.Column) {
	if e.HasClock() || slices.ContainsFunc(e.Subqueries(), func(sub *rel.Expr) bool { return !rel.SingleRow(sub.Query) }) {
		value := t.define("bound", e)
		return rel.NewApply(rel.One(), rel.NewMap(rel.One(), value)), value.Column
	}
	var node rel.Node = rel.One()
	value := t.define("bound", e.Rewrite(func(part *rel.Expr) *rel.Expr {
		if part.Query == nil {
			return nil
		}
		node = cross(node, part.Query)
		return part.Args[0]
	}))
	return rel.NewMap(node, value), value.Column
}

func cross(left, right rel.Node) rel.Node {
	if rel.IsOne(left) {
		return right
	}
	return rel.NewJoin(rel.Inner, left, right, nil)
}

// project computes expressions over a node, and returns a column of the node for each.
func (t *translator) project(node rel.Node, hints []string, exprs []*rel.Expr) (rel.Node, []*rel.Column) {
	node, exprs = t.lower(node, exprs)
	columns := make([]*rel.Column, len(exprs))
	var scalars, sets []rel.Def
	for i, e := range exprs {
		if columns[i] = e.Column; slices.Contains(node.Columns(), e.Column) {
			continue
		}
		def := t.define(hints[i], e)
		if columns[i] = def.Column; e.HasSet() {
			sets = append(sets, def)
		} else {
			scalars = append(scalars, def)
		}
	}
	if len(sets) > 0 {
		// A select list of their own keeps set-returning functions in step with each other.
		call := rel.Joined("(SELECT ", ", ", ")", rel.Each(sets, func(def rel.Def) *rel.Expr { return def.Expr }))
		node = rel.With(&rel.Expand{Input: node, Call: call, Results: rel.Defined(sets)}, node.Columns(), rel.Defined(sets))
	}
	return rel.NewMap(node, scalars...), columns
}

// where filters a node: first by plain conditions, so that the subqueries in the others see fewer rows.
func (t *translator) where(node rel.Node, conditions []*rel.Expr) rel.Node {
	moving, plain := rel.Split(conditions, (*rel.Expr).Moves)
	node = rel.NewFilter(node, plain)
	var correlated []*rel.Expr
	for _, condition := range moving {
		rest := []*rel.Expr{condition}
		if !condition.IsComparison() { // A comparison on its own becomes the condition of a join.
			node, rest = t.testClocks(node, rest)
		}
		hoisted, rest := t.hoist(node, rest)
		if node = hoisted; rest[0].Moves() {
			correlated = append(correlated, rest[0])
		} else {
			node = rel.NewFilter(node, rest)
		}
	}
	var lookups []*rel.Expr
	for _, condition := range correlated {
		if join := semiJoin(node, condition); join != nil {
			node = join
		} else {
			lookups = append(lookups, condition)
		}
	}
	node, lookups = t.lower(node, lookups)
	return rel.NewFilter(node, lookups)
}

// semiJoin returns the join that an EXISTS or NOT EXISTS amounts to, or nil.
func semiJoin(left rel.Node, condition *rel.Expr) *rel.Join {
	kind := rel.Semi
	if condition.Operator == "NOT" {
		kind, condition = rel.Anti, condition.Args[0]
	}
	if condition.Operator != "EXISTS" {
		return nil
	}
	right, on, untied := untie(condition.Args[0].Query, left.Columns())
	if !untied {
		return nil
	}
	return rel.NewJoin(kind, left, right, on)
}

// untie takes the conditions on outer columns off the top of a node, and tells whether
// nothing else in it uses those columns.
func untie(node rel.Node, outer []*rel.Column) (rest rel.Node, on []*rel.Expr, untied bool) {
	switch n := node.(type) {
	case *rel.Filter:
		rest, on, untied = untie(n.Input, outer)
		tied, own := rel.Split(n.Conditions, func(c *rel.Expr) bool { return len(rel.Common(rel.Uses(c), outer)) > 0 })
		return rel.NewFilter(rest, own), slices.Concat(on, tied), untied
	case *rel.Map:
		if rest, on, untied = untie(n.Input, outer); len(on) > 0 {
			return rel.NewMap(rest, n.Defs...), on, untied && len(rel.Common(rel.Uses(rel.Exprs(n)...), outer)) == 0
		}
	}
	return node, nil, len(rel.Common(rel.Free(node), outer)) == 0
}
