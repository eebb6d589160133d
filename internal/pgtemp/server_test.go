package pgtemp

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start returns a server that has the database "shop".
func start(t *testing.T, settings map[string]string) *Server {
	t.Helper()
	s, err := Start(t.Context(), Options{Settings: settings})
	must(t, err)
	t.Cleanup(func() { must(t, s.Stop()) })
	must(t, s.CreateDatabase(t.Context(), "shop"))
	return s
}

func psql(t *testing.T, s *Server, sql string) string {
	t.Helper()
	output, err := s.Command(t.Context(), "psql", "-XqAt", "-d", s.URL(AppRole, "shop"), "-c", sql).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return strings.TrimSpace(string(output))
}

func expect(t *testing.T, s *Server, sql, want string) {
	t.Helper()
	if got := psql(t, s, sql); got != want {
		t.Errorf("%s: got %q, want %q", sql, got, want)
	}
}

func waitFor(t *testing.T, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting")
		}
	}
}

const rights = "SELECT rolsuper, rolreplication FROM pg_roles WHERE rolname = current_user"

func TestLifecycle(t *testing.T) {
	s := start(t, map[string]string{"fsync": "off", "cluster_name": "it's ours", "listen_addresses": "localhost"})
	expect(t, s, rights, "f|f")
	expect(t, s, "SHOW cluster_name", "it's ours")
	expect(t, s, "SHOW listen_addresses", "127.0.0.1")
	psql(t, s, "CREATE TABLE logged AS SELECT 1; CREATE UNLOGGED TABLE unlogged AS SELECT 1")
	const counts = "SELECT (SELECT count(*) FROM logged), (SELECT count(*) FROM unlogged)"

	must(t, s.Restart(t.Context()))
	expect(t, s, counts, "1|1")
	must(t, s.Crash(t.Context()))
	expect(t, s, counts, "1|0") // only crash recovery empties an unlogged table

	must(t, s.Halt())
	if _, err := pgconn.Connect(t.Context(), s.URL(AppRole, "shop")); err == nil {
		t.Error("a halted server took a connection")
	}
	must(t, s.Resume(t.Context()))
	must(t, s.DropDatabase(t.Context(), "shop"))

	must(t, s.Stop())
	if _, err := os.Stat(s.Dir()); !os.IsNotExist(err) {
		t.Errorf("the folder outlived the server: %v", err)
	}
}

func TestStandbyFollowsAndIsPromoted(t *testing.T) {
	primary := start(t, map[string]string{"fsync": "off", "wal_level": "logical"})
	expect(t, primary, rights, "f|t")
	standby, err := primary.StartStandby(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, standby.Stop()) })
	expect(t, standby, "SELECT pg_is_in_recovery()", "t")

	psql(t, primary, "CREATE TABLE streamed (n int)")
	waitFor(t, func() bool { return psql(t, standby, "SELECT to_regclass('streamed')") != "" })
	must(t, standby.Promote(t.Context()))
	expect(t, standby, "INSERT INTO streamed VALUES (1) RETURNING n", "1")
}

func TestBadSettingIsReported(t *testing.T) {
	_, err := Start(t.Context(), Options{Settings: map[string]string{"no_such_setting": "on"}})
	if err == nil || !strings.Contains(err.Error(), "no_such_setting") {
		t.Errorf("got %v, want the server's complaint", err)
	}
}
