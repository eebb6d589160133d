package planner

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

var (
	integer = schema.Type{Name: "integer", Base: "int4", Equals: "=", Sortable: true, Hashable: true, EqualMeansIdentical: true, Short: true}
	bigint  = schema.Type{Name: "bigint", Base: "int8", Equals: "=", Sortable: true, Hashable: true, EqualMeansIdentical: true, Short: true}
	boolean = schema.Type{Name: "boolean", Base: "bool", Equals: "=", Sortable: true, Hashable: true, EqualMeansIdentical: true, Short: true}
	numeric = schema.Type{Name: "numeric", Base: "numeric", Equals: "=", Sortable: true, Hashable: true, Short: true}

	weightColumn = &rel.Column{Name: Weight, Type: integer}
	tidColumn    = &rel.Column{Name: Tid, Type: schema.Type{Name: "tid", Base: "tid"}}
	// pairedColumn marks a row that replaces the one at its Tid, in an UPDATE. It also marks the row that is replaced.
	pairedColumn = &rel.Column{Name: "mqtd_paired", Type: boolean}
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
	// Each level of nesting takes the server time to plan. But a DISTINCT ON or an ORDER BY may name an entry of the select list.
	if rows.Head != "" || rows.Tail != "" && !strings.HasPrefix(rows.Tail, "WINDOW ") && !justGroups(rows) {
		rows = p.Open(rows)
	}
	values := rel.Each(rows.Items, func(each rel.Item) string { return cmp.Or(each.SQL, each.Name) })
	rows.Head, rows.Items = "ROW("+sqltext.List(values)+")::"+composite, nil
	return rows.String()
}

func justGroups(rows rel.Select) bool {
	return strings.HasPrefix(rows.Tail, "GROUP BY ") && !strings.Contains(rows.Tail, "\nORDER BY ")
}

// weighted computes the weight of rows, and keeps the given columns.
func weighted(p *rel.Printer, rows rel.Select, weight string, columns []*rel.Column) rel.Select {
	rows = p.Open(rows)
	rows.Items = slices.Concat([]rel.Item{{Name: Weight, SQL: weight}}, rel.Pass(rel.NamesOf(columns)...))
	return rows
}

// byImage groups identical rows, and selects some aggregates before their columns.
func byImage(p *rel.Printer, rows rel.Select, columns []*rel.Column, having string, aggregates ...rel.Item) rel.Select {
	rows = p.Open(rows)
	rows.Items = slices.Concat(aggregates, fromImage(columns))
	rows.Tail = rel.GroupBy(rel.Each(image(columns), func(term rel.Item) string { return cmp.Or(term.SQL, term.Name) }))
	if having != "" {
		rows.Tail += "\nHAVING " + having
	}
	return rows
}

// byImageInOrder is byImage for rows that are wanted in the order of a clause, which names all their columns. The server then groups
// them one after the other. To hash them, it would hold all groups' arrays at once, at a kilobyte or more each.
func byImageInOrder(p *rel.Printer, rows rel.Select, columns []*rel.Column, order string, aggregates ...rel.Item) rel.Select {
	if rows = p.Open(rows); len(columns) == 0 || !sortable(columns) {
		return byImage(p, rows, columns, "", aggregates...)
	}
	rows.Tail = order
	rows = byImage(p, rows, columns, "", aggregates...)
	rows.Tail += "\n" + order
	return rows
}

// image gives the terms that are equal in identical rows. Identical is more than equal: 1.0 and 1.00
// differ, and json, which has no equality, is compared by its text.
func image(columns []*rel.Column) []rel.Item {
	var spelled []*rel.Column
	terms := rel.Each(columns, func(column *rel.Column) rel.Item {
		if goesByText(column) {
			return rel.Item{Name: column.Name, SQL: column.Name + "::text"}
		} else if !column.Type.EqualMeansIdentical {
			spelled = append(spelled, column)
		}
		return rel.Item{Name: column.Name}
	})
	// One term holds all spellings, since each term counts against the limit on a select list.
	if spelled != nil {
		terms = append(terms, rel.Item{Name: "mqtd_spelling", SQL: tellApart(spelled)})
	}
	return terms
}

// tellApart is an expression that differs between equal values that are spelled in different ways.
func tellApart(columns []*rel.Column) string {
	if len(columns) == 1 && strings.HasPrefix(columns[0].Type.Base, "float") {
		// Only zero has two spellings, and this gives π or -π by its sign. Printing a float takes far longer.
		return "atan2(" + columns[0].Name + "::float8, '-1')"
	}
	return spelling(rel.NamesOf(columns)...)
}

// fromImage selects the columns of rows that are grouped by their image.
func fromImage(columns []*rel.Column) []rel.Item {
	return rel.Each(columns, func(column *rel.Column) rel.Item {
		if goesByText(column) {
			return rel.Item{Name: column.Name, SQL: column.Type.Cast(column.Name + "::text")}
		}
		return rel.Item{Name: column.Name}
	})
}

func goesByText(column *rel.Column) bool {
	return !column.Type.EqualMeansIdentical && !column.Type.Sortable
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

// nullStandIns has, for each type of small ordered values, what stands for NULL in a hash.
var nullStandIns = map[string]string{"int2": "0", "int4": "0", "int8": "0", "date": "epoch", "timestamp": "epoch", "timestamptz": "epoch"}

// hashOf gives the terms by which stored rows are indexed: short, never NULL, and equal for equal keys.
// They only narrow a search, so they may leave some keys out, and there may be none. The first numbers
// and times stand for themselves, so that rows which are written together share pages of the index.
func hashOf(keys []*rel.Column, values []string) []string {
	const maxPlain = 2
	var terms, hashed []string
	for i, key := range keys {
		if standIn, small := nullStandIns[key.Type.Base]; small && len(terms) < maxPlain {
			terms = append(terms, "coalesce("+values[i]+", '"+standIn+"')")
		} else if key.Type.Hashable {
			hashed = append(hashed, values[i])
		}
	}
	if hashed != nil {
		terms = append(terms, hashAll(hashed))
	}
	return terms
}

// hashAll hashes values of any length, NULLs too.
func hashAll(values []string) string {
	return "hash_record_extended(" + row(values[:min(len(values), maxHashed)]) + ", 0)"
}

// sameHash holds the conditions that find a key through its hash.
func sameHash(keys []*rel.Column, left, right []string) []string {
	conditions := hashOf(keys, left)
	for i, term := range hashOf(keys, right) {
		conditions[i] += " = " + term
	}
	return conditions
}

// sameKey holds when keys are equal as GROUP BY has it: by each type's own equality, NULL to NULL.
func sameKey(keys []*rel.Column, left, right []string) []string {
	if len(keys) == 0 {
		return nil
	}
	return append(sameHash(keys, left, right), sameValues(keys, left, right))
}

// sameValues holds when the values of some columns are equal, NULL to NULL. Comparing rows suits every type, but is slower to start and to run.
// The server expects either form to hold for many rows. Without the coalesce it would expect one, and sort rather than read an index in order.
func sameValues(columns []*rel.Column, left, right []string) string {
	if len(columns) > maxShortColumns || !havePlainTypes(columns) {
		return sameRow(left, right)
	}
	return "coalesce(" + strings.Join(notDistinct(left, right), " AND ") + ", false)"
}

// identical holds when values of the columns' types are the same, and are spelled the same.
func identical(columns []*rel.Column, left, right []string) string {
	if len(columns) <= maxShortColumns && havePlainTypes(columns) && areSpelledOneWay(columns) {
		return sameValues(columns, left, right)
	}
	return "record_image_eq(" + row(left) + ", " + row(right) + ")"
}

func areSpelledOneWay(columns []*rel.Column) bool {
	return !slices.ContainsFunc(columns, func(c *rel.Column) bool { return !c.Type.EqualMeansIdentical })
}

func havePlainTypes(columns []*rel.Column) bool {
	return !slices.ContainsFunc(columns, func(c *rel.Column) bool { return !plainType.MatchString(c.Type.Base) })
}

// notDistinct compares values of plain types. For any other, the search_path would pick the equality.
func notDistinct(left, right []string) []string {
	tests := make([]string, len(left))
	for i := range tests {
		tests[i] = left[i] + " IS NOT DISTINCT FROM " + right[i]
	}
	return tests
}

func sameRow(left, right []string) string { return "record_eq(" + row(left) + ", " + row(right) + ")" }
