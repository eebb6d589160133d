package parse

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// field is a column under the name that the query knows it by.
type field struct {
	name   string
	column *rel.Column
}

// table is a translated query or FROM item.
type table struct {
	node   rel.Node
	fields []field
	// order is how the query sorted its rows. SQL promises nothing of it to an enclosing query,
	// but PostgreSQL keeps it, and people count on that in json_agg and row_number.
	order []rel.Sort
	// aliases are the names that a FROM item makes visible.
	aliases []alias
}

type alias struct {
	name   string
	fields []field
	// rowType is the type of a table's or view's whole row.
	rowType string
	// present is true in the rows that an outer join did not make up, if the whole row is used.
	present *rel.Column
}

func (t table) columns() []*rel.Column {
	return rel.Each(t.fields, func(f field) *rel.Column { return f.column })
}

// renamed gives the first fields other names.
func (t table) renamed(names []*pg.Node) table {
	t.fields = slices.Clone(t.fields)
	for i, name := range words(names) {
		t.fields[i].name = name
	}
	return t
}

func find(fields []field, name string) *rel.Column {
	if i := slices.IndexFunc(fields, func(f field) bool { return f.name == name }); i >= 0 {
		return fields[i].column
	}
	return nil
}

// scope is what names mean at one level of a query.
type scope struct {
	outer *scope
	text  *text
	from  table
	ctes  map[string]*cte
	// grouping and windows are set in the clauses that may hold aggregates and window functions.
	grouping *grouping
	windows  *windows
}

func (s *scope) inner(from table) *scope { return &scope{outer: s, text: s.text, from: from} }

// visible returns a column of this level's FROM as the clause being translated sees it.
func (s *scope) visible(column *rel.Column) *rel.Expr {
	if s.grouping != nil {
		return s.grouping.column(column)
	}
	return rel.Ref(column)
}

func (t *translator) columnRef(ref *pg.ColumnRef, at *scope) *rel.Expr {
	parts := words(ref.Fields)
	name := parts[len(parts)-1]
	for s := at; s != nil; s = s.outer {
		fields := s.from.fields
		if len(parts) > 1 {
			i := slices.IndexFunc(s.from.aliases, func(a alias) bool { return a.name == parts[0] })
			if i < 0 {
				continue
			}
			if ref.Fields[1].GetAStar() != nil {
				return t.wholeRow(s.from.aliases[i], s)
			}
			fields = s.from.aliases[i].fields
		}
		if column := find(fields, name); column != nil {
			return s.visible(column)
		}
	}
	if c := at.text.inlined; c != nil && slices.Contains(c.Parameters, name) && (len(parts) == 1 || parts[0] == schema.InlinedName) {
		return t.argument(c, name)
	}
	unsupported("it reads the system column %s, which changes unseen", name)
	return nil
}

func (t *translator) wholeRow(of alias, s *scope) *rel.Expr {
	values := rel.Each(of.fields, func(f field) *rel.Expr { return s.visible(f.column) })
	var row *rel.Expr
	if of.rowType != "" {
		t.query.WholeRows = true
		row = rel.Joined("ROW(", ", ", ")::"+of.rowType, values)
	} else {
		// Only a subquery gives an anonymous row the field names that to_json shows.
		for i, f := range of.fields {
			values[i] = rel.Joined("", "", " AS "+sqltext.Ident(f.name), []*rel.Expr{values[i]})
		}
		row = rel.Joined("(SELECT mqtd_row.*::record FROM (SELECT ", ", ", ") AS mqtd_row)", values)
	}
	return rel.Format("CASE WHEN ? THEN ? END", s.visible(of.present), row)
}
