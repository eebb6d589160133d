package catalog

import (
	"context"
	_ "embed"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/nodetree"
	"github.com/mqtd/mqtd/internal/pg"
)

var (
	//go:embed procedures.sql
	proceduresSQL string
	//go:embed parts.sql
	partsSQL string
)

// procedure is a row of procedures.sql.
type procedure struct {
	OID                                           uint32
	Schema, Name, Volatility, Extension, Language string
	Arguments                                     []string
	TakesAnyType                                  bool
	Defaults                                      string
	Calls                                         []uint32
}

// typeParts is a row of parts.sql.
type typeParts struct {
	OID                   uint32
	Name, Base, Kind      string
	Input, Output, ToJSON uint32
	// Table is set for the row type of a table or a view.
	Table uint32
	Parts []uint32
}

// Trees holds a query as the server resolved it, with the plain views that it reads.
type Trees struct {
	// Root is the query's own tree, and Views has that of each view by its OID.
	Root  *nodetree.Node
	Views map[uint32]*nodetree.Node

	tx pgx.Tx
	// all holds those trees, and the expressions of the sources' virtual columns.
	all []*nodetree.Node
	// relations starts with the query's own view.
	relations  []uint32
	procedures map[uint32]procedure
	types      map[uint32]typeParts
	// followed holds the functions whose replacement a refresh notices, once they are looked up.
	followed []uint32
}

// ReadTrees reads a view or a materialized view.
func ReadTrees(ctx context.Context, tx pgx.Tx, view string) (*Trees, error) {
	type stored struct {
		Relation uint32
		IsRoot   bool
		Query    string
		Virtual  []string
	}
	rows, err := pg.Rows[stored](ctx, tx, `
		SELECT relation, relation = $1::regclass, coalesce(ev_action::text, ''),
		       ARRAY(SELECT adbin::text FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
		             WHERE attrelid = relation AND attgenerated = 'v' ORDER BY attnum)
		FROM mqtd_internal.relations_of($1::regclass)
		LEFT JOIN pg_rewrite ON ev_class = relation AND inlined AND ev_type = '1'
		ORDER BY 2 DESC, 1`, view)
	if err != nil {
		return nil, err
	}
	t := &Trees{Views: map[uint32]*nodetree.Node{}, tx: tx, procedures: map[uint32]procedure{}, types: map[uint32]typeParts{}}
	for _, row := range rows {
		t.relations = append(t.relations, row.Relation)
		for _, text := range append(row.Virtual, row.Query) {
			nodes, err := nodetree.Parse(text)
			if err != nil {
				return nil, err
			}
			t.all = append(t.all, nodes...)
		}
		if row.Query != "" {
			t.Views[row.Relation] = t.all[len(t.all)-1]
		}
		if row.IsRoot && row.Query != "" {
			t.Root = t.Views[row.Relation]
		}
	}
	return t, t.lookUp(ctx, t.all)
}

// BuiltIn returns the name of the function that a node calls, if that comes with the server.
func (t *Trees) BuiltIn(n *nodetree.Node) string {
	if p := t.procedures[calledBy(n)]; p.Schema == "pg_catalog" {
		return p.Name
	}
	return ""
}

// TypeName returns the name of an expression's type, if that comes with the server.
func (t *Trees) TypeName(n *nodetree.Node) string { return t.types[n.Type()].Base }

// isInTie tells whether a node is in the WITH query through which a query view depends on its copy. Nothing reads that.
func (t *Trees) isInTie(n *nodetree.Node) bool {
	first := nodetree.At(t.Root.List("cteList"), 1)
	return first.Word("ctename") == "mqtd_definition" && n.Query(0) == first.Child("ctequery")
}

func calledBy(n *nodetree.Node) uint32 { return n.OID("funcid", "opfuncid", "aggfnoid", "winfnoid") }

// typesIn returns the types of an expression, or of the columns of an item of FROM.
func typesIn(n *nodetree.Node) []uint32 { return append(n.OIDs("funccoltypes", "coltypes"), n.Type()) }

// lookUp describes the functions and the types in some trees, with few round trips.
func (t *Trees) lookUp(ctx context.Context, trees []*nodetree.Node) error {
	var functions, types []uint32
	for _, tree := range trees {
		tree.Walk(func(n *nodetree.Node) {
			functions, types = append(functions, calledBy(n)), append(types, typesIn(n)...)
		})
	}
	if err := t.lookUpTypes(ctx, types); err != nil {
		return err
	}
	return t.lookUpProcedures(ctx, functions...)
}

func (t *Trees) lookUpTypes(ctx context.Context, oids []uint32) error {
	for oids = unknown(oids, t.types); len(oids) > 0; oids = unknown(oids, t.types) {
		rows, err := pg.Rows[typeParts](ctx, t.tx, partsSQL, oids)
		if err != nil {
			return err
		}
		oids = nil
		for _, row := range rows {
			t.types[row.OID], oids = row, append(oids, row.Parts...)
		}
	}
	return nil
}

func (t *Trees) lookUpProcedures(ctx context.Context, oids ...uint32) error {
	if oids = unknown(oids, t.procedures); len(oids) == 0 {
		return nil
	}
	rows, err := pg.Rows[procedure](ctx, t.tx, proceduresSQL, oids)
	for _, row := range rows {
		t.procedures[row.OID] = row
	}
	return err
}

func unknown[T any](oids []uint32, known map[uint32]T) []uint32 {
	missing := map[uint32]bool{}
	for _, oid := range oids {
		if _, found := known[oid]; !found && oid != 0 {
			missing[oid] = true
		}
	}
	return slices.Sorted(maps.Keys(missing))
}

// typeNames lists the built-in types that the query's values are made of.
func (t *Trees) typeNames() (names []string) {
	for _, parts := range t.types {
		if parts.Base != "" {
			names = append(names, parts.Base)
		}
	}
	slices.Sort(names)
	return names
}
