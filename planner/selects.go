package planner

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// named is a query of a WITH list, which the server computes once and spills to disk if it must.
type named struct {
	name  string
	query rel.Select
}

func (n named) read(p *rel.Printer) rel.Select {
	return rel.FromItem(n.name+" AS "+p.Alias(), n.query.Names()...)
}

// with puts named queries before another.
func with(query string, list ...named) string {
	text := "WITH "
	for i, each := range list {
		if i > 0 {
			text += ", "
		}
		text += each.name + " AS MATERIALIZED " + parens(each.query)
	}
	return text + "\n" + query
}

// selecting replaces the select list of some rows.
func selecting(p *rel.Printer, rows rel.Select, columns []*rel.Column, more ...rel.Item) rel.Select {
	rows = p.Open(rows)
	rows.Items = slices.Concat(rel.Pass(rel.NamesOf(columns)...), more)
	return rows
}

// grouped selects some aggregates for each key. With no keys, it selects nothing from no rows.
func grouped(p *rel.Printer, rows rel.Select, keys []*rel.Column, aggregates ...rel.Item) rel.Select {
	rows = selecting(p, rows, keys, aggregates...)
	if rows.Tail = rel.GroupBy(rel.NamesOf(keys)); len(keys) == 0 {
		rows.Tail = "HAVING count(*) > 0"
	}
	return rows
}

// asWanted selects keys under their keyNames, so that a subquery that has the same columns can see them.
func asWanted(keys []*rel.Column) []rel.Item {
	items := rel.Pass(keyNames(keys)...)
	for i, key := range keys {
		items[i].SQL = key.Name
	}
	return items
}

// copied repeats each row as often as its weight says.
func copied(p *rel.Printer, rows rel.Select) rel.Select {
	return p.Extend(rows, rel.Item{Name: "mqtd_copy", SQL: "generate_series(1, mqtd_weight)"})
}

func item(name, sql string) rel.Item { return rel.Item{Name: name, SQL: sql} }

// areJust is the condition that a query has just so many rows. It reads at most one more.
func areJust(p *rel.Printer, rows rel.Select, count string) string {
	rows = rows.Only()
	rows.Tail = "LIMIT " + count + " + 1"
	counted := p.Nest(rows.String())
	counted.Head = "count(*)"
	return count + " = " + parens(counted)
}
