// Package parse turns a query, as the server prints it, into the relational algebra.
// It is the only importer of the SQL parser.
package parse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// maxBlocks bounds the SELECTs in a query once its views and CTEs are inlined, which can double
// them at every level. Real queries stay under a hundred.
const maxBlocks = 1000

// Unsupported says why a valid query has no incremental plan.
type Unsupported struct{ Reason string }

func (u *Unsupported) Error() string { return u.Reason }

// Query is a translated query.
type Query struct {
	Root rel.Node
	// Columns are the result's, in order. One column may appear twice.
	Columns []*rel.Column
	// Scans are in the order of the query's text.
	Scans []*rel.Scan
	Names *rel.Names
	// WholeRows is set when a table's whole row is used as a value.
	WholeRows bool
	// Unordered is set when an aggregate collects values in an order that the query leaves open.
	Unordered bool
	// Arbitrary is set when rows are picked or numbered with no ORDER BY at all.
	Arbitrary bool
}

// translator holds what all parts of one query share. Like go/parser, it stops at the first
// fault by panicking with a failure, which Translate recovers.
type translator struct {
	ctx     context.Context
	catalog schema.Catalog
	query   Query
	// bound holds the expressions that stand behind the placeholders made by bind.
	bound  []*rel.Expr
	blocks int
	ties   Ties
	// isRepeated is set if an expression must give the same value each time that it meets a row.
	isRepeated bool
}

// Ties is the direction in which sorted aggregates break ties.
type Ties pg.SortByDir

// The directions.
const (
	leftAlone = Ties(pg.SortByDir_SORT_BY_DIR_UNDEFINED)
	Upwards   = Ties(pg.SortByDir_SORTBY_ASC)
	Downwards = Ties(pg.SortByDir_SORTBY_DESC)
)

type failure struct{ err error }

// Translate plans a query that pg_get_viewdef printed under an empty search_path.
func Translate(ctx context.Context, catalog schema.Catalog, sql string) (*Query, error) {
	return (&translator{ctx: ctx, catalog: catalog, isRepeated: true}).translate(sql)
}

// TranslateOnce is Translate for a query that meets each row only once.
func TranslateOnce(ctx context.Context, catalog schema.Catalog, sql string) (*Query, error) {
	return TranslateBreakingTies(ctx, catalog, sql, leftAlone)
}

// TranslateBreakingTies also has each sorted aggregate break its ties by what it collects.
func TranslateBreakingTies(ctx context.Context, catalog schema.Catalog, sql string, ties Ties) (*Query, error) {
	return (&translator{ctx: ctx, catalog: catalog, ties: ties}).translate(sql)
}

func (t *translator) translate(sql string) (query *Query, err error) {
	defer recoverFailure(&err)
	t.query.Names = NewNames()
	result := t.statement(sql)
	t.query.Root, t.query.Columns = result.node, result.columns()
	return &t.query, nil
}

func recoverFailure(err *error) {
	switch recovered := recover().(type) {
	case nil:
	case failure:
		*err = recovered.err
	default:
		panic(recovered)
	}
}

func statementOf(sql string) *pg.Node {
	checkDepth(sql)
	tree, err := pg.Parse(sql)
	if err != nil {
		unsupported("it uses syntax that mqtd cannot read (%v)", err)
	}
	return tree.Stmts[0].Stmt
}

func (t *translator) statement(sql string) table {
	statement := statementOf(sql)
	return t.selectStmt(statement.GetSelectStmt(), &scope{text: survey(statement)})
}

func unsupported(format string, args ...any) {
	panic(failure{&Unsupported{fmt.Sprintf(format, args...)}})
}

// Refused turns the server's refusal of SQL that the planner made into an *Unsupported.
func Refused(err error) error {
	if refusal := (*schema.Refusal)(nil); errors.As(err, &refusal) {
		return &Unsupported{fmt.Sprintf("a part of it cannot be stored or evaluated on its own (%v)", refusal)}
	}
	return err
}

func check(err error) {
	if err != nil {
		panic(failure{Refused(err)})
	}
}

// takenWords mean something to PL/pgSQL, to a later server than the parser's, or to every table.
var takenWords = map[string]bool{
	"begin": true, "by": true, "declare": true, "execute": true, "foreach": true, "if": true, "loop": true, "strict": true,
	"while": true, "found": true, "new": true, "old": true, "sqlstate": true, "sqlerrm": true,
	"ctid": true, "xmin": true, "xmax": true, "cmin": true, "cmax": true, "tableoid": true,
	"tg_argv": true, "tg_level": true, "tg_name": true, "tg_nargs": true, "tg_op": true, "tg_relid": true, "tg_relname": true,
	"tg_table_name": true, "tg_table_schema": true, "tg_when": true,
}

// NewNames returns an empty set of names.
func NewNames() *rel.Names { return &rel.Names{IsKeyword: isKeyword} }

func isKeyword(word string) bool {
	scanned, err := pg.Scan(word)
	return err != nil || scanned.Tokens[0].KeywordKind > pg.KeywordKind_UNRESERVED_KEYWORD || takenWords[word]
}

// shape prints columns as a row of NULLs, which is all that the server needs in order to tell types.
func shape(p *rel.Printer, columns []*rel.Column) rel.Select {
	items := rel.Each(columns, func(c *rel.Column) rel.Item { return rel.Item{Name: c.Name, SQL: c.Type.Cast("NULL")} })
	return p.Open(rel.Select{Items: items})
}

func shapePrinter() *rel.Printer {
	p := &rel.Printer{}
	p.Read = func(n rel.Node) (rel.Select, bool) { return shape(p, n.Columns()), true }
	return p
}

// Types asks the server for the types of expressions.
func Types(ctx context.Context, catalog schema.Catalog, exprs ...*rel.Expr) ([]schema.Type, error) {
	p := shapePrinter()
	query := shape(p, rel.Uses(exprs...))
	query.Items = nil
	for i, e := range exprs {
		query.Items = append(query.Items, rel.Item{Name: "mqtd_" + strconv.Itoa(i), SQL: p.Expr(e)})
	}
	columns, err := catalog.Describe(ctx, query.String())
	return rel.Each(columns, func(c schema.Column) schema.Type { return c.Type }), err
}

func (t *translator) typeOf(e *rel.Expr) schema.Type {
	if e.Column != nil {
		return e.Column.Type
	}
	types, err := Types(t.ctx, t.catalog, e)
	check(err)
	return types[0]
}

// define gives an expression a column of its own.
func (t *translator) define(hint string, e *rel.Expr) rel.Def {
	of := t.typeOf(e)
	if of.NeedsCast() {
		e = rel.Cast(e, of)
	}
	return rel.Def{Column: t.query.Names.Column(hint, of), Expr: e}
}

// standIn refers to the column that holds an expression. A column's collation is implicit, so an
// explicit one is put back. The server tells which it is: only an explicit one wins against another.
func (t *translator) standIn(def rel.Def) *rel.Expr {
	ref, of := rel.Ref(def.Column), def.Column.Type
	collates := def.Expr.Find(func(part *rel.Expr) bool { return strings.Contains(strings.Join(part.Text, ""), " COLLATE ") })
	if len(collates) == 0 {
		return ref
	}
	rival := rel.Verbatim("(SELECT NULL::" + of.Name + ` COLLATE "POSIX")`)
	if types, err := Types(t.ctx, t.catalog, rel.Format("coalesce(?, ?)", def.Expr, rival)); err != nil || types[0].Collation != of.Collation {
		return ref
	}
	return rel.Joined("(", "", " COLLATE "+cmp.Or(of.Collation, `"default"`)+")", []*rel.Expr{ref})
}

// words joins the String nodes of a name.
func words(nodes []*pg.Node) []string {
	return rel.Each(nodes, func(n *pg.Node) string { return n.GetString_().GetSval() })
}

// qualified splits a name into its schema, empty for pg_catalog, and the name itself.
func qualified(nodes []*pg.Node) (schemaName, name string) {
	parts := words(nodes)
	if schemaName = strings.Join(parts[:len(parts)-1], "."); schemaName == "pg_catalog" {
		schemaName = ""
	}
	return schemaName, parts[len(parts)-1]
}
