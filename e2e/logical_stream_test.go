package e2e

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

const (
	streamPID = "SELECT active_pid " + slotsHere + " AND active_pid IN (SELECT pid FROM pg_stat_replication)"
	// A transaction larger than logical_decoding_work_mem is spilled once each time that it is decoded.
	timesDecoded = "SELECT spill_txns FROM pg_stat_replication_slots WHERE slot_name = (SELECT slot_name " + slotsHere + ")"
	addFile      = "INSERT INTO files SELECT max(id) + 1, max(id) % 3 FROM files"
)

func awaitStream(t *testing.T, db *pgtest.DB) (pid string) {
	t.Helper()
	for pid == "" {
		db.WaitUntil(t, "EXISTS ("+streamPID+")")
		pid = db.Value(t, streamPID)
	}
	return pid
}

func daemonFollowsFiles(t *testing.T, db *pgtest.DB) {
	t.Helper()
	db.Exec(t, addFile)
	db.WaitEqual(t, "folders", filesByFolder)
}

func scheduledFiles(t *testing.T, server *pgtemp.Server) *pgtest.DB {
	t.Helper()
	db, _ := walFiles(t, server)
	db.Mqtd(t, "alter", "table", "folders", "--schedule", "every 200ms")
	return db
}

// The subtests take turns on one server, as a new slot waits for every open transaction.
func TestLogicalStream(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtemp.Options{Settings: map[string]string{"autovacuum": "off", "logical_decoding_work_mem": "64kB"}})

	t.Run("an open transaction is decoded once", func(t *testing.T) {
		db := scheduledFiles(t, server)
		old := db.Session(t, "BEGIN; INSERT INTO files SELECT -n, 9 FROM generate_series(1, 2000) AS n")
		db.Exec(t, addFile)
		refreshFolders(t, db, "--incremental")
		daemonExpect(t, db, timesDecoded, "1")
		daemonExpect(t, db, "SELECT state FROM mqtd.tables", "fresh")

		daemon := startSidecar(t, db)
		pid := awaitStream(t, db)
		for range 4 {
			daemonFollowsFiles(t, db)
			db.Mqtd(t, "status")
		}
		daemonExpect(t, db, timesDecoded, "2")
		old.Exec(t, "COMMIT; ALTER TABLE files RENAME id TO number; ALTER TABLE files DROP body; UPDATE files SET folder = 7 WHERE number = 1")
		db.WaitEqual(t, "folders", filesByFolder)
		db.WaitUntil(t, "SELECT confirmed_flush_lsn >= '"+db.Value(t, "SELECT pg_current_wal_flush_lsn()")+"' "+slotsHere)
		daemonExpect(t, db, streamPID, pid)
		daemonExpect(t, db, "SELECT count(*) FROM mqtd.refreshes WHERE method = 'complete'", "1")
		daemon.stop(t)
	})

	t.Run("commands work beside it", func(t *testing.T) {
		db, _ := walFiles(t, server)
		daemon := startSidecar(t, db)
		for _, command := range [][]string{
			{"refresh", "table", "folders", "--incremental"},
			{"verify", "table", "folders"},
			{"create", "table", "total", "--capture", "logical", "--as", "SELECT count(*) FROM files"},
			{"alter", "table", "total", "--as", "SELECT sum(id) FROM files"},
			{"drop", "table", "total"},
			{"refresh", "table", "folders", "--incremental"},
			{"uninstall"},
		} {
			db.Exec(t, addFile)
			awaitStream(t, db)
			db.Mqtd(t, command...)
			if command[0] == "refresh" {
				db.AssertEqual(t, "folders", filesByFolder)
			}
		}
		daemonExpect(t, db, "SELECT count(*) "+slotsHere, "0")
		daemon.stop(t)
	})

	t.Run("status tells what is fresh on a busy server", func(t *testing.T) {
		db, _ := walFiles(t, server)
		db.Exec(t, "CREATE TABLE other (n int)")
		db.Session(t, "SELECT").Start(t, "DO $$ BEGIN LOOP INSERT INTO other VALUES (1); COMMIT; PERFORM pg_sleep(0.005); END LOOP; END $$")
		daemon := startSidecar(t, db)
		pid := awaitStream(t, db)
		// It does not wait long for a daemon that is slow.
		for tries := 1; !strings.Contains(db.Mqtd(t, "status"), "fresh"); tries++ {
			if tries == 20 {
				t.Fatal("it never shows as fresh")
			}
		}
		db.Exec(t, addFile)
		shopMentions(t, db.Mqtd(t, "status"), "pending")
		daemonExpect(t, db, streamPID, pid)
		daemon.stop(t)
	})

	t.Run("a refresh that writes a source leaves it pending", func(t *testing.T) {
		db, _ := walFiles(t, server)
		db.Exec(t, `
			CREATE FUNCTION add_file() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.files VALUES (99, 1); RETURN NULL; END';
			CREATE TRIGGER add_file AFTER INSERT ON folders FOR EACH ROW EXECUTE FUNCTION add_file();
			INSERT INTO files VALUES (3, 3)`)
		db.Mqtd(t, "refresh", "table", "folders")
		daemonExpect(t, db, "SELECT state FROM mqtd.tables", "pending")
	})

	t.Run("a change that cannot be read ends the stream, and a new one goes on", func(t *testing.T) {
		const query = "SELECT kind, count(*) FROM things GROUP BY kind"
		db := pgtest.NewOn(t, server)
		db.Exec(t, "CREATE TYPE kind AS ENUM ('old', 'other'); CREATE TABLE things (kind kind)")
		createScheduled(t, db, "kinds", query, "every 200ms", "--capture", "logical")
		daemon := startSidecar(t, db)
		troubles := []string{"INSERT INTO things VALUES ('old'); ALTER TYPE kind RENAME VALUE 'old' TO 'new'"}
		if db.Value(t, "SELECT current_setting('server_version_num')::int < 180000") == "t" {
			troubles = append(troubles, "ALTER PUBLICATION mqtd RENAME TO aside; INSERT INTO things VALUES ('new'); ALTER PUBLICATION aside RENAME TO mqtd")
		}
		for _, trouble := range troubles {
			pid := awaitStream(t, db)
			db.Exec(t, trouble)
			db.WaitUntil(t, "SELECT confirmed_flush_lsn >= '"+db.Value(t, "SELECT pg_current_wal_flush_lsn()")+"' "+slotsHere)
			db.WaitEqual(t, "kinds", query)
			db.WaitUntil(t, "("+streamPID+") <> "+pid)
			db.Exec(t, "INSERT INTO things VALUES ('other')")
			db.WaitEqual(t, "kinds", query)
		}
		daemon.stop(t)
		shopMentions(t, daemon.Stderr(), "could not be read")
	})

	t.Run("behind a pooler there is none", func(t *testing.T) {
		db := behindPgBouncer(t, scheduledFiles(t, server))
		daemon := startSidecar(t, db)
		daemonFollowsFiles(t, db)
		db.Mqtd(t, "status")
		refreshFolders(t, db, "--incremental")
		daemonFollowsFiles(t, db)
		if daemon.stop(t); strings.Contains(daemon.Stderr(), "error=") {
			t.Error(daemon.Stderr())
		}
	})

	t.Run("it does not become a synchronous standby", func(t *testing.T) {
		db := scheduledFiles(t, server)
		admin := db.AsRole(pgtemp.Superuser)
		admin.Exec(t, "ALTER DATABASE "+db.Name+" SET synchronous_commit = local")
		daemon := startSidecar(t, db)
		awaitStream(t, db)
		admin.Exec(t, "ALTER SYSTEM SET synchronous_standby_names = '*'")
		admin.Exec(t, "SELECT pg_reload_conf()")
		t.Cleanup(func() {
			admin.Exec(t, "ALTER SYSTEM RESET synchronous_standby_names")
			admin.Exec(t, "SELECT pg_reload_conf()")
		})
		db.WaitUntil(t, "NOT EXISTS ("+streamPID+")")
		daemonFollowsFiles(t, db)
		daemonExpect(t, db, streamPID, "")
		daemon.stop(t)
	})
}

func TestLogicalStreamIsDoneWithoutIfRefused(t *testing.T) {
	t.Parallel()
	db := scheduledFiles(t, pgtest.NewServer(t, pgtemp.Options{Settings: map[string]string{"max_wal_senders": "0"}}))
	daemon := startSidecar(t, db)
	daemonFollowsFiles(t, db)
	daemon.WaitForLog(t, "max_wal_senders")
	daemonFollowsFiles(t, db)
}

func TestLogicalStreamLetsGoWhenTheNetworkIsCut(t *testing.T) {
	t.Parallel()
	db, _ := walFiles(t, pgtest.NewServer(t, pgtemp.Options{}))
	proxy := db.NewProxy(t)
	startSidecar(t, proxy.DB)
	pid := awaitStream(t, db)
	proxy.Cut()
	db.Exec(t, addFile)
	refreshFolders(t, db, "--incremental")
	proxy.Expire(true, 0)
	db.WaitUntil(t, "("+streamPID+") <> "+pid)
}

func TestLogicalStreamCountsEachChangeOnceThroughFaults(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtemp.Options{})
	s := walShop(t, server)
	s.Mqtd(t, "alter", "table", "regions", "--schedule", "every 200ms")
	load := shopStartLoad(t, s.DB, shopReadCommitted(2)...)
	daemons := []sidecar{startSidecar(t, s.DB), startSidecar(t, s.DB)}
	replace := func(i int) error {
		daemons[i].Kill()
		daemons[i] = startSidecar(t, s.DB)
		return nil
	}
	for _, fault := range []func() error{
		func() error { return replace(0) },
		func() error { return replace(1) },
		func() error { return s.Try("SELECT pg_terminate_backend((" + streamPID + "))") },
		func() error { return server.Restart(t.Context()) }, // It waits for its replication connections.
		func() error { return server.Crash(t.Context()) },
	} {
		awaitStream(t, s.DB)
		waitForTurns(t, s.DB, "regions", 2)
		time.Sleep(rand.N(200 * time.Millisecond)) // A random point, not a wait.
		if err := fault(); err != nil {
			t.Fatal(err)
		}
	}
	load.await(t, 10)
	load.stop(t, "", pgerrcode.CrashShutdown, pgerrcode.AdminShutdown, pgerrcode.CannotConnectNow)
	waitForTurns(t, s.DB, "regions", 2)
	s.compare(t, casefile.Logical)
	s.expect(t, "SELECT count(*) FROM mqtd.refreshes WHERE reason ~ 'WAL|slot'", "0")
}
