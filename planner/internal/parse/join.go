package parse

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

func (t *translator) joinExpr(join *pg.JoinExpr, s *scope) table {
	left := t.fromItem(join.Larg, s)
	right := t.fromItem(join.Rarg, s.inner(left))
	joined := beside(nil, left, right)
	conditions := t.conditions(join.Quals, s.withoutFrom().inner(joined))

	using := words(join.UsingClause)
	var merged []*rel.Expr
	for _, name := range using {
		l, r := rel.Ref(find(left.fields, name)), rel.Ref(find(right.fields, name))
		conditions = append(conditions, rel.Equal(l, t.equality(l, r), r))
		merged = append(merged, t.merged(join.Jointype, l, r))
	}
	switch join.Jointype {
	case pg.JoinType_JOIN_LEFT:
		joined.node = t.join(rel.Left, left.node, right.node, conditions)
	case pg.JoinType_JOIN_RIGHT:
		joined.node = t.join(rel.Left, right.node, left.node, conditions)
	case pg.JoinType_JOIN_FULL:
		joined.node = t.join(rel.Full, left.node, right.node, conditions)
	default:
		joined.node = t.join(rel.Inner, left.node, right.node, conditions)
	}

	node, columns := t.project(joined.node, using, merged)
	var shared []field
	for i, name := range using {
		shared = append(shared, field{name, columns[i]})
	}
	_, others := rel.Split(joined.fields, func(f field) bool { return slices.Contains(using, f.name) })
	joined.node, joined.fields = node, slices.Concat(shared, others)
	if join.JoinUsingAlias != nil {
		joined.aliases = append(joined.aliases, alias{name: join.JoinUsingAlias.Aliasname, fields: shared})
	}
	if join.Alias != nil {
		return t.named(joined, alias{}, join.Alias, s)
	}
	return joined
}

// merged is the value of a column named in USING.
func (t *translator) merged(kind pg.JoinType, left, right *rel.Expr) *rel.Expr {
	either := rel.Format("coalesce(?, ?)", left, right)
	if kind == pg.JoinType_JOIN_FULL {
		return either
	}
	value := left
	if kind == pg.JoinType_JOIN_RIGHT {
		value = right
	}
	if left.Column.Type == right.Column.Type {
		return value
	}
	return rel.Cast(value, t.typeOf(either))
}

// join joins two nodes. The right one may use the left one's columns.
func (t *translator) join(kind rel.JoinKind, left, right rel.Node, conditions []*rel.Expr) rel.Node {
	untied, on, isUntied := untie(right, left.Columns())
	if kind == rel.Inner {
		expand, isCall := right.(*rel.Expand)
		switch {
		case isUntied:
			return t.where(cross(left, untied), slices.Concat(on, conditions))
		case isCall && rel.IsOne(expand.Input):
			expand.Input = left
			return t.where(rel.With(expand, left.Columns(), expand.Results), conditions)
		}
		return t.where(rel.NewApply(left, right), conditions)
	}

	// A subquery in ON belongs to the side whose columns it uses.
	touches := func(side rel.Node, e *rel.Expr) bool { return len(rel.Common(rel.Uses(e), side.Columns())) > 0 }
	spansBoth := func(condition *rel.Expr) bool {
		return slices.ContainsFunc(condition.Subqueries(), func(sub *rel.Expr) bool { return len(rel.Uses(sub)) > 0 }) &&
			touches(left, condition) && touches(right, condition)
	}
	if !isUntied || slices.ContainsFunc(conditions, spansBoth) {
		if kind == rel.Full {
			unsupported("a FULL JOIN has a subquery on both its sides in ON")
		}
		return rel.NewApply(left, rel.NewJoin(rel.Left, rel.One(), t.where(right, conditions), nil))
	}
	onRight, onLeft := rel.Split(conditions, func(c *rel.Expr) bool { return touches(right, c) || !touches(left, c) })
	left, onLeft = t.lower(left, onLeft)
	untied, onRight = t.lower(untied, onRight)
	return rel.NewJoin(kind, left, untied, slices.Concat(on, onLeft, onRight))
}
