package e2e

import (
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestRefreshWithinAWrite(t *testing.T) {
	t.Parallel()
	const write = `WITH sold AS (INSERT INTO sales (store, amount) SELECT max(id), 10 FROM stores RETURNING 1)
		SELECT mqtd.refresh('regions_deferred'), mqtd.refresh('regions_realtime'), mqtd.refresh('regions_immediate'), mqtd.refresh('regions_commit')
		FROM (SELECT count(*) FROM sold) AS n`
	s := shopOpen(t, pgtest.New(t).Warm(t), shopSchema)
	s.createEach(t, "regions", shopRegions, casefile.AllModes...)
	s.Exec(t, `
		CREATE PROCEDURE sell() LANGUAGE sql AS $$`+write+`$$;
		CREATE FUNCTION sell_now() RETURNS void LANGUAGE plpgsql AS $f$ BEGIN EXECUTE $$`+write+`$$; END $f$;
		CREATE FUNCTION refreshed() RETURNS int LANGUAGE sql BEGIN ATOMIC SELECT mqtd.refresh('regions_deferred'); SELECT 1; END;
		PREPARE selling AS `+write)
	for _, statement := range []string{
		write, "/* app=shop */ " + write, "CALL sell()", "SELECT sell_now()", "EXECUTE selling", "EXPLAIN ANALYZE " + write,
		"INSERT INTO sales (store, amount) SELECT (SELECT max(id) FROM stores), refreshed() FROM generate_series(1, 2)",
		"UPDATE sales SET store = (SELECT max(id) FROM stores) WHERE amount < 4 RETURNING refreshed()",
	} {
		t.Log(statement)
		s.Exec(t, "INSERT INTO stores SELECT max(id) + 1, 'new' FROM stores")
		s.Exec(t, statement)
		s.compareFresh(t)
		s.Exec(t, "SELECT mqtd.refresh('regions_deferred'), mqtd.refresh('regions_realtime')")
		s.compare(t, casefile.AllModes...)
	}

	// A write that has ended is no reason to recompute.
	s.Exec(t, "DO $$ BEGIN "+shopWrites+" PERFORM refreshed(); END $$")
	s.expect(t, "SELECT method FROM mqtd.refreshes ORDER BY started_at DESC LIMIT 1", "incremental")
}

func TestEditsPastTheGuard(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.createEach(t, "totals", shopTotals, casefile.Deferred, casefile.Immediate, casefile.Commit)
	s.create(t, "overall", "SELECT sum(total) FROM totals_immediate", casefile.Immediate)
	admin := s.AsRole(pgtemp.Superuser).Warm(t)
	s = s.at(s.Warm(t))
	const replica = "SET LOCAL session_replication_role = replica;"
	for _, edit := range []func(table string) string{
		func(table string) string { return replica + "DELETE FROM " + table },
		func(table string) string { return replica + "TRUNCATE " + table },
		func(table string) string { return replica + "UPDATE " + table + " SET total = 0" },
		func(table string) string {
			return "ALTER TABLE " + table + " DISABLE TRIGGER ALL; INSERT INTO " + table + " VALUES (99, 1, 1); ALTER TABLE " + table + " ENABLE TRIGGER ALL"
		},
		func(table string) string { return "ALTER TABLE " + table + " DISABLE TRIGGER USER; TRUNCATE " + table },
	} {
		for _, table := range s.tables[:3] {
			t.Log(edit(table.name))
			admin.Exec(t, edit(table.name))
			if s.Value(t, "SELECT state FROM mqtd.tables WHERE name = '"+table.name+"'") != "gap" {
				s.AssertEqual(t, table.name, shopTotals)
			}
			admin.Exec(t, "ALTER TABLE "+table.name+" ENABLE TRIGGER USER")
		}
		s.repair(t)
		shopFails(t, s.Try("DELETE FROM totals_deferred"), pgerrcode.WrongObjectType)
	}
}

// createTotals creates total_MODE in every mode, over another MQT. The oracle gives the same from the sources.
func (s *shopDB) createTotals(t *testing.T, query, oracle string) {
	t.Helper()
	for _, mode := range casefile.AllModes {
		s.Mqtd(t, shopCreation("total_"+string(mode), query, mode)...)
		s.judge(t, "total_"+string(mode), oracle, mode)
	}
}

// checkTotalsAfterEach compares the tables after each change, after a refresh of total_deferred alone, and after a write.
func (s *shopDB) checkTotalsAfterEach(t *testing.T, write string, changes ...string) {
	t.Helper()
	for _, change := range changes {
		t.Log(change)
		s.Exec(t, change)
		s.compareFresh(t)
		s.Exec(t, "SELECT mqtd.refresh('total_deferred')")
		s.compare(t, casefile.Deferred)
		s.Exec(t, write)
		s.compareFresh(t)
	}
}

func TestPartitionsChangeBeneathInlineTables(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t).Warm(t), `
		CREATE TABLE visits (day int, page int, n int) PARTITION BY LIST (day);
		CREATE TABLE day_1 PARTITION OF visits FOR VALUES IN (1);
		CREATE TABLE day_2 PARTITION OF visits FOR VALUES IN (2);
		CREATE TABLE day_3 PARTITION OF visits FOR VALUES IN (3) PARTITION BY LIST (page);
		CREATE TABLE day_3_page_1 PARTITION OF day_3 FOR VALUES IN (1);
		CREATE TABLE day_4 PARTITION OF visits FOR VALUES IN (4);
		CREATE TABLE day_9 PARTITION OF visits FOR VALUES IN (9);
		INSERT INTO visits VALUES (1, 1, 1), (2, 1, 10), (3, 1, 100), (4, 2, 1000), (9, 2, 10000)`)
	s.createEach(t, "pages", "SELECT page, sum(n) FROM visits GROUP BY page", shopInlineModes...)
	s.createTotals(t, "SELECT sum(sum) FROM pages_immediate", "SELECT sum(n)::numeric FROM visits")
	s.checkTotalsAfterEach(t, "INSERT INTO visits VALUES (9, 1, 3)",
		"DROP TABLE day_1",
		"ALTER TABLE visits DETACH PARTITION day_2",
		"UPDATE day_2 SET n = 20; ALTER TABLE visits ATTACH PARTITION day_2 FOR VALUES IN (2)",
		"DROP TABLE day_3_page_1",
		"ALTER TABLE visits DETACH PARTITION day_4 CONCURRENTLY",
		"CREATE TABLE day_5 PARTITION OF visits FOR VALUES IN (5); INSERT INTO day_5 VALUES (5, 3, 7)",
		"TRUNCATE day_5",
	)
	s.Exec(t, "DROP TABLE day_2")
	s.Mqtd(t, "uninstall")
	s.compareFresh(t)
}

// An online schema change fills a wider table, swaps the names, and copies the old table's triggers.
func TestCopiedTriggersDoNothing(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t).Warm(t), `
		CREATE TABLE clicks (id int, city varchar(3)); INSERT INTO clicks VALUES (1, 'Rio');
		CREATE TABLE copies (id bigint, city text)`)
	const query = "SELECT city, max(id) FROM clicks GROUP BY city"
	s.createEach(t, "cities", query, casefile.AllModes...)
	s.Mqtd(t, "create", "table", "history", "--as", query, "--inserts-only")
	s.Mqtd(t, "create", "feed", "copying", "--as", "TABLE clicks", "--to", "copies")
	triggers := s.Value(t, "SELECT pg_get_triggerdef(oid) || ';' FROM pg_trigger WHERE tgrelid = 'clicks'::regclass AND NOT tgisinternal")
	s.Exec(t, "CREATE TABLE shadow (city text, id bigint); ALTER TABLE clicks RENAME TO retired; ALTER TABLE shadow RENAME TO clicks;"+triggers)
	for _, write := range []string{"INSERT INTO clicks VALUES ('Oslo North', 3000000000)", "UPDATE clicks SET id = id + 1", "DELETE FROM clicks", "TRUNCATE clicks"} {
		s.Exec(t, write)
		s.compareFresh(t)
	}
	s.Exec(t, "INSERT INTO retired VALUES (2, 'Ulm'); INSERT INTO clicks VALUES ('Oslo North', 3000000000)")
	s.check(t)
	s.AssertEqual(t, "history", "TABLE oracle.cities_deferred")
	s.expect(t, "TABLE copies", "2|Ulm")

	s.Mqtd(t, "alter", "table", "cities_immediate", "--as", query)
	s.Exec(t, "INSERT INTO clicks VALUES ('Oslo South', 4000000000)")
	s.AssertEqual(t, "cities_immediate", query)
}

func TestFreshMeansCurrent(t *testing.T) {
	t.Parallel()
	// A commit of autovacuum's would count as unread WAL.
	server := pgtest.NewServer(t, pgtemp.Options{Settings: map[string]string{"autovacuum": "off"}})
	s := shopOpen(t, pgtest.NewOn(t, server), "CREATE TABLE events (at timestamptz)")
	const recent = "SELECT count(*) FROM events WHERE at > now() - interval '1 day'"
	s.createEach(t, "recent", recent, casefile.Deferred, casefile.Realtime)
	s.create(t, "logged", "SELECT count(*) FROM events", casefile.Logical)
	const states = "SELECT string_agg(state, ' ' ORDER BY name) FROM mqtd.tables"
	s.expect(t, "SELECT state FROM mqtd.tables WHERE name LIKE 'recent%' ORDER BY name", "pending\nfresh")
	s.Exec(t, "INSERT INTO events VALUES (now())")
	s.expect(t, states, "pending pending pending")
	s.Mqtd(t, "refresh", "table", "--all")
	s.expect(t, "SELECT state FROM mqtd.tables WHERE name = 'logged'", "fresh")
	s.Exec(t, "CREATE TABLE other ()")
	shopMentions(t, s.Mqtd(t, "status", "logged"), "fresh")
	s.Exec(t, "SET synchronous_commit = off; INSERT INTO events VALUES (now())")
	s.expect(t, "SELECT state FROM mqtd.tables WHERE name = 'logged'", "pending")
}

func TestPreparedTransactionDoesNotBlockItsConnection(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtemp.Options{Settings: map[string]string{"max_prepared_transactions": "2"}})
	s := shopOpen(t, pgtest.NewOn(t, server), shopSchema)
	s.createEach(t, "lines", shopLines, casefile.AllModes...)
	s.createEach(t, "totals", shopTotals, shopInlineModes...)
	writer := s.Session(t, "SET lock_timeout = '10s'")
	writer.Exec(t, "BEGIN; INSERT INTO sales (store, amount) VALUES (1, 1); PREPARE TRANSACTION 'first'")
	writer.Exec(t, "BEGIN; INSERT INTO sales (store, amount) VALUES (2, 2); PREPARE TRANSACTION 'second'")
	writer.Exec(t, "INSERT INTO sales (store, amount) VALUES (3, 3)")
	s.Mqtd(t, "refresh", "table", "lines_deferred")
	s.Exec(t, "COMMIT PREPARED 'first'")
	s.Exec(t, "ROLLBACK PREPARED 'second'")
	s.check(t)
}

func TestTimesThatMoveInTheData(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE TABLE events (raw text); INSERT INTO events VALUES ('2020-01-01')")
	s.createEach(t, "latest", "SELECT max(raw::timestamptz) FROM events", casefile.Deferred, casefile.Immediate)
	s.Exec(t, "INSERT INTO events VALUES (' NOW')")
	s.Mqtd(t, "refresh", "table", "--all")
	s.expect(t, "SELECT name FROM mqtd.tables WHERE state = 'fresh'", "")
	s.Exec(t, "DELETE FROM events WHERE raw = ' NOW'")
	s.compareFresh(t)
	s.Mqtd(t, "refresh", "table", "--all")
	s.compare(t, casefile.AllModes...)
	s.expect(t, "SELECT DISTINCT state FROM mqtd.tables", "fresh")
}

func TestDeleteThroughAParentWithNoColumns(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.createEach(t, "totals", shopTotals, casefile.Deferred, casefile.Commit)
	s.Exec(t, "CREATE TABLE parent (); ALTER TABLE sales INHERIT parent; DELETE FROM parent WHERE ctid < '(0,4)'; ALTER TABLE sales NO INHERIT parent; DROP TABLE parent")
	s.expect(t, "SELECT DISTINCT state FROM mqtd.tables", "gap")
	s.repair(t)
}

func TestEditedHistoryIsPutBack(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.Mqtd(t, "create", "table", "totals", "--inserts-only", "--as", shopTotals)
	s.Exec(t, `
		CREATE TABLE ever AS TABLE sales; TRUNCATE sales;
		ALTER TABLE totals DISABLE TRIGGER USER; DELETE FROM totals WHERE store = 1; UPDATE totals SET n = 0; ALTER TABLE totals ENABLE TRIGGER USER;
		WITH added AS (INSERT INTO sales (store, amount) VALUES (1, 5) RETURNING *) INSERT INTO ever TABLE added`)
	s.Mqtd(t, "refresh", "table", "totals")
	s.AssertEqual(t, "totals", strings.Replace(shopTotals, "FROM sales", "FROM ever", 1))
}

func TestWritesAroundARefreshSurviveACrash(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.NewOn(t, pgtest.NewServer(t, pgtemp.Options{})), shopSchema)
	s.create(t, "totals", shopTotals, casefile.Deferred)
	session := s.Session(t, "BEGIN;"+shopWrites)
	session.Exec(t, "SELECT mqtd.refresh('totals')")
	session.Exec(t, shopWrites+"SET LOCAL synchronous_commit = on; COMMIT")
	if err := s.Server.Crash(t.Context()); err != nil {
		t.Fatal(err)
	}
	s.check(t)
}

// A sort that spills to disk can reorder equal rows, at sizes that depend on the server. So this tries many.
func TestWindowsSurviveSortsThatSpill(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), `
		CREATE TABLE readings (id int PRIMARY KEY, meter int, day int, used int);
		INSERT INTO readings SELECT n, n % 2, n / 8, 1 FROM generate_series(1, 80) AS n; ANALYZE readings`)
	const query = "SELECT id, meter, sum(used) OVER (PARTITION BY meter ORDER BY day) FROM readings"
	s.create(t, "so_far", query, casefile.Deferred)
	s.Exec(t, `
		DO $$
		DECLARE
		  steps regprocedure := (SELECT oid FROM pg_proc WHERE proname ~ '^m\d+_changes$');
		BEGIN
		  EXECUTE format('ALTER FUNCTION %s SET work_mem = 64', steps);
		  FOR size IN 380..480 LOOP
		    BEGIN
		      INSERT INTO readings SELECT 100 + n, (n > size)::int, 5, 1 FROM generate_series(1, size + 600) AS n;
		      PERFORM mqtd_internal.refresh_table(id, 'incremental') FROM mqtd_internal.mqts;
		      ASSERT NOT EXISTS (TABLE so_far EXCEPT ALL `+query+`), 'wrong rows at ' || size;
		      RAISE SQLSTATE 'U0001';
		    EXCEPTION WHEN SQLSTATE 'U0001' THEN
		      NULL;
		    END;
		  END LOOP;
		END $$`)
}
