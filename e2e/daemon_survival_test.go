package e2e

import (
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/daemon"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestDaemonsRefreshOnceBetweenThem(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	startSidecar(t, db)
	startSidecar(t, db)
	checkOneRefreshEachTurn(t, db)
}

func checkOneRefreshEachTurn(t *testing.T, db *pgtest.DB) {
	t.Helper()
	createScheduled(t, db, "ticks", "SELECT 1 AS one", "every 200ms", "--method", "append")
	db.WaitUntil(t, "SELECT count(*) > 8 FROM ticks")
	db.Mqtd(t, "pause", "table", "ticks")
	daemonExpect(t, db, `
		SELECT count(*) = (SELECT count(*) FROM ticks), count(*) = count(DISTINCT date_bin('200ms', started_at, 'epoch'))
		FROM mqtd.refreshes WHERE name = 'ticks'`, "t|t")
}

func TestDaemonKilledInMidRefresh(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, daemonSales+daemonGate)
	createScheduled(t, db, "snapshots", "SELECT gate()", rarely, "--method", "append")
	createScheduled(t, db, "idle", daemonTotals, "every 200ms")
	open := shutGate(t, db)
	first := startSidecar(t, db)
	makeDue(t, db, "snapshots")
	db.WaitUntil(t, "("+daemonAtGate+") = 1")
	second := startSidecar(t, db)
	waitForTurns(t, db, "idle", 2)
	daemonExpect(t, db, daemonAtGate, "1")

	first.Kill()
	open()
	second.WaitForLog(t, "msg=refreshed table=snapshots")
	waitForTurns(t, db, "idle", 3)
	daemonExpect(t, db, "SELECT count(*) FROM snapshots", "2")
}

func TestDaemonStopsCleanlyAndMakesUpOneRun(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, daemonGate)
	createScheduled(t, db, "snapshots", "SELECT gate()", "every 1 month", "--method", "append")
	open := shutGate(t, db)
	d := startSidecar(t, db)
	makeDue(t, db, "snapshots")
	db.WaitUntil(t, "("+daemonAtGate+") = 1")
	d.stop(t)
	db.WaitUntil(t, "("+daemonAtGate+") = 0")
	daemonExpect(t, db, "SELECT last_error, next_refresh < now() FROM mqtd.tables", "|t")

	open()
	startSidecar(t, db)
	db.WaitUntil(t, "SELECT next_refresh > now() FROM mqtd.tables")
	daemonExpect(t, db, "SELECT count(*) FROM snapshots", "2")
}

func TestDaemonRidesOutServerRestarts(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtemp.Options{})
	db := pgtest.NewOn(t, server)
	db.Exec(t, daemonSales)
	createScheduled(t, db, "totals", daemonTotals, "every 200ms")
	db.URL = strings.Replace(db.URL, pgtemp.AppRole+"@", pgtemp.AppRole+":hunter2@", 1)

	var d sidecar
	for round := range 2 {
		if err := server.Halt(); err != nil {
			t.Fatal(err)
		}
		if round == 0 {
			d = launchSidecar(t, db)
			d.WaitForLog(t, "waiting for the database")
		}
		d.waitFor(t, "/readyz", http.StatusServiceUnavailable, "")
		d.waitFor(t, "/healthz", http.StatusOK, "ok")
		d.waitFor(t, "/metrics", http.StatusOK, "mqtd_database_up 0")
		if err := server.Resume(t.Context()); err != nil {
			t.Fatal(err)
		}
		d.waitFor(t, "/readyz", http.StatusOK, "ok")
		db.Exec(t, "INSERT INTO sales VALUES (3, 30)")
		db.WaitEqual(t, "totals", daemonTotals)
	}
	d.stop(t)
	if strings.Contains(d.Stderr(), "hunter2") {
		t.Errorf("the password is in the log:\n%s", d.Stderr())
	}
}

func TestDaemonWithItsAddressTaken(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	// If this fails, the address is taken already.
	if taken, err := net.Listen("tcp", daemon.DefaultListen); err == nil {
		defer taken.Close()
	}
	d := db.Start(t, "run")
	d.WaitForLog(t, "going on without /metrics")
	d.WaitForLog(t, "msg=running")

	named, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer named.Close()
	for address, code := range map[string]int{named.Addr().String(): 1, "9188": 2} {
		if result := db.Run(t, "run", "--listen", address); result.ExitCode != code || !strings.Contains(result.Stderr, "--listen") {
			t.Errorf("--listen %s: %+v", address, result)
		}
	}
}
