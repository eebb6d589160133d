package e2e

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestHistoryGoesOnlyByForce(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t).Warm(t), "CREATE TABLE hits (day int); INSERT INTO hits VALUES (1), (2), (3); CREATE TABLE numbers (n int)")
	s.Mqtd(t, "create", "table", "daily", "--inserts-only", "--as", "SELECT day, count(*) FROM hits GROUP BY day")
	s.Mqtd(t, "create", "table", "days", "--as", "SELECT count(*) FROM hits")
	s.Mqtd(t, "create", "table", "snapshots", "--method", "append", "--as", "TABLE days")
	s.Mqtd(t, "create", "inlet", "raw", "--columns", "line text")
	s.Mqtd(t, "create", "table", "lines", "--as", "SELECT count(*) FROM raw")
	s.Mqtd(t, "create", "feed", "parse", "--to", "numbers", "--on-error", "keep", "--as", "SELECT line::int AS n FROM raw")
	s.Exec(t, "DELETE FROM hits WHERE day < 3; INSERT INTO hits VALUES (4); INSERT INTO raw VALUES ('1'), ('x')")
	for _, args := range [][]string{
		{"refresh", "table", "daily", "--where", "day >= 1"},
		{"refresh", "table", "daily", "--complete"},
		{"alter", "table", "daily", "--inserts-only=false"},
		{"drop", "table", "daily"},
		{"drop", "table", "snapshots"},
		{"drop", "table", "days", "--cascade"},
		{"drop", "feed", "parse"},
		{"uninstall"},
	} {
		s.refused(t, args, "--force")
	}
	s.expect(t, "SELECT count(*) FROM mqtd.kept_rows", "1")
	s.Mqtd(t, "create", "table", "versions", "--inserts-only", "--as", "SELECT count(*) FROM days")
	s.refused(t, []string{"alter", "table", "days", "--refresh", "commit"}, "all the history of versions", "--force")

	s.Mqtd(t, "drop", "feed", "parse", "--force")
	s.Exec(t, "INSERT INTO raw VALUES ('3'); INSERT INTO hits VALUES (5); DELETE FROM hits")
	s.Mqtd(t, "uninstall")
	s.expect(t, "SELECT (TABLE lines), (SELECT sum(count) FROM daily), (TABLE snapshots)", "3|5|3")
}

func TestInletKeepsRowsForABrokenFeed(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE TABLE lines (line text)")
	feed := []string{"create", "feed", "copying", "--to", "lines", "--as", "TABLE raw", "--backfill"}
	s.Mqtd(t, "create", "inlet", "raw", "--columns", "line text")
	s.Mqtd(t, feed...)
	s.Exec(t, "INSERT INTO raw VALUES ('before'); DROP TABLE lines CASCADE; CREATE TABLE lines (line text); INSERT INTO raw VALUES ('during')")
	s.Mqtd(t, "drop", "feed", "copying")
	s.Mqtd(t, feed...)
	s.Exec(t, "INSERT INTO raw VALUES ('after')")
	s.expect(t, "SELECT (TABLE raw), string_agg(line, ',' ORDER BY line) FROM lines", "during|after,during")
}

func TestHistoryThatWouldNotRestoreIsRefused(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE DOMAIN code AS text NOT NULL; CREATE TABLE stores (id int, code code); CREATE TABLE sales (id int)")
	const joined = " FROM sales LEFT JOIN stores USING (id)"
	s.refused(t, []string{"create", "table", "log", "--method", "append", "--as", "SELECT code" + joined}, "backup", "code::text")
	s.Mqtd(t, "create", "table", "log", "--method", "append", "--as", "SELECT code::text"+joined)
	s.Mqtd(t, "create", "table", "codes", "--method", "append", "--as", "SELECT code FROM stores")
	shopMentions(t, fmt.Sprint(s.Try("SELECT mqtd.create_table('old', 'SELECT id, code"+joined+"', freeze => 'id < 5')")), "backup", "code::text")
}

// A row that moves to another partition is no new row. An update that a trigger skips, then a delete and an insert, look much like one.
func TestSkippedUpdateIsNoMove(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t).Warm(t), `
		CREATE TABLE hits (day int) PARTITION BY LIST (day);
		CREATE TABLE early PARTITION OF hits FOR VALUES IN (1); CREATE TABLE late PARTITION OF hits DEFAULT;
		CREATE TRIGGER zz_skip BEFORE UPDATE ON hits FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
		CREATE TABLE copies (day int);
		CREATE FUNCTION cleared() RETURNS int LANGUAGE plpgsql AS 'BEGIN UPDATE hits SET day = day; DELETE FROM hits; RETURN 1; END';
		CREATE FUNCTION cleared_in_sql() RETURNS int LANGUAGE sql AS 'UPDATE hits SET day = day; DELETE FROM hits; SELECT 1'`)
	s.Mqtd(t, "create", "table", "total", "--inserts-only", "--as", "SELECT count(*) FROM hits")
	s.Mqtd(t, "create", "feed", "copying", "--to", "copies", "--as", "TABLE hits")
	for i, oneInsert := range []string{
		"INSERT INTO hits VALUES (1)",
		"UPDATE hits SET day = day; DELETE FROM hits; INSERT INTO hits VALUES (2)",
		"DO $$ BEGIN PERFORM cleared(); INSERT INTO hits VALUES (1); END $$",
		"INSERT INTO hits VALUES (cleared())",
		"INSERT INTO hits VALUES (cleared_in_sql())",
		"UPDATE hits SET day = 2; INSERT INTO hits VALUES (1)",
		"DO $$ BEGIN UPDATE hits SET day = 3 - day; INSERT INTO hits VALUES (1); END $$",
		`WITH same AS (UPDATE hits SET day = day WHERE day = 1 RETURNING 1), gone AS (DELETE FROM hits WHERE day = 1 AND NOT EXISTS (TABLE same) RETURNING 1)
		 INSERT INTO hits SELECT 1 FROM gone HAVING count(*) > 0`,
	} {
		t.Log(oneInsert)
		s.Exec(t, oneInsert)
		want := strconv.Itoa(i + 1)
		s.expect(t, "SELECT mqtd.refresh('total'); SELECT (TABLE total), count(*) FROM copies", want+"|"+want)
	}
}

func TestHalfAMoveHidesNoInsert(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), `
		CREATE TABLE hits (id int, day int) PARTITION BY LIST (day);
		CREATE TABLE early PARTITION OF hits FOR VALUES IN (1); CREATE TABLE late PARTITION OF hits DEFAULT;
		CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TRIGGER a_skip BEFORE INSERT ON hits FOR EACH ROW WHEN (NEW.day = 9) EXECUTE FUNCTION skip();
		INSERT INTO hits SELECT n, 1 FROM generate_series(1, 4) AS n;
		CREATE TABLE copies (LIKE hits)`)
	s.Mqtd(t, "create", "table", "total", "--inserts-only", "--as", "SELECT count(*) FROM hits")
	s.Mqtd(t, "create", "feed", "copying", "--to", "copies", "--as", "TABLE hits")
	for i, oneInsert := range []string{
		"WITH moved AS (UPDATE hits SET day = 9 WHERE id = 1 RETURNING 1) INSERT INTO hits SELECT 10, 1 FROM moved HAVING count(*) >= 0",
		"WITH moved AS (UPDATE hits SET day = 2 WHERE id = 2 RETURNING 1) INSERT INTO hits SELECT 11, 1 FROM moved",
		`WITH moved AS (UPDATE hits SET day = 9 WHERE id = 3 RETURNING 1), stayed AS (UPDATE hits SET day = 1 WHERE id = 4 AND NOT EXISTS (TABLE moved) RETURNING 1)
		 INSERT INTO hits SELECT 12, 1 FROM stayed`,
	} {
		s.Exec(t, oneInsert)
		s.expect(t, "SELECT mqtd.refresh('total'); SELECT (TABLE total) - 4, count(*), max(id) FROM copies", fmt.Sprintf("%d|%[1]d|%d", i+1, i+10))
	}
}

func TestSettingsOpenNoGuard(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), `
		CREATE TABLE hits (day int) PARTITION BY LIST (day); CREATE TABLE all_hits PARTITION OF hits DEFAULT; INSERT INTO hits VALUES (1), (2);
		CREATE FUNCTION resets() RETURNS int LANGUAGE plpgsql AS 'BEGIN RESET ALL; RETURN 1; END'`)
	s.Mqtd(t, "create", "table", "later", "--inserts-only", "--as", "SELECT count(*) FROM hits")
	s.Mqtd(t, "create", "table", "at_once", "--inserts-only", "--refresh", "immediate", "--as", "SELECT count(*) FROM hits")
	name, loader := s.role(t, "loader")
	s.Exec(t, "DELETE FROM hits; GRANT ALL ON hits, later, at_once TO "+name+"; GRANT USAGE ON SCHEMA mqtd TO "+name+"; GRANT EXECUTE ON FUNCTION mqtd.refresh TO "+name)
	const settings = `
		SELECT set_config('mqtd.' || name, value, false)
		FROM (VALUES ('force', 'on'), ('writing', '1'), ('writing_1', 'yes'), ('writing_1_0', 'yes'), ('moving_1', 'moved'), ('m2', '...')) AS _ (name, value);`
	for _, statement := range []string{"SELECT mqtd.refresh('later', 'complete')", "SELECT mqtd.refresh('at_once', 'complete')", "DELETE FROM later", "TRUNCATE at_once"} {
		if loader.Try(settings+statement) == nil {
			t.Errorf("%s was allowed", statement)
		}
	}
	s.Exec(t, "SELECT mqtd.create_table('bare', 'SELECT 1', method => 'append'); GRANT ALL ON bare TO "+name)
	s.AsRole(pgtemp.Superuser).Exec(t, "GRANT pg_read_all_data TO "+name)
	const forged = "SELECT set_config(format('mqtd.writing_%s_%s', id, last_value), 'yes', true) FROM mqtd_internal.mqts, mqtd_internal.secret;"
	for _, statement := range []string{"DELETE FROM later", "TRUNCATE at_once", "UPDATE at_once SET count = 0", "DELETE FROM bare"} {
		shopMentions(t, fmt.Sprint(loader.Try(forged+statement)), "holds history")
	}
	loader.Exec(t, settings+"INSERT INTO hits VALUES (1); INSERT INTO hits VALUES (resets()); RESET ALL; INSERT INTO hits VALUES (1)")
	loader.expect(t, "SELECT name FROM pg_settings WHERE name LIKE 'mqtd%'", "")
	loader.expect(t, "SELECT mqtd.refresh('later'); SELECT (TABLE later), (TABLE at_once)", "5|5")
}

func TestInletKeepsTheRowsOfABrokenTable(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, "CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 * 2")
	db.Mqtd(t, "create", "inlet", "raw", "--columns", "n int")
	db.Mqtd(t, "create", "table", "total", "--as", "SELECT sum(twice(n)) FROM raw")
	db.Mqtd(t, "create", "table", "dropped", "--as", "SELECT count(*) FROM raw")
	db.Exec(t, "DROP TABLE dropped CASCADE; INSERT INTO raw VALUES (1)")
	wantValue(t, db, "SELECT count(*) FROM raw", "0")

	db.Exec(t, "DROP FUNCTION twice CASCADE; INSERT INTO raw VALUES (10), (100)")
	wantValue(t, db, "SELECT sum(n) FROM raw", "110")
	wantText(t, db.Run(t, "refresh", "table", "total").Stderr, "--force")
	db.Mqtd(t, "alter", "table", "total", "--force", "--as", "SELECT sum(n * 2) FROM raw")
	db.Exec(t, "DELETE FROM raw; INSERT INTO raw VALUES (1000)")
	db.Mqtd(t, "refresh", "table", "total")
	wantValue(t, db, "SELECT sum, (SELECT count(*) FROM raw) FROM total", "2220|0")
}

func TestChangedRowKeepsTheRowsThatReferToIt(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const query = "SELECT store, name, upper(name) AS code, max(amount) FROM sales GROUP BY store, name"
	db.Exec(t, "CREATE TABLE sales AS SELECT 1 AS store, 'north' AS name, 5 AS amount")
	for table, column := range map[string]string{"by_store": "store", "by_code": "code"} {
		db.Mqtd(t, "create", "table", table, "--as", query)
		db.Exec(t, fmt.Sprintf(`
			CREATE UNIQUE INDEX ON %s (%s);
			CREATE TABLE %[1]s_notes AS SELECT %[2]s FROM %[1]s;
			ALTER TABLE %[1]s_notes ADD FOREIGN KEY (%[2]s) REFERENCES %[1]s (%[2]s) ON DELETE CASCADE`, table, column))
		for _, method := range []string{"incremental", "complete"} {
			db.Exec(t, "UPDATE sales SET amount = amount + 1")
			db.Exec(t, "SELECT mqtd.refresh('"+table+"', '"+method+"')")
			db.AssertEqual(t, table, query)
			wantValue(t, db, "SELECT count(*) FROM "+table+"_notes", "1")
		}
	}

	// With no foreign key, an index on a part of the key still lets the row be updated.
	db.Exec(t, "DROP TABLE by_store_notes; UPDATE sales SET amount = 20")
	db.Exec(t, "SELECT mqtd.refresh('by_store')")
	wantValue(t, db, "SELECT updated, deleted FROM mqtd.refreshes WHERE name = 'by_store' ORDER BY started_at DESC LIMIT 1", "1|0")
}
