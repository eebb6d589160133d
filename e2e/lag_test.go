package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/mqtd/mqtd/internal/pgtest"
)

const grandTotal = "SELECT sum(amount)::numeric AS grand FROM sales"

// newStack has top read middle, and middle bottom. Each gets its own options.
func newStack(t testing.TB, bottom, middle, top []string) *pgtest.DB {
	t.Helper()
	db := pgtest.New(t)
	db.Exec(t, daemonSales)
	db.Mqtd(t, append([]string{"create", "table", "bottom", "--as", daemonTotals}, bottom...)...)
	db.Mqtd(t, append([]string{"create", "table", "middle", "--as", "SELECT store % 2 AS half, sum(total) AS total FROM bottom GROUP BY 1"}, middle...)...)
	db.Mqtd(t, append([]string{"create", "table", "top", "--as", "SELECT sum(total) AS grand FROM middle"}, top...)...)
	return db
}

func TestLagThroughAStack(t *testing.T) {
	t.Parallel()
	db := newStack(t, []string{"--schedule", rarely}, nil, []string{"--lag", "300ms"})
	const states = "SELECT string_agg(state || ' ' || (lag > '0'), ', ' ORDER BY created_at) FROM mqtd.tables"
	wantValue(t, db, states, "fresh false, fresh false, fresh false")

	// No daemon runs, and the change waits two tables further down.
	db.Exec(t, "INSERT INTO sales VALUES (3, 30)")
	db.WaitUntil(t, "SELECT state = 'late' FROM mqtd.tables WHERE name = 'top'")
	wantValue(t, db, states, "pending true, fresh true, late true")
	wantText(t, db.Mqtd(t, "status"), ", target 300 ms", "further behind than its target lag")
	db.Exec(t, "UPDATE mqtd_internal.states SET next_refresh = next_refresh - interval '20 years' WHERE next_refresh IS NOT NULL")
	wantValue(t, db, "SELECT state, detail FROM mqtd.tables WHERE name = 'bottom'", "late|its scheduled refresh is overdue")

	d := startSidecar(t, db)
	db.WaitEqual(t, "top", grandTotal)
	db.Exec(t, "INSERT INTO sales VALUES (4, 40)")
	db.WaitEqual(t, "top", grandTotal)
	// While idle, the tables beneath count as current too, so the next change does not make the top one late.
	waitForTurns(t, db, "middle", 3)
	wantValue(t, db, "SELECT count(*) FROM mqtd.refreshes", "9")
	d.waitFor(t, "/metrics", http.StatusOK, `mqtd_target_lag_seconds{table="top"} 0.3`)
	d.waitFor(t, "/metrics", http.StatusOK, `mqtd_lag_seconds{table="top"} 0`+"\n")
	d.waitFor(t, "/metrics", http.StatusOK, `mqtd_refreshes_total{method="incremental",table="middle"} 2`)

	_, metrics := d.get(t, "/metrics")
	rules, err := os.ReadFile(filepath.Join(pgtest.Root(t), "examples", "alerts.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range regexp.MustCompile(`mqtd_\w+`).FindAllString(string(rules), -1) {
		if name != "mqtd_wal_held_bytes" { // That takes a replication slot.
			wantText(t, metrics, "\n"+name)
		}
	}
}

func TestLagAsAnOption(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, daemonSales)
	const timing = "SELECT schedule, target_lag FROM mqtd.tables"
	writeDaemonConfig(t, db, "tables: [{name: totals, query: '"+daemonTotals+"', lag: 90 minutes}]")
	db.Mqtd(t, "apply")
	wantValue(t, db, timing, "|01:30:00")
	wantText(t, db.Mqtd(t, "show", "table", "totals"), "lag: 1h30m0s")
	wantText(t, db.Mqtd(t, "alter", "table", "totals", "--lag", "1.5s"), "Altered totals: lag.")
	wantValue(t, db, timing, "|00:00:01.5")
	wantRefusal(t, db, "at least 100ms", "alter", "table", "totals", "--lag", "5ms")
	wantRefusal(t, db, "none of the others", "alter", "table", "totals", "--lag", "5s", "--schedule", "every 5s")
	wantRefusal(t, db, "--lag 2s", "alter", "table", "totals", "--schedule", "lag 1 fortnight")
	db.Mqtd(t, "alter", "table", "totals", "--schedule", "every 5s")
	db.Mqtd(t, "alter", "table", "totals", "--lag", "none")
	wantValue(t, db, timing, "every 5s|")
}

func TestReportsTellMethodAndSize(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	arms := []string{"(WITH RECURSIVE r (n) AS (SELECT account FROM ledger UNION SELECT n / 2 FROM r) SELECT n::bigint FROM r)"}
	for _, key := range []string{"account", "amount", "id"} {
		for _, aggregate := range []string{"sum", "count", "avg"} {
			arms = append(arms, "SELECT "+aggregate+"(amount)::bigint FROM ledger GROUP BY "+key)
		}
	}
	db.Mqtd(t, "create", "table", "many", "--as", strings.Join(arms, " UNION ALL "))
	db.Exec(t, "INSERT INTO ledger (account, amount) VALUES (1, 1)")
	wantValue(t, db, `
		SELECT method, reason LIKE 'recomputed whole: recursion%', table_bytes = pg_total_relation_size('many'), state_bytes > 0, log_bytes > 0
		FROM mqtd.tables`, "mixed|t|t|t|t")
	summary, rest, _ := strings.Cut(db.Mqtd(t, "explain", "table", "many"), "\n\n")
	wantText(t, summary, "many is pending", "recursion")
	wantText(t, rest, "avg(amount) by id over ledger\n", "Scan")
	if lines := strings.Count(summary, "\n"); lines > 24 {
		t.Errorf("the summary has %d lines:\n%s", lines, summary)
	}
}

// BenchmarkLag keeps a stack of three within 2 s under steady writes, and then idle. The lag is the age of the oldest
// committed write that the top table lacks. An operation is one write, and there are 20 in a second:
//
//	go test ./e2e -run '^$' -bench Lag -benchtime 10m -timeout 15m
func BenchmarkLag(b *testing.B) {
	lag := []string{"--lag", "2s"}
	db := newStack(b, lag, lag, lag)
	d := startSidecar(b, db)
	conn, tick := db.Connect(b), time.Tick(50*time.Millisecond)
	var written []time.Time
	var worst time.Duration
	late := 0
	for b.Loop() {
		<-tick
		if _, err := conn.Exec(b.Context(), "INSERT INTO sales VALUES ($1, 1)", len(written)%100); err != nil {
			b.Fatal(err)
		}
		written = append(written, time.Now())
		var seen int
		var isLate bool
		if err := conn.QueryRow(b.Context(), "SELECT grand::int - 30, (SELECT state = 'late' FROM mqtd.tables WHERE name = 'top') FROM top").Scan(&seen, &isLate); err != nil {
			b.Fatal(err)
		}
		if seen < len(written) {
			worst = max(worst, time.Since(written[seen]))
		}
		if isLate {
			late++
		}
	}
	refreshes := func() (total float64) {
		for series, count := range scrapeSidecar(b, d) {
			if strings.HasPrefix(series, "mqtd_refreshes_total") {
				total += count
			}
		}
		return total
	}
	db.WaitEqual(b, "top", grandTotal)
	waitForTurns(b, db, "top", 1)
	busy := refreshes()
	waitForTurns(b, db, "top", 5)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(worst.Seconds(), "worst-lag-s")
	b.ReportMetric(float64(late), "late-samples")
	b.ReportMetric(busy/b.Elapsed().Seconds(), "refreshes/s")
	b.ReportMetric(refreshes()-busy, "idle-refreshes")
}
