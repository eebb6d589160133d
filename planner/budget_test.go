package planner_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/plannertest"
	"github.com/mqtd/mqtd/planner"
)

// Store 1 has all 30,000 sales but ten.
const skewed = `
	CREATE TABLE stores AS SELECT n AS id, 'store ' || n AS name FROM generate_series(1, 2) AS n;
	CREATE TABLE sales AS SELECT n AS id, 1 + (n <= 10)::int AS store, n % 7 AS amount, timestamptz '2020-02-01 00:00Z' - n * interval '1 minute' AS at
	FROM generate_series(1, 30000) AS n;
	CREATE INDEX ON sales (store);
	CREATE INDEX ON sales (at);
	ANALYZE stores, sales`

func openSkewed(t *testing.T) *pgx.Conn {
	t.Helper()
	test := plannertest.NewDB(t)
	test.Exec(t, skewed)
	return test.Connect(t)
}

func TestAMergeKeepsToItsBudget(t *testing.T) {
	const (
		join   = "SELECT name, amount FROM sales JOIN stores ON stores.id = store"
		rollup = "SELECT name, sum(amount * length(name)) FROM sales JOIN stores ON stores.id = store GROUP BY name"
		rename = "UPDATE stores SET name = upper(name) WHERE id = "
	)
	conn := openSkewed(t)
	for name, c := range map[string]struct {
		query, change string
		budget        planner.Budget
		// unit is the limit that a change to store 1 outruns, if any. One to store 2 keeps to all but a deadline.
		unit string
	}{
		"fan-out in rows":          {join, rename, planner.Budget{Rows: "1000"}, "rows"},
		"fan-out in bytes":         {join, rename, planner.Budget{Bytes: "100000"}, "bytes"},
		"fan-out is not held":      {rollup, rename, planner.Budget{Rows: "100", Bytes: "10000"}, ""},
		"fan-out is work":          {rollup, rename, planner.Budget{Reads: "1000"}, "rows read"},
		"a backlog is work":        {"SELECT sum(amount) FROM sales WHERE id > 0", "UPDATE sales SET amount = 9 WHERE store = ", planner.Budget{Reads: "1000"}, "rows read"},
		"deadline":                 {rollup, rename, planner.Budget{Deadline: "now()"}, "time"},
		"matches of a semi join":   {"SELECT amount FROM sales WHERE EXISTS (SELECT FROM stores WHERE stores.id = store AND name ~ '^s')", rename, planner.Budget{Reads: "1000"}, "rows read"},
		"results of a subquery":    {"SELECT name, amount FROM stores, LATERAL (SELECT amount FROM sales WHERE store = stores.id AND id > stores.id LIMIT 5000) AS few", rename, planner.Budget{Reads: "1000"}, "rows read"},
		"the rest of a window":     {"SELECT id, rank() OVER (PARTITION BY store ORDER BY id) FROM sales", "DELETE FROM sales WHERE id IN (1, 11) AND store = ", planner.Budget{Reads: "1000"}, "rows read"},
		"spares that run out":      {"SELECT store, min(id) FROM sales GROUP BY store", "DELETE FROM sales WHERE id < 100 AND store = ", planner.Budget{Reads: "1000"}, "rows read"},
		"the rows of touched keys": {"SELECT store, string_agg(amount::text, '' ORDER BY amount) FROM sales GROUP BY store", "DELETE FROM sales WHERE id IN (1, 11) AND store = ", planner.Budget{Reads: "1000"}, "rows read"},
	} {
		t.Run(name, func(t *testing.T) {
			session := plannertest.Begin(t, conn)
			table := session.Create(t, c.query)
			for store, unit := range []string{c.unit, ""} {
				if c.unit == "time" {
					unit = c.unit
				}
				session.Exec(t, c.change+strconv.Itoa(store+1))
				err := table.Merge(t, c.budget)
				if unit == "" && err != nil || unit != "" && (pg.Code(err) != planner.OverBudget || !strings.HasSuffix(pg.Message(err), "budget of "+unit)) {
					t.Fatalf("store %d: got %v, want the limit %q", store+1, err, unit)
				} else if err != nil {
					table.Rebuild(t)
				}
				table.AssertRight(t)
			}
		})
	}
}

func TestRowsThatGrowAreCountedAsTheyCome(t *testing.T) {
	columns := func(value string) (list string) {
		for i := range 40 {
			list += ", " + value + " + " + strconv.Itoa(i) + " AS c" + strconv.Itoa(i)
		}
		return list
	}
	conn := openSkewed(t)
	for name, c := range map[string]struct{ query, step string }{
		"in the result":    {"SELECT id" + columns("amount::bigint") + " FROM sales", "Find the rows"},
		"above totals":     {"SELECT id" + columns("sum(amount)") + " FROM sales GROUP BY id", "Find the rows"},
		"beneath a window": {"SELECT *, lag(c0) OVER (ORDER BY id) FROM (SELECT id" + columns("amount::bigint") + " FROM sales) AS wide", "Net the changes"},
		"in one number":    {"SELECT *, lag(id) OVER (ORDER BY id) FROM (SELECT id, (10::numeric ^ 600) / 7 + amount AS long FROM sales) AS wide", "Net the changes"},
	} {
		t.Run(name, func(t *testing.T) {
			session := plannertest.Begin(t, conn)
			session.Exec(t, "ALTER TABLE sales ADD PRIMARY KEY (id)")
			table := session.Create(t, c.query)
			session.Exec(t, "INSERT INTO sales SELECT id + 30000, store, amount, at FROM sales")
			if err := table.Merge(t, planner.Budget{Bytes: "6000000"}); pg.Code(err) != planner.OverBudget || !strings.Contains(pg.Message(err), c.step) {
				t.Errorf("got %v, want the step %q to outrun the budget", err, c.step)
			}
		})
	}
}

func TestARebuildSkipsTheDifferenceThatNoOneReads(t *testing.T) {
	const watcher = `
		CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TRIGGER watch AFTER DELETE ON result_1 REFERENCING OLD TABLE AS gone EXECUTE FUNCTION watch();`
	conn := openSkewed(t)
	for name, c := range map[string]struct {
		change  string
		deleted int
	}{
		"most change":               {"UPDATE sales SET amount = 9 WHERE id > 3000", 30000},
		"most change, and are read": {watcher + "UPDATE sales SET amount = 9 WHERE id > 3000", 27000},
		"few change":                {"UPDATE sales SET amount = 9 WHERE id <= 300", 300},
	} {
		t.Run(name, func(t *testing.T) {
			session := plannertest.Begin(t, conn)
			table := session.Create(t, "SELECT id, amount FROM sales")
			session.Exec(t, c.change)
			if deleted := table.Rebuild(t); deleted != c.deleted {
				t.Errorf("%d rows were deleted, not %d", deleted, c.deleted)
			}
			table.AssertRight(t)
		})
	}
}

func TestOnlyRowsThatCrossABoundAreRead(t *testing.T) {
	const returned = "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int FROM pg_class WHERE relname ~ '^sales'"
	conn := openSkewed(t)
	for name, query := range map[string]string{
		"several filters": `
			SELECT store, count(*) FILTER (WHERE at > now() - interval '1 day') AS a, count(*) FILTER (WHERE at > now() - interval '2 days') AS b,
			  count(*) FILTER (WHERE at > now() - interval '3 days') AS c
			FROM sales GROUP BY store`,
		"under OR":    "SELECT id FROM sales WHERE amount = 0 OR at + interval '1 day' > now()",
		"under CASE":  "SELECT id, CASE WHEN amount > 0 AND now() - at < interval '1 day' THEN 'new' END FROM sales",
		"a truncated": "SELECT id FROM sales WHERE date_trunc('minute', at) > now() - interval '1 day'",
		"a cast":      "SELECT id FROM sales WHERE at::timestamp > now() - interval '1 day'",
	} {
		t.Run(name, func(t *testing.T) {
			session := plannertest.Begin(t, conn)
			session.Exec(t, "SET LOCAL TimeZone = 'UTC'")
			session.SetClock(t, "2020-02-01 00:00")
			table := session.Create(t, query)
			session.SetClock(t, "2020-02-01 00:10")
			before := session.Number(t, returned)
			table.MergeClock(t)
			if read := session.Number(t, returned) - before; read < 10 || read > 100 {
				t.Errorf("it read %d rows, where about 10 crossed each bound", read)
			}
			table.AssertRight(t)
		})
	}
}
