package e2e

import (
	"slices"
	"testing"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestConcurrentRefreshesAndCreates(t *testing.T) {
	t.Parallel()
	s := shopWithTables(t, pgtest.New(t), shopSchema, casefile.Deferred)
	s.create(t, "overall", "SELECT sum(total) AS total FROM totals_deferred", casefile.Deferred)
	load := shopStartLoad(t, s.DB, shopReadCommitted(4)...)

	late := s.Session(t, "BEGIN; INSERT INTO sales (store, amount) VALUES (99, 1)")
	for range 3 {
		load.await(t, 10)
		first, second := s.Start(t, "refresh", "table", "--all"), s.Start(t, "refresh", "table", "--all")
		s.Exec(t, "SELECT mqtd.refresh('totals_deferred')")
		for _, result := range []pgtest.Result{first.Wait(t), second.Wait(t)} {
			if result.ExitCode != 0 {
				t.Fatal(result.Stderr)
			}
		}
	}
	s.expect(t, "SELECT total FROM totals_deferred WHERE store = 99", "")
	late.Exec(t, "COMMIT")

	for _, mode := range []casefile.Mode{casefile.Deferred, casefile.Realtime, casefile.Commit} {
		s.create(t, "loaded_"+string(mode), shopRegions, mode)
		load.await(t, 10)
	}
	load.stop(t)
	s.check(t)
	s.expect(t, "SELECT total FROM totals_deferred WHERE store = 99", "1")
}

// Altering gives a table a new id, and those that read it keep theirs.
func TestConcurrentWritersOfAnAlteredStack(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.create(t, "totals", shopTotals, casefile.Deferred)
	s.create(t, "regions", "SELECT region, sum(total) FROM totals JOIN stores ON id = store GROUP BY region", casefile.Commit)
	s.Mqtd(t, "alter", "table", "totals", "--refresh", "commit")
	s.Exec(t, "DELETE FROM mqtd_internal.runs")
	load := shopStartLoad(t, s.DB, shopReadCommitted(8)...)
	load.await(t, 60)
	load.stop(t)
	s.compare(t, casefile.AllModes...)
	s.check(t)
}

func TestConcurrentWriters(t *testing.T) {
	t.Parallel()
	for _, mode := range casefile.AllModes {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			s := shopOpen(t, pgtest.New(t), shopSchema)
			// A join makes writers take turns, so it comes last, and hides no race in the others.
			s.create(t, "totals", shopTotals, mode)
			s.create(t, "lines", shopLines, mode)
			s.create(t, "extremes", "SELECT amount % 4 AS kind, min(store), count(DISTINCT store) FROM sales GROUP BY 1", mode)
			s.create(t, "sizes", "SELECT n % 3 AS size, sum(total) AS total FROM totals GROUP BY 1", mode)
			var allowed []string
			if mode == casefile.Immediate {
				// Each statement locks its groups, and transactions reach them in any order.
				allowed = []string{pgerrcode.DeadlockDetected}
				s.AsRole("postgres").Exec(t, "ALTER DATABASE "+s.Name+" SET deadlock_timeout = '5ms'")
			}

			load := shopStartLoad(t, s.DB, shopReadCommitted(8)...)
			load.await(t, 60)
			s.create(t, "regions", shopRegions, mode)
			for range 2 {
				load.await(t, 20)
				s.Mqtd(t, "refresh", "table", "--all")
				s.compareFresh(t)
			}
			load.stop(t, allowed...)
			s.check(t)

			load = shopStartLoad(t, s.DB, slices.Repeat([]string{"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE", "REPEATABLE READ"}, 2)...)
			load.await(t, 40)
			load.stop(t, append(allowed, pgerrcode.SerializationFailure)...)
			s.check(t)
		})
	}
}
