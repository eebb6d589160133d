package rel

import "slices"

// Each applies a function to every item.
func Each[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// Split separates the items that pass a test from the rest.
func Split[T any](items []T, test func(T) bool) (passed, rest []T) {
	for _, item := range items {
		if test(item) {
			passed = append(passed, item)
		} else {
			rest = append(rest, item)
		}
	}
	return passed, rest
}

// Merge joins lists of columns, and drops repeats.
func Merge(lists ...[]*Column) []*Column {
	var all []*Column
	seen := map[*Column]bool{}
	for _, column := range slices.Concat(lists...) {
		if !seen[column] {
			seen[column] = true
			all = append(all, column)
		}
	}
	return all
}

// Common returns the columns of a that b has too.
func Common(a, b []*Column) []*Column {
	common, _ := Split(a, func(column *Column) bool { return slices.Contains(b, column) })
	return common
}

// Without returns the columns of a that b lacks.
func Without(a, b []*Column) []*Column {
	_, rest := Split(a, func(column *Column) bool { return slices.Contains(b, column) })
	return rest
}

// Within tells whether b has every column of a.
func Within(a, b []*Column) bool { return len(Without(a, b)) == 0 }

// NamesOf returns the columns' names.
func NamesOf(columns []*Column) []string {
	return Each(columns, func(column *Column) string { return column.Name })
}
