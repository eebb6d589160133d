package e2e

import (
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

const (
	unindexedShop = `
		CREATE TABLE stores (id int PRIMARY KEY, region text);
		CREATE TABLE "Sales ""x""" (store int, amount int) PARTITION BY RANGE (amount);
		CREATE TABLE small PARTITION OF "Sales ""x""" FOR VALUES FROM (0) TO (10);
		CREATE TABLE large PARTITION OF "Sales ""x""" DEFAULT;
		CREATE TABLE visits (store int, code text);
		INSERT INTO stores VALUES (1, 'north'); INSERT INTO "Sales ""x""" VALUES (1, 5), (1, 50); INSERT INTO visits VALUES (1, '1');`
	salesWithRegion  = `SELECT region, amount FROM stores JOIN "Sales ""x""" ON store = id`
	visitsWithRegion = "SELECT region, code FROM stores JOIN visits ON store = id"
	indexedTables    = `
		SELECT string_agg(relname || ':' || indisvalid, ' ' ORDER BY relname COLLATE "C") FROM pg_index JOIN pg_class ON oid = indrelid
		WHERE relname IN ('Sales "x"', 'small', 'large', 'visits')`
)

func wantText(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func TestAdoptAdvisesAndBuildsIndexes(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, unindexedShop+`
		CREATE MATERIALIZED VIEW joined AS `+salesWithRegion+`;
		CREATE MATERIALIZED VIEW chain AS WITH RECURSIVE r AS (SELECT id FROM stores UNION SELECT id / 2 FROM r) TABLE r`)
	wantText(t, db.Mqtd(t, "adopt", "--all", "--dry-run", "--create-indexes"), `CREATE INDEX ON "public"."Sales ""x""" ("store");`, "chain: mixed (recomputed whole: recursion")
	wantValue(t, db, indexedTables, "")
	wantText(t, db.Mqtd(t, "adopt", "--all", "--create-indexes", "--json"), `"built"`, `"method": "mixed"`)
	wantValue(t, db, indexedTables, `Sales "x":true large:true small:true`)
	wantText(t, db.Mqtd(t, "alter", "table", "joined", "--create-indexes"), "lack no index")
}

func TestIndexesAreBuiltBesideWriters(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, unindexedShop)
	db.Mqtd(t, "create", "table", "joined", "--as", visitsWithRegion)
	const waiting = "SELECT count(*) = 1 FROM pg_stat_progress_create_index WHERE datname = current_database() AND phase LIKE 'waiting for writers%'"
	writer := db.Session(t, "BEGIN; INSERT INTO visits VALUES (1, '2')")
	build := db.Start(t, "alter", "table", "joined", "--create-indexes")
	db.WaitUntil(t, waiting)
	db.Exec(t, "SET lock_timeout = '5s'; INSERT INTO visits VALUES (1, '3')")

	// A build that dies leaves an invalid index, which the next one replaces.
	build.Kill()
	db.Exec(t, "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_progress_create_index WHERE datname = current_database()")
	writer.Exec(t, "COMMIT")
	wantValue(t, db, indexedTables, "visits:false")
	writeDaemonConfig(t, db, "tables: [{name: joined, query: '"+visitsWithRegion+"', create_indexes: true}]")
	wantText(t, db.Mqtd(t, "apply"), "index table joined")
	wantValue(t, db, indexedTables, "visits:true")
	wantText(t, db.Mqtd(t, "apply"), "Nothing to change")
}

func TestFailedIndexLeavesTheTable(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, unindexedShop+"INSERT INTO visits SELECT 1, string_agg(md5(n::text), '') FROM generate_series(1, 500) AS n; CREATE INDEX ON stores (region)")
	wantRefusal(t, db, "joined works, but lacks an index", "create", "table", "joined", "--create-indexes", "--as", "SELECT id, store FROM stores JOIN visits ON code = region")
	wantValue(t, db, indexedTables, "")
	wantValue(t, db, "SELECT state FROM mqtd.tables", "fresh")
}
