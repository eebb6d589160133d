package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestDaemonRunsTheExample(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	schema, err := os.ReadFile(filepath.Join(pgtest.Root(t), "examples", "shop.sql"))
	if err != nil {
		t.Fatal(err)
	}
	db.Script(t, string(schema))
	d := startSidecar(t, db, "--config", filepath.Join(pgtest.Root(t), "config.yaml"))
	d.waitFor(t, "/readyz", http.StatusOK, "ok")
	db.Exec(t, "INSERT INTO sales (store_id, product_id, quantity, amount) VALUES (1, 1, 2, 7)")
	makeDue(t, db, "sales_by_store", "sales_by_region", "revenue_snapshots")
	db.WaitEqual(t, "sales_by_region", "SELECT region, sum(amount) AS revenue FROM sales JOIN stores ON stores.id = store_id GROUP BY region")
	db.WaitUntil(t, "SELECT count(DISTINCT revenue) = 2 FROM revenue_snapshots")
	db.Mqtd(t, "verify", "table", "sales_by_store", "sales_by_region", "units_by_product", "daily_revenue")
}

func TestDaemonFollowsItsConfig(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, daemonSales)
	entry := func(name, query string) string {
		return "  - name: " + name + "\n    query: " + query + "\n    schedule: every 200ms\n"
	}
	writeDaemonConfig(t, db, "tables:\n"+entry("first", "TABLE missing"))
	if result := db.Run(t, "run", "--listen", "127.0.0.1:0"); result.ExitCode != 1 || !strings.Contains(result.Stderr, "missing") {
		t.Fatalf("%+v", result)
	}

	good := "tables:\n" + entry("first", daemonTotals)
	writeDaemonConfig(t, db, good)
	d, twin := launchSidecar(t, db), launchSidecar(t, db)
	d.WaitForLog(t, "msg=running")
	twin.WaitForLog(t, "msg=running")
	twin.stop(t)

	good += entry("second", daemonTotals)
	for fault, text := range map[string]string{"colour": "    colour: red\n", "missing": entry("third", "TABLE missing")} {
		writeDaemonConfig(t, db, good+text)
		d.Signal(t, syscall.SIGHUP)
		d.WaitForLog(t, fault)
		daemonExpect(t, db, "SELECT name FROM mqtd.tables", "first")
	}

	writeDaemonConfig(t, db, good+"max_parallel: 2\n")
	d.Signal(t, syscall.SIGHUP)
	d.WaitForLog(t, `msg="reloaded the config" max_parallel=2`)
	db.Exec(t, "INSERT INTO sales VALUES (3, 30)")
	db.WaitEqual(t, "first", daemonTotals)
	db.WaitEqual(t, "second", daemonTotals)
}
