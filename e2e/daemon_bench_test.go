package e2e

import (
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mqtd/mqtd/internal/pgtest"
)

var daemonTables = flag.Int("daemon-tables", 500, "how many tables BenchmarkDaemonSchedules keeps")

// BenchmarkDaemonSchedules has one daemon keep many tables on "every 5s", a tenth of them busy.
// An operation is one period:
//
//	go test ./e2e -run '^$' -bench DaemonSchedules -benchtime 12x -timeout 30m
func BenchmarkDaemonSchedules(b *testing.B) {
	const period, writesPerPeriod = 5 * time.Second, 10
	db := pgtest.New(b)
	query := func(i int) string { return strings.Replace(daemonTotals, "sales", "sales_"+strconv.Itoa(i), 1) }
	var writes strings.Builder
	for i := range *daemonTables {
		db.Exec(b, fmt.Sprintf("CREATE TABLE sales_%d AS SELECT n %% 50 AS store, n AS amount FROM generate_series(1, 1000) AS n", i))
		createScheduled(b, db, "totals_"+strconv.Itoa(i), query(i), "every 5s")
		if i%10 == 0 {
			fmt.Fprintf(&writes, "INSERT INTO sales_%d SELECT n, n FROM generate_series(1, 10) AS n;", i)
		}
	}
	d := startSidecar(b, db)
	db.WaitUntil(b, "SELECT bool_and(coalesce(next_refresh > now(), false)) FROM mqtd_internal.states")
	writer, began := db.Connect(b), db.Value(b, "SELECT now()")
	before, resident := scrapeSidecar(b, d), 0.0
	tick := time.Tick(period / writesPerPeriod)
	for b.Loop() {
		for range writesPerPeriod {
			if _, err := writer.Exec(b.Context(), writes.String()); err != nil {
				b.Fatal(err)
			}
			<-tick
		}
		resident = max(resident, scrapeSidecar(b, d)["process_resident_memory_bytes"])
	}

	after := scrapeSidecar(b, d)
	rise := func(series string) float64 { return after[series] - before[series] }
	turns := rise("mqtd_schedule_lateness_seconds_count")
	latest, _ := strconv.ParseFloat(db.Value(b, `
		SELECT extract(epoch FROM max(finished_at - date_bin('5s', started_at, 'epoch'))) FROM mqtd.refreshes WHERE started_at > '`+began+"'"), 64)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(turns/float64(b.N), "turns/period")
	b.ReportMetric(1000*rise("mqtd_schedule_lateness_seconds_sum")/turns, "mean-late-ms")
	b.ReportMetric(1000*latest, "last-done-ms")
	b.ReportMetric(turns-rise(`mqtd_schedule_lateness_seconds_bucket{le="5"}`), "missed-turns")
	b.ReportMetric(resident/1e6, "resident-MB")
	b.ReportMetric(1000*rise("process_cpu_seconds_total")/float64(b.N), "cpu-ms/period")
	for i := 0; i < *daemonTables; i += 10 {
		db.WaitEqual(b, "totals_"+strconv.Itoa(i), query(i))
	}
}

func scrapeSidecar(t testing.TB, s sidecar) map[string]float64 {
	t.Helper()
	_, text := s.get(t, "/metrics")
	values := map[string]float64{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) == 2 {
			values[fields[0]], _ = strconv.ParseFloat(fields[1], 64) // Prometheus wrote it.
		}
	}
	return values
}
