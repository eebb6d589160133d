package e2e

import (
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
)

func TestHypertableChangesBeneathInlineTables(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, timescale(t), hyperShop+"INSERT INTO sales (day, store, amount) VALUES (30, 1, 100), (90, 2, 1000)")
	s.createEach(t, "totals", shopTotals, shopInlineModes...)
	s.createTotals(t, "SELECT sum(total) FROM totals_immediate", "SELECT sum(amount)::numeric FROM sales")
	detached := s.chunkOf(t, "10")
	s.checkTotalsAfterEach(t, "INSERT INTO sales (day, store, amount) VALUES (90, 1, 3)",
		"CALL detach_chunk('"+detached+"')",
		compressAll,
		"SELECT drop_chunks('sales', older_than => 10)",
		"TRUNCATE "+s.chunkOf(t, "20"),
		"UPDATE "+detached+" SET amount = 20; CALL attach_chunk('sales', '"+detached+`', '{"day": [10, 20]}')`,
		"TRUNCATE "+detached,
	)
	s.Exec(t, "SELECT drop_chunks('sales', older_than => 40)")
	s.Mqtd(t, "uninstall")
	s.compareFresh(t)
}

func TestNewChunkOfHypertable(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, timescale(t), hyperShop)
	const oldSale, newSale = "INSERT INTO sales (day, store, amount) VALUES (1, 1, 1)", "INSERT INTO sales (day, store, amount) VALUES (40, 2, 2)"

	// The creator of a chunk waits for the writers of the MQT, and one of those for the chunk.
	s.branch(t, "a deadlock is not hidden from the server", func(t *testing.T, s *shopDB) {
		s.create(t, "totals", shopTotals, casefile.Immediate)
		earlier, creator := s.Session(t, "BEGIN;"+oldSale), s.Session(t, "SELECT")
		if !creator.Send(t, newSale) {
			t.Fatal("the creator did not wait")
		}
		// The server looks for a deadlock only in a wait that lasts, so this must not be one of many short ones.
		waitStart := fmt.Sprintf("(SELECT max(waitstart) FROM pg_locks WHERE pid = %d)", creator.PID())
		s.WaitUntil(t, waitStart+" IS NOT NULL")
		first := s.Value(t, "SELECT "+waitStart)
		s.Exec(t, "SELECT pg_sleep(0.2)")
		s.expect(t, "SELECT "+waitStart, first)
		earlier.Start(t, newSale+"; COMMIT")
		shopFails(t, errors.Join(earlier.Wait(), creator.Wait()), pgerrcode.DeadlockDetected)
		s.compareFreshAndMerged(t)
		s.checkRecovers(t)
	})

	s.branch(t, "writers of a commit MQT do not deadlock", func(t *testing.T, s *shopDB) {
		s.create(t, "totals", shopTotals, casefile.Commit)
		earlier, creator := s.Session(t, "BEGIN;"+oldSale), s.Session(t, "BEGIN;"+newSale)
		if !earlier.Send(t, newSale) {
			t.Fatal("the writer did not wait for the chunk")
		}
		creator.Exec(t, "COMMIT")
		if err := earlier.Wait(); err != nil {
			t.Fatal(err)
		}
		earlier.Exec(t, "COMMIT")
		s.compareFreshAndMerged(t)
		s.checkRecovers(t)
	})

	s.branch(t, "the daemon comes back to triggers that still sleep", func(t *testing.T, s *shopDB) {
		s.createEach(t, "totals", shopTotals, casefile.Realtime, casefile.Immediate)
		s.Exec(t, newSale)
		// This keeps the triggers from being enabled, but not from being created. So nothing else is left to bring the daemon back.
		writer := s.Session(t, "BEGIN; LOCK ONLY sales IN ROW EXCLUSIVE MODE")
		s.Mqtd(t, "refresh", "table", "--all")
		asleep := "EXISTS (SELECT FROM pg_trigger WHERE tgrelid = '" + s.chunkOf(t, "40") + "'::regclass AND tgname ~ '_row$' AND tgenabled = 'O')"
		s.expect(t, "SELECT "+asleep+", count(*) FROM pg_trigger WHERE tgrelid = '"+s.chunkOf(t, "40")+"'::regclass AND tgname ~ 'truncate$'", "t|2")
		s.Exec(t, "DELETE FROM mqtd_internal.runs")
		startSidecar(t, s.DB)
		s.WaitUntil(t, "SELECT count(DISTINCT name) = 2 FROM mqtd.refreshes")
		s.expect(t, "SELECT "+asleep, "t")
		writer.Exec(t, "COMMIT")
		s.WaitUntil(t, "NOT "+asleep)
		s.WaitUntil(t, "SELECT bool_and(state = 'fresh') FROM mqtd.tables")
		s.compareFresh(t)
	})
}
