package random

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
	"github.com/mqtd/mqtd/internal/plannertest"
)

const (
	queriesPerCheck = 10
	// maxNestedRows is for a table that later queries may read.
	maxNestedRows = 20
)

// thriftySettings spare the server work that a short-lived database has no use for.
var thriftySettings = map[string]string{
	"default_toast_compression": "lz4",
	"wal_level":                 "minimal",
	"max_wal_senders":           "0",
	"full_page_writes":          "off",
	"autovacuum":                "off",
	"update_process_title":      "off",
}

// TestRandomQueries draws schemas, queries, modes and changes, and compares with the plain query.
// Without flags it is a short run from a fixed seed. For a long one:
//
//	go test ./e2e/random -run TestRandomQueries -rapid.checks 2000 -timeout 0
func TestRandomQueries(t *testing.T) {
	shortByDefault(t)
	original := pgtest.NewOn(t, pgtest.NewServer(t, pgtemp.Options{Settings: thriftySettings}))
	plannertest.Install(t, original).Close()
	original.Exec(t, "CREATE EXTENSION citext")
	original.AsRole(pgtemp.Superuser).Exec(t, "VACUUM (FREEZE, ANALYZE)")
	rapid.Check(t, func(r *rapid.T) {
		db := plannertest.Connect(check{t, r}, original.Copy(check{t, r}))
		g := &generator{t: r}
		(&trial{r: r, ctx: t.Context(), db: db, g: g, subject: g.subject()}).run()
	})
}

// check is a test whose cleanups run after one check, so that databases do not pile up.
type check struct {
	testing.TB
	r *rapid.T
}

func (c check) Cleanup(cleanup func()) { c.r.Cleanup(cleanup) }

// trial is one schema with its tables and changes.
type trial struct {
	r       *rapid.T
	ctx     context.Context
	db      *pg.DB
	g       *generator
	subject subject
	tables  []config.Table
	script  []string
}

func (t *trial) fail(format string, args ...any) {
	t.r.Fatalf("%s\n-- %s", strings.Join(t.script, ";\n"), fmt.Sprintf(format, args...))
}

func (t *trial) exec(sql string) {
	t.script = append(t.script, sql)
	if _, err := t.db.Exec(t.ctx, sql); err != nil {
		t.fail("%v", err)
	}
}

func (t *trial) number(query string) (number int) {
	if err := t.db.QueryRow(t.ctx, query).Scan(&number); err != nil {
		t.fail("%s: %v", query, err)
	}
	return number
}

func (t *trial) run() {
	t.exec(t.subject.schema())
	for i := range queriesPerCheck {
		t.create(fmt.Sprintf("v%d", i))
	}
	for range t.subject.rounds() {
		t.exec(strings.Join(t.subject.changes(), "; "))
		for _, table := range t.tables {
			if t.number(countUpTo(table.Query, maxGrownRows)) > maxGrownRows {
				return
			}
			if table.Refresh == config.RefreshDeferred && (!table.Realtime || t.g.upTo(1) == 0) {
				t.exec("SELECT mqtd.refresh('" + table.Name + "', 'incremental')")
			}
			t.compare(table)
		}
	}
	// Recomputing after an error gives the right rows, and would hide the error.
	if reasons, err := pg.Column[string](t.ctx, t.db, "SELECT reason FROM mqtd.refreshes WHERE reason ~ 'error|failed'"); err != nil || len(reasons) > 0 {
		t.fail("%v %v", reasons, err)
	}
}

func (t *trial) create(name string) {
	table := plannertest.Incremental(name, t.subject.smallQuery(t.number))
	switch mode := t.g.pick("deferred", "realtime", "immediate", "commit"); {
	case mode == "realtime":
		table.Realtime = true
	case mode != "deferred" && !t.readsRealtime(table.Query) && !strings.Contains(table.Query, "now()"):
		table.Refresh = config.Refresh(mode)
	}
	t.script = append(t.script, fmt.Sprintf("-- %s %s realtime=%t: %s", name, table.Refresh, table.Realtime, table.Query))
	if _, err := lifecycle.Create(t.ctx, t.db, table); err != nil {
		t.fail("%v", err)
	}
	t.compare(table)
	if t.tables = append(t.tables, table); len(t.tables) == 1 && t.number(countUpTo(table.Query, maxNestedRows)) <= maxNestedRows {
		t.g.tables = append(t.g.tables, name)
	}
}

func (t *trial) readsRealtime(query string) bool {
	return len(t.tables) > 0 && t.tables[0].Realtime && strings.Contains(query, t.tables[0].Name)
}

func (t *trial) compare(table config.Table) {
	wrong, err := pg.Column[string](t.ctx, t.db, fmt.Sprintf(`
		WITH held AS (TABLE %s), fresh AS MATERIALIZED (%s)
		SELECT 'extra ' || _::text FROM (TABLE held EXCEPT ALL TABLE fresh) AS _
		UNION ALL
		SELECT 'missing ' || _::text FROM (TABLE fresh EXCEPT ALL TABLE held) AS _`, table.Name, table.Query))
	if err != nil || len(wrong) > 0 {
		t.fail("%s: %v %v", table.Name, wrong, err)
	}
}
