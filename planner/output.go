package planner

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

func outputColumns(request Request) []*rel.Column {
	names := parse.NewNames()
	return rel.Each(request.Columns, func(column rel.Column) *rel.Column { return names.Column(column.Name, column.Type) })
}

// keyPositions tells which columns of the result find a row: its key if it shows one, else all.
func keyPositions(query *parse.Query) (positions []int, isKey bool) {
	key, known := rel.Key(query.Root)
	return positionsOrAll(query, key, known)
}

// likelyKeyPositions also takes columns from which the key seems to follow. Rows may agree in those, so they serve only to index and to pair rows.
func likelyKeyPositions(query *parse.Query) (positions []int, isKey bool) {
	key, known := rel.KeyAmong(query.Root, query.Columns)
	return positionsOrAll(query, key, known)
}

func positionsOrAll(query *parse.Query, key []*rel.Column, known bool) (positions []int, isKey bool) {
	if !known || !rel.Within(key, query.Columns) {
		key, known = query.Columns, false
	}
	return rel.Each(key, func(column *rel.Column) int { return slices.Index(query.Columns, column) }), known
}

// defineOutput sets up the writing of the table that stores the result.
func (b *builder) defineOutput(positions []int, isKey bool) {
	columns := outputColumns(b.request)
	s := &store{table: b.object("table"), title: "the table", tid: Tid, columns: columns, changes: b.declareRows("output", changeColumns, columns)}
	view := rel.Select{Items: []rel.Item{{Name: Tid, SQL: "ctid"}}, From: b.request.Table}
	s.domains = map[int]string{}
	for i, column := range columns {
		view.Items = append(view.Items, rel.Item{Name: column.Name, SQL: sqltext.Ident(b.request.Columns[i].Name)})
	}
	named := rel.Each(b.request.Columns, func(c rel.Column) *rel.Column { return &rel.Column{Name: sqltext.Ident(c.Name), Type: c.Type} })
	view.Where = b.liveRows(named)
	b.addCode("CREATE VIEW " + s.table + " AS\n" + view.String())
	s.unwatched, s.indexes = b.defineUnwatched()
	s.computed = b.defineRows("rows", b.request.View, b.liveQuery(columns))
	for i, column := range b.request.Columns {
		if column.Type.Domain != "" {
			s.domains[i] = b.defineDomainCast(column.Type, columns[i].Name, s.table)
		}
	}
	b.plan.Output = Output{View: s.table, ChangeType: s.changes.Type, Values: s.values(), Casts: slices.Sorted(maps.Values(s.domains)),
		Columns: rel.Each(columns, func(c *rel.Column) rel.Column { return *c }), store: s}

	s.keys = rel.Each(positions, func(i int) *rel.Column { return columns[i] })
	own := rel.Each(positions, func(i int) *rel.Column { return &rel.Column{Name: view.Items[i+1].SQL, Type: columns[i].Type} })
	b.indexHash(b.request.Table, s.keys, rel.NamesOf(own))
	for _, h := range b.request.Horizons {
		b.indexCut(b.request.Table, h.over(named))
	}
	if !isKey {
		return
	}
	if b.request.Lookups {
		b.indexColumns(b.request.Table, own)
	}
	safe := b.object("takes_updates")
	s.updatable = "(TABLE " + safe + ")"
	b.addCode(sqltext.Fill(`
		CREATE VIEW {safe} AS
		SELECT NOT EXISTS (
		  SELECT FROM pg_index
		  WHERE indrelid = {table}::regclass::oid AND (indisunique OR indisexclusion) AND mqtd_internal.refuses_updates(indexrelid, '{{key}}')
		) AS safe`, sqltext.Holes{
		"safe": safe, "table": sqltext.Literal(b.request.Table),
		"key": strings.Join(rel.Each(positions, func(i int) string { return strconv.Itoa(i + 1) }), ","),
	}))
}

// defineDomainCast creates a function that gives a column its domain back, under whatever name
// that has by then. An outer join can make a NULL that the domain forbids, which a materialized
// view holds all the same, so NULL goes round the cast. To take it from a
// NULL of the view's row type would block ALTER DOMAIN.
func (b *builder) defineDomainCast(of schema.Type, column, view string) string {
	name := b.object("as_" + column)
	b.addCode(sqltext.Fill(`
		CREATE FUNCTION {name}({base}) RETURNS {domain} LANGUAGE sql STABLE
		RETURN CASE WHEN num_nulls($1) = 1 THEN (SELECT {column} FROM {view} WHERE false) ELSE $1::{domain} END`,
		sqltext.Holes{"name": name, "base": of.Name, "domain": of.Domain, "view": view, "column": column}))
	return name
}

const findingRows = "Find the rows of the table that change"

// deltaOfOutput turns the query's delta into the table's changes.
func (b *builder) deltaOfOutput(query *parse.Query) {
	s, d := b.plan.Output.store, b.delta(query.Root)
	if d == nil {
		return
	}
	if from := b.stores[b.uppermost]; from != nil && from.inResult != nil {
		b.passOn(from)
		return
	}
	if from := b.mirrored(); from != nil {
		b.mirror(from)
		return
	}
	s.pairsByKeys = s.updatable != ""
	if b.hasLikelyKey() {
		b.findByColumns(d, b.findByKey(d), "Find the rows again, by all their columns")
	} else {
		b.findByColumns(d, d.when, findingRows)
	}
	if len(b.plan.Parts) == 0 {
		b.describe("filters and expressions over "+b.words.sources(query.Root), Linear, "each changed row is evaluated on its own")
	}
}

// findByColumns finds the stored row for each copy that goes. One that is not there means that
// the table and its sources are out of step, and raises an error.
func (b *builder) findByColumns(d *delta, when guard, about string) {
	s := b.plan.Output.store
	netted := net(b.printer, result(b.printer, d.rows, b.last.columns, s.columns, Weight), s.columns)
	stored := s.rows().Only(Tid)
	stored.Where = append([]string{"mqtd_weight < 0"}, s.holding("mqtd_change", s.columns)...)
	stored.Tail = "LIMIT abs(mqtd_weight)"
	located := b.printer.Nest(sqltext.Fill(`
		SELECT mqtd_change.*, ARRAY{stored} AS mqtd_tids
		FROM {netted} AS mqtd_change
		OFFSET 0`, sqltext.Holes{"stored": parens(stored), "netted": parens(netted)}),
		append(withWeight(s.columns), "mqtd_tids")...)
	located = b.printer.Extend(located, rel.Item{Name: "mqtd_copy", SQL: "generate_series(1, abs(mqtd_weight))"})
	b.assign(s.changes, when.String(), about, s.copies(b.printer, located, "coalesce(mqtd_tids[mqtd_copy], mqtd_internal.missing_row())"))
}

// Pending selects each row that goes and each that comes, given the output's field of a Changeset that is not written yet.
func (o Output) Pending(changes string) string {
	p, s := &rel.Printer{}, o.store
	return sqltext.Fill(`
		SELECT * FROM unnest({changes}) WHERE mqtd_weight > 0 OR NOT mqtd_paired
		UNION ALL
		SELECT * FROM unnest(ARRAY{replaced})`, sqltext.Holes{
		"changes": changes, "replaced": sqltext.Parens(pack(p, s.replaced("unnest("+changes+")"), s.changes.Type)),
	})
}

// Replace gives the table the rows of the plain query, as Plan.Rebuild does.
func (o Output) Replace() Statement {
	p := &rel.Printer{}
	return o.store.replaceOrOverwrite(p, o.plain(p), "")
}

// Append adds the rows of the plain query.
func (o Output) Append() Statement { return o.store.fill(o.plain(&rel.Printer{}), "") }

// Difference selects the changes that would give the table the rows of the plain query, as Plan.Changeset has them.
func (o Output) Difference() string {
	p := &rel.Printer{}
	return o.store.difference(p, o.store.rows(), o.plain(p)).String()
}

func (o Output) plain(p *rel.Printer) rel.Select {
	names := rel.NamesOf(o.store.columns)
	return rel.FromItem(rel.Aliased(o.store.computed, p.Alias(), names), names...)
}
