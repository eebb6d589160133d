package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestDaemonRepairsGaps(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `
		CREATE TABLE sales (store int, amount int) PARTITION BY LIST (store);
		CREATE TABLE sales_1 PARTITION OF sales FOR VALUES IN (1);
		CREATE TABLE sales_2 PARTITION OF sales FOR VALUES IN (2);
		INSERT INTO sales VALUES (1, 10), (2, 20)`)
	modes := map[string]string{"at_once": "--refresh=immediate", "on_commit": "--refresh=commit", "on_read": "--realtime", "by_hand": "--refresh=deferred"}
	for name, mode := range modes {
		db.Mqtd(t, "create", "table", name, "--as", daemonTotals, mode)
	}
	startSidecar(t, db)
	for _, change := range []string{
		"DROP TABLE sales_1",
		"ALTER TABLE sales_2 DISABLE TRIGGER USER; INSERT INTO sales VALUES (2, 1); ALTER TABLE sales_2 ENABLE TRIGGER USER",
		"CREATE TABLE sales_3 AS SELECT 3 AS store, 30 AS amount; ALTER TABLE sales ATTACH PARTITION sales_3 FOR VALUES IN (3)",
	} {
		db.Exec(t, change)
		db.WaitUntil(t, "SELECT bool_and(state = 'fresh') FROM mqtd.tables WHERE name <> 'by_hand'")
		for _, name := range []string{"at_once", "on_commit", "on_read"} {
			db.AssertEqual(t, name, daemonTotals)
		}
	}
	// Two of the four share a log.
	db.WaitUntil(t, "SELECT count(*) = 3 FROM pg_trigger WHERE tgrelid = 'sales_3'::regclass AND tgname LIKE '%truncate'")
	daemonExpect(t, db, "SELECT state FROM mqtd.tables WHERE name = 'by_hand'", "gap")
}

func TestDaemonFollowsAReplacedView(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, daemonSales+"CREATE VIEW chosen AS TABLE sales")
	const query = "SELECT sum(amount) AS total FROM chosen"
	createScheduled(t, db, "scheduled", query, "every 200ms")
	db.Mqtd(t, "create", "table", "at_once", "--as", query, "--refresh", "immediate")
	startSidecar(t, db)
	waitForTurns(t, db, "scheduled", 1)
	db.Exec(t, "ALTER TABLE scheduled RENAME TO renamed; CREATE OR REPLACE VIEW chosen AS SELECT * FROM sales WHERE store = 1")
	db.WaitEqual(t, "renamed", query)
	db.WaitEqual(t, "at_once", query)
	db.WaitUntil(t, "SELECT bool_and(state = 'fresh') FROM mqtd.tables")
}

func TestDaemonVacuumsAndTidies(t *testing.T) {
	t.Parallel()
	// Other tests' open transactions would hold the log's rows back.
	db := pgtest.NewOn(t, pgtest.NewServer(t, pgtemp.Options{}))
	db.Exec(t, daemonSales)
	createScheduled(t, db, "totals", daemonTotals, "every 200ms")
	db.Mqtd(t, "create", "table", "doomed", "--as", "SELECT count(*) FROM sales")
	log := db.Log(t, "sales")
	db.Exec(t, "ALTER TABLE "+log+" SET (autovacuum_enabled = off); DROP TABLE doomed CASCADE")
	// This one is open during the last refresh that has anything to do.
	bystander := db.Session(t, "BEGIN; SELECT pg_current_xact_id()")
	db.Exec(t, "DO 'BEGIN FOR n IN 1..600 LOOP INSERT INTO sales VALUES (n, n); END LOOP; END'")
	startSidecar(t, db)
	db.WaitEqual(t, "totals", daemonTotals)
	bystander.Exec(t, "COMMIT")
	db.WaitUntil(t, "NOT EXISTS (TABLE "+log+") AND pg_stat_get_vacuum_count('"+log+"'::regclass) > 0")
	db.WaitUntil(t, "SELECT count(*) = 1 FROM mqtd.tables")
}
