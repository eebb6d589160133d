package rel

import "slices"

// Percentile finds, for each key, the value at a place that depends on how many there are. Its input
// has one row for each key and value, with the Count of that value.
type Percentile struct {
	node
	Input Node
	Keys  []*Column
	Value Sort
	Count *Column
	// Place counts from 1, and is computed from Total.
	Place *Expr
	// The rest are new columns: the count of all values, that of those before Value, and the value in the next place.
	Total, Before, Next *Column
}

// Through is the column that counts the values up to a row's, its own included.
const Through = "mqtd_through"

func (p *Printer) percentile(n *Percentile, rows Select) Select {
	sum := "(sum(" + n.Count.Name + ") OVER "
	return p.Pick(n, p.Extend(rows,
		Item{Through, sum + PartitionBy(n.Keys, OrderBy([]Sort{n.Value}, nil)) + ")::bigint"},
		Item{n.Total.Name, sum + PartitionBy(n.Keys) + ")::bigint"}))
}

// Pick prints a Percentile over rows that have Through and Total. Only the rows up to the one after its place need be right.
func (p *Printer) Pick(n *Percentile, rows Select) Select {
	place, value, order := p.Expr(n.Place), n.Value.Column.Name, []Sort{n.Value}
	rows = p.Extend(p.Where(rows, Through+" >= "+place),
		Item{n.Before.Name, Through + " - " + n.Count.Name},
		Item{n.Next.Name, "CASE WHEN " + Through + " > " + place + " THEN " + value + " ELSE lead(" + value + ") OVER " + PartitionBy(n.Keys, OrderBy(order, nil)) + " END"})
	first := With(NewFirst(n, n.Keys, order), slices.Concat(n.Keys, Sorted(order)))
	return p.top(first, p.Open(rows)).Only(NamesOf(n.out)...)
}
