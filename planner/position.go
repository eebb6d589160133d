package planner

import (
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// typeEnds holds the least and the greatest value of each type that can be a position.
var typeEnds = map[string][2]string{
	"int2": {"-32768", "32767"}, "int4": {"-2147483648", "2147483647"}, "int8": {"-9223372036854775808", "9223372036854775807"},
	"numeric": {"-Infinity", "NaN"}, "float4": {"-Infinity", "NaN"}, "float8": {"-Infinity", "NaN"},
	"date": {"-infinity", "infinity"}, "timestamp": {"-infinity", "infinity"}, "timestamptz": {"-infinity", "infinity"},
	"time": {"00:00", "24:00"},
}

// position places rows along an order, by its first column. NULL shares a position with the value at
// its end of the order, so that a stretch of rows is always one range of an index.
type position struct{ rel.Sort }

func isPosition(sort rel.Sort) bool {
	_, known := typeEnds[sort.Column.Type.Base]
	return known
}

func (p position) reversed() position { return position{p.Reversed()} }

// pick returns the first choice for an ascending order, and the second for a descending one.
func (p position) pick(ascending, descending string) string {
	if p.Descending {
		return descending
	}
	return ascending
}

// end is the last position.
func (p position) end() string {
	of := p.Column.Type.Base
	return "'" + p.pick(typeEnds[of][1], typeEnds[of][0]) + "'::" + of
}

// value is a row's position.
func (p position) value() string {
	if p.NullsFirst {
		return p.reversed().value()
	}
	return "coalesce(" + p.Column.Name + ", " + p.end() + ")"
}

// sorted is a term of ORDER BY for positions.
func (p position) sorted(value string) string { return value + p.pick("", " DESC") }

func (p position) after(a, b string) string { return a + p.pick(" > ", " < ") + b }

func (p position) farthest(value string) string { return p.pick("max(", "min(") + value + ")" }

// between holds for the rows from one position through another.
func (p position) between(first, last string) string {
	return p.value() + " BETWEEN " + p.pick(first+" AND "+last, last+" AND "+first)
}

// canShift tells whether shifted knows the type. Floats are left out, as they round.
func (p position) canShift() bool {
	return !strings.HasPrefix(p.Column.Type.Base, "float") && p.Column.Type.Base != "time"
}

// shifted is a position that is at least a frame's offset further on, and keeps positions in their order.
func (p position) shifted(value, offset string) string {
	holes := sqltext.Holes{
		"value": value, "offset": offset, "sign": p.pick("+", "-"), "nearer": p.pick("least", "greatest"), "end": p.end(), "type": p.Column.Type.Base,
	}
	switch {
	case rel.IsTime(p.Column):
		// Months and days vary in length.
		return sqltext.Fill(`({value} {sign} (extract(epoch FROM {offset}) * interval '1.04 seconds' + CASE
			  WHEN date_trunc('month', {offset}) <> interval '0' THEN interval '96 hours'
			  WHEN date_trunc('day', {offset}) <> interval '0' THEN interval '25 hours'
			  ELSE interval '0' END))::{type}`, holes)
	case p.Column.Type.Base == "numeric":
		return sqltext.Fill(`({value} {sign} {offset})`, holes)
	}
	return sqltext.Fill(`{nearer}(({value})::numeric {sign} {offset}, {end})::{type}`, holes)
}
