package planner

import (
	"strings"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// filtered stands for FILTER, since every aggregate that has accumulators passes over NULL.
const filtered = "CASE WHEN ? THEN ? END"

// filteredArgument is the value that a row gives to an aggregate.
func filteredArgument(aggregate rel.Aggregate) *rel.Expr {
	value := aggregate.Argument
	if value == nil {
		value = rel.Verbatim("1")
	}
	if aggregate.Filter != nil {
		return rel.Format(filtered, aggregate.Filter, value)
	}
	return value
}

// result returns an aggregate as an expression over accumulators, or nil if it has none.
// Each is the column that count(*) counts.
func (a *accumulation) result(aggregate rel.Aggregate, each *rel.Column) *rel.Expr {
	function := aggregate.Function
	switch {
	case needsMoreThanTotals(aggregate) && !a.mayReread:
		return a.branched(aggregate)
	case function == "" || aggregate.Within != nil:
		return a.merging(aggregate)
	case aggregate.Argument == nil && aggregate.Filter == nil:
		return rel.Ref(a.count(each))
	case a.sumsFloats(aggregate):
		return a.ofFloats(filteredArgument(aggregate), function)
	}
	x := a.argument(filteredArgument(aggregate))
	if function == "min" || function == "max" {
		return a.extreme(x, function)
	} else if aggregate.Distinct {
		x = a.once(x)
	}
	if aggregate.MayGiveZero && x.Type.Base == "int8" {
		// These are mostly the shards' counts, which are far quicker to add as they are. An overflow only has them recomputed.
		return rel.Ref(a.add(formula{hint: "sum", fresh: "sum({x})", came: "sum({x} * mqtd_weight)", merged: plus, linear: true}, x, nil))
	} else if aggregate.MayGiveZero {
		return a.exactSum(x, "sum", "{x}", "")
	}

	n := rel.Ref(a.count(x))
	var result *rel.Expr
	switch function {
	case "count":
		return n
	case "sum":
		result = a.exactSum(x, "sum", "{x}", "")
	case "avg":
		result = a.average(x, n)
	case "bool_and", "every", "bool_or":
		trues := a.add(formula{hint: "trues", fresh: "count(*) FILTER (WHERE {x})", came: "sum(mqtd_weight) FILTER (WHERE {x})", merged: plus, linear: true}, x, nil)
		if result = rel.Format("coalesce(?, 0) = ?", rel.Ref(trues), n); function == "bool_or" {
			result = rel.Format("coalesce(?, 0) > 0", rel.Ref(trues))
		}
	case "bit_and", "bit_or", "bit_xor":
		if strings.HasPrefix(x.Type.Base, "int") {
			result = a.bits(x, function)
		}
	default:
		result = a.spread(x, n, function)
	}
	if result == nil {
		return a.merging(aggregate)
	}
	return rel.Format("CASE WHEN ? > 0 THEN ? END", n, result)
}

func (a *accumulation) average(x *rel.Column, n *rel.Expr) *rel.Expr {
	switch x.Type.Base {
	case "float4", "float8":
		return rel.Format("? / ?", a.sum(x, "sum", "{x}::float8"), n)
	case "interval":
		return rel.Format("? / ?", a.sum(x, "sum", "{x}"), n)
	}
	return rel.Format("?::numeric / ?", a.exactSum(x, "sum", "{x}", ""), n)
}

// spread gives the variance or standard deviation of exact numbers, with the digits that the
// server gives. For floats the server uses another formula, which cannot take a value back.
func (a *accumulation) spread(x *rel.Column, n *rel.Expr, function string) *rel.Expr {
	if strings.HasPrefix(x.Type.Base, "float") {
		return nil
	}
	sum := rel.Format("?::numeric", a.exactSum(x, "sum", "{x}", ""))
	excess := rel.Format("(? * ? - ? * ?)", n, a.exactSum(x, "squares", "{x}::numeric * {x}", " * 2"), sum, sum)
	degrees := degreesOfFreedom(n, function)
	value := rel.Format("(? / (?::numeric * ?))", excess, n, degrees)
	if strings.HasPrefix(function, "stddev") {
		// The root has as many decimals as the variance. Thirty more first keep it from being rounded twice.
		scale := rel.Format("coalesce(scale(?), 0)", value)
		value = rel.Format("round(sqrt(round(?, ? + 30)), ?)", value, scale, scale)
	}
	return rel.Format("CASE WHEN ? = 0 THEN NULL WHEN ? = 'NaN' THEN 'NaN' WHEN ? = 0 THEN 0 ELSE ? END", degrees, excess, excess, value)
}

func degreesOfFreedom(n *rel.Expr, function string) *rel.Expr {
	if strings.HasSuffix(function, "_pop") {
		return n
	}
	return rel.Format("(? - 1)", n)
}
