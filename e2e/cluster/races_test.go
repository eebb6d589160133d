package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// shardOf names the first or last (min or max) shard that the first worker has of one of an MQT's hidden tables.
func (s shop) shardOf(t *testing.T, mqt, table, which string) string {
	t.Helper()
	return s.Value(t, fmt.Sprintf(`
		SELECT %s(shard_name(logicalrelid, shardid)) FROM mqtd.tables, pg_dist_shard JOIN pg_dist_shard_placement USING (shardid)
		WHERE logicalrelid = to_regclass(format('mqtd_m%%s_shards.%s', id)) AND name = '%s' AND nodeport = %d`, which, table, mqt, s.Servers.Workers[0].Port()))
}

// Citus refreshes a worker's shards through several connections, and commits those after the coordinator. These sessions stand for them.
func TestShardsRefreshedOutOfStep(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	const asCitus = "SET citus.enable_manual_changes_to_shards = on; "
	worker := s.On(s.Servers.Workers[0])
	s.create(t, "by_buyer", byBuyer)
	first, last := s.shardOf(t, "by_buyer", "calls", "min"), s.shardOf(t, "by_buyer", "calls", "max")

	t.Log("a reference table changes during one shard's first load, and before another's")
	worker.Exec(t, "DELETE FROM "+s.shardOf(t, "by_buyer", "tickets", "min"))
	loading := worker.Session(t, asCitus+"BEGIN; DELETE FROM "+first)
	s.Exec(t, "UPDATE stores SET region = region || '+'")
	worker.Exec(t, asCitus+"DELETE FROM "+last)
	loading.Exec(t, "COMMIT")
	s.refresh(t, "incremental")

	t.Log("a complete refresh starts before a shard has committed the last one")
	s.Script(t, "ALTER TABLE sales RENAME amount TO price; UPDATE sales SET price = 1; ALTER TABLE sales RENAME price TO amount")
	loading.Exec(t, "BEGIN; DELETE FROM "+first)
	next := s.Session(t, "SELECT")
	next.Start(t, "SELECT mqtd.refresh('by_buyer')")
	worker.WaitUntil(t, "EXISTS (SELECT FROM pg_locks WHERE NOT granted)")
	loading.Exec(t, "COMMIT")
	if err := next.Wait(); err != nil {
		t.Fatal(err)
	}
	s.AssertEqual(t, "by_buyer", byBuyer)
}

// backUp copies a server's data, and returns a function that puts the copy in its place.
func backUp(t *testing.T, server *pgtemp.Server) (restore func()) {
	t.Helper()
	backup := filepath.Join(server.Dir(), "backup")
	whileHalted := func(work func() error) {
		t.Helper()
		for _, step := range []func() error{server.Halt, work, func() error { return server.Resume(t.Context()) }} {
			if err := step(); err != nil {
				t.Fatal(err)
			}
		}
	}
	whileHalted(exec.CommandContext(t.Context(), "cp", "-a", server.DataDir(), backup).Run)
	return func() {
		t.Helper()
		whileHalted(func() error {
			if err := os.RemoveAll(server.DataDir()); err != nil {
				return err
			}
			return os.Rename(backup, server.DataDir())
		})
	}
}

func TestNodesLoseCommits(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	s.create(t, "by_region", byRegion)
	recovers := func() {
		t.Helper()
		s.expectState(t, "pending")
		s.refresh(t, "incremental", "mixed")
		s.expectState(t, "fresh")
		s.write(t)
		s.refresh(t, "incremental")
	}
	changeOneSaleOn := func(worker *pgtemp.Server) {
		t.Helper()
		s.Exec(t, "UPDATE sales SET amount = amount + 1 WHERE id = "+s.Value(t, fmt.Sprintf(`
			SELECT min(n) FROM generate_series(101, 139) AS n
			JOIN pg_dist_shard_placement ON shardid = get_shard_id_for_distribution_column('sales', n %% 40) AND nodeport = %d`, worker.Port())))
		s.refresh(t, "incremental")
	}

	t.Log("a worker loses a refresh")
	restoreWorker := backUp(t, s.Servers.Workers[0])
	s.Exec(t, "DELETE FROM sales WHERE id % 3 = 0 AND id > 200")
	s.refresh(t, "incremental")
	restoreWorker()
	recovers()

	t.Log("a worker loses one refresh, and the coordinator another that wrote as many rows")
	restoreWorker = backUp(t, s.Servers.Workers[0])
	changeOneSaleOn(s.Servers.Workers[0])
	restoreCoordinator := backUp(t, s.Servers.Coordinator)
	changeOneSaleOn(s.Servers.Workers[1])
	restoreWorker()
	restoreCoordinator()
	recovers()
}

func TestWritersAreLeftAlone(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	s.Script(t, `
		CREATE TABLE codes (code varchar(3)); CREATE TABLE uses (code varchar(20));
		SELECT create_distributed_table('codes', 'code'), create_distributed_table('uses', 'code')`)
	s.create(t, "used", "SELECT code, count(*) FROM codes JOIN uses USING (code) GROUP BY 1")
	s.Exec(t, "INSERT INTO codes VALUES ('a'); INSERT INTO uses VALUES ('a'), ('longer than a code')")
	s.refresh(t, "incremental")

	// The coordinator has no lock of this transaction's.
	behind := func(args ...string) {
		t.Helper()
		worker := s.On(s.Servers.Workers[0])
		long := worker.Session(t, "BEGIN; UPDATE sales SET amount = 0 WHERE id = 1")
		command := s.Start(t, args...)
		awaitLockTimeout(t, s.Servers.Workers)
		s.Exec(t, "INSERT INTO sales (buyer, store, amount) VALUES (1, 1, 1)")
		long.Exec(t, "COMMIT")
		if result := command.Wait(t); result.ExitCode != 0 {
			t.Fatal(result.Stderr)
		}
	}
	behind("create", "table", "by_region", "--as", byRegion)
	s.queries["by_region"] = byRegion
	s.refresh(t, "incremental")
	behind("drop", "table", "by_region")
}

// awaitLockTimeout returns once one more statement has given up on a lock on one of some servers.
func awaitLockTimeout(t *testing.T, servers []*pgtemp.Server) {
	t.Helper()
	count := func() (timeouts int) {
		for _, server := range servers {
			log, err := os.ReadFile(server.LogFile())
			if err != nil {
				t.Fatal(err)
			}
			timeouts += bytes.Count(log, []byte("due to lock timeout"))
		}
		return timeouts
	}
	before := count()
	pgtest.Eventually(t, func() error {
		if count() == before {
			return errors.New("no statement has given up on its lock")
		}
		return nil
	})
}

func TestAutovacuumOnAWorkerGivesWay(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	worker := s.On(s.Servers.Workers[0]).AsRole(pgtemp.Superuser)
	worker.Script(t, "ALTER SYSTEM SET autovacuum = on;\nALTER SYSTEM SET autovacuum_naptime = 1;\nSELECT pg_reload_conf()")
	// The throttle makes a vacuum last for many minutes.
	s.Script(t, `
		CREATE TABLE "Long notes" (id int, pad text) WITH (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
		SELECT create_distributed_table('"Long notes"', 'id');
		INSERT INTO "Long notes" SELECT n, repeat('x', 1500) FROM generate_series(1, 40000) AS n`)
	const vacuuming = "EXISTS (SELECT FROM pg_stat_progress_vacuum WHERE relid::regclass::text LIKE '%Long notes%')"
	worker.WaitUntil(t, vacuuming)
	s.create(t, "notes", `SELECT count(*) FROM "Long notes"`)
	s.refresh(t, "incremental")
	worker.WaitUntil(t, vacuuming)
	s.Mqtd(t, "drop", "table", "notes")
	s.expectNothingLeft(t)
}

// The publication stands for the one through which Citus replays a shard's changes to its halves.
func TestNoRefreshWritesAShardThatIsBeingSplit(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	s.create(t, "by_buyer", byBuyer)
	worker := s.On(s.Servers.Workers[0]).AsRole(pgtemp.Superuser)
	const local = "SET citus.enable_ddl_propagation = off; "
	worker.Exec(t, local+"CREATE PUBLICATION citus_shard_split_test FOR TABLE "+s.Value(t, fmt.Sprintf(`
		SELECT string_agg(shard_name, ', ') FROM citus_shards WHERE nodeport = %d AND table_name::text ~ 'by_buyer|calls'`, s.Servers.Workers[0].Port())))
	s.write(t)
	s.refuses(t, "being split", "refresh", "table", "by_buyer")
	s.fails(t, "being split", "SELECT mqtd_internal.run_job(id, 'replace') FROM mqtd.tables")
	worker.Exec(t, local+"DROP PUBLICATION citus_shard_split_test")
	s.refresh(t, "incremental")
}

// A maximum's spares run out on the coordinator only if more shards have the group than it keeps spares.
func TestTheCoordinatorFetchesWhatItKeepsNoCopyOf(t *testing.T) {
	t.Parallel()
	s := shop{pgtest.NewCluster(t, 2), map[string]string{}}
	s.Script(t, `
		CREATE TABLE readings (sensor int, kind int, level int, exact numeric(6,2), loose numeric);
		SELECT create_distributed_table('readings', 'sensor', shard_count => 36);
		INSERT INTO readings SELECT n, 1, n, n, n FROM generate_series(1, 400) AS n;
		INSERT INTO readings VALUES (1, 2, 1, 'NaN', 'Infinity'), (2, 2, NULL, 1.5, 1.500), (3, 2, NULL, NULL, 2), (4, 3, 4, 4, 4), (4, 3, NULL, NULL, NULL)`)
	const totals = "SELECT kind, sum(exact) AS exact, sum(loose)::text AS loose, avg(level), max(level) FROM readings GROUP BY 1"
	s.create(t, "totals", totals)
	for _, step := range []struct{ change, method string }{
		{"DELETE FROM readings WHERE kind = 3 AND level = 4", "incremental"},
		{"DELETE FROM readings WHERE kind = 2 AND sensor = 1", "mixed"},
		{"DELETE FROM readings WHERE kind = 2 AND sensor = 2", "incremental"},
		{"DELETE FROM readings WHERE level > 5", "mixed"},
		{"UPDATE readings SET level = level + 1", "incremental"},
	} {
		t.Log(step.change)
		s.Exec(t, step.change)
		s.refresh(t, step.method)
	}
}
