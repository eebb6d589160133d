package planner

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// maxFractions bounds the percentiles of one order, as a load goes through the counts once for each.
const maxFractions = 20

// percentileBranch serves all percentiles of one order.
type percentileBranch struct {
	*branch
	node *rel.Percentile
}

// sharesBranch tells whether two aggregates are percentiles of one order.
func sharesBranch(a, b rel.Aggregate) bool {
	return a.Fraction != nil && b.Fraction != nil && a.Within != nil && b.Within != nil && *a.Within == *b.Within && rel.Same(filteredArgument(a), filteredArgument(b))
}

// percentiles is percentile for one fraction, or for each of an ARRAY[…] of them.
func (a *accumulation) percentiles(aggregate rel.Aggregate, order rel.Sort) *rel.Expr {
	list := aggregate.Fraction
	if strings.Join(list.Text, "?") == "?::double precision[]" {
		list = list.Args[0]
	}
	if len(list.Text) == 0 || !strings.HasPrefix(list.Text[0], "ARRAY[") {
		return a.percentile(aggregate, order)
	}
	fractions := strings.Split(strings.TrimSuffix(strings.TrimPrefix(rel.ConstantText(list), "ARRAY["), "]"), ", ")
	values := rel.Each(fractions, func(fraction string) *rel.Expr {
		aggregate.Fraction = rel.Verbatim(fraction)
		return a.percentile(aggregate, order)
	})
	if slices.Contains(values, nil) {
		return nil
	}
	return rel.Format("CASE WHEN ? THEN ? END", rel.NotNull(values[0].Column), rel.Joined("ARRAY[", ", ", "]", values))
}

// percentile is nil unless its fraction is a literal, and an index can hold its values in order.
func (a *accumulation) percentile(aggregate rel.Aggregate, order rel.Sort) *rel.Expr {
	x := order.Column
	if fraction, known := rel.Number(aggregate.Fraction); !known || fraction < 0 || fraction > 1 || !x.Type.Short || x.Type.Equals != "=" || order.Using != "" {
		return nil
	}
	shared := a.percentileBranch(order)
	n, value := shared.node, rel.Ref(x)
	if len(n.Places) == maxFractions {
		return nil
	}
	place := rel.Format("greatest(ceil(?::float8 * ?::float8), 1)::bigint", aggregate.Fraction, rel.Ref(n.Total))
	if aggregate.Function == "percentile_cont" {
		// The server interpolates between the two neighbours itself, and so rounds as it does for the plain query.
		exact := rel.Format("(?::float8 * (? - 1)::float8)", aggregate.Fraction, rel.Ref(n.Total))
		place = rel.Format("(floor(?)::bigint + 1)", exact)
		value = rel.Format("(SELECT percentile_cont(? - floor(?)) WITHIN GROUP (ORDER BY mqtd_datum"+order.Direction()+") FROM (VALUES (?), (?)) AS mqtd_pair (mqtd_datum))",
			exact, exact, value, rel.Ref(n.Next))
	}
	n.Places = append(n.Places, place)
	return a.only(a.addValue(shared.branch, x.Name+"_percentile", rel.Format("CASE ? WHEN ? THEN ? END", rel.Ref(n.Nth), rel.Literal(len(n.Places)), value)))
}

func (a *accumulation) percentileBranch(order rel.Sort) percentileBranch {
	if known, ok := a.percentileBranches[order]; ok {
		return known
	}
	x := order.Column
	count, counts := a.tally(x)
	n := &rel.Percentile{
		Keys: a.keys, Value: order, Count: count, Nth: a.names.Column("nth", integer),
		Total: a.names.Column("total", bigint), Before: a.names.Column("preceded_by", bigint), Next: a.names.Column("next_"+x.Name, x.Type),
	}
	shared := percentileBranch{node: n, branch: &branch{build: func(input rel.Node) rel.Node {
		n.Input, a.operators[n] = counts(input), cursor{n}
		return rel.With(n, n.RowKeys(), []*rel.Column{x, n.Total, n.Before, n.Next})
	}}}
	a.branches, a.percentileBranches[order] = append(a.branches, shared.branch), shared
	return shared
}
