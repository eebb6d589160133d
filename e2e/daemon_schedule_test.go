package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

// rarely never falls due by itself in a test.
const rarely = "every 120 months"

func TestDaemonRunsSchedules(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, daemonSales)
	d := startSidecar(t, db)
	const odd = `"Odd ""name"" {x}"`
	createScheduled(t, db, odd, daemonTotals, "every 200ms")
	createScheduled(t, db, "later", daemonTotals, "after 300ms")
	createScheduled(t, db, "cron", daemonTotals, "* * * * * *")
	db.Exec(t, "INSERT INTO sales VALUES (3, 30)")
	for _, name := range []string{odd, "later", "cron"} {
		db.WaitEqual(t, name, daemonTotals)
	}

	waitForTurns(t, db, odd, 3)
	daemonExpect(t, db, "SELECT count(*) FROM mqtd.refreshes WHERE name = '"+odd+"'", "2")
	d.waitFor(t, "/metrics", http.StatusOK, `mqtd_refresh_duration_seconds_count{table="\"Odd \"\"name\"\" {x}\""} 1`+"\n")

	db.Mqtd(t, "pause", "table", "later")
	db.Exec(t, "INSERT INTO sales VALUES (4, 40)")
	waitForTurns(t, db, odd, 3)
	daemonExpect(t, db, "SELECT state, pending_changes, next_refresh FROM mqtd.tables WHERE name = 'later'", "paused|1|")
	d.waitFor(t, "/metrics", http.StatusOK, `mqtd_pending_changes{table="later"} 1`)
	d.waitFor(t, "/metrics", http.StatusOK, `mqtd_staleness_seconds{table="later"}`)
	db.Mqtd(t, "resume", "table", "later")
	db.WaitEqual(t, "later", daemonTotals)
	d.stop(t)
	if log := d.Stderr(); strings.Contains(log, "level=ERROR") {
		t.Error(log)
	}
}

func TestDaemonRefreshesWhatChangesWithoutAWrite(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, daemonSales+"CREATE TABLE leases (until timestamptz)")
	createScheduled(t, db, "live", "SELECT count(*) AS n FROM leases WHERE until > now()", "every 200ms", "--method", "incremental")
	createScheduled(t, db, "whole", daemonTotals, "every 200ms", "--method", "complete")
	createScheduled(t, db, "unfilled", daemonTotals, "every 200ms", "--no-data")
	startSidecar(t, db)
	db.Exec(t, "INSERT INTO leases VALUES (now() + interval '1s'), ('infinity')")
	db.Exec(t, "BEGIN; ALTER TABLE sales DISABLE TRIGGER USER; DELETE FROM sales WHERE store = 1; ALTER TABLE sales ENABLE TRIGGER USER; COMMIT")
	db.WaitUntil(t, "SELECT n = 1 FROM live")
	db.WaitEqual(t, "whole", daemonTotals)
	db.WaitEqual(t, "unfilled", daemonTotals)
}

func TestDaemonRefreshesInOrder(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, daemonSales+daemonGate)
	db.Mqtd(t, "create", "table", "unscheduled", "--as", daemonTotals)
	createScheduled(t, db, "slow", "SELECT gate(), sum(total) AS total FROM unscheduled", rarely)
	createScheduled(t, db, "reader", "SELECT total FROM slow", rarely)
	createScheduled(t, db, "waiter", daemonTotals, rarely, "--depends-on", "reader")
	createScheduled(t, db, "free", daemonTotals, "every 200ms")
	startSidecar(t, db)
	open := shutGate(t, db)
	db.Exec(t, "INSERT INTO sales VALUES (3, 30)")
	makeDue(t, db, "slow", "reader", "waiter")
	db.WaitUntil(t, "("+daemonAtGate+") = 1")
	db.WaitEqual(t, "free", daemonTotals)
	waitForTurns(t, db, "free", 2)
	daemonExpect(t, db, "SELECT count(*) FROM waiter", "2")

	open()
	db.WaitEqual(t, "waiter", daemonTotals)
	daemonExpect(t, db, "TABLE reader", "60")
}

func TestDaemonBoundsParallelRefreshes(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, daemonSales+daemonGate)
	writeDaemonConfig(t, db, "max_parallel: 2")
	for _, name := range []string{"a", "b", "c"} {
		createScheduled(t, db, name, "SELECT gate()", rarely, "--method", "append")
	}
	createScheduled(t, db, "idle", daemonTotals, "every 200ms")
	open := shutGate(t, db)
	startSidecar(t, db)
	makeDue(t, db, "a", "b", "c")
	db.WaitUntil(t, "("+daemonAtGate+") = 2")
	waitForTurns(t, db, "idle", 3)
	daemonExpect(t, db, daemonAtGate, "2")
	open()
	db.WaitUntil(t, "SELECT count(*) = 6 FROM (TABLE a UNION ALL TABLE b UNION ALL TABLE c) AS _")
}

func TestDaemonWorksRoundALockedSource(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, daemonSales+"CREATE TABLE locked (n int)")
	writeDaemonConfig(t, db, "max_parallel: 1")
	createScheduled(t, db, "stuck", "TABLE locked", "every 200ms", "--method", "complete")
	createScheduled(t, db, "hasty", "TABLE locked", "every 200ms", "--method", "complete", "--timeout", "600ms")
	createScheduled(t, db, "free", daemonTotals, "every 200ms")
	if _, err := db.Connect(t).Exec(t.Context(), "BEGIN; LOCK locked"); err != nil {
		t.Fatal(err)
	}
	d := startSidecar(t, db)
	d.WaitForLog(t, "waiting for a lock held by pid")
	db.Exec(t, "INSERT INTO sales VALUES (3, 30)")
	db.WaitEqual(t, "free", daemonTotals)
	db.WaitUntil(t, "SELECT last_error LIKE '%timeout of 600ms%' FROM mqtd.tables WHERE name = 'hasty'")
	daemonExpect(t, db, "SELECT last_error FROM mqtd.tables WHERE name = 'stuck'", "")
}

func TestDaemonRetriesWithBackoff(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, daemonSales)
	const shares = "SELECT 100 / amount AS share FROM sales"
	createScheduled(t, db, "failing", shares, rarely)
	createScheduled(t, db, "waiter", daemonTotals, rarely, "--depends-on", "failing")
	createScheduled(t, db, "free", daemonTotals, "every 200ms")
	d := startSidecar(t, db)
	db.Exec(t, "INSERT INTO sales VALUES (3, 0)")
	makeDue(t, db, "failing", "waiter")
	d.WaitForLog(t, "table=failing failures=2 retry_in=2s")
	db.WaitEqual(t, "free", daemonTotals)
	daemonExpect(t, db, "SELECT state, last_error FROM mqtd.tables WHERE name IN ('failing', 'waiter') ORDER BY name", "failed|division by zero\nlate|")
	if _, metrics := d.get(t, "/metrics"); !strings.Contains(metrics, `mqtd_refresh_failures_total{table="failing"}`) ||
		strings.Contains(metrics, `mqtd_refresh_failures_total{table="failing"} 0`) {
		t.Error(metrics)
	}

	db.Exec(t, "UPDATE sales SET amount = 5 WHERE amount = 0")
	db.WaitEqual(t, "waiter", daemonTotals)
	db.AssertEqual(t, "failing", shares)
}

func TestDaemonFollowsAlter(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, daemonSales)
	createScheduled(t, db, "totals", daemonTotals, rarely)
	startSidecar(t, db)
	db.WaitUntil(t, "SELECT next_refresh > now() FROM mqtd.tables")
	db.Mqtd(t, "alter", "table", "totals", "--schedule", "every 200ms")
	db.Exec(t, "INSERT INTO sales VALUES (3, 30)")
	db.WaitEqual(t, "totals", daemonTotals)

	const wider = "SELECT store, sum(amount) AS total, count(*) FROM sales GROUP BY store"
	db.Mqtd(t, "alter", "table", "totals", "--as", wider)
	db.Exec(t, "INSERT INTO sales VALUES (4, 40)")
	db.WaitEqual(t, "totals", wider)
}

// The daemon's connections may each read the catalogs by another plan.
func TestIdlenessDoesNotDependOnThePlan(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, daemonSales+"CREATE TABLE stores (store int)")
	db.Mqtd(t, "create", "table", "totals", "--as", "SELECT store, count(*) FROM sales JOIN stores USING (store) GROUP BY store")
	for _, off := range [][2]string{{"indexscan", "seqscan"}, {"bitmapscan", "seqscan"}, {"indexscan", "bitmapscan"}} {
		db.Exec(t, "RESET ALL; SET enable_"+off[0]+" = off; SET enable_"+off[1]+` = off; DISCARD PLANS;
			DO $$ BEGIN ASSERT (SELECT mqtd_internal.is_idle(id) FROM mqtd_internal.mqts), 'not idle'; END $$`)
	}
}
