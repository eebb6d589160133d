package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestDaemonAndCommandsThroughPgBouncer(t *testing.T) {
	t.Parallel()
	db := behindPgBouncer(t, pgtest.New(t))
	db.Exec(t, daemonSales)
	createScheduled(t, db, "totals", daemonTotals, "every 200ms")
	createScheduled(t, db, "grand", "SELECT sum(total) AS total FROM totals", "every 200ms")
	db.Mqtd(t, "create", "table", "at_once", "--as", daemonTotals, "--refresh", "immediate")
	db.Exec(t, "INSERT INTO sales VALUES (3, 30)")
	for _, command := range []string{"refresh table --all", "verify table --all", "status", "history", "show table totals", "explain table totals --analyze"} {
		db.Mqtd(t, strings.Fields(command)...)
	}

	daemons := []sidecar{startSidecar(t, db), startSidecar(t, db)}
	db.Exec(t, "ALTER TABLE sales DISABLE TRIGGER USER; INSERT INTO sales VALUES (4, 40); ALTER TABLE sales ENABLE TRIGGER USER")
	checkOneRefreshEachTurn(t, db)
	db.WaitEqual(t, "grand", "SELECT sum(amount)::numeric AS total FROM sales")
	db.WaitEqual(t, "at_once", daemonTotals)
	for _, d := range daemons {
		if d.stop(t); strings.Contains(d.Stderr(), "error=") {
			t.Error(d.Stderr())
		}
	}
	db.Mqtd(t, "drop", "table", "totals", "--cascade")
}

// behindPgBouncer returns the database as seen through a pooler in transaction mode, which wipes
// the session after every transaction.
func behindPgBouncer(t *testing.T, db *pgtest.DB) *pgtest.DB {
	t.Helper()
	port, err := pgtemp.FreePort(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	// The server's folder is one that the pooler's user can read.
	settings := filepath.Join(db.Server.Dir(), "pgbouncer-"+db.Name+".ini")
	if err := os.WriteFile(settings, fmt.Appendf(nil, `[databases]
%s = host=127.0.0.1 port=%d user=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 6
server_round_robin = 1
server_reset_query_always = 1
`, db.Name, db.Server.Port(), pgtemp.AppRole, port), 0o644); err != nil {
		t.Fatal(err)
	}
	program, _ := exec.LookPath("pgbouncer") // Debian puts it off an ordinary user's PATH.
	pooler := exec.CommandContext(t.Context(), cmp.Or(program, "/usr/sbin/pgbouncer"), "--quiet", settings)
	// Like the server, it refuses to run as root.
	pooler.SysProcAttr = db.Server.Command(t.Context(), "postgres").SysProcAttr
	pgtemp.DieWithParent(pooler.SysProcAttr, syscall.SIGKILL)
	if err := pooler.Start(); err != nil {
		t.Fatalf("this test needs pgbouncer: %v", err)
	}
	t.Cleanup(func() { _ = pooler.Wait() }) // The test's context has killed it by then.

	pooled := *db
	pooled.URL = strings.Replace(db.URL, ":"+strconv.Itoa(db.Server.Port()), ":"+strconv.Itoa(port), 1)
	pooled.WaitUntil(t, "true")
	return &pooled
}
