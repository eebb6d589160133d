package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

// lastRun is what a table's last refresh wrote, and whether it added sums in place.
func lastRun(name string) string {
	return `SELECT method, updated, deleted, inserted, steps @? '$[*] ? (@.step starts with "Sum up")'
		FROM mqtd.refreshes WHERE name = '` + name + `' ORDER BY started_at DESC LIMIT 1`
}

func TestSumsAreAddedInPlace(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `
		CREATE TABLE stores AS SELECT n AS id, 'region ' || n AS region FROM generate_series(1, 200) AS n;
		ALTER TABLE stores ADD PRIMARY KEY (id);
		CREATE TABLE sales AS SELECT n % 100 + 1 AS store, 1.5 AS amount, 1 AS parts FROM generate_series(1, 300) AS n;
		ANALYZE stores, sales`)
	queries := map[string]string{
		"by_store":  "SELECT store, sum(amount * parts) AS total, count(*) AS n FROM sales GROUP BY store",
		"by_region": "SELECT region, sum(amount / parts) AS total, count(*) AS n FROM sales LEFT JOIN stores ON id = store GROUP BY region",
	}
	for name, query := range queries {
		db.Mqtd(t, "create", "table", name, "--method", "incremental", "--as", query)
	}
	for _, step := range []struct{ change, want string }{
		{"UPDATE sales SET amount = 2.25 WHERE store <= 60", "incremental|60|0|0|t"},
		{"UPDATE sales SET store = 101 WHERE store = 1; INSERT INTO sales VALUES (2, NULL, 1), (NULL, 3, 1)", "incremental|1|1|2|t"},
		{"INSERT INTO sales VALUES (NULL, 'NaN', 1), (3, 'NaN', 1)", "incremental|2|0|0|t"},
		// A group that loses a NaN is read again, which must be under the snapshot of the changes.
		{"DELETE FROM sales WHERE amount = 'NaN'; INSERT INTO sales VALUES (4, 1, 1)", "incremental|3|0|0|f"},
		{"INSERT INTO sales VALUES (102, 1, 1); DELETE FROM sales WHERE store = 102", "incremental|0|0|0|t"},
	} {
		db.Exec(t, step.change)
		for name, query := range queries {
			db.Exec(t, "SELECT mqtd.refresh('"+name+"')")
			db.AssertExact(t, name, query)
			wantValue(t, db, lastRun(name), step.want)
		}
	}
}

func TestSumsThatCannotBeAddedInPlace(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const query = "SELECT store, sum(amount / parts) AS total FROM sales GROUP BY store"
	db.Exec(t, "CREATE TABLE sales (store int, amount int, parts int); INSERT INTO sales VALUES (1, 1, 1), (2, 2, 1)")
	db.Mqtd(t, "create", "table", "totals", "--method", "incremental", "--as", query)
	for _, step := range []struct{ change, want string }{
		{"CREATE UNIQUE INDEX ON totals (total); UPDATE sales SET amount = 3 - amount", "incremental|0|2|2|f"},
		// These can. The first is netted, as the query divides, and the second leaves the table's row as it was.
		{"DROP INDEX totals_total_idx; INSERT INTO sales VALUES (1, 8, 0); UPDATE sales SET parts = 2 WHERE parts = 0", "incremental|1|0|0|t"},
		{"INSERT INTO sales VALUES (1, 0, 1)", "incremental|0|0|0|t"},
	} {
		db.Exec(t, step.change)
		db.Exec(t, "SELECT mqtd.refresh('totals')")
		db.AssertEqual(t, "totals", query)
		wantValue(t, db, lastRun("totals"), step.want)
	}
}

func TestRanksAreUpdatedByAKeyThatFollowsFromAJoin(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const query = `SELECT author, rank() OVER (PARTITION BY country ORDER BY sum(likes) DESC)
		FROM posts JOIN members ON id = author GROUP BY author, country`
	db.Exec(t, `
		CREATE TABLE members (id int PRIMARY KEY, country int); INSERT INTO members SELECT n, n % 2 FROM generate_series(1, 10) AS n;
		CREATE TABLE posts AS SELECT id AS author, id AS likes FROM members`)
	db.Mqtd(t, "create", "table", "ranks", "--method", "incremental", "--as", query)
	db.Exec(t, "INSERT INTO posts VALUES (1, 100)")
	db.Exec(t, "SELECT mqtd.refresh('ranks')")
	db.AssertEqual(t, "ranks", query)
	wantValue(t, db, lastRun("ranks"), "incremental|5|0|0|f")

	// The key is only likely, so the rows must stay right without it.
	db.Exec(t, "ALTER TABLE members DROP CONSTRAINT members_pkey; INSERT INTO members VALUES (1, 0), (2, 1)")
	for range 2 {
		db.Exec(t, "UPDATE posts SET likes = likes * 50 WHERE author = 2")
		db.Exec(t, "SELECT mqtd.refresh('ranks')")
		db.AssertEqual(t, "ranks", query)
	}
}

// The flag seems to be a constant, and so the day a key, but the join pads it with NULL.
func TestLoadDoesNotGoByALikelyKey(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `
		CREATE TABLE members (id int PRIMARY KEY);
		CREATE TABLE posts (author int, day date);
		CREATE TABLE old (day date, count bigint); INSERT INTO old VALUES ('2001-01-01', 1), ('2001-01-01', 2)`)
	db.Mqtd(t, "create", "table", "daily", "--freeze", "day < '2002-01-01'", "--as",
		"SELECT day, count(*) FROM posts LEFT JOIN (SELECT id, true AS is_member FROM members) AS known ON id = author GROUP BY day, is_member")
	db.Mqtd(t, "load", "table", "daily", "--from", "old")
	db.AssertEqual(t, "daily", "TABLE old")
}
