package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestNestedMixedModes(t *testing.T) {
	t.Parallel()
	const d, i, c, r = casefile.Deferred, casefile.Immediate, casefile.Commit, casefile.Realtime
	// Between them, every pair that can be exact.
	for _, stack := range [][]casefile.Mode{{d, i, c, r}, {c, i, d, c}, {i, r, d, r}, {c, c, d, d}, {i, i, r, r}} {
		t.Run(fmt.Sprint(stack), func(t *testing.T) {
			t.Parallel()
			s := shopOpen(t, pgtest.New(t), shopSchema)
			s.create(t, "lines", "SELECT store, amount FROM sales WHERE amount > 2", stack[0])
			s.create(t, "totals", "SELECT store, sum(amount) AS total FROM lines GROUP BY store", stack[1])
			s.create(t, "regions", "SELECT region, max(total) AS best FROM totals JOIN stores ON id = store GROUP BY region", stack[2])
			s.create(t, "overall", "SELECT count(*), sum(best) FROM regions", stack[3])
			load := shopStartLoad(t, s.DB, shopReadCommitted(1)...)
			for _, name := range []string{"totals", "overall", "lines", "regions"} {
				load.await(t, 5)
				s.Mqtd(t, "refresh", "table", name, "--only")
				s.compareFresh(t)
			}
			load.stop(t)
			s.check(t)
			s.compare(t, casefile.AllModes...)
		})
	}
}

func TestNestedDiamond(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.create(t, "by_store", shopTotals, casefile.Deferred)
	s.create(t, "by_till", "SELECT till, sum(amount) AS total FROM sales GROUP BY till", casefile.Deferred)
	s.create(t, "balance", "SELECT sum(total) AS off FROM (SELECT total FROM by_store UNION ALL SELECT -total FROM by_till) AS sides", casefile.Deferred)

	s.branch(t, "one snapshot", func(t *testing.T, s *shopDB) {
		load := shopStartLoad(t, s.DB, shopReadCommitted(3)...)
		for range 5 {
			load.await(t, 5)
			s.Mqtd(t, "refresh", "table", "balance")
			s.expect(t, "TABLE balance", "0")
		}
		load.stop(t)
		s.check(t)
	})

	s.branch(t, "which are refreshed", func(t *testing.T, s *shopDB) {
		for args, want := range map[string]string{
			"by_store":                  "by_store",
			"balance":                   "by_store by_till balance",
			"balance --only":            "balance",
			"by_store --cascade":        "by_store by_till balance",
			"by_store --cascade --only": "by_store balance",
			"--all":                     "by_store by_till balance",
		} {
			s.Exec(t, shopWrites+"DELETE FROM mqtd_internal.runs")
			s.Mqtd(t, append([]string{"refresh", "table"}, strings.Fields(args)...)...)
			s.expect(t, "SELECT string_agg(name, ' ' ORDER BY started_at) FROM mqtd.refreshes -- "+args, want)
		}
		s.check(t)
	})

	s.branch(t, "incremental above a complete refresh", func(t *testing.T, s *shopDB) {
		s.Exec(t, "INSERT INTO sales (store, amount) VALUES (1, 5)")
		s.Mqtd(t, "refresh", "table", "by_store", "--complete")
		s.Mqtd(t, "refresh", "table", "balance", "--only", "--incremental")
		s.expect(t, "SELECT method, changes FROM mqtd.refreshes WHERE name = 'balance' ORDER BY started_at DESC LIMIT 1", "incremental|2")
		s.expect(t, "TABLE balance", "5")
	})

	s.branch(t, "drop", func(t *testing.T, s *shopDB) {
		s.create(t, "biggest", "SELECT max(total) FROM by_store", casefile.Realtime)
		s.refused(t, []string{"drop", "table", "by_store"}, "balance", "biggest")
		s.check(t)
		s.Mqtd(t, "drop", "table", "by_store", "--cascade")
		s.expect(t, "SELECT name FROM mqtd.tables", "by_till")
		s.checkNoLeftovers(t)
	})
}

func TestNestedRealtimeShowsANewRowAtOnce(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.create(t, "lines", shopLines, casefile.Realtime)
	s.create(t, "totals", "SELECT store, sum(amount) AS total FROM lines GROUP BY store", casefile.Realtime)
	s.create(t, "best", "SELECT max(total) FROM totals", casefile.Realtime)
	s.Exec(t, "INSERT INTO sales (store, amount) VALUES (9, 900)")
	s.expect(t, "TABLE best", "900")
	s.check(t)
}
