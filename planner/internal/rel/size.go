package rel

import (
	"math"
	"slices"
)

const (
	// minValues is how many values a column must have for its statistics to say how it will grow: by more values, not by more rows of each.
	minValues = 200
	// expansion is a guess at the rows that a set-returning function gives.
	expansion = 10
)

// Crowd estimates the most rows that must be read to find those of a node that agree in some columns.
// It is infinite where there is no index, or no statistics. Only speed may depend on it.
func Crowd(n Node, columns []*Column) float64 {
	unknown := math.Inf(1)
	if columns = Common(columns, n.Columns()); SingleRow(n) {
		return 1
	} else if len(columns) == 0 {
		return unknown
	}
	switch n := n.(type) {
	case *Scan:
		least := unknown
		for _, column := range columns {
			name := n.Relation.Columns[slices.Index(n.All, column)].Name
			if spread := n.Relation.Spreads[name]; slices.Equal(n.Relation.Key, []string{name}) {
				least = 1
			} else if slices.Contains(n.Relation.Indexed, name) && spread.Values >= minValues {
				least = min(least, spread.Commonest)
			}
		}
		return least
	case *Join:
		through := func(from, to Node) float64 { return Crowd(from, columns) * Crowd(to, Equated(to, n.Conditions)) }
		if n.Kind == Inner {
			return min(through(n.Left, n.Right), through(n.Right, n.Left))
		} else if n.Kind == Left {
			return through(n.Left, n.Right)
		} else if n.Kind != Full {
			return Crowd(n.Left, columns)
		}
	case *Union:
		var sum float64
		for _, arm := range n.Arms {
			sum += Crowd(arm.Input, copied(arm.Row(columns)))
		}
		return sum
	case *Group:
		if Within(n.Keys, columns) {
			return 1
		}
		return Crowd(n.Input, Common(columns, n.Keys))
	case *Top:
		if limit, known := Count(n.Limit); known && Within(n.Keys, columns) {
			return float64(limit)
		}
		return Crowd(n.Input, columns)
	case *Map:
		return Crowd(n.Input, Merge(columns, n.sourcesOf(columns)))
	case *Expand:
		return expansion * Crowd(n.Input, columns)
	case *Filter, *Window, *Apply, *Shared:
		return Crowd(*Operands(n)[0], columns)
	}
	return unknown
}

// fewRows is as many as cost little more to read again than a stored row costs to keep.
const fewRows = 200

// FewAgree tells whether a node's rows that agree in some columns are few, and found through an index.
func FewAgree(n Node, columns []*Column) bool { return Crowd(n, columns) <= fewRows }

// CountValues estimates how many values some columns of a node have together. It is 0 unless they are columns of one source that have statistics.
func CountValues(n Node, columns []*Column) float64 {
	if len(columns) == 0 {
		return 1
	}
	origins := Origins(n, columns)
	if len(origins) == 0 || len(origins[0].Columns) != len(columns) {
		return 0
	}
	scan, ok := origins[0].Node.(*Scan)
	if !ok {
		return 0
	}
	values := 1.0
	for _, column := range origins[0].Columns {
		values *= scan.Relation.Spreads[scan.Relation.Columns[slices.Index(scan.All, column)].Name].Values
	}
	return values
}

// Condenses tells whether a node's rows are far more than the values of some columns, and some value has many.
// Grouping by those columns must lose nothing, so their equal values are identical.
func Condenses(n Node, columns []*Column) bool {
	const leastRatio = 10
	origins := Origins(n, columns)
	if len(origins) != 1 || len(origins[0].Columns) != len(columns) {
		return false
	}
	scan, ok := origins[0].Node.(*Scan)
	if !ok {
		return false
	}
	groups, commonest := 1.0, 0.0
	for _, column := range origins[0].Columns {
		spread, known := scan.Relation.Spreads[scan.Relation.Columns[slices.Index(scan.All, column)].Name]
		if !known || !column.Type.EqualMeansIdentical {
			return false
		}
		groups, commonest = groups*spread.Values, max(commonest, spread.Commonest)
	}
	return groups*leastRatio <= scan.Relation.Rows && commonest > fewRows
}
