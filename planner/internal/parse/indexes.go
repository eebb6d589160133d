package parse

import (
	"context"
	"errors"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// Index is an index on a source, in terms of a scan's columns.
type Index struct {
	// Key is the first one, and Conditions are those of a partial index.
	Key        *rel.Expr
	Conditions []*rel.Expr
}

// Indexes translates the indexes of a scan's table. It leaves out those that no plan's expression could match.
func Indexes(ctx context.Context, catalog schema.Catalog, scan *rel.Scan) (indexes []Index, err error) {
	for _, defined := range scan.Relation.Indexes {
		t := &translator{ctx: ctx, catalog: catalog, query: Query{Names: NewNames()}}
		index, err := t.index(scan, defined)
		if err == nil {
			indexes = append(indexes, index)
		} else if unsupported := (*Unsupported)(nil); !errors.As(err, &unsupported) {
			return nil, err
		}
	}
	return indexes, nil
}

func (t *translator) index(scan *rel.Scan, defined schema.Index) (index Index, err error) {
	defer recoverFailure(&err)
	statement := statementOf("SELECT " + defined.Key + " WHERE " + defined.Predicate)
	s := &scope{text: survey(statement)}
	for i, column := range scan.All {
		s.from.fields = append(s.from.fields, field{scan.Relation.Columns[i].Name, column})
	}
	selected := statement.GetSelectStmt()
	return Index{t.expr(selected.TargetList[0].GetResTarget().Val, s), t.conditions(selected.WhereClause, s)}, nil
}

// BuiltInType returns the name in pg_type of a type as SQL spells it: int4 for int.
func BuiltInType(spelling string) string {
	tree, err := pg.Parse("SELECT NULL::" + spelling)
	if err != nil {
		return spelling
	}
	_, name := qualified(tree.Stmts[0].Stmt.GetSelectStmt().TargetList[0].GetResTarget().Val.GetTypeCast().TypeName.Names)
	return name
}
