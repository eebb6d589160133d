package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// printedCopy is what a consumer of mqtd subscribe keeps: the row for each store.
type printedCopy map[int]json.RawMessage

func (c printedCopy) apply(t *testing.T, output string) {
	t.Helper()
	for line := range strings.Lines(output) {
		var change struct {
			Weight int
			Row    json.RawMessage
		}
		var key struct{ Store int }
		if json.Unmarshal([]byte(line), &change) != nil || json.Unmarshal(change.Row, &key) != nil {
			t.Fatalf("not a change: %q", line)
		}
		switch change.Weight {
		case 0:
			clear(c)
		case 1:
			c[key.Store] = change.Row
		default:
			delete(c, key.Store)
		}
	}
}

func (c printedCopy) compare(t *testing.T, s *shopDB, table string) {
	t.Helper()
	rows, err := json.Marshal(c)
	if err != nil {
		t.Fatal(err)
	}
	s.AssertEqual(t, table, fmt.Sprintf("SELECT (jsonb_populate_record(NULL::%s, value)).* FROM jsonb_each('%s')", table, rows))
}

// takeIntoCopy applies the changes in the transaction that takes them.
const takeIntoCopy = `
	DO $$
	DECLARE
	  change record;
	BEGIN
	  FOR change IN SELECT * FROM mqtd.changes('kept') LOOP
	    IF change.weight = 1 THEN
	      INSERT INTO copied VALUES (change.row);
	    ELSE
	      DELETE FROM copied WHERE ctid = (SELECT ctid FROM copied WHERE item = change.row LIMIT 1);
	      ASSERT FOUND;
	    END IF;
	  END LOOP;
	END $$`

func TestKilledSubscribersEndWithEqualCopies(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema+"CREATE TABLE copied (item jsonb)")
	s.create(t, "totals", shopTotals, casefile.Commit)
	s.Mqtd(t, "create", "table", "lines", "--as", shopLines, "--schedule", "every 100ms")
	daemon := s.Start(t, "run", "--listen", "127.0.0.1:0", "--console", "off")
	load := shopStartLoad(t, s.DB, shopReadCommitted(2)...)
	load.await(t, 2)
	s.Exec(t, "SELECT mqtd.subscribe('lines', 'kept')")

	printed, warm := printedCopy{}, s.Warm(t)
	command := []string{"subscribe", "table", "totals", "--as", "printed"}
	for round := range 8 {
		process, taker := s.Start(t, command...), s.Session(t, "")
		since := warm.Value(t, "SELECT now()")
		warm.WaitUntil(t, "SELECT last_taken > '"+since+"' FROM mqtd.subscribers WHERE name = 'printed'")
		warm.Exec(t, "SELECT mqtd.refresh('lines', '"+[]string{"auto", "complete"}[round%2]+"')")
		taker.Exec(t, takeIntoCopy)
		load.await(t, 1+rand.N(10))
		taker.Start(t, strings.Repeat("BEGIN;"+takeIntoCopy+"; COMMIT;", 20))
		time.Sleep(rand.N(40 * time.Millisecond)) // This picks the moment of the kills.
		warm.Exec(t, fmt.Sprintf("SELECT pg_terminate_backend(%d)", taker.PID()))
		process.Kill()
		printed.apply(t, process.Stdout())
	}
	load.stop(t)
	daemon.Kill()

	s.Exec(t, "SELECT mqtd.refresh('lines');"+takeIntoCopy)
	s.AssertEqual(t, "lines", "SELECT (jsonb_populate_record(NULL::lines, item)).* FROM copied")
	printed.apply(t, s.Mqtd(t, append(command, "--once")...))
	printed.compare(t, s, "totals")
}

// A batch that was printed and not taken must come again as it was, or the row that it added would never be taken back.
func TestSubscribeCommandRepeatsWhatWasCutShort(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.create(t, "totals", shopTotals, casefile.Immediate)
	printed, command := printedCopy{}, []string{"subscribe", "table", "totals", "--as", "printed"}
	// A deferred trigger holds up the commit that follows the printing.
	s.Exec(t, `
		CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER hold AFTER UPDATE OF last_taken ON mqtd_internal.subscribers INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold();
		ALTER FUNCTION hold SET lock_timeout = 0`)
	for range 2 {
		s.Exec(t, "INSERT INTO sales (store, amount) VALUES (9, 1)")
		holder := s.Session(t, "BEGIN; SELECT pg_advisory_xact_lock(7)")
		process := s.Start(t, command...)
		s.WaitUntil(t, "SELECT count(*) = 1 "+shopCommands+" AND wait_event = 'advisory'")
		process.Kill()
		s.Exec(t, "SELECT pg_terminate_backend(pid, 60000) "+shopCommands)
		holder.Exec(t, "COMMIT")
		if printed.apply(t, process.Stdout()); printed[9] == nil {
			t.Fatalf("it printed %q", process.Stdout())
		}
		s.Exec(t, "DELETE FROM sales WHERE store = 9")
		printed.apply(t, s.Mqtd(t, append(command, "--once")...))
		printed.compare(t, s, "totals")
	}

	// It outlasts its connections, and ends well when it is told to.
	process := s.Start(t, command...)
	s.WaitUntil(t, "SELECT count(*) = 1 "+shopCommands+" AND query ~ '^LISTEN'")
	s.Exec(t, "SELECT pg_terminate_backend(pid, 60000) "+shopCommands)
	s.Exec(t, shopWrites)
	s.WaitUntil(t, "SELECT state = 'fresh' FROM mqtd.subscribers")
	process.Signal(t, syscall.SIGTERM)
	if result := process.Wait(t); result.ExitCode != 0 {
		t.Fatalf("exit %d: %s", result.ExitCode, result.Stderr)
	}
	printed.apply(t, process.Stdout())
	printed.compare(t, s, "totals")
}
