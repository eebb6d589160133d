package e2e

import (
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

const (
	slotsHere    = "FROM pg_replication_slots WHERE database = current_database()"
	salesCapture = "SELECT relreplident, (SELECT count(*) > 0 FROM pg_trigger WHERE tgrelid = pg_class.oid) FROM pg_class WHERE oid = 'sales'::regclass"
)

func walShop(t *testing.T, server *pgtemp.Server) *shopDB {
	t.Helper()
	s := shopOpen(t, pgtest.NewOn(t, server), shopSchema)
	s.create(t, "regions", shopRegions, casefile.Logical)
	return s
}

func (s *shopDB) mergesFromWAL(t *testing.T) {
	t.Helper()
	if out := s.Mqtd(t, "refresh", "table", "regions", "--incremental"); !strings.Contains(out, "incremental refresh") {
		t.Fatal(out)
	}
	s.compare(t, casefile.Logical)
}

// The subtests take turns on one server, as a new slot waits for every open transaction.
func TestLogicalCapture(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtemp.Options{})

	t.Run("no trigger, and nothing left behind", func(t *testing.T) {
		s := walShop(t, server)
		s.expect(t, salesCapture, "f|f")
		s.Exec(t, shopWrites)
		s.Mqtd(t, "verify", "table", "regions")
		shopMentions(t, s.Mqtd(t, "status"), "pending", "holds back")
		if err := s.Try("SELECT mqtd.refresh('regions')"); err == nil || !strings.Contains(err.Error(), "run mqtd refresh table") {
			t.Fatalf("mqtd.refresh should say what to run: %v", err)
		}
		s.mergesFromWAL(t)

		s.Mqtd(t, "drop", "table", "regions")
		s.refused(t, shopCreation("bad", "SELECT 1 / (amount - 3) FROM sales", casefile.Logical), "division by zero")
		s.expect(t, salesCapture, "d|f")
		s.expect(t, "SELECT (SELECT count(*) "+slotsHere+"), (SELECT count(*) FROM pg_publication)", "0|0")
	})

	t.Run("large values, renames and a late commit", func(t *testing.T) {
		s := walShop(t, server)
		s.create(t, "notes", "SELECT amount, note FROM sales", casefile.Logical)
		s.Exec(t, `UPDATE sales SET note = (SELECT string_agg(md5(n::text), E'\t\\\n') FROM generate_series(1, 2000) AS n) WHERE amount = 2`)
		late := s.Connect(t)
		if _, err := late.Exec(t.Context(), "BEGIN; INSERT INTO stores VALUES (9, 'late'); SAVEPOINT s; DELETE FROM stores; ROLLBACK TO s"); err != nil {
			t.Fatal(err)
		}
		s.Exec(t, "UPDATE sales SET amount = 99, store = 9 WHERE amount = 2")
		s.Exec(t, "ALTER TABLE sales RENAME amount TO cash; ALTER TABLE sales DROP till, ADD extra int; UPDATE sales SET cash = cash + 1")
		s.Mqtd(t, "refresh", "table", "notes")
		s.mergesFromWAL(t)
		if _, err := late.Exec(t.Context(), "COMMIT"); err != nil {
			t.Fatal(err)
		}
		s.mergesFromWAL(t)
		s.expect(t, "SELECT count(*) FROM mqtd.refreshes WHERE method = 'complete'", "2")
	})

	t.Run("a lost slot is a gap", func(t *testing.T) {
		s := walShop(t, server)
		s.Exec(t, shopWrites)
		s.Exec(t, "SELECT pg_drop_replication_slot(slot_name) "+slotsHere)
		s.expect(t, "SELECT state FROM mqtd.tables", "gap")
		s.refused(t, []string{"refresh", "table", "regions", "--incremental"}, "slot")
		s.Mqtd(t, "refresh", "table", "regions")
		s.Exec(t, shopWrites)
		s.mergesFromWAL(t)
	})

	t.Run("an unsafe source keeps its triggers", func(t *testing.T) {
		s := shopOpen(t, pgtest.NewOn(t, server), shopSchema+"CREATE PUBLICATION some_columns FOR TABLE sales (store) WITH (publish = 'insert')")
		shopMentions(t, s.Mqtd(t, shopCreation("regions", shopRegions, casefile.Logical)...), "sales keeps its triggers", "publication")
		s.judge(t, "regions", shopRegions, casefile.Logical)
		shopMentions(t, s.Mqtd(t, "show", "table", "regions"), "sales: statement triggers", "publication", "stores: the WAL")
		s.expect(t, salesCapture, "d|t")
		s.Exec(t, shopWrites)
		s.mergesFromWAL(t)
	})

	t.Run("the daemon moves the slot, and a source that turns unsafe", func(t *testing.T) {
		s := walShop(t, server)
		daemon := startSidecar(t, s.DB)
		s.Exec(t, "CREATE TABLE other AS SELECT generate_series(1, 1000)")
		s.WaitUntil(t, "SELECT confirmed_flush_lsn >= '"+s.Value(t, "SELECT pg_current_wal_flush_lsn()")+"' "+slotsHere)
		daemon.waitFor(t, "/metrics", http.StatusOK, "mqtd_wal_held_bytes")

		s.Exec(t, "ALTER TABLE sales ADD twice int GENERATED ALWAYS AS (2 * amount) STORED")
		s.WaitUntil(t, "SELECT relreplident = 'd' AND relhastriggers AND (SELECT state = 'fresh' FROM mqtd.tables) FROM pg_class WHERE oid = 'sales'::regclass")
		daemon.stop(t)
		s.Mqtd(t, "refresh", "table", "regions")
		s.Exec(t, shopWrites)
		s.mergesFromWAL(t)
	})

	t.Run("alter switches either way under load", func(t *testing.T) {
		s := walShop(t, server)
		load := shopStartLoad(t, s.DB, shopReadCommitted(2)...)
		for _, step := range [][2]string{{"trigger", "d|t"}, {"logical", "f|f"}} {
			load.await(t, 10)
			s.Mqtd(t, "alter", "table", "regions", "--capture", step[0])
			s.expect(t, salesCapture, step[1])
		}
		load.await(t, 10)
		load.stop(t)
		s.mergesFromWAL(t)
		s.Mqtd(t, "uninstall")
		s.expect(t, "SELECT count(*) "+slotsHere, "0")
		s.expect(t, salesCapture, "d|f")
	})

	t.Run("it says how to get the replication right", func(t *testing.T) {
		s := shopOpen(t, pgtest.NewOn(t, server), shopSchema)
		s.AsRole(pgtemp.Superuser).Exec(t, "ALTER ROLE app NOREPLICATION")
		s.refused(t, shopCreation("regions", shopRegions, casefile.Logical), "ALTER ROLE app REPLICATION")
	})
}

func TestLogicalCaptureNeedsWALLevel(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.NewOn(t, pgtest.NewServer(t, pgtemp.Options{Settings: map[string]string{"wal_level": "replica"}})), shopSchema)
	s.refused(t, shopCreation("regions", shopRegions, casefile.Logical), "ALTER SYSTEM SET wal_level = logical")
}

func TestLogicalCaptureCountsEachChangeOnceThroughFaults(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtemp.Options{})
	s := shopOpen(t, pgtest.NewOn(t, server), shopSchema)
	load := shopStartLoad(t, s.DB, shopReadCommitted(3)...)
	s.Mqtd(t, shopCreation("regions", shopRegions, casefile.Logical)...)
	s.judge(t, "regions", shopRegions, casefile.Logical)
	for round := range 6 {
		load.await(t, 10)
		reader := s.Start(t, "refresh", "table", "regions", "--incremental")
		time.Sleep(rand.N(150 * time.Millisecond)) // A random point, not a wait.
		if round%3 == 2 {
			if err := server.Crash(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		reader.Kill()
		s.Mqtd(t, "verify", "table", "regions")
	}
	load.stop(t, "", pgerrcode.CrashShutdown, pgerrcode.AdminShutdown, pgerrcode.CannotConnectNow)
	s.mergesFromWAL(t)
	s.expect(t, "SELECT count(*) FROM mqtd.refreshes WHERE method = 'complete' AND error IS NULL", "1")
}
