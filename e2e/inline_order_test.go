package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// Each of these statements writes a source more than once, and ends with a write to one group or to none.
func TestImmediateShowsAllOfAStatement(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema+"CREATE UNIQUE INDEX ON sales (amount)")
	s.create(t, "totals", shopTotals, casefile.Immediate)
	s.create(t, "sizes", "SELECT n, count(*) AS stores, sum(total) AS total FROM totals GROUP BY n", casefile.Immediate)
	s.create(t, "sums", inlineRegionSums, casefile.Immediate)
	// With only half of either of the first two statements, the sum of store 1 would be 0.
	s.create(t, "shares", "SELECT store, 1000 / sum(amount) AS share FROM sales GROUP BY store", casefile.Immediate)
	writer := s.Session(t, "")
	for _, write := range []string{
		"WITH first AS (UPDATE sales SET amount = -56 WHERE amount = 4) INSERT INTO sales (store, amount) VALUES (1, -60)",
		"WITH first AS (INSERT INTO sales (store, amount) VALUES (1, -60)) UPDATE sales SET amount = -56 WHERE amount = 4",
		"INSERT INTO sales (store, amount) VALUES (1, 1) ON CONFLICT (amount) DO UPDATE SET store = 3",
		"INSERT INTO sales (store, amount) VALUES (1, 1), (2, 50) ON CONFLICT (amount) DO UPDATE SET store = 3",
		"MERGE INTO sales USING (VALUES (2)) AS gone (amount) ON sales.amount = gone.amount WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (store) VALUES (1)",
		"DELETE FROM sales WHERE store = 4",
	} {
		writer.Exec(t, "BEGIN;"+write)
		for _, table := range s.tables {
			rows, wanted := "TABLE "+table.name, "TABLE oracle."+table.name
			if wrong := writer.Value(t, "SELECT count(*) FROM (("+rows+" EXCEPT ALL "+wanted+") UNION ALL ("+wanted+" EXCEPT ALL "+rows+")) AS wrong"); wrong != "0" {
				t.Errorf("after %s\n%s has %s wrong rows", write, table.name, wrong)
			}
		}
		writer.Exec(t, "ROLLBACK")
	}
}

// Among thousands of new groups some share a lock key. Here those of one writer sort before store 1, and those of the other after it.
func TestCommitLocksNewGroupsInOneOrder(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.create(t, "totals", shopTotals, casefile.Commit)
	holder := s.Session(t, "BEGIN; INSERT INTO sales (store, amount) VALUES (1, 1); SET CONSTRAINTS ALL IMMEDIATE")
	var writers []*pgtest.Session
	for _, stores := range []string{"generate_series(1, 5000)", "generate_series(-5000, 1)"} {
		writer := s.Session(t, "BEGIN; INSERT INTO sales (store, amount) SELECT "+stores+", 1")
		if !writer.Send(t, "COMMIT") {
			t.Fatal("a writer of store 1 did not wait")
		}
		writers = append(writers, writer)
	}
	holder.Exec(t, "COMMIT")
	for _, writer := range writers {
		if err := writer.Wait(); err != nil {
			t.Error(err)
		}
	}
	s.check(t)
}

// A writer that has emptied the group holds its row, and needs its key to fill it again.
func TestImmediateWritersOfAGroupThatComesAndGoes(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.create(t, "totals", shopTotals, casefile.Immediate)
	const sell, cancel = "INSERT INTO sales (till, store, amount) VALUES (pg_backend_pid(), 9, 1);", "DELETE FROM sales WHERE till = pg_backend_pid();"
	var writers []*pgtest.Session
	for range 6 {
		writers = append(writers, s.Session(t, "SET synchronous_commit = off"))
	}
	for _, writer := range writers {
		writer.Start(t, "DO $$BEGIN FOR i IN 1..100 LOOP "+sell+"COMMIT;"+cancel+sell+cancel+"COMMIT; END LOOP; END$$")
	}
	for _, writer := range writers {
		if err := writer.Wait(); err != nil {
			t.Error(err)
		}
	}
	s.check(t)
}

// One sale reaches both sides of the join, one after the other.
func TestImmediateJoinOfImmediateTables(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.create(t, "counts", "SELECT store, count(*) AS n FROM sales GROUP BY store", casefile.Immediate)
	s.create(t, "sums", "SELECT store, sum(amount) AS total FROM sales GROUP BY store", casefile.Immediate)
	s.create(t, "both_totals", "SELECT store, n, total FROM counts JOIN sums USING (store)", casefile.Immediate)
	// This stops the writers between the two sides.
	holder := s.Session(t, "BEGIN; LOCK sums IN SHARE MODE")
	first, second := s.Session(t, ""), s.Session(t, "")
	if !first.Send(t, "INSERT INTO sales (store, amount) VALUES (1, 1)") || !second.Send(t, "INSERT INTO sales (store, amount) VALUES (2, 1)") {
		t.Fatal("a writer did not wait")
	}
	holder.Exec(t, "COMMIT")
	for _, writer := range []*pgtest.Session{first, second} {
		if err := writer.Wait(); err != nil {
			t.Error(err)
		}
	}
	s.check(t)
}

func TestCommitWritersOfTooManyGroupsTakeTurns(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.create(t, "busy", "SELECT store, count(*) FROM sales GROUP BY store HAVING count(*) > 2", casefile.Commit)
	holder := s.Session(t, "BEGIN; INSERT INTO sales (store) VALUES (1); SET CONSTRAINTS ALL IMMEDIATE")
	const load = "BEGIN; INSERT INTO sales (store) SELECT generate_series(1, 100001)"
	writers := []*pgtest.Session{s.Session(t, load), s.Session(t, load)}
	for _, writer := range writers {
		writer.Start(t, "COMMIT")
	}
	s.WaitUntil(t, "SELECT count(*) = 2 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
	holder.Exec(t, "COMMIT")
	for _, writer := range writers {
		if err := writer.Wait(); err != nil {
			t.Error(err)
		}
	}
	s.compareFresh(t)
}
