package e2e

import (
	"flag"
	"fmt"
	"strconv"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

var (
	frozenMonths = flag.Int("frozen-months", 12, "how many months of history BenchmarkFrozenHistory starts with")
	frozenStores = flag.Int("frozen-stores", 200, "how many rows each day of that history has")
)

// BenchmarkFrozenHistory keeps daily totals over a join, with one month of raw rows, while the frozen history
// grows tenfold. An operation is a refresh that merges 100 new rows, and moves the horizon on by a second:
//
//	go test ./e2e -run '^$' -bench FrozenHistory -benchtime 200x -timeout 30m
func BenchmarkFrozenHistory(b *testing.B) {
	const query = "SELECT at::date AS day, name, sum(amount) AS total, count(*) AS sales FROM sales JOIN stores ON id = store GROUP BY 1, 2"
	db := pgtest.New(b)
	db.Exec(b, fmt.Sprintf(`
		CREATE TABLE stores AS SELECT id, 'store ' || id AS name FROM generate_series(1, %d) AS id;
		ALTER TABLE stores ADD PRIMARY KEY (id);
		CREATE TABLE sales (at timestamp, store int, amount int) PARTITION BY RANGE (at)`, *frozenStores))
	db.Mqtd(b, "create", "table", "daily", "--as", query, "--freeze", "day < localtimestamp - interval '1000 years'")
	month := 0
	for _, history := range []int{*frozenMonths, 10 * *frozenMonths} {
		for month <= history {
			month++
			db.Exec(b, ledgerMonth(month)+setBound("daily", firstOf(month)+"::timestamp")+"SELECT mqtd.refresh('daily')")
			db.Exec(b, fmt.Sprintf("DROP TABLE IF EXISTS sales_%d; SELECT mqtd.refresh('daily')", month-1))
			db.Exec(b, "VACUUM")
		}
		db.Exec(b, "ANALYZE")
		b.Run(strconv.Itoa(history)+" months", func(b *testing.B) {
			connection := db.Connect(b)
			run := func(sql string) {
				if _, err := connection.Exec(b.Context(), sql); err != nil {
					b.Fatal(err)
				}
			}
			for second := 1; b.Loop(); second++ {
				b.StopTimer()
				run(setBound("daily", fmt.Sprintf("%s::timestamp + interval '%d seconds'", firstOf(month), second)) + fmt.Sprintf(
					"INSERT INTO sales SELECT %s::date + 1 + n %% 20, 1 + n %% %d, n FROM generate_series(1, 100) AS n", firstOf(month), *frozenStores))
				b.StartTimer()
				run("SELECT mqtd.refresh('daily')")
			}
			for unit, query := range map[string]string{
				"frozen-rows": "SELECT count(*) FROM daily WHERE day <= " + firstOf(month),
				"state-rows":  "SELECT count(*) FROM mqtd_internal." + db.Prefix(b, "daily") + "totals_state",
				"state-kB":    "SELECT state_bytes / 1000 FROM mqtd.tables",
			} {
				value, err := strconv.ParseFloat(db.Value(b, query), 64)
				if err != nil {
					b.Fatal(err)
				}
				b.ReportMetric(value, unit)
			}
		})
	}
}
