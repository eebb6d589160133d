package e2e

import (
	"cmp"
	"os"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

const filesByFolder = "SELECT folder, count(*) FROM files GROUP BY folder"

// walFiles returns a database in which the MQT "folders" reads the table "files" from the WAL.
func walFiles(t *testing.T, server *pgtemp.Server) (db *pgtest.DB, created pgtest.Result) {
	t.Helper()
	db = pgtest.NewOn(t, server)
	db.Exec(t, "CREATE TABLE files (id int PRIMARY KEY, folder int, body bytea); INSERT INTO files VALUES (1, 1), (2, 1)")
	created = db.Run(t, "create", "table", "folders", "--capture", "logical", "--as", filesByFolder)
	if created.ExitCode != 0 {
		t.Fatal(created.Stderr)
	}
	return db, created
}

func refreshFolders(t *testing.T, db *pgtest.DB, flags ...string) {
	t.Helper()
	db.Mqtd(t, append([]string{"refresh", "table", "folders"}, flags...)...)
	db.AssertEqual(t, "folders", filesByFolder)
}

// The subtests take turns on one server, as a new slot waits for every open transaction.
func TestLogicalCaptureThroughTrouble(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtemp.Options{Settings: map[string]string{"autovacuum": "off"}})

	t.Run("a value too large to decode is a gap", func(t *testing.T) {
		db, _ := walFiles(t, server)
		db.Exec(t, "INSERT INTO files VALUES (3, 2, convert_to(repeat('x', 270000000), 'UTF8')); UPDATE files SET body = body || 'y' WHERE id = 3")
		written := db.Value(t, "SELECT pg_current_wal_flush_lsn()")
		refreshFolders(t, db)
		db.WaitUntil(t, "SELECT confirmed_flush_lsn >= '"+written+"' "+slotsHere)
		db.Exec(t, "INSERT INTO files VALUES (4, 4)")
		refreshFolders(t, db, "--incremental")
	})

	t.Run("a gap covers commits that its snapshot does not see", func(t *testing.T) {
		db, _ := walFiles(t, server)
		// The stretch cannot be decoded, as the publication was missing for a part of it.
		db.Exec(t, "ALTER PUBLICATION mqtd RENAME TO aside")
		db.Exec(t, "INSERT INTO files VALUES (3, 3)")
		db.Exec(t, "ALTER PUBLICATION aside RENAME TO mqtd")
		if db.Value(t, "SELECT current_setting('server_version_num')::int >= 180000") == "t" {
			// From 18 on that is no error, and a backlog beyond temp_file_limit serves instead.
			db.AsRole(pgtemp.Superuser).Exec(t, "ALTER DATABASE "+db.Name+" SET temp_file_limit = '64kB'")
			db.Exec(t, "INSERT INTO files VALUES (5, 5, convert_to(repeat('x', 5000000), 'UTF8')); INSERT INTO files VALUES (6, 6)")
		}
		// A commit that waits for a standby is in the WAL, and not yet visible.
		admin := db.AsRole(pgtemp.Superuser)
		admin.Exec(t, "ALTER DATABASE "+db.Name+" SET synchronous_commit = local")
		admin.Exec(t, "ALTER SYSTEM SET synchronous_standby_names = absent")
		admin.Exec(t, "SELECT pg_reload_conf()")
		t.Cleanup(func() {
			admin.Exec(t, "ALTER SYSTEM RESET synchronous_standby_names")
			admin.Exec(t, "SELECT pg_reload_conf()")
		})
		admin.Exec(t, "CHECKPOINT") // The checkpointer passes the setting on.
		late := db.Session(t, "SET synchronous_commit = on")
		late.Start(t, "INSERT INTO files VALUES (4, 4)")
		db.WaitUntil(t, "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')")

		shopMentions(t, db.Mqtd(t, "refresh", "table", "folders"), "could not be read")
		db.Exec(t, "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
		if err := late.Wait(); err != nil {
			t.Fatal(err)
		}
		refreshFolders(t, db)
	})

	t.Run("the daemon decodes again after an error, and the server stays up", func(t *testing.T) {
		db, _ := walFiles(t, server)
		db.AsRole(pgtemp.Superuser).Exec(t, "ALTER DATABASE "+db.Name+" SET temp_file_limit = '64kB'")
		db.Mqtd(t, "alter", "table", "folders", "--schedule", "every 200ms")
		bystander := db.Session(t, "SELECT")
		daemon := startSidecar(t, db)
		for range 3 {
			bystander.Exec(t, `
				INSERT INTO files SELECT max(id) + 1, 2, convert_to(repeat('x', 5000000), 'UTF8') FROM files;
				INSERT INTO files SELECT max(id) + 1, 3 FROM files`)
			db.WaitEqual(t, "folders", filesByFolder)
			// Changing the table's definition has the server free what it cached in the decoding that failed.
			bystander.Exec(t, "ALTER TABLE files SET (fillfactor = 90); INSERT INTO files SELECT max(id) + 1, 4 FROM files")
			db.WaitEqual(t, "folders", filesByFolder)
		}
		daemon.stop(t)
		bystander.Exec(t, "SELECT") // A crash would have ended every session.
	})

	t.Run("old rows lack a column that was added with a default", func(t *testing.T) {
		const total = "SELECT sum(size) FROM files"
		db, _ := walFiles(t, server)
		db.Exec(t, "ALTER TABLE files ADD size int DEFAULT 10")
		db.Mqtd(t, "create", "table", "total", "--capture", "logical", "--as", total)
		for _, write := range []string{"UPDATE files SET size = 2 WHERE id = 1", "DELETE FROM files WHERE id = 2; CLUSTER files USING files_pkey"} {
			db.Exec(t, write)
			db.Mqtd(t, "refresh", "table", "total")
			db.AssertEqual(t, "total", total)
		}
	})

	t.Run("a stored generated column does not fail updates", func(t *testing.T) {
		db, _ := walFiles(t, server)
		db.Exec(t, "ALTER TABLE files ADD twice int GENERATED ALWAYS AS (2 * folder) STORED")
		db.Exec(t, "UPDATE files SET folder = 2 WHERE id = 1; DELETE FROM files WHERE id = 2")
		refreshFolders(t, db)
	})

	t.Run("the slot never comes, goes or stays unseen", func(t *testing.T) {
		db, created := walFiles(t, server)
		slot := db.Value(t, "SELECT slot_name "+slotsHere)
		shopMentions(t, created.Stderr, "created the replication slot "+slot)
		db.Exec(t, "DROP TABLE folders CASCADE")
		shopMentions(t, db.Run(t, "status").Stderr, "replication slot "+slot, "no table uses")

		db, _ = walFiles(t, server)
		db.Exec(t, "DROP SCHEMA mqtd, mqtd_internal CASCADE")
		shopMentions(t, db.Run(t, "status").Stderr, "no table uses", "pg_drop_replication_slot('"+db.Value(t, "SELECT slot_name "+slotsHere)+"')")
	})
}

// It follows the manual's steps, to the programs in MQTD_TEST_UPGRADE_BIN or else to the same version.
func TestLogicalCaptureThroughUpgrade(t *testing.T) {
	t.Parallel()
	old := pgtest.NewServer(t, pgtemp.Options{})
	db, _ := walFiles(t, old)
	db.Exec(t, "INSERT INTO files VALUES (3, 3)")
	db.Exec(t, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = 'mqtd_' || datoid`)
	upgraded, err := old.Upgrade(t.Context(), cmp.Or(os.Getenv("MQTD_TEST_UPGRADE_BIN"), old.Program("")))
	pgtest.StopAtEnd(t, upgraded, err)
	db = db.On(upgraded)
	db.AsRole(pgtemp.Superuser).Exec(t, "ALTER SYSTEM SET wal_level = logical")
	if err := upgraded.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	refreshFolders(t, db)
	db.Exec(t, "UPDATE files SET folder = 4 WHERE id = 1")
	refreshFolders(t, db, "--incremental")
}
