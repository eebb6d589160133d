package e2e

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// share returns which of the numbered runs to make. With -short that is every other one, and servers
// of odd and even versions make up the whole between them.
func share(t *testing.T) func(run int) bool {
	t.Helper()
	version, err := strconv.Atoi(pgtest.New(t).Value(t, "SELECT current_setting('server_version_num')::int / 10000"))
	if err != nil {
		t.Fatal(err)
	}
	return func(run int) bool { return !testing.Short() || (run+version)%2 == 0 }
}

// TestCases checks that after every step each table equals its query.
// Subtests are folder/case/mode: go test ./e2e -run TestCases/core//deferred
func TestCases(t *testing.T) {
	pgtest.Binary(t)                // a failed build is reported once, not for each case
	slots := make(chan struct{}, 3) // more would only crowd the one server
	wanted := share(t)
	for _, folder := range []string{"cases", "workloads"} {
		cases, err := casefile.ReadAll(filepath.Join(pgtest.Root(t), "testdata", folder))
		if err != nil {
			t.Fatal(err)
		}
		for i, c := range cases {
			for j, mode := range c.Modes {
				if !wanted(i + j) {
					continue
				}
				t.Run(c.Name+"/"+string(mode), func(t *testing.T) {
					t.Parallel()
					slots <- struct{}{}
					defer func() { <-slots }()
					(&caseRun{Case: c, mode: mode, db: pgtest.New(t).Warm(t)}).run(t)
				})
			}
		}
	}
}

// TestCasesFromTheWAL has a server of its own, as a new slot waits for every open transaction.
// Shapes of query are left to TestCases: only the capture differs.
func TestCasesFromTheWAL(t *testing.T) {
	t.Parallel()
	server, wanted := pgtest.NewServer(t, pgtemp.Options{}), share(t)
	for _, folder := range []string{"core", "ddl", "nested"} {
		cases, err := casefile.ReadAll(filepath.Join(pgtest.Root(t), "testdata", "cases", folder))
		if err != nil {
			t.Fatal(err)
		}
		for i, c := range cases {
			if !wanted(i) {
				continue
			}
			t.Run(c.Name, func(t *testing.T) {
				(&caseRun{Case: c, mode: casefile.Logical, db: pgtest.NewOn(t, server).Warm(t)}).run(t)
			})
		}
	}
}

// caseRun is one case in one mode. Each table is judged by a plain view over its
// query, which follows the sources through renames as the table must.
type caseRun struct {
	casefile.Case
	mode  casefile.Mode
	db    *pgtest.DB
	stage string
	// mendsTriggers has it refresh with the command. SQL alone would recompute a new chunk each time, and so hide faults.
	mendsTriggers bool
}

func oracleView(table int) string { return fmt.Sprintf("oracle.v%d", table) }

func (r *caseRun) run(t *testing.T) {
	defer func() {
		if t.Failed() {
			t.Log("failed at", r.stage)
		}
	}()
	r.stage = "setup"
	r.db.Script(t, "CREATE SCHEMA oracle;\n"+r.Setup)
	for i, table := range r.Tables {
		r.stage = "create " + table.Name
		r.db.Mqtd(t, append([]string{"create", "table", table.Name, "--as", table.Query}, r.mode.Flags()...)...)
		r.db.Exec(t, "CREATE VIEW "+oracleView(i)+" AS "+table.Query)
		r.compare(t, table, oracleView(i))
		if r.mode != casefile.Realtime {
			r.checkIsStored(t, table)
		}
	}
	for i, step := range r.Steps {
		r.stage = fmt.Sprintf("step %d %s", i+1, step.Label)
		if r.mode.Deferred() && i == 0 {
			r.runHoldingStill(t, step)
		} else {
			r.db.Script(t, step.Script)
		}
		r.checkTables(t, r.mode.Deferred())
		// Only every other step, so that real-time reads also meet changes that have piled up.
		if r.mode == casefile.Realtime && i%2 == 1 {
			r.stage = "refresh after " + r.stage
			r.checkTables(t, true)
		}
	}
	r.stage = "the end"
	r.checkNothingFellBack(t)
}

// checkNothingFellBack keeps the recomputing that follows an error from hiding a fault in the
// generated SQL. Only errors in the data are expected.
func (r *caseRun) checkNothingFellBack(t *testing.T) {
	t.Helper()
	if reasons := r.db.Value(t, `
		SELECT reason FROM mqtd.refreshes WHERE reason ~ 'error|failed' AND reason !~ 'division by zero'
		UNION ALL SELECT detail FROM mqtd.tables WHERE state IN ('gap', 'broken') AND NOT realtime`); reasons != "" {
		t.Fatal(reasons)
	}
	r.db.Mqtd(t, "verify", "table", "--all")
}

func (r *caseRun) runHoldingStill(t *testing.T, step casefile.Step) {
	t.Helper()
	var contents strings.Builder
	contents.WriteString("SELECT ''")
	for _, table := range r.Tables {
		fmt.Fprintf(&contents, " UNION ALL SELECT ROW(x.*)::text FROM %s x", table.Name)
	}
	before := r.db.Value(t, contents.String()+" ORDER BY 1")
	r.db.Script(t, step.Script)
	if r.db.Value(t, contents.String()+" ORDER BY 1") != before {
		t.Fatal("a deferred table changed before its refresh")
	}
}

func (r *caseRun) checkIsStored(t *testing.T, table casefile.Table) {
	t.Helper()
	kind, filled, _ := strings.Cut(r.db.Value(t, fmt.Sprintf(
		"SELECT relkind, EXISTS (TABLE %[1]s) FROM pg_class WHERE oid = $n$%[1]s$n$::regclass", table.Name)), "|")
	// Over partitions, only a view can keep an inline table's promise.
	if inheritance := r.db.Value(t, "SELECT EXISTS (TABLE pg_inherits) OR EXISTS (TABLE pg_partitioned_table) OR to_regnamespace('timescaledb_information') IS NOT NULL") == "t"; kind != "r" && (r.mode.Deferred() || !inheritance) {
		t.Fatalf("%s is no table: its relkind is %s", table.Name, kind)
	}
	if filled == "t" && r.db.Try("BEGIN; DELETE FROM "+table.Name+"; ROLLBACK") == nil {
		t.Fatalf("%s takes direct writes", table.Name)
	}
}

func (r *caseRun) checkTables(t *testing.T, refreshFirst bool) {
	t.Helper()
	for i, table := range r.Tables {
		refresh := []string{"refresh", "table", table.Name}
		if !table.AnyMethod {
			refresh = append(refresh, "--incremental")
		}
		if table.MayRaise && r.db.Try("TABLE "+oracleView(i)) != nil {
			if r.db.Run(t, refresh...).ExitCode == 0 {
				t.Fatalf("the query of %s raises an error, yet its refresh succeeded", table.Name)
			}
			continue
		}
		// SQL is much the quicker way. The command also reads the WAL, and mends triggers and plans.
		if refreshFirst && (table.AnyMethod || r.mendsTriggers || r.mode == casefile.Logical || strings.HasPrefix(r.Name, "ddl/")) {
			r.db.Mqtd(t, refresh...)
		} else if refreshFirst {
			r.db.Exec(t, "SELECT mqtd.refresh($n$"+table.Name+"$n$, 'incremental')")
		}
		r.compare(t, table, oracleView(i))
		if r.mendsTriggers && !r.mode.Deferred() && r.mode != casefile.Realtime && compareMerged(t, r.db, table.Name, oracleView(i)) {
			r.db.Mqtd(t, refresh...)
		}
	}
}

func (r *caseRun) compare(t *testing.T, table casefile.Table, view string) {
	t.Helper()
	// The catalog tells a domain from its base type, which a query's result does not.
	const columnsOf = `(
		SELECT string_agg(format('%%I %%s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum)
		FROM pg_attribute
		WHERE attrelid = $n$%s$n$::regclass AND attnum > 0 AND NOT attisdropped)`
	fault := r.db.Value(t, fmt.Sprintf(`
		SELECT format('%%s; the query has %%s', got, want)
		FROM (VALUES (`+columnsOf+`, `+columnsOf+`)) shapes (got, want)
		WHERE got IS DISTINCT FROM want`, table.Name, view))
	if fault != "" {
		t.Fatalf("wrong columns in %s: %s", table.Name, fault)
	}
	if table.Exact {
		r.db.AssertExact(t, table.Name, "TABLE "+view)
	} else {
		r.db.AssertEqual(t, table.Name, "TABLE "+view)
	}
}
