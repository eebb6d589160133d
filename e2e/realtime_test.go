package e2e

import (
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestRealtimeReadIsInNoOnesWay(t *testing.T) {
	t.Parallel()
	s := shopWithTables(t, pgtest.New(t), shopSchema, casefile.Realtime)
	s.Exec(t, shopWrites)
	reader := s.Session(t, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
	const read = "SELECT (SELECT sum(total) FROM totals_realtime) || '/' || (SELECT sum(total) FROM regions_realtime)"
	before := reader.Value(t, read)
	if held := reader.Value(t, "SELECT concat(pg_current_xact_id_if_assigned(), string_agg(DISTINCT mode, ' ')) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype <> 'virtualxid'"); held != "AccessShareLock" {
		t.Fatalf("the reader holds %s", held)
	}
	s.Exec(t, shopWrites)
	s.check(t)
	s.Mqtd(t, "refresh", "table", "--all", "--complete")
	if after := reader.Value(t, read); after != before {
		t.Fatalf("one snapshot gave %s and then %s", before, after)
	}

	refresher := s.Session(t, "BEGIN;"+shopWrites+"SELECT mqtd.refresh('totals_realtime'), mqtd.refresh('regions_realtime', 'complete')")
	s.compareFresh(t)
	refresher.Exec(t, "COMMIT")
	s.compareFresh(t)
}

func TestRealtimeLookupUsesAnIndex(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema+"INSERT INTO sales (store, amount) SELECT n, 1 FROM generate_series(100, 10000) AS n")
	s.create(t, "totals", shopTotals, casefile.Realtime)
	s.Exec(t, "INSERT INTO sales (store, amount) VALUES (500, 2), (600, 2)")
	if plan := s.Value(t, "EXPLAIN SELECT * FROM totals WHERE store = 500"); strings.Contains(plan, "Seq Scan") || !strings.Contains(plan, "Index Cond: (store = 500)") {
		t.Fatal(plan)
	}
	reader := s.Session(t, "BEGIN")
	if total := reader.Value(t, "SELECT total FROM totals WHERE store = 500"); total != "3" {
		t.Fatalf("the total is %s, want 3", total)
	}
	if scanned := reader.Value(t, "SELECT string_agg(relname, ' ') FROM pg_stat_xact_user_tables WHERE seq_tup_read + coalesce(idx_tup_fetch, 0) > 100"); scanned != "" {
		t.Fatalf("a lookup read much of %s", scanned)
	}
}
