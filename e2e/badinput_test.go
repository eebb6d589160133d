package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestBadInputLeavesNothing(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.AsRole("postgres").Exec(t, "CREATE TABLE secret (n int); CREATE TABLE lent (n int); GRANT SELECT ON lent TO app; CREATE SCHEMA closed")
	if err := os.WriteFile(filepath.Join(s.Dir, "long.sql"), []byte("SELECT 1"+strings.Repeat(" + 1", 100_000)), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ name, query, says string }{
		{"m", "SELECT store\nFROM sales WHERE AND", "line 2, position 18"},
		{"m", "SELECT 'open", "character 8"},
		{"m", "SELECT * FROM nowhere", `"nowhere" does not exist`},
		{"stores", shopTotals, "stores is taken"},
		{"m", "SELECT 1; DROP TABLE sales", "more than one statement"},
		{"m", "DELETE FROM sales RETURNING *", "writes nothing"},
		{"m", "WITH gone AS (DELETE FROM sales RETURNING *) TABLE gone", "writes nothing"},
		{"m", "TABLE secret", "permission denied for table secret"},
		{"m", "TABLE lent", "public.lent belongs to postgres"},
		{"closed.m", shopTotals, "permission denied for schema closed"},
		{"m", "SELECT 1 / (amount - 3) FROM sales", "division by zero"},
	} {
		s.refused(t, []string{"create", "table", c.name, "--as", c.query}, c.says)
	}
	s.refused(t, []string{"create", "table", "m", "--file", "long.sql"}, "limit is 262144")
	s.refused(t, []string{"refresh", "table", "sales"}, "not a materialized query table")
	s.checkNoLeftovers(t)
	s.expect(t, "SELECT count(*), (SELECT count(*) FROM mqtd.tables) FROM sales", "20|0")
}

func TestServerThatIsDown(t *testing.T) {
	t.Parallel()
	// The port stays ours, and hangs up on whoever calls.
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	result := pgtest.New(t).Run(t, "status", "--database-url", fmt.Sprintf("postgres://app:hunter2@%s/shop", listener.Addr()))
	if result.ExitCode != 1 || !strings.Contains(result.Stderr, "cannot reach the database") || strings.Contains(result.Stderr, "hunter2") {
		t.Fatalf("%+v", result)
	}
}

func TestFailedRefreshLosesNothing(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.create(t, "shares", "SELECT store, sum(100 / amount) AS share FROM sales GROUP BY store", casefile.Deferred)
	s.Exec(t, "INSERT INTO sales (store, amount) VALUES (1, 0), (2, 50)")
	s.refused(t, []string{"refresh", "table", "shares"}, "shares", "division by zero")
	shopMentions(t, s.Mqtd(t, "status"), "shares", "failed", "division by zero")
	shopMentions(t, s.Mqtd(t, "history"), "division by zero")
	s.expect(t, "SELECT pending_changes FROM mqtd.tables", "2")
	s.Exec(t, "UPDATE sales SET amount = 4 WHERE amount = 0")
	s.check(t)
	s.expect(t, "SELECT state, last_error FROM mqtd.tables", "fresh|")
}

func TestRefreshClearsAFailureInEveryMode(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.createEach(t, "totals", shopTotals, casefile.AllModes...)
	for _, mode := range casefile.AllModes {
		s.Mqtd(t, "alter", "table", "totals_"+string(mode), "--timeout", "200ms")
	}
	blocker := s.Session(t, "BEGIN; LOCK sales")
	s.refused(t, []string{"refresh", "table", "--all", "--complete"}, "timeout")
	blocker.Exec(t, "ROLLBACK")
	s.expect(t, "SELECT DISTINCT state FROM mqtd.tables", "failed")
	s.Exec(t, "SELECT mqtd.refresh(name) FROM mqtd.tables")
	s.expect(t, "SELECT DISTINCT state, last_error FROM mqtd.tables", "fresh|")
}

func TestInterruptCancelsOnTheServer(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema+`
		CREATE FUNCTION slow(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600) WHERE n = 777; RETURN n; END'`)
	const query = "SELECT store, sum(slow(amount)) FROM sales GROUP BY store"
	s.create(t, "totals", query, casefile.Deferred)
	s.Exec(t, "INSERT INTO sales (store, amount) VALUES (1, 777), (2, 5)")
	for _, args := range [][]string{{"refresh", "table", "totals"}, shopCreation("other", query, casefile.Immediate)} {
		command := s.Start(t, args...)
		s.WaitUntil(t, "EXISTS (SELECT "+shopCommands+" AND wait_event = 'PgSleep')")
		command.Signal(t, os.Interrupt)
		if result := command.Wait(t); result.ExitCode != 1 || !strings.Contains(result.Stderr, "interrupted") {
			t.Fatalf("%+v", result)
		}
		s.expect(t, "SELECT query "+shopCommands+" AND wait_event = 'PgSleep'", "")
		s.checkNoLeftovers(t)
	}
	s.expect(t, "SELECT name, pending_changes FROM mqtd.tables", "totals|2")
	s.Exec(t, "DELETE FROM sales WHERE amount = 777")
	s.check(t)
}
