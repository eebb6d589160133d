package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// checkGap checks that every table shows a gap and its cause, and that real-time reads are right regardless.
func (s *shopDB) checkGap(t *testing.T, cause string) {
	t.Helper()
	s.expect(t, "SELECT name, state, detail FROM mqtd.tables WHERE state <> 'gap' OR strpos(detail, '"+cause+"') = 0", "")
	s.compare(t, casefile.Realtime)
	s.refused(t, []string{"refresh", "table", "--all", "--incremental"}, cause)
}

// checkRecovers checks that one refresh repairs every table, and that all are incremental from then on.
func (s *shopDB) checkRecovers(t *testing.T) {
	t.Helper()
	s.repair(t)
	s.Exec(t, shopWrites)
	s.check(t)
}

func TestGapsInCapture(t *testing.T) {
	t.Parallel()
	s := shopWithTables(t, pgtest.New(t), shopSchema, casefile.AllModes...)

	for name, c := range map[string]struct{ gap, cause string }{
		"triggers off and on": {"ALTER TABLE sales DISABLE TRIGGER USER;" + shopWrites + "ALTER TABLE sales ENABLE TRIGGER USER", "triggers on public.sales"},
		"triggers dropped": {`
			DO $$ DECLARE name text; BEGIN
			  FOR name IN SELECT tgname FROM pg_trigger WHERE tgrelid = 'sales'::regclass AND tgname LIKE '%insert' LOOP
			    EXECUTE format('DROP TRIGGER %I ON sales', name);
			  END LOOP;
			END $$; INSERT INTO sales (store, amount) VALUES (1, 999)`, "triggers on public.sales"},
		"a child":                  {"CREATE TABLE more_sales () INHERITS (sales); INSERT INTO more_sales (store, amount) VALUES (1, 500)", "inheritance"},
		"a parent with no columns": {"CREATE TABLE things (); ALTER TABLE sales INHERIT things; DELETE FROM things WHERE ctid = '(0,1)'", "inheritance"},
		"a parent of one column for a time": {`
			CREATE TABLE stocked AS SELECT store FROM sales LIMIT 0; ALTER TABLE sales INHERIT stocked;
			UPDATE stocked SET store = 1; ALTER TABLE sales NO INHERIT stocked`, "for a time"},
		"a parent for a time": {`
			CREATE TABLE all_sales (LIKE sales); ALTER TABLE sales INHERIT all_sales;
			DELETE FROM all_sales WHERE amount = 3; ALTER TABLE sales NO INHERIT all_sales`, "for a time"},
	} {
		s.branch(t, name, func(t *testing.T, s *shopDB) {
			s.Exec(t, c.gap)
			s.checkGap(t, c.cause)
			s.Exec(t, shopWrites)
			s.checkRecovers(t)
		})
	}

	s.branch(t, "triggers left off", func(t *testing.T, s *shopDB) {
		s.Exec(t, "ALTER TABLE sales DISABLE TRIGGER USER")
		for range 2 {
			s.Exec(t, shopWrites)
			s.Mqtd(t, "refresh", "table", "--all")
			s.compare(t, casefile.AllModes...)
			s.checkGap(t, "disabled or dropped")
		}
		s.Exec(t, "ALTER TABLE sales ENABLE TRIGGER USER")
		s.checkRecovers(t)
	})

	s.branch(t, "replica role is no gap", func(t *testing.T, s *shopDB) {
		s.AsRole(pgtemp.Superuser).Exec(t, "SET session_replication_role = replica;"+shopWrites)
		s.check(t)
	})
}

func TestUnloggedSourceAfterACrash(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtemp.Options{})
	s := shopWithTables(t, pgtest.NewOn(t, server), shopSchema+"ALTER TABLE sales SET UNLOGGED", casefile.AllModes...)
	s.Exec(t, shopWrites)
	s.check(t)
	s.Exec(t, shopWrites)
	if err := server.Crash(t.Context()); err != nil {
		t.Fatal(err)
	}
	s.expect(t, "SELECT count(*) FROM sales", "0")
	s.checkGap(t, "unlogged")
	s.checkRecovers(t)

	if err := server.Crash(t.Context()); err != nil {
		t.Fatal(err)
	}
	s.Exec(t, "ALTER TABLE sales SET LOGGED")
	s.checkGap(t, "unlogged")
	s.checkRecovers(t)
}

func TestDaemonQueuesToMendTriggers(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.create(t, "totals", shopTotals, casefile.Realtime)
	s.Exec(t, "ALTER TABLE sales DISABLE TRIGGER USER; ALTER TABLE sales ENABLE TRIGGER USER")
	writer := s.Session(t, "BEGIN; INSERT INTO sales (store, amount) VALUES (1, 5)")
	startSidecar(t, s.DB)
	s.WaitUntil(t, "SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'sales'::regclass AND waitstart < clock_timestamp() - interval '30 ms')")
	writer.Exec(t, "COMMIT")
	s.WaitUntil(t, "SELECT state IN ('fresh', 'pending') FROM mqtd.tables")
	s.compare(t, casefile.Realtime)
}
