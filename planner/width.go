package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// The server's limits, less room for what generated SQL adds.
const (
	// maxColumns is for a table or a composite type, which may have 1600. A select list may have 1664.
	maxColumns = 1590
	// maxArguments is for a function.
	maxArguments = 100
	// maxRowBytes is for a stored row, which must fit a page once its long values are moved out.
	maxRowBytes = 8100
	// maxHashed keeps an index's expression within one row of pg_index, which cannot move it out.
	maxHashed = 128
)

// fixedSizes holds the bytes of the types whose values all have the same length.
var fixedSizes = map[string]int{
	"bool": 1, "char": 1, "int2": 2, "int4": 4, "float4": 4, "date": 4, "oid": 4,
	"int8": 8, "float8": 8, "money": 8, "time": 8, "timestamp": 8, "timestamptz": 8, "tid": 8,
	"interval": 16, "uuid": 16, "timetz": 16, "point": 16,
}

// rowBytes is the most that a row can need on its page. The server moves no value of up to 24 bytes out of line.
func rowBytes(columns []*rel.Column) int {
	total := len(columns) / 8
	for _, column := range columns {
		size := cmp.Or(fixedSizes[column.Type.Base], 24)
		alignment := min(size, 8)
		total = (total+alignment-1)/alignment*alignment + size
	}
	return total
}

// fixedBytes is the most that a row takes as a value, with its header, or 0 if that depends on what it holds.
func fixedBytes(columns []*rel.Column) int {
	if slices.ContainsFunc(columns, func(c *rel.Column) bool { return fixedSizes[c.Type.Base] == 0 }) {
		return 0
	}
	const header = 24
	return header + rowBytes(columns)
}

// fits tells whether a group's totals can be stored, and their partials selected. An inserts-only
// table has no other rule to turn to, and its totals may well be shorter than they could be.
func (a *accumulation) fits() bool {
	columns, partials := slices.Clone(a.keys), len(a.keys)
	for _, accumulator := range a.accumulators {
		columns, partials = append(columns, accumulator.Column), partials+len(accumulator.partials)
	}
	return a.insertsOnly || partials <= maxColumns && rowBytes(columns) <= maxRowBytes
}

// checkWidths refuses a plan whose hidden rows could pass a limit that the result's do not.
func (b *builder) checkWidths() error {
	widest := b.widest
	for _, source := range b.plan.Sources {
		widest = max(widest, len(source.Columns))
	}
	if widest > maxColumns {
		return &Unsupported{Reason: fmt.Sprintf("maintaining it takes rows of %d columns, and there is room for %d", widest, maxColumns)}
	}
	room := max(maxRowBytes, rowBytes(b.plan.Output.store.columns))
	for _, n := range b.stored {
		if s := b.stores[n]; rowBytes(s.columns) > room && !b.request.InsertsOnly {
			return &Unsupported{Reason: fmt.Sprintf("maintaining it means storing rows of %d columns, which may not fit a page", len(s.columns))}
		}
	}
	return nil
}

// countNulls is num_nulls for any number of values.
func countNulls(values []string) string {
	var calls []string
	for some := range slices.Chunk(values, maxArguments) {
		calls = append(calls, "num_nulls("+strings.Join(some, ", ")+")")
	}
	return strings.Join(calls, " + ")
}
