package parse

import (
	"cmp"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/mqtd/mqtd/internal/sqltext"
)

// Table names a relation.
type Table struct{ Schema, Name string }

// Tables lists the relations that a query names, those in its FROM clauses first.
func Tables(sql string) (tables []Table, err error) {
	defer recoverFailure(&err)
	for _, mention := range mentions(statementOf(sql)) {
		tables = append(tables, Table{mention.Schemaname, mention.Relname})
	}
	return tables, nil
}

func mentions(statement *pg.Node) []*pg.RangeVar {
	var found []*pg.RangeVar
	ctes := map[string]*pg.Node{}
	var visit func(proto.Message) bool
	visit = func(message proto.Message) bool {
		switch m := message.(type) {
		case *pg.SelectStmt:
			for _, cte := range m.GetWithClause().GetCtes() {
				ctes[cte.GetCommonTableExpr().Ctename] = cte
			}
			rest := proto.CloneOf(m)
			rest.FromClause, rest.Larg, rest.Rarg = nil, nil, nil
			descend(&pg.SelectStmt{FromClause: m.FromClause, Larg: m.Larg, Rarg: m.Rarg}, visit)
			descend(rest, visit)
			return false
		case *pg.RangeVar:
			if cte := ctes[m.Relname]; m.Schemaname == "" && cte != nil {
				delete(ctes, m.Relname)
				descend(cte, visit)
			} else if m.Schemaname != "" && !slices.ContainsFunc(found, func(known *pg.RangeVar) bool { return known.Location == m.Location }) {
				found = append(found, m)
			}
		}
		return true
	}
	descend(statement, visit)
	return found
}

// Substitute puts an item of FROM wherever a query names a table, under the same alias.
func Substitute(sql string, table Table, item string) (rewritten string, err error) {
	defer recoverFailure(&err)
	all := mentions(statementOf(sql))
	scanned, err := pg.Scan(sql)
	check(err)
	slices.SortFunc(all, func(a, b *pg.RangeVar) int { return cmp.Compare(b.Location, a.Location) })
	for _, mention := range all {
		if (Table{mention.Schemaname, mention.Relname}) != table {
			continue
		}
		// The name is three tokens, with ONLY before them if children are left out.
		first := slices.IndexFunc(scanned.Tokens, func(token *pg.ScanToken) bool { return token.Start == mention.Location })
		end, aliased := scanned.Tokens[first+2].End, item
		if !mention.Inh {
			first--
		}
		if mention.Alias == nil {
			aliased += " AS " + sqltext.Ident(table.Name)
		}
		sql = sql[:scanned.Tokens[first].Start] + aliased + sql[end:]
	}
	return strings.TrimSuffix(sql, ";"), nil
}

// Mentions lists every name that a query, as a user typed it, has in the place of a relation. Some may be those of WITH queries.
func Mentions(sql string) (names []Table, err error) {
	defer recoverFailure(&err)
	descend(statementOf(sql), func(message proto.Message) bool {
		if name, ok := message.(*pg.RangeVar); ok {
			names = append(names, Table{name.Schemaname, name.Relname})
		}
		return true
	})
	return names, nil
}

// InsertedColumns lists the columns that the first INSERT in a statement names.
func InsertedColumns(sql string) (names []string, err error) {
	defer recoverFailure(&err)
	tree, err := pg.Parse(sql)
	check(err)
	descend(tree, func(message proto.Message) bool {
		if insert, ok := message.(*pg.InsertStmt); ok && names == nil {
			for _, column := range insert.Cols {
				names = append(names, column.GetResTarget().Name)
			}
		}
		return names == nil
	})
	return names, nil
}
