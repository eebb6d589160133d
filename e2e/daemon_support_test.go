package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mqtd/mqtd/internal/pgtest"
)

const (
	daemonSales  = "CREATE TABLE sales (store int, amount int); INSERT INTO sales VALUES (1, 10), (2, 20);"
	daemonTotals = "SELECT store, sum(amount) AS total FROM sales GROUP BY store"
	// A query that calls gate() stays there after shutGate. It polls, since a wait for a lock would time out.
	daemonGate = `
		CREATE FUNCTION gate() RETURNS int LANGUAGE plpgsql AS $$
		BEGIN
		  PERFORM pg_advisory_xact_lock_shared(2);
		  WHILE NOT pg_try_advisory_xact_lock_shared(1) LOOP PERFORM pg_sleep(0.05); END LOOP;
		  RETURN 1;
		END $$;`
	daemonAtGate = `SELECT count(*) FROM pg_locks JOIN pg_database ON oid = database
		WHERE datname = current_database() AND locktype = 'advisory' AND (classid, objid) = (0, 2)`
)

// sidecar is a running mqtd run.
type sidecar struct {
	*pgtest.Process
	address string
}

func startSidecar(t testing.TB, db *pgtest.DB, args ...string) sidecar {
	t.Helper()
	s := launchSidecar(t, db, args...)
	s.WaitForLog(t, "msg=running")
	return s
}

// launchSidecar does not wait for it to reach the database.
func launchSidecar(t testing.TB, db *pgtest.DB, args ...string) sidecar {
	t.Helper()
	p := db.Start(t, append([]string{"run", "--listen", "127.0.0.1:0", "--console", "off"}, args...)...)
	p.WaitForLog(t, "msg=listening")
	return sidecar{p, regexp.MustCompile(`msg=listening address=(\S+)`).FindStringSubmatch(p.Stderr())[1]}
}

func (s sidecar) get(t testing.TB, path string) (status int, body string) {
	t.Helper()
	response, err := http.Get("http://" + s.address + path)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

// waitFor polls a path until it answers with a status, and a body that holds a text.
func (s sidecar) waitFor(t testing.TB, path string, status int, text string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		got, body := s.get(t, path)
		if got == status && strings.Contains(body, text) {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("%s gives %d, and should give %d with %q:\n%s", path, got, status, text, body)
		}
	}
}

func (s sidecar) stop(t testing.TB) {
	t.Helper()
	s.Signal(t, syscall.SIGTERM)
	if result := s.Wait(t); result.ExitCode != 0 {
		t.Fatalf("exit %d after SIGTERM:\n%s", result.ExitCode, result.Stderr)
	}
}

func createScheduled(t testing.TB, db *pgtest.DB, name, query, schedule string, options ...string) {
	t.Helper()
	db.Mqtd(t, append([]string{"create", "table", name, "--as", query, "--schedule", schedule}, options...)...)
}

// makeDue stands in for the passing of time.
func makeDue(t testing.TB, db *pgtest.DB, names ...string) {
	t.Helper()
	chosen := "SELECT id FROM mqtd_internal.mqts WHERE name IN ('" + strings.Join(names, "', '") + "')"
	db.WaitUntil(t, "SELECT bool_and(next_refresh IS NOT NULL) FROM mqtd_internal.states WHERE mqt IN ("+chosen+")")
	db.Exec(t, "UPDATE mqtd_internal.states SET next_refresh = now() - interval '3000 days' WHERE mqt IN ("+chosen+")")
}

// waitForTurns returns once a table has had some more scheduled turns, in which others had their chance too.
func waitForTurns(t testing.TB, db *pgtest.DB, name string, turns int) {
	t.Helper()
	for range turns {
		db.WaitUntil(t, fmt.Sprintf("SELECT last_success > '%s' FROM mqtd.tables WHERE name = '%s'", db.Value(t, "SELECT now()"), name))
	}
}

func daemonExpect(t testing.TB, db *pgtest.DB, query, want string) {
	t.Helper()
	if got := db.Value(t, query); got != want {
		t.Fatalf("%s\ngot  %q\nwant %q", query, got, want)
	}
}

func shutGate(t testing.TB, db *pgtest.DB) (open func()) {
	t.Helper()
	holder := db.Connect(t)
	exec := func(sql string) {
		if _, err := holder.Exec(t.Context(), sql); err != nil {
			t.Fatal(err)
		}
	}
	exec("SELECT pg_advisory_lock(1)")
	return func() { exec("SELECT pg_advisory_unlock(1)") }
}

func writeDaemonConfig(t testing.TB, db *pgtest.DB, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(db.Dir, "config.yaml"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}
