package planner

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// maxShortColumns keeps an entry of Short values within a b-tree's limit.
const maxShortColumns = 3

// Create builds the index, unless it is there. The table that stores the result is named by the caller, since it can be renamed.
func (i Index) Create(result string) string {
	return "CREATE INDEX IF NOT EXISTS " + i.Name + " ON " + cmp.Or(i.Store, result) + " " + i.Definition
}

func (b *builder) index(table, definition string) {
	if table == b.request.Table {
		table = ""
	}
	if !slices.ContainsFunc(b.plan.Indexes, func(known Index) bool { return known.Store == table && known.Definition == definition }) {
		name := "mqtd_" + b.request.Prefix + "_index_" + strconv.Itoa(len(b.plan.Indexes)+1)
		b.plan.Indexes = append(b.plan.Indexes, Index{name, table, definition})
	}
}

// indexHash creates the index that sameHash uses, on columns that the table calls by the given names.
func (b *builder) indexHash(table string, keys []*rel.Column, names []string) {
	if terms := hashOf(keys, names); terms != nil {
		b.index(table, "("+strings.Join(terms, ", ")+")")
	}
}

// indexInOrder creates an index that finds the rows of a key through sameHash, in the order of a short value.
func (b *builder) indexInOrder(table string, keys []*rel.Column, value string) {
	b.index(table, "("+strings.Join(append(hashOf(keys, rel.NamesOf(keys)), value), ", ")+")")
}

// indexColumns creates an index for plain equalities on some of the columns. It must take values
// of any length, or it would fail a refresh.
func (b *builder) indexColumns(table string, columns []*rel.Column) {
	short, long := rel.Split(columns, func(c *rel.Column) bool { return c.Type.Short && c.Type.Sortable })
	if len(short) > 0 {
		b.index(table, "("+strings.Join(rel.NamesOf(short[:min(len(short), maxShortColumns)]), ", ")+")")
	}
	if len(long) == 0 || len(short) > 0 && columns[0] == short[0] {
		return
	}
	if of := long[0].Type; of.EqualMeansIdentical && (of.Base == "text" || of.Base == "varchar") {
		b.index(table, "USING spgist ("+long[0].Name+")")
	} else if of.Hashable {
		b.index(table, "USING hash ("+long[0].Name+")")
	}
}

// needIndex notes that steps look an operator's rows up by some columns. A store gets an index;
// for a source, it is the user's to make.
func (b *builder) needIndex(n rel.Node, columns []*rel.Column) { b.needIndexOn(n, rel.Refs(columns)) }

// needIndexFor is needIndex for steps that look up the rows which meet some conditions.
func (b *builder) needIndexFor(n rel.Node, conditions []*rel.Expr) {
	var keys []*rel.Expr
	for _, condition := range conditions {
		if equated := rel.Equated(n, []*rel.Expr{condition}); len(equated) > 0 {
			sides, _ := rel.Split(condition.Args, func(side *rel.Expr) bool { return slices.Equal(rel.Uses(side), equated) })
			keys = append(keys, sides...)
		}
	}
	b.needIndexOn(n, keys)
}

func (b *builder) needIndexOn(n rel.Node, keys []*rel.Expr) {
	for _, origin := range rel.Origins(n, rel.Uses(keys...)) {
		if s := b.stores[origin.Node]; s != nil && !rel.SingleRow(origin.Node) {
			b.indexColumns(s.table, origin.Columns)
		}
	}
	b.noteLookups(n, keys, nil)
}

func sourceNames(scan *rel.Scan, columns []*rel.Column) []string {
	return rel.Each(columns, func(c *rel.Column) string { return scan.Relation.Columns[slices.Index(scan.All, c)].Name })
}

func (b *builder) hasIndex(origin rel.Origin) bool {
	scan, ok := origin.Node.(*rel.Scan)
	if !ok {
		return b.stores[origin.Node] != nil
	}
	return slices.ContainsFunc(sourceNames(scan, origin.Columns), func(name string) bool { return slices.Contains(scan.Relation.Indexed, name) })
}

// isIndexed tells whether one lookup by these columns is cheap.
func (b *builder) isIndexed(n rel.Node, columns []*rel.Column) bool {
	origins := rel.Origins(n, columns)
	return len(origins) > 0 && !slices.ContainsFunc(origins, func(origin rel.Origin) bool { return !b.hasIndex(origin) })
}
