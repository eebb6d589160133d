package planner

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// store is a table that holds an operator's rows, or the query's.
type store struct {
	// table is qualified; name is for comments and aliases.
	table, name string
	// title names it for people.
	title string
	// tid is how the table, or the view that stands for it, spells ctid.
	tid     string
	columns []*rel.Column
	// domains holds, by position, the functions that give a value its column's domain.
	domains map[int]string
	// keys are what rows are looked up by, through an index on their hash.
	keys []*rel.Column
	// updatable is the condition under which a row that goes and one that comes, alone in having
	// their key, are written as one UPDATE.
	updatable string
	// steady, if set, are columns that no UPDATE changes. Its operator then pairs the changes itself.
	steady []*rel.Column
	// unwatched is the condition that nothing reads which rows are written, and indexes counts the table's.
	unwatched, indexes string
	// changes holds the rows to write: Weight (1 or -1), Tid, pairedColumn and the columns.
	changes *variable
	// omitsReplaced is set when a change that replaces a row may come without that row. Only the last operator's
	// store has it, as no step reads that one as it will be.
	omitsReplaced bool
	// pairsByKeys is set when a row of the output may replace one that has only its keys in common with it.
	pairsByKeys bool
	// gone holds the Tids of the rows that go, once some step needs them.
	gone *variable
	// computed, if set, calls a function that computes all its rows from the sources.
	computed string
	// nth, if set, numbers the rows that a lookup gave for one input, and is NULL in one that records that it gave none.
	nth *rel.Column
	// shown, if set, is the condition that leaves out the rows that are only bookkeeping.
	shown string
	// onePerKey is set when no two rows have the same keys, and all are shown.
	onePerKey bool
	// followsSources is set when no operator reorders its rows, so that they tend to come in the order of their keys.
	followsSources bool
	// rowsPerKey and keyCount are for Store.
	rowsPerKey int
	keyCount   float64
	// shifts is for Store too.
	shifts bool
	// inResult is set if it has no table of its own.
	inResult *inResult
}

var changeColumns = []*rel.Column{weightColumn, tidColumn, pairedColumn}

// newStore gives an operator its table, with an index for its keys. Constants are the columns that have one value in all its rows.
func (b *builder) newStore(n rel.Node, hint string, columns, keys []*rel.Column, constants ...rel.Item) *store {
	s := b.newTable(n, hint, columns, keys, constants...)
	b.indexHash(s.onDisk(), keys, rel.NamesOf(s.spelledOnDisk(keys...)))
	return s
}

func (b *builder) newTable(n rel.Node, hint string, columns, keys []*rel.Column, constants ...rel.Item) *store {
	s := &store{tid: "ctid", columns: columns, keys: keys, updatable: always, changes: b.declareRows(hint, changeColumns, columns)}
	s.name = strings.TrimPrefix(s.changes.Name, "mqtd_")
	s.title = "the " + strings.ReplaceAll(hint, "_", " ") + b.words.columns(" by ", keys)
	s.table = b.object(s.name + "_state")
	s.unwatched, s.indexes = always, countIndexes(s.table)
	b.stores[n], b.stored = s, append(b.stored, n)
	b.keepInResult(n, s, constants)
	return s
}

// listStores sets Plan.Stores.
func (b *builder) listStores() {
	for _, s := range b.ownTables() {
		columns := rel.Each(s.columns, func(c *rel.Column) rel.Column { return *c })
		b.plan.Stores = append(b.plan.Stores, Store{Table: s.table, Columns: columns, RowsPerKey: s.rowsPerKey, Keys: s.keyCount, Shifts: s.shifts})
	}
}

// ownTables returns the stores that have a hidden table.
func (b *builder) ownTables() []*store {
	own, _ := rel.Split(rel.Each(b.stored, func(n rel.Node) *store { return b.stores[n] }), func(s *store) bool { return s.inResult == nil })
	return own
}

// storeDelta applies the rule of an operator that keeps rows.
func (b *builder) storeDelta(n rel.Node) *delta {
	if apply, ok := n.(*rel.Apply); ok {
		b.lookUp(apply)
	} else {
		b.operator(n).maintain(b)
	}
	s := b.stores[n]
	rows := b.read(s.changes)
	if s.omitsReplaced {
		rows = b.printer.UnionAll([]rel.Select{b.printer.Where(rows, "(mqtd_weight > 0 OR NOT mqtd_paired)"), s.replaced(s.changes.item())})
	}
	return &delta{rows: s.visible(b.printer, rows), when: s.changes.guard()}
}

// replaced selects the stored rows that some changes replace, as changes that take them away.
func (s *store) replaced(changes string) rel.Select {
	rows := s.rows()
	rows.Items = slices.Concat([]rel.Item{item(Weight, "-1"), rows.Items[0], item(pairedColumn.Name, "true")}, rows.Items[1:])
	rows.Where = []string{s.tid + " = ANY (ARRAY(SELECT mqtd_tid FROM " + changes + " AS mqtd_change WHERE mqtd_weight > 0 AND mqtd_paired))"}
	return rows
}

// visible leaves out the rows that are only bookkeeping.
func (s *store) visible(p *rel.Printer, rows rel.Select) rel.Select {
	if s.shown == "" {
		return rows
	}
	return p.Where(rows, s.shown)
}

// rows selects the stored rows, with their Tid.
func (s *store) rows() rel.Select {
	return rel.Select{
		Items: slices.Concat([]rel.Item{{Name: Tid, SQL: s.tid}}, rel.Pass(rel.NamesOf(s.columns)...)),
		From:  s.table + " AS mqtd_stored",
	}
}

// probe selects the stored rows whose keys have the given values. Its OFFSET keeps it a lookup for
// each outer row, whatever the server guesses of sizes.
func (s *store) probe(values []string) string {
	rows := s.rows()
	rows.Where, rows.Tail = sameKey(s.keys, qualify("mqtd_stored", s.keys), values), "OFFSET 0"
	return parens(rows)
}

// ofKeys selects the stored rows of each key that some rows have under its keyNames. It keeps more of their columns if asked.
func (s *store) ofKeys(p *rel.Printer, keys rel.Select, more ...string) rel.Select {
	return p.Lateral(rel.Inner, p.Open(keys).Only(more...), s.probe(keyNames(s.keys))+" AS "+p.Alias(), s.rows().Names()...)
}

// keysAlone are the values of a change of weight 0, which only marks a key.
func (s *store) keysAlone() []string {
	return rel.Each(s.columns, func(column *rel.Column) string {
		if slices.Contains(s.keys, column) {
			return column.Name
		}
		return "NULL"
	})
}

// holding is the condition that a stored row is identical, in some columns, to the row of another alias.
func (s *store) holding(alias string, columns []*rel.Column) []string {
	conditions := sameHash(s.keys, qualify("mqtd_stored", s.keys), qualify(alias, s.keys))
	byValue, byText := rel.Split(columns, func(c *rel.Column) bool {
		return c.Type.EqualMeansIdentical && s.domains[slices.Index(s.columns, c)] == ""
	})
	if len(byValue) > 0 {
		conditions = append(conditions, sameValues(byValue, qualify("mqtd_stored", byValue), qualify(alias, byValue)))
	}
	if len(byText) > 0 {
		conditions = append(conditions, row(qualify("mqtd_stored", byText))+`::text COLLATE "C" = `+row(qualify(alias, byText))+"::text")
	}
	return conditions
}

// goneTids is an array, in parentheses, of the stored rows that go.
func (b *builder) goneTids(s *store) string {
	if s.gone == nil {
		s.gone = b.declare(s.name+"_gone", "tid")
		b.step(Step{
			About: "Note the rows that leave " + s.title, When: s.changes.guard().String(), Into: s.gone.Name, Counted: Never,
			SQL: b.printer.Where(b.read(s.changes), "mqtd_weight < 0").Only(Tid).String(),
		})
	}
	return "(coalesce(" + s.gone.Name + ", '{}'))"
}

// overlay selects a store as it will be once written. The condition stands outside the union,
// so that the server carries join keys into the table's index.
func (b *builder) overlay(s *store) rel.Select {
	gone := b.goneTids(s)
	weight, tid := "mqtd_"+s.name+"_weight", "mqtd_"+s.name+"_tid"
	marked := func(rows rel.Select, weightSQL, tidSQL string) rel.Select {
		rows.Items = slices.Concat([]rel.Item{{Name: weight, SQL: weightSQL}, {Name: tid, SQL: tidSQL}}, rel.Pass(rel.NamesOf(s.columns)...))
		return rows
	}
	all := b.printer.UnionAll([]rel.Select{marked(s.rows(), "0", s.tid), marked(b.read(s.changes), Weight, Tid)})
	return b.printer.Where(all, "("+weight+" > 0 OR "+weight+" = 0 AND "+tid+" <> ALL "+gone+")")
}
