package planner

import (
	"regexp"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// OneRow makes the sum of a change to one row of an only source. It needs no aggregate, which would take longer to start than all the rest.
type OneRow struct {
	// Select gives the fields of a sum. It takes two items of FROM with Weight and the source's columns: the row
	// that went and the row that came, of which one may be empty. It finds nothing unless both are in one group.
	Select func(went, came string) string
	// MayFail is set if the query's own expressions can raise an error in Select.
	MayFail bool
	// Adds is the condition that Sum adds anything.
	Adds string
}

// aggregateCall matches a partial of a linear accumulator, with its argument and its filter.
var aggregateCall = regexp.MustCompile(`^(?:sum|bool_or)\((.*?)\)(?: FILTER \(WHERE (.*)\))?$`)

// ofOneRow is what such a partial gives for a single row.
func ofOneRow(partial rel.Item) rel.Item {
	call := aggregateCall.FindStringSubmatch(partial.SQL)
	if call[2] == "" {
		return item(partial.Name, call[1])
	}
	return item(partial.Name, "CASE WHEN "+call[2]+" THEN "+call[1]+" END")
}

// oneRow is nil unless a row of the source gives at most one row to sum up.
func (s summing) oneRow(facts *rel.Scan) *OneRow {
	one := &OneRow{}
	for n := s.sum.totals.Input; n != rel.Node(facts); n = *rel.Operands(n)[0] {
		switch n.(type) {
		case *rel.Filter, *rel.Map:
			one.MayFail = one.MayFail || slices.ContainsFunc(rel.Exprs(n), func(e *rel.Expr) bool { return !e.CannotFail() })
		default:
			return nil
		}
	}
	items := rel.Each(s.stored.keys, func(key *rel.Column) rel.Item { return item(key.Name, key.Name) })
	both := qualify("mqtd_came", s.stored.keys)
	var adds []string
	for _, each := range s.sum.accumulators {
		if slices.ContainsFunc(each.partials, func(partial rel.Item) bool { return !aggregateCall.MatchString(partial.SQL) }) {
			return nil
		}
		items = append(items, rel.Each(each.partials, ofOneRow)...)
		name := each.Column.Name
		both = append(both, "coalesce(mqtd_went."+name+", 0) + coalesce(mqtd_came."+name+", 0)")
		both = append(both, rel.Each(each.partials[1:], func(went rel.Item) string { return "mqtd_went." + went.Name })...)
		adds = append(adds, Sum+"."+name+" <> 0")
	}
	one.Adds = strings.Join(adds, " OR ")
	one.Select = func(went, came string) string {
		p := &rel.Printer{Read: s.readSource}
		side := func(row string) string {
			selected := p.Open(s.carry(p, s.sum.totals.Input, facts, row))
			selected.Items = items
			return selected.String()
		}
		if went == "" || came == "" {
			return side(went + came)
		}
		return sqltext.Fill(`
			SELECT {both}
			FROM {went} AS mqtd_went,
			{came} AS mqtd_came
			WHERE {same}`, sqltext.Holes{
			"both": sqltext.List(both), "went": sqltext.Parens(side(went)), "came": sqltext.Parens(side(came)),
			"same": s.sameKeys(qualify("mqtd_went", s.stored.keys), "mqtd_came"),
		})
	}
	return one
}
