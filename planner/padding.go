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
// It tells whether it did.
func padEveryRow(group *rel.Group) bool {
	input, keys := group.Input, group.Keys
	mapped, isMapped := input.(*rel.Map)
	if isMapped {
		if mapped.TestsClock || len(rel.Inputs(mapped)) > 1 || !rel.Within(rel.Defined(mapped.Defs), keys) {
			return false
		}
		input, keys = mapped.Input, rel.Uses(substituted(rel.Refs(keys), definitionsOf(mapped))...)
	}
	join, ok := input.(*rel.Join)
	if !ok || !gainsFromPadding(join) || len(keys) == 0 || !rel.Within(keys, join.Left.Columns()) || len(rel.Inputs(group)) > 1 {
		return false
	}
	for _, aggregate := range group.Aggregates {
		if !slices.Contains(skipsNulls, aggregate.Function) || aggregate.Distinct || !isNullWithout(aggregate.Argument, join.Right) ||
			aggregate.Filter != nil && !aggregate.Filter.CannotFail() {
			return false
		}
	}
	group.Input = withEveryRowPadded(join)
	if isMapped {
		// The writers' lock keys come from the input as it was, so that must stay as it is.
		group.Input = narrowed(group.Input, mapped.Defs, mapped.Columns())
	}
	return true
}

// gainsFromPadding wants the left side to be the smaller, as it is read twice. A join that looks one row up has
// no matches to count, and may have Sums if it stays as it is.
func gainsFromPadding(join *rel.Join) bool {
	return join.Kind == rel.Left && len(rel.Inputs(join)) == 2 && isRowByRow(join.Left) &&
		rel.LargestTable(join.Left) <= rel.LargestTable(join.Right) && !rel.Pinned(join.Right, join.Conditions)
}

func withEveryRowPadded(join *rel.Join) rel.Node {
	padded, matched := map[*rel.Column]*rel.Expr{}, map[*rel.Column]*rel.Expr{}
	for _, column := range join.Columns() {
		padded[column], matched[column] = rel.Ref(column), rel.Ref(column)
		if !slices.Contains(join.Left.Columns(), column) {
			padded[column] = rel.Null(column.Type)
		}
	}
	inner := rel.With(rel.NewJoin(rel.Inner, join.Left, join.Right, join.Conditions), join.Columns())
	return rel.With(&rel.Union{Arms: []rel.Arm{{Input: join.Left, Values: padded}, {Input: inner, Values: matched}}}, join.Columns())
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
