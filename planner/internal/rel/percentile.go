package rel

import (
	"slices"
	"strconv"
)

// Percentile finds, for each key, the values at some places that depend on how many there are. Its input
// has one row for each key and value, with the Count of that value. It gives one row for each key and place.
type Percentile struct {
	node
	Input Node
	Keys  []*Column
	Value Sort
	Count *Column
	// Places count from 1, and are computed from Total.
	Places []*Expr
	// The rest are new columns: which of the Places a row is for, from 1, the count of all values,
	// that of those before Value, and the value in the next place.
	Nth, Total, Before, Next *Column
}

// Through is the column that counts the values up to a row's, its own included.
const Through = "mqtd_through"

// RowKeys are the columns that tell its rows apart.
func (n *Percentile) RowKeys() []*Column { return Merge(n.Keys, []*Column{n.Nth}) }

// EachPlace repeats some rows for each of a Percentile's places, whose number it adds under a name.
func (p *Printer) EachPlace(n *Percentile, rows Select, name string) Select {
	if len(n.Places) == 1 {
		return p.Extend(rows, Item{name, "1"})
	}
	return p.Extend(rows, Item{name, "generate_series(1, " + strconv.Itoa(len(n.Places)) + ")"})
}

func (p *Printer) place(n *Percentile) string {
	if len(n.Places) == 1 {
		return p.Expr(n.Places[0])
	}
	choice := "CASE " + n.Nth.Name
	for i, place := range n.Places {
		choice += "\n  WHEN " + strconv.Itoa(i+1) + " THEN " + p.Expr(place)
	}
	return choice + "\nEND"
}

func (p *Printer) percentile(n *Percentile, rows Select) Select {
	sum := "(sum(" + n.Count.Name + ") OVER "
	return p.Pick(n, p.EachPlace(n, p.Extend(rows,
		Item{Through, sum + PartitionBy(n.Keys, OrderBy([]Sort{n.Value}, nil)) + ")::bigint"},
		Item{n.Total.Name, sum + PartitionBy(n.Keys) + ")::bigint"}), n.Nth.Name))
}

// Pick prints a Percentile over rows that have Nth, Through and Total. Only the rows up to the one after their place need be right.
func (p *Printer) Pick(n *Percentile, rows Select) Select {
	value, order := n.Value.Column.Name, []Sort{n.Value}
	rows = p.Extend(rows, Item{"mqtd_past", Through + " - " + p.place(n)})
	// This leaves the row at the place, and the next one if the place is that row's last.
	rows = p.Extend(p.Where(rows, "mqtd_past BETWEEN 0 AND "+n.Count.Name),
		Item{n.Before.Name, Through + " - " + n.Count.Name},
		Item{n.Next.Name, "CASE WHEN mqtd_past > 0 THEN " + value + " ELSE lead(" + value + ") OVER " + PartitionBy(n.RowKeys(), OrderBy(order, nil)) + " END"})
	first := With(NewFirst(n, n.RowKeys(), order), slices.Concat(n.RowKeys(), Sorted(order)))
	return p.top(first, p.Open(rows)).Only(NamesOf(n.out)...)
}
