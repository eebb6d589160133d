package e2e

import (
	"fmt"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// waitingDump takes the locks that pg_dump holds while it runs.
const waitingDump = `
	DO $$ BEGIN
	  EXECUTE (SELECT 'LOCK ' || string_agg(relid::regclass::text, ', ') || ' IN ACCESS SHARE MODE' FROM pg_stat_user_tables);
	END $$`

func TestCommandsWaitAside(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema+"CREATE TABLE plans (n int)")
	s.createEach(t, "totals", shopTotals, casefile.AllModes...)
	// A writer that queued behind the command for as long as the holder stays would time out.
	const write = "SET lock_timeout = '10s'; INSERT INTO sales (store, amount) VALUES (1, 1); TABLE totals_realtime; TABLE totals_commit"
	const longWrite = "INSERT INTO sales (store, amount) VALUES (50, 1)"

	for name, c := range map[string]struct {
		holds string
		args  []string
	}{
		"create behind a writer":     {longWrite, shopCreation("lines", shopLines, casefile.Immediate)},
		"create behind a migration":  {"ALTER TABLE plans ADD m int", shopCreation("lines", "SELECT n FROM plans, sales", casefile.Deferred)},
		"drop behind a dump":         {waitingDump, []string{"drop", "table", "totals_deferred"}},
		"recompute behind a writer":  {longWrite, []string{"refresh", "table", "totals_immediate", "--complete"}},
		"refresh behind another one": {"SELECT mqtd.refresh('totals_deferred')", []string{"refresh", "table", "totals_deferred"}},
	} {
		s.branch(t, name, func(t *testing.T, s *shopDB) {
			holder := s.Session(t, "BEGIN;"+c.holds)
			command := s.Start(t, c.args...)
			command.WaitForLog(t, fmt.Sprintf("waiting for a lock held by pid %d", holder.PID()))
			s.WaitUntil(t, "EXISTS (SELECT "+shopCommands+" AND wait_event_type = 'Lock')")
			s.Exec(t, write)
			holder.Exec(t, "COMMIT")
			if result := command.Wait(t); result.ExitCode != 0 {
				t.Fatal(result.Stderr)
			}
			s.Mqtd(t, "verify", "table", "--all")
		})
	}

	s.branch(t, "create among slow writers", func(t *testing.T, s *shopDB) {
		// Whenever mqtd asks for its lock, a transaction is under way that outlasts the short timeout.
		a := s.Session(t, "")
		const slow = `DO $$ BEGIN
			WHILE NOT EXISTS (SELECT FROM pg_class WHERE relname = 'lines') LOOP
			  INSERT INTO plans VALUES (1);
			  WHILE NOT EXISTS (SELECT FROM pg_locks WHERE relation = 'plans'::regclass AND NOT granted)
			    AND NOT EXISTS (SELECT FROM pg_class WHERE relname = 'lines') LOOP
			    PERFORM pg_sleep(0.01);
			  END LOOP;
			  PERFORM pg_sleep(0.15);
			  COMMIT;
			END LOOP; END $$`
		a.Start(t, slow)
		s.WaitUntil(t, "EXISTS (SELECT FROM pg_locks WHERE relation = 'plans'::regclass AND mode = 'RowExclusiveLock')")
		s.Mqtd(t, shopCreation("lines", "SELECT count(*) FROM plans", casefile.Deferred)...)
		if err := a.Wait(); err != nil {
			t.Fatal(err)
		}
		s.Mqtd(t, "verify", "table", "lines")
	})

	s.branch(t, "create on a join holds one source at a time", func(t *testing.T, s *shopDB) {
		holder := s.Session(t, "BEGIN; INSERT INTO plans VALUES (1)")
		command := s.Start(t, shopCreation("lines", "SELECT id, n FROM stores, plans", casefile.Deferred)...)
		s.WaitUntil(t, "EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'stores'::regclass)")
		holder.Exec(t, "INSERT INTO stores VALUES (9, 'late'); COMMIT")
		if result := command.Wait(t); result.ExitCode != 0 {
			t.Fatal(result.Stderr)
		}
		s.expect(t, "SELECT count(*) FROM lines", "9")
	})

	s.branch(t, "no refresh waits for a dump", func(t *testing.T, s *shopDB) {
		s.Session(t, "BEGIN ISOLATION LEVEL REPEATABLE READ;"+waitingDump)
		s.Exec(t, shopWrites)
		s.check(t)
		s.Mqtd(t, "refresh", "table", "--all", "--complete")
		s.create(t, "lines", shopLines, casefile.Commit)
		s.Exec(t, "ALTER TABLE sales DISABLE TRIGGER USER; DELETE FROM sales WHERE store = 1; ALTER TABLE sales ENABLE TRIGGER USER")
		s.checkRecovers(t)
	})

	s.branch(t, "no writer waits for a refresh", func(t *testing.T, s *shopDB) {
		s.Exec(t, shopWrites)
		refresher := s.Session(t, "BEGIN; SELECT mqtd.refresh('totals_deferred'), mqtd.refresh('totals_realtime', 'complete'), mqtd.refresh('totals_commit')")
		s.Exec(t, write)
		refresher.Exec(t, "COMMIT")
		s.compareFresh(t)
	})
}
