package planner

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// skipsNulls holds the aggregates that pass over a NULL.
var skipsNulls = []string{
	"count", "sum", "avg", "min", "max", "bool_and", "bool_or", "every", "stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop",
}

// padEveryRow rewrites the input of a GROUP BY over a left join, if the rows that the join pads with NULLs add nothing
// but their group. Then it does no harm to pad every left row, and no merge has to count anyone's matches:
//
//	count(b.x) by a.k over a ⟕ b   =   count(b.x) by a.k over (a, NULL) UNION ALL a ⋈ b
//
// It tells whether it did. The left side is read twice, so it must be the smaller.
func padEveryRow(group *rel.Group) bool {
	place, keys := &group.Input, group.Keys
	if mapped, ok := (*place).(*rel.Map); ok && !mapped.TestsClock && len(rel.Inputs(mapped)) == 1 {
		if !rel.Within(rel.Defined(mapped.Defs), keys) {
			return false
		}
		place, keys = &mapped.Input, rel.Uses(substituted(rel.Refs(keys), definitionsOf(mapped))...)
	}
	join, ok := (*place).(*rel.Join)
	if !ok || join.Kind != rel.Left || !isRowByRow(join.Left) || rel.LargestTable(join.Left) > rel.LargestTable(join.Right) ||
		len(keys) == 0 || !rel.Within(keys, join.Left.Columns()) || len(rel.Inputs(group))+len(rel.Inputs(join)) > 3 {
		return false
	}
	for _, aggregate := range group.Aggregates {
		if !slices.Contains(skipsNulls, aggregate.Function) || aggregate.Distinct || !isNullWithout(aggregate.Argument, join.Right) ||
			aggregate.Filter != nil && !aggregate.Filter.CannotFail() {
			return false
		}
	}
	padded, matched := map[*rel.Column]*rel.Expr{}, map[*rel.Column]*rel.Expr{}
	for _, column := range join.Columns() {
		if padded[column], matched[column] = rel.Ref(column), rel.Ref(column); !slices.Contains(join.Left.Columns(), column) {
			padded[column] = rel.Null(column.Type)
		}
	}
	inner := rel.With(rel.NewJoin(rel.Inner, join.Left, join.Right, join.Conditions), join.Columns())
	*place = rel.With(&rel.Union{Arms: []rel.Arm{{Input: join.Left, Values: padded}, {Input: inner, Values: matched}}}, join.Columns())
	return true
}

// isNullWithout tells whether a value is NULL in a row that has NULL for all columns of a node.
func isNullWithout(value *rel.Expr, n rel.Node) bool {
	switch {
	case value == nil:
		return false
	case value.Column != nil:
		return slices.Contains(n.Columns(), value.Column)
	}
	return slices.Contains([]string{"+", "-", "*"}, value.Operator) && value.IsSafe() &&
		slices.ContainsFunc(value.Args, func(operand *rel.Expr) bool { return isNullWithout(operand, n) })
}
