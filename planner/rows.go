package planner

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

var (
	integer = schema.Type{Name: "integer", Base: "int4", Equals: "=", Sortable: true, Hashable: true, EqualMeansIdentical: true, Short: true}

	weightColumn = &rel.Column{Name: Weight, Type: integer}
	tidColumn    = &rel.Column{Name: Tid, Type: schema.Type{Name: "tid"}}
	// pairedColumn marks a row that goes and one that comes as the two halves of an UPDATE.
	pairedColumn = &rel.Column{Name: "mqtd_paired", Type: schema.Type{Name: "boolean"}}
)

func withWeight(columns []*rel.Column) []string {
	return slices.Concat([]string{Weight}, rel.NamesOf(columns))
}

func parens(query rel.Select) string { return sqltext.Parens(query.String()) }

func declarations(columns []*rel.Column) string {
	return sqltext.Parens(strings.Join(rel.Each(columns, func(c *rel.Column) string { return c.Name + " " + c.Type.Declaration() }), ",\n"))
}

func createType(name string, columns []*rel.Column) string {
	return "CREATE TYPE " + name + " AS " + declarations(columns)
}

// pack selects each row as one value of a composite type.
func pack(p *rel.Printer, rows rel.Select, composite string) string {
	rows = p.Open(rows)
	rows.Head, rows.Items = "ROW("+sqltext.List(rows.Names())+")::"+composite, nil
	return rows.String()
}

// weighted computes the weight of rows, and keeps the given columns.
func weighted(p *rel.Printer, rows rel.Select, weight string, columns []*rel.Column) rel.Select {
	rows = p.Open(rows)
	rows.Items = slices.Concat([]rel.Item{{Name: Weight, SQL: weight}}, rel.Pass(rel.NamesOf(columns)...))
	return rows
}

// byImage groups identical rows, and selects some aggregates before their columns. Identical is
// more than equal: 1.0 and 1.00 differ, and json, which has no equality, is compared by its text.
func byImage(p *rel.Printer, rows rel.Select, columns []*rel.Column, having string, aggregates ...rel.Item) rel.Select {
	rows = p.Open(rows)
	rows.Items = slices.Clone(aggregates)
	var terms, spelled []string
	for _, column := range columns {
		item := rel.Item{Name: column.Name}
		switch text := column.Name + "::text"; {
		case column.Type.EqualMeansIdentical:
			terms = append(terms, column.Name)
		case column.Type.Sortable:
			terms, spelled = append(terms, column.Name), append(spelled, column.Name)
		default:
			terms, item.SQL = append(terms, text), column.Type.Cast(text)
		}
		rows.Items = append(rows.Items, item)
	}
	// One term holds all spellings, since each term counts against the limit on a select list.
	if spelled != nil {
		terms = append(terms, spelling(spelled...))
	}
	rows.Tail = rel.GroupBy(terms)
	if having != "" {
		rows.Tail += "\nHAVING " + having
	}
	return rows
}

// spelling is values as their types print them. A cast to text would drop the spaces that end a char(n).
func spelling(values ...string) string {
	if len(values) > 1 {
		return row(values) + `::text COLLATE "C"`
	}
	return "concat(" + values[0] + `) COLLATE "C"`
}

// net adds up the weights of identical rows.
func net(p *rel.Printer, rows rel.Select, columns []*rel.Column) rel.Select {
	return byImage(p, rows, columns, "sum(mqtd_weight) <> 0", rel.Item{Name: Weight, SQL: "sum(mqtd_weight)::integer"})
}

func hashable(columns []*rel.Column) []*rel.Column {
	hashed, _ := rel.Split(columns, func(column *rel.Column) bool { return column.Type.Hashable })
	return hashed
}

func sortable(columns []*rel.Column) bool {
	return !slices.ContainsFunc(columns, func(column *rel.Column) bool { return !column.Type.Sortable })
}

// qualify returns the names of columns behind an alias, which may be empty.
func qualify(alias string, columns []*rel.Column) []string {
	return rel.Each(columns, func(column *rel.Column) string { return strings.TrimPrefix(alias+"."+column.Name, ".") })
}

func row(values []string) string { return "ROW(" + strings.Join(values, ", ") + ")" }

// hashOf hashes values of any length, NULLs too, which is why stored rows are indexed by it.
// It only narrows a search, so it may leave some values out.
func hashOf(values []string) string {
	return "hash_record_extended(" + row(values[:min(len(values), maxHashed)]) + ", 0)"
}

// sameHash holds the condition, if any of the keys can be hashed, that finds a key through its hash.
func sameHash(keys []*rel.Column, left, right []string) []string {
	var l, r []string
	for i, key := range keys {
		if key.Type.Hashable {
			l, r = append(l, left[i]), append(r, right[i])
		}
	}
	if l == nil {
		return nil
	}
	return []string{hashOf(l) + " = " + hashOf(r)}
}

// sameKey holds when keys are equal as GROUP BY has it: by each type's own equality, NULL to NULL.
func sameKey(keys []*rel.Column, left, right []string) []string {
	if len(keys) == 0 {
		return nil
	}
	return append(sameHash(keys, left, right), "record_eq("+row(left)+", "+row(right)+")")
}
