package parse

import (
	"slices"
	"strconv"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// maxSets bounds the grouping sets of one SELECT, as each keeps a table. It admits a CUBE of seven.
const maxSets = 128

// expandSets lists the grouping sets of a GROUP BY, each as the numbers that number gives its terms.
func expandSets(clause []*pg.Node, distinct bool, number func(*pg.Node) int) [][]int {
	var expand func(*pg.Node) [][]int
	product := func(factors [][][]int) [][]int {
		sets := [][]int{nil}
		for _, factor := range factors {
			var next [][]int
			for _, set := range sets {
				for _, more := range factor {
					next = append(next, slices.Compact(slices.Sorted(slices.Values(slices.Concat(set, more)))))
				}
			}
			if sets = next; len(sets) > maxSets {
				unsupported("it has over %d grouping sets", maxSets)
			}
		}
		return sets
	}
	expand = func(term *pg.Node) [][]int {
		if row := term.GetRowExpr(); row.GetRowFormat() == pg.CoercionForm_COERCE_IMPLICIT_CAST {
			return product(rel.Each(row.Args, expand))
		}
		set := term.GetGroupingSet()
		if set == nil {
			return [][]int{{number(term)}}
		}
		parts := rel.Each(set.Content, expand)
		switch set.Kind {
		case pg.GroupingSetKind_GROUPING_SET_ROLLUP:
			var sets [][]int
			for length := len(parts); length >= 0; length-- {
				sets = append(sets, product(parts[:length])...)
			}
			return sets
		case pg.GroupingSetKind_GROUPING_SET_CUBE:
			return product(rel.Each(parts, func(part [][]int) [][]int { return append(part, nil) }))
		case pg.GroupingSetKind_GROUPING_SET_SETS:
			return slices.Concat(parts...)
		}
		return product(parts)
	}
	sets := product(rel.Each(clause, expand))
	if distinct {
		slices.SortFunc(sets, slices.Compare)
		sets = slices.CompactFunc(sets, slices.Equal)
	}
	return sets
}

// buildSets groups the input once for each set, and stacks the results.
func (g *grouping) buildSets(aggregates []rel.Aggregate) rel.Node {
	var used, columns []*rel.Column
	for _, key := range g.keys {
		used, columns = append(used, key.input), append(columns, key.output)
	}
	for _, aggregate := range aggregates {
		used, columns = append(used, rel.Common(rel.Uses(aggregate.Expr), g.input.Columns())...), append(columns, aggregate.Column)
	}
	for _, flag := range g.flags {
		columns = append(columns, flag.column)
	}
	shared := rel.With(&rel.Shared{Input: g.input}, used)

	return rel.With(&rel.Union{Arms: rel.Each(g.sets, func(set []*rel.Column) rel.Arm {
		values := map[*rel.Column]*rel.Expr{}
		for _, key := range g.keys {
			if values[key.output] = rel.Null(key.input.Type); slices.Contains(set, key.input) {
				values[key.output] = rel.Ref(key.input)
			}
		}
		for _, flag := range g.flags {
			bits := 0
			for _, key := range flag.keys {
				if bits *= 2; !slices.Contains(set, key) {
					bits++
				}
			}
			values[flag.column] = rel.Verbatim(strconv.Itoa(bits))
		}
		own := rel.Each(aggregates, func(aggregate rel.Aggregate) rel.Aggregate {
			result := aggregate.Column
			aggregate.Column = g.t.query.Names.Column(result.Name, result.Type)
			values[result] = rel.Ref(aggregate.Column)
			return aggregate
		})
		return rel.Arm{Input: rel.NewGroup(shared, set, own), Values: values}
	})}, columns)
}
