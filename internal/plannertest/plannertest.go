// Package plannertest runs plans on a real server without any mode around them. It finds a source's
// changes by comparing the source with a copy, so it suits small tables.
package plannertest

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/pgtest"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// T is what a testing.TB and a property's check have in common.
type T interface {
	Helper()
	Context() context.Context
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// NewDB returns a database with the routines that plans call.
func NewDB(t testing.TB) *pgtest.DB {
	t.Helper()
	db := pgtest.New(t)
	if err := pgx.BeginFunc(t.Context(), db.Connect(t), func(tx pgx.Tx) error { return install.Borrow(t.Context(), tx) }); err != nil {
		t.Fatal(err)
	}
	return db
}

// Session is a transaction that is rolled back when its test ends.
type Session struct {
	// Streams has the merges of tables created from now on stream their joins however few the rows.
	Streams bool

	tx pgx.Tx
	// reader remembers types and tables from one plan to the next.
	reader *catalog.Reader
	// script is what the test did so far, for the message of a failure.
	script []string
	tables int
}

// Begin starts a session.
func Begin(t T, conn *pgx.Conn) *Session {
	t.Helper()
	tx, err := conn.Begin(t.Context())
	s := &Session{tx: tx, reader: catalog.NewReader(tx, 0)}
	s.must(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) }) // The connection may be closed by then.
	return s
}

func (s *Session) must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s\n-- %v", strings.Join(s.script, ";\n"), err)
	}
}

// Exec runs statements.
func (s *Session) Exec(t T, sql string) {
	t.Helper()
	s.script = append(s.script, sql)
	s.run(t, sql)
}

func (s *Session) run(t T, statements ...string) {
	t.Helper()
	_, err := s.tx.Exec(t.Context(), onTestClock(strings.Join(statements, ";\n")))
	s.must(t, err)
}

// SetClock sets the time that now() gives in the session's queries and plans.
func (s *Session) SetClock(t T, time string) {
	t.Helper()
	s.Exec(t, "SET LOCAL test.clock = "+sqltext.Literal(time))
}

// onTestClock adds no quote, as now() may stand within a literal that describes a step.
func onTestClock(sql string) string {
	return strings.ReplaceAll(sql, "now()", "current_setting($clock$test.clock$clock$)::timestamptz")
}

// Table holds a query's result.
type Table struct {
	// Name is result_1 for a session's first, and so on.
	Name string

	*Session
	query, view string
	plan        *planner.Plan
	// isInline is set while it gets all changes, and not only those that its sources call relevant.
	isInline bool
}

// Create plans a query, and loads its table.
func (s *Session) Create(t T, query string) *Table {
	t.Helper()
	s.tables++
	number := strconv.Itoa(s.tables)
	table := &Table{Name: "result_" + number, Session: s, query: query, view: "public.query_" + number}
	s.script = append(s.script, "CREATE VIEW "+table.view+" AS "+query)
	_, err := s.tx.Exec(t.Context(), s.script[len(s.script)-1])
	s.must(t, err)
	s.run(t, "CREATE TABLE "+table.Name+" (LIKE "+table.view+")", "SET LOCAL search_path = pg_catalog")

	request, err := s.reader.Request(t.Context(), table.view)
	s.must(t, err)
	request.Prefix, request.Table = "m"+number, "public."+table.Name
	table.plan, err = planner.Build(t.Context(), s.reader, request)
	s.must(t, err)

	if s.Streams {
		s.script = append(s.script, "-- "+table.Name+" streams")
		const variable = "mqtd_streaming"
		const held, streamed = variable + " boolean := false", variable + " boolean := true"
		// A plan with no join beneath an aggregate has nothing to stream.
		if i := slices.IndexFunc(table.plan.Code, func(code string) bool { return strings.Contains(code, variable) }); i >= 0 {
			if !strings.Contains(table.plan.Code[i], held) {
				t.Fatalf("the plan of %s cannot be made to stream, as it lacks %q", table.Name, held)
			}
			table.plan.Code[i] = strings.Replace(table.plan.Code[i], held, streamed, 1)
		}
	}

	var tables, rest []string
	for _, store := range table.plan.Stores {
		var columns []string
		for _, column := range store.Columns {
			columns = append(columns, column.Name+" "+column.Type.Declaration())
		}
		tables = append(tables, "CREATE TABLE "+store.Table+" ("+strings.Join(columns, ", ")+")")
	}
	for _, source := range table.plan.Sources {
		tables = append(tables, source.CreateChangeType())
		rest = append(rest, "CREATE TABLE "+copyOf(source)+" AS TABLE "+source.View)
	}
	rest = append(rest, finished(table.plan.Load))
	for _, index := range table.plan.Indexes {
		rest = append(rest, index.Create(request.Table))
	}
	s.run(t, slices.Concat(tables, table.plan.Code, sumsCode(table.plan), rest, []string{"RESET search_path"})...)
	return table
}

func copyOf(source planner.Source) string { return source.View + "_copy" }

func finished(statement planner.Statement) string {
	return "WITH " + statement.With + " SELECT " + statement.Counts
}

// copySources notes that the table has all changes so far.
func (table *Table) copySources() (statements []string) {
	for _, source := range table.plan.Sources {
		statements = append(statements, "DELETE FROM "+copyOf(source)+" WHERE true", "INSERT INTO "+copyOf(source)+" TABLE "+source.View)
	}
	return statements
}

// Merge merges the sources' changes. It returns the error OverBudget, and fails the test on any other.
func (table *Table) Merge(t T, budget planner.Budget) error {
	t.Helper()
	table.script = append(table.script, fmt.Sprintf("-- merge %s within %+v", table.Name, budget))
	return table.write(t, "SELECT "+table.plan.Apply+"("+table.plan.Call(table.input(budget), budget)+")")
}

// changesOf takes all of a source's old rows for gone, and all its present ones for new.
func (table *Table) changesOf(source planner.Source) string {
	all := "SELECT -1 AS " + planner.Weight + ", * FROM " + copyOf(source) + " UNION ALL SELECT 1, * FROM " + source.View
	if source.Relevant == "" || table.isInline {
		return all
	}
	return "SELECT * FROM (" + all + ") AS changes WHERE " + source.Relevant
}

func (table *Table) netted(source planner.Source) string {
	return source.Net(table.changesOf(source), planner.Budget{})
}

func (table *Table) input(budget planner.Budget) string {
	var arrays []string
	for _, source := range table.plan.Sources {
		// Most of these rows cancel, and would never have been captured.
		netted := table.netted(source)
		if budget != (planner.Budget{}) {
			netted = source.Net("SELECT * FROM unnest("+netted+")", budget)
		}
		arrays = append(arrays, netted)
	}
	return table.plan.Program.Input(arrays)
}

// write runs a statement that merges all changes, unless it outruns its budget.
func (table *Table) write(t T, merge string) error {
	t.Helper()
	_, err := table.tx.Exec(t.Context(), strings.Join(slices.Concat([]string{"SAVEPOINT merging", merge, "RELEASE merging"}, table.copySources()), ";\n"))
	if pg.Code(err) == planner.OverBudget {
		table.run(t, "ROLLBACK TO merging", "RELEASE merging")
		return err
	}
	table.must(t, err)
	return nil
}

// MergeClock merges only the clock's move, and so reads no source to find its changes.
func (table *Table) MergeClock(t T) {
	t.Helper()
	none := table.plan.Program.Input(slices.Repeat([]string{"NULL"}, len(table.plan.Sources)))
	table.Exec(t, "SELECT "+table.plan.Apply+"("+table.plan.Call(none, planner.Budget{})+")")
}

// Rebuild recomputes the table, and tells how many of its rows that deleted.
func (table *Table) Rebuild(t T) (deleted int) {
	t.Helper()
	table.script = append(table.script, "-- rebuild "+table.Name)
	table.must(t, table.tx.QueryRow(t.Context(), onTestClock(finished(table.plan.Rebuild))).Scan(nil, &deleted, nil))
	table.run(t, table.copySources()...)
	return deleted
}

// Number runs a query that gives one number.
func (s *Session) Number(t T, query string) (number int) {
	t.Helper()
	s.must(t, s.tx.QueryRow(t.Context(), onTestClock(query)).Scan(&number))
	return number
}

// AssertRight compares the table with its query.
func (table *Table) AssertRight(t T) {
	t.Helper()
	table.assertRows(t, "TABLE "+table.Name)
}

func (table *Table) assertRows(t T, rows string) {
	t.Helper()
	var wrong *string
	table.must(t, table.tx.QueryRow(t.Context(), fmt.Sprintf(`
		WITH held AS MATERIALIZED (%s), fresh AS MATERIALIZED (%s)
		SELECT string_agg(fault, ', ') FROM (
		  SELECT 'extra ' || _::text FROM (TABLE held EXCEPT ALL TABLE fresh) AS _
		  UNION ALL
		  SELECT 'missing ' || _::text FROM (TABLE fresh EXCEPT ALL TABLE held) AS _
		  LIMIT 20
		) AS faults (fault)`, rows, onTestClock(table.query))).Scan(&wrong))
	if wrong != nil {
		table.must(t, fmt.Errorf("%s: %s", table.Name, *wrong))
	}
}
