package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

const (
	ledgerSchema = `
		CREATE TABLE stores (id int PRIMARY KEY, region text);
		INSERT INTO stores SELECT n, 'r' || n % 2 FROM generate_series(1, 4) AS n;
		CREATE TABLE sales (at timestamp, store int, amount int) PARTITION BY RANGE (at);`
	ledgerDaily = "SELECT at::date AS day, region, sum(amount) AS total, max(amount) AS most FROM sales JOIN stores ON id = store GROUP BY 1, 2"
	// ledgerFreeze holds for no row until a test sets its bound.
	ledgerFreeze = "day < current_date - 100000"
)

func firstOf(month int) string {
	return time.Date(2001, time.Month(month), 1, 0, 0, 0, 0, time.UTC).Format("'2006-01-02'")
}

// ledgerMonth adds the partition for a month of 2001, with a sale for each store and day.
func ledgerMonth(month int) string {
	return fmt.Sprintf(`
		CREATE TABLE sales_%[1]d PARTITION OF sales FOR VALUES FROM (%[2]s) TO (%[3]s);
		INSERT INTO sales SELECT day + interval '9 hours', id, id + extract(doy FROM day)
		FROM generate_series(%[2]s::timestamp, %[3]s::timestamp - interval '1 day', '1 day') AS day, stores;`, month, firstOf(month), firstOf(month+1))
}

// setBound stands in for the passing of time: the next refresh moves a table's first horizon to a bound.
func setBound(table, bound string) string {
	return "UPDATE mqtd_internal.mqts SET horizons[1].bound = $$" + bound + "$$ WHERE relation = '" + table + "'::regclass;"
}

// freezeAt refreshes a table at such a bound, and notes in the table final what that should have frozen.
func (s *shopDB) freezeAt(t *testing.T, table, query, bound string) {
	t.Helper()
	s.Exec(t, setBound(table, bound+"::date")+`
		CREATE TABLE IF NOT EXISTS final AS `+query+` WITH NO DATA;
		INSERT INTO final SELECT * FROM (`+query+`) AS rows WHERE day < `+bound+` AND day > (SELECT coalesce(max(day), '-infinity') FROM final)`)
	s.Mqtd(t, "refresh", "table", table)
}

// checkFinal compares a table with its final rows and the query's later ones.
func (s *shopDB) checkFinal(t *testing.T, table, query string) {
	t.Helper()
	s.AssertEqual(t, table, "TABLE final UNION ALL SELECT * FROM ("+query+") AS rows WHERE (day <= (SELECT max(day) FROM final)) IS NOT TRUE")
}

const ledgerWrites = `
	UPDATE sales SET amount = amount + 1 WHERE amount % 5 = 0;
	DELETE FROM sales WHERE amount % 17 = 3;
	INSERT INTO sales SELECT min(at), 1, 1000 FROM sales UNION ALL SELECT max(at), 2, 7 FROM sales;
	UPDATE sales SET at = (SELECT max(at) FROM sales) WHERE at = (SELECT min(at) FROM sales) AND store = 3;
	UPDATE stores SET region = CASE region WHEN 'r0' THEN 'r1' ELSE 'r0' END WHERE id = 2;`

func TestYearOfDailyTotals(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtemp.Options{})
	s, query := shopOpen(t, pgtest.NewOn(t, server), ledgerSchema+ledgerMonth(1)), ledgerDaily
	s.Mqtd(t, "create", "table", "daily", "--as", query, "--freeze", ledgerFreeze)
	for month := 2; month <= 13; month++ {
		s.Exec(t, ledgerMonth(month)+ledgerWrites)
		s.freezeAt(t, "daily", query, firstOf(month))
		s.Exec(t, ledgerWrites)
		if month > 2 {
			s.Exec(t, fmt.Sprintf("DROP TABLE sales_%d", month-2))
		}
		switch month {
		case 4:
			query = strings.Replace(query, " FROM", ", count(*) AS sales FROM", 1)
			s.Mqtd(t, "alter", "table", "daily", "--as", query)
			s.Exec(t, "ALTER TABLE final ADD sales bigint")
		case 6:
			restored := s.at(pgtest.NewOn(t, server))
			restored.Script(t, string(backupTool(t, server, nil, "pg_dump", s.URL)))
			s = restored
		case 8:
			s.Session(t, setBound("daily", firstOf(12)+"::date")+"COMMIT; BEGIN; SELECT mqtd.refresh('daily', 'complete')")
			if err := server.Crash(t.Context()); err != nil {
				t.Fatal(err)
			}
			s.Exec(t, setBound("daily", firstOf(month)+"::date"))
		case 10:
			s.Mqtd(t, "refresh", "table", "daily", "--complete", "--force")
		}
		s.Exec(t, "SELECT mqtd.refresh('daily')")
		s.checkFinal(t, "daily", query)
	}
	s.expect(t, "SELECT count(DISTINCT day), count(DISTINCT day) FILTER (WHERE sales IS NULL) FROM final", "365|90")
	shopMentions(t, s.Mqtd(t, "verify", "table", "daily"), "ok", "frozen")
	s.expect(t, "SELECT reason FROM mqtd.refreshes WHERE reason ~ 'error|failed'", "")
	s.expectForgotten(t, "daily", "day < "+firstOf(13))
}

// expectForgotten checks that a table has stores, and that none holds a row that meets a condition.
func (s *shopDB) expectForgotten(t *testing.T, table, condition string) {
	t.Helper()
	stores := s.Value(t, `
		SELECT jsonb_array_elements_text(description -> 'stores') FROM mqtd_internal.plans JOIN mqtd_internal.mqts ON id = mqt WHERE relation = '`+table+"'::regclass")
	for store := range strings.SplitSeq(stores, "\n") {
		s.expect(t, "SELECT count(*) FROM "+store+" WHERE "+condition, "0")
	}
}

func TestFreezeInEveryMode(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{
		"deferred": {"--method", "incremental"}, "complete": {"--method", "complete"},
		"realtime": casefile.Realtime.Flags(), "immediate": casefile.Immediate.Flags(), "commit": casefile.Commit.Flags(), "logical": casefile.Logical.Flags(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			schema, query := ledgerSchema+ledgerMonth(1)+ledgerMonth(2)+ledgerMonth(3), ledgerDaily
			if name == "immediate" || name == "logical" {
				schema += "CREATE TABLE plain AS TABLE sales; DROP TABLE sales; ALTER TABLE plain RENAME TO sales"
				query = strings.Replace(query, "max(amount)", "count(*)", 1)
			}
			s := shopOpen(t, pgtest.New(t), schema)
			s.Mqtd(t, append([]string{"create", "table", "daily", "--as", query, "--freeze", ledgerFreeze}, flags...)...)
			s.Mqtd(t, "create", "table", "overall", "--as", "SELECT sum(total) FROM daily")
			check := func(change string) {
				t.Helper()
				if s.Exec(t, change); name == "realtime" || name == "immediate" || name == "commit" {
					s.checkFinal(t, "daily", query)
				}
				s.Mqtd(t, "refresh", "table", "overall")
				s.checkFinal(t, "daily", query)
			}
			s.Exec(t, ledgerWrites)
			s.freezeAt(t, "daily", query, firstOf(2))
			check(ledgerWrites)
			// A bound that goes back thaws nothing.
			check(setBound("daily", "'2000-01-01'::date") + ledgerWrites)
			s.freezeAt(t, "daily", query, "'2001-02-20'")
			check(ledgerWrites)
			s.expect(t, "SELECT reason FROM mqtd.refreshes WHERE reason ~ 'error|failed'", "")
			s.Mqtd(t, "verify", "table", "--all")
			check("TRUNCATE sales; INSERT INTO sales VALUES ('2001-01-05', 1, 1), ('2001-03-05', 1, 1)")
			s.AssertEqual(t, "overall", "SELECT sum(total) FROM daily")
		})
	}
}

func frozenLedger(t *testing.T, flags ...string) *shopDB {
	t.Helper()
	s := shopOpen(t, pgtest.New(t), ledgerSchema+ledgerMonth(1)+ledgerMonth(2))
	s.Mqtd(t, append([]string{"create", "table", "daily", "--as", ledgerDaily, "--freeze", ledgerFreeze}, flags...)...)
	s.freezeAt(t, "daily", ledgerDaily, firstOf(2))
	s.Exec(t, "DROP TABLE sales_1")
	return s
}

func TestFrozenRowsAreHistory(t *testing.T) {
	t.Parallel()
	s := frozenLedger(t)
	alter := func(flags ...string) []string { return append([]string{"alter", "table", "daily"}, flags...) }
	changed := func(old, with string) []string { return alter("--as", strings.Replace(ledgerDaily, old, with, 1)) }

	s.branch(t, "guards", func(t *testing.T, s *shopDB) {
		for _, args := range [][]string{
			{"drop", "table", "daily"}, {"revert", "table", "daily"}, alter("--freeze", "none"), alter("--timezone", "Asia/Tokyo"),
			changed("AS total", "AS revenue"), changed("sum(amount)", "avg(amount)"), changed("at::date", "date_trunc('day', at)"),
			changed("at::date", "date_trunc('month', at)::date"),
		} {
			s.refused(t, args, "history", "--force")
		}
		for _, statement := range []string{
			"TRUNCATE daily", "SET session_replication_role = replica; DELETE FROM daily", "SELECT mqtd.drop_table('daily')",
		} {
			if s.Try(statement) == nil {
				t.Errorf("%s was allowed", statement)
			}
		}
		shopMentions(t, fmt.Sprint(s.Try("TRUNCATE daily")), "holds history")
		s.Mqtd(t, "uninstall")
		s.checkFinal(t, "daily", ledgerDaily)
	})

	s.branch(t, "modes", func(t *testing.T, s *shopDB) {
		for _, flags := range [][]string{
			{"--refresh", "immediate"}, {"--refresh", "deferred", "--realtime", "--force"}, {"--realtime=false", "--method", "complete"},
			{"--method", "auto", "--freeze", "region = 'none' AND day <= '2001-01-10'"},
		} {
			s.Mqtd(t, alter(flags...)...)
			s.Exec(t, ledgerWrites+"SELECT mqtd.refresh('daily')")
			s.checkFinal(t, "daily", ledgerDaily)
		}
		s.Mqtd(t, alter("--freeze", "none", "--force")...)
		s.AssertEqual(t, "daily", ledgerDaily)
	})

	s.branch(t, "columns move, go and are renamed", func(t *testing.T, s *shopDB) {
		s.Exec(t, "ALTER TABLE daily RENAME total TO revenue; CREATE TABLE kept AS SELECT region, total AS revenue, day FROM final; DROP TABLE final; ALTER TABLE kept RENAME TO final")
		const query = "SELECT region, sum(amount) AS revenue, at::date AS day FROM sales JOIN stores ON id = store GROUP BY 1, 3"
		s.Mqtd(t, alter("--as", query)...)
		s.Exec(t, ledgerMonth(1)+ledgerWrites+"SELECT mqtd.refresh('daily')")
		s.checkFinal(t, "daily", query)
	})

	s.branch(t, "the condition follows a renamed key", func(t *testing.T, s *shopDB) {
		s.Mqtd(t, alter("--freeze", "region = 'none' OR region <> 'day' AND "+ledgerFreeze, "--expire", "day < '2000-01-01'")...)
		s.Exec(t, `ALTER TABLE daily RENAME day TO "The day"; ALTER TABLE daily RENAME region TO day`)
		path := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(path, []byte(s.Mqtd(t, "export")), 0o600); err != nil {
			t.Fatal(err)
		}
		shopMentions(t, s.Mqtd(t, alter("--lag", "1 minute")...), "Altered")
		s.Mqtd(t, alter("--refresh", "commit")...)
		s.Mqtd(t, "apply", "--config", path)
		s.Exec(t, ledgerWrites+`SELECT mqtd.refresh('daily'); ALTER TABLE daily RENAME day TO region; ALTER TABLE daily RENAME "The day" TO day`)
		s.checkFinal(t, "daily", ledgerDaily)
	})

	s.branch(t, "frozen further while it is rebuilt", func(t *testing.T, s *shopDB) {
		// The rebuild waits for this snapshot.
		reader := s.Session(t, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
		rebuild := s.Start(t, alter("--refresh", "commit")...)
		rebuild.WaitForLog(t, "older snapshot")
		s.freezeAt(t, "daily", ledgerDaily, "'2001-02-15'")
		s.Exec(t, ledgerWrites)
		spanning := s.Session(t, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
		reader.Exec(t, "COMMIT")
		if result := rebuild.Wait(t); result.ExitCode != 0 {
			t.Fatal(result.Stderr)
		}
		stored := s.Value(t, "SELECT stored FROM mqtd_internal.mqts")
		if days := spanning.Value(t, "SELECT count(DISTINCT day) FROM "+stored+" WHERE day < "+firstOf(2)); days != "31" {
			t.Fatalf("a snapshot from before the switch sees %s days of January", days)
		}
		s.Exec(t, ledgerWrites)
		s.checkFinal(t, "daily", ledgerDaily)
	})

	s.branch(t, "a source is dropped and made again", func(t *testing.T, s *shopDB) {
		s.Mqtd(t, alter("--realtime")...)
		s.Exec(t, "CREATE TABLE copy AS TABLE stores; DROP TABLE stores CASCADE; ALTER TABLE copy RENAME TO stores; SELECT mqtd.refresh('daily');"+ledgerWrites)
		s.checkFinal(t, "daily", ledgerDaily)
		s.Mqtd(t, "refresh", "table", "daily")
		s.checkFinal(t, "daily", ledgerDaily)
	})

	s.branch(t, "upgrade", func(t *testing.T, s *shopDB) {
		s.Mqtd(t, alter("--refresh", "immediate")...)
		s.Exec(t, "UPDATE mqtd_internal.plans SET generator = 'another', code = 'other', state_hash = 'other'")
		s.Mqtd(t, "install")
		s.Exec(t, ledgerWrites)
		s.checkFinal(t, "daily", ledgerDaily)
	})

	s.branch(t, "export and apply", func(t *testing.T, s *shopDB) {
		exported, path := s.Mqtd(t, "export"), filepath.Join(t.TempDir(), "config.yaml")
		shopMentions(t, exported, "freeze: "+ledgerFreeze)
		if err := os.WriteFile(path, []byte(exported+"  expire: day < '2001-01-10'\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		s.refused(t, []string{"apply", "--config", path}, "18 of its rows", "--force")
		shopMentions(t, s.Run(t, "apply", "--config", path, "--force", "--dry-run").Stderr, "loses", "18 of its rows")
		shopMentions(t, s.Mqtd(t, "apply", "--config", path, "--force"), "expire")
		shopMentions(t, s.Mqtd(t, "apply", "--config", path, "--json"), "[]")
		s.Exec(t, "DELETE FROM final WHERE day < '2001-01-10'")
		s.checkFinal(t, "daily", ledgerDaily)
	})

	s.branch(t, "restored without mqtd's own rows", func(t *testing.T, s *shopDB) {
		restored := s.at(pgtest.New(t))
		restored.Script(t, string(backupTool(t, s.Server, nil, "pg_dump", "--exclude-table-data=mqtd_internal.*", s.URL)))
		restored.Exec(t, "SELECT mqtd.refresh('daily')")
		restored.checkFinal(t, "daily", ledgerDaily)
	})

	s.branch(t, "load", func(t *testing.T, s *shopDB) {
		s.Exec(t, `
			CREATE TABLE old (total int, day date, region text);
			INSERT INTO old VALUES (1, '2000-05-01', 'r0'), (2, '2000-05-01', NULL), (3, '2001-01-05', 'r0'), (4, '2001-02-05', 'r7');
			CREATE VIEW twice AS TABLE old UNION ALL TABLE old; CREATE VIEW wide AS SELECT *, 1 AS extra FROM old; CREATE VIEW narrow AS SELECT total FROM old`)
		load := func(from string) []string { return []string{"load", "table", "daily", "--from", from} }
		s.refused(t, load("twice"), "share their keys")
		s.refused(t, load("wide"), "no column extra")
		s.refused(t, load("narrow"), "lacks the column day")
		shopMentions(t, s.Mqtd(t, load("old")...), "Loaded 2 rows", "1 row: it has the key", "1 row: not frozen")
		shopMentions(t, s.Mqtd(t, load("old")...), "Loaded 0 rows")
		s.Exec(t, "INSERT INTO final SELECT day, region, total FROM old WHERE total < 3; SELECT mqtd.refresh('daily', 'complete')")
		s.checkFinal(t, "daily", ledgerDaily)
	})
}

func TestFreezeFromSQL(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t).Warm(t), ledgerSchema+ledgerMonth(1)+ledgerMonth(2)+ledgerMonth(3))
	s.Mqtd(t, "install")
	create := "SELECT mqtd.create_table('daily', $$" + ledgerDaily + "$$, freeze => $$%s$$, expire => $$day < '2001-01-10'$$)"
	if err := s.Try(fmt.Sprintf(create, "total > 100")); err == nil || !strings.Contains(err.Error(), "groups by") {
		t.Fatalf("freezing by a total gave %v", err)
	}
	s.Exec(t, fmt.Sprintf(create, "day < "+firstOf(2))+"; CREATE TABLE final AS SELECT * FROM ("+ledgerDaily+") AS rows WHERE day BETWEEN '2001-01-10' AND '2001-01-31'")
	s.Exec(t, "DROP TABLE sales_1;"+ledgerWrites+"SELECT mqtd.refresh('daily')")
	s.expect(t, "SELECT state FROM mqtd.tables", "unplanned")
	s.checkFinal(t, "daily", ledgerDaily)
	s.freezeAt(t, "daily", ledgerDaily, firstOf(3))
	s.Exec(t, ledgerWrites+"SELECT mqtd.refresh('daily', 'incremental')")
	s.checkFinal(t, "daily", ledgerDaily)

	empty := s.at(pgtest.New(t))
	empty.Script(t, string(backupTool(t, s.Server, nil, "pg_dump", "--schema-only", s.URL)))
	empty.Exec(t, "INSERT INTO stores VALUES (1, 'r'); INSERT INTO sales VALUES ('2001-02-02', 1, 5); SELECT mqtd.refresh('daily')")
	empty.expect(t, "DELETE FROM sales; SELECT mqtd.refresh('daily'); SELECT total FROM daily", "5")
}

// A job writes, refreshes and then deletes old rows. Its write has ended, though the server would not yet let the source be altered.
func TestFreezeAfterAWrite(t *testing.T) {
	t.Parallel()
	const (
		write = "INSERT INTO sales VALUES ('2001-02-02', 1, 5)"
		job   = "DO $$ BEGIN " + write + "; PERFORM mqtd.refresh('daily'); DELETE FROM sales WHERE at < '2001-02-01'; END $$"
	)
	for _, mode := range []string{"immediate", "commit"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := shopOpen(t, pgtest.New(t), ledgerSchema+ledgerMonth(1)+ledgerMonth(2))
			s.Mqtd(t, "create", "table", "daily", "--as", ledgerDaily, "--freeze", ledgerFreeze, "--refresh", mode)
			s.Exec(t, setBound("daily", firstOf(2)+"::date")+"CREATE TABLE final AS SELECT * FROM ("+ledgerDaily+") AS rows WHERE day < "+firstOf(2))

			s.branch(t, "a deferred foreign key", func(t *testing.T, s *shopDB) {
				s.Exec(t, "ALTER TABLE sales ADD FOREIGN KEY (store) REFERENCES stores DEFERRABLE INITIALLY DEFERRED")
				s.Exec(t, job)
				s.checkFinal(t, "daily", ledgerDaily)
			})
			s.branch(t, "the lock of a vacuum", func(t *testing.T, s *shopDB) {
				s.Session(t, "BEGIN; LOCK sales_2 IN SHARE UPDATE EXCLUSIVE MODE")
				s.Exec(t, job)
				s.checkFinal(t, "daily", ledgerDaily)
			})
			s.branch(t, "a write that has not ended", func(t *testing.T, s *shopDB) {
				err := s.Try("WITH sold AS (" + write + " RETURNING 1) SELECT mqtd.refresh('daily') FROM sold")
				shopFails(t, err, pgerrcode.ObjectInUse, "cannot freeze")
			})
		})
	}
}

func TestFreezeWaitsForTheTablesBeneath(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), ledgerSchema+ledgerMonth(1))
	const query = "SELECT day, sum(total) FROM daily GROUP BY 1"
	s.Mqtd(t, "create", "table", "daily", "--as", ledgerDaily, "--no-data")
	s.Mqtd(t, "create", "table", "over_empty", "--as", query, "--freeze", "day < current_date")
	s.Mqtd(t, "refresh", "table", "over_empty")
	s.AssertEqual(t, "over_empty", query)

	s.Exec(t, ledgerMonth(2))
	s.Mqtd(t, "create", "table", "over_stale", "--as", query, "--freeze", "day < current_date")
	s.expect(t, "DELETE FROM sales; SELECT mqtd.refresh_all(); SELECT (SELECT count(*) FROM over_empty), (SELECT count(*) FROM over_stale)", "31|59")
}

func TestNothingFreezesPastAStaleTable(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE TABLE hits (at timestamptz); INSERT INTO hits VALUES ('2001-01-01')")
	const query = "SELECT at, sum(n) FROM middle GROUP BY at"
	s.Mqtd(t, "create", "table", "bottom", "--as", "SELECT at, count(*) AS n FROM hits GROUP BY at")
	s.Mqtd(t, "create", "table", "middle", "--as", "TABLE bottom")
	create := func(name, freeze string) string {
		return "SELECT mqtd.create_table('" + name + "', '" + query + "', freeze => $$" + freeze + "$$);"
	}
	const old, recent = "INSERT INTO hits VALUES ('2001-01-01');", "INSERT INTO hits VALUES (clock_timestamp());"
	s.Exec(t, old+create("refreshed", "at < CURRENT_TIMESTAMP(6) AND at <> '2000-01-01'"))
	s.expect(t, "SELECT sum FROM refreshed", "2")

	s.Mqtd(t, "pause", "table", "bottom")
	s.Exec(t, old+create("held", "at < '2002-01-01'"))
	s.expect(t, "SELECT mqtd.refresh('bottom'); SELECT mqtd.refresh('held'); SELECT sum FROM held", "3")

	// The first has passed through, and the second waits in the middle.
	s.Exec(t, recent)
	s.Mqtd(t, "refresh", "table", "middle")
	s.Exec(t, recent)
	s.Mqtd(t, "refresh", "table", "bottom")
	s.Mqtd(t, "refresh", "table", "refreshed", "--only")
	s.Exec(t, "INSERT INTO hits TABLE hits")
	s.Mqtd(t, "refresh", "table", "refreshed", "held")
	s.expect(t, "SELECT sum FROM refreshed ORDER BY at", "2\n1\n2")
	s.expect(t, "SELECT sum FROM held ORDER BY at", "3\n2\n2")
	s.expect(t, `SELECT mqtd_internal.bound_at($$(CURRENT_DATE, now(), LOCALTIMESTAMP(0), CURRENT_TIME, 'now()')$$, 'epoch')`,
		"(to_timestamp(0.000000)::date, to_timestamp(0.000000)::timestamptz, to_timestamp(0.000000)::timestamp(0), to_timestamp(0.000000)::time with time zone, 'now()')")
}

func TestForceForAPublicationKeepsHistory(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), ledgerSchema)
	s.Mqtd(t, "create", "table", "counts", "--as", "SELECT count(*) FROM stores", "--method", "append")
	s.Exec(t, "CREATE PUBLICATION feed FOR TABLE counts; DELETE FROM stores")
	alter := func(query string, flags ...string) []string {
		return append([]string{"alter", "table", "counts", "--as", query}, flags...)
	}
	s.refused(t, alter("SELECT max(id) FROM stores"), "all its history", "publication feed")
	s.refused(t, alter("SELECT count(*), max(id) FROM stores"), "publication feed", "--force")
	s.Mqtd(t, alter("SELECT count(*), max(id) FROM stores", "--force")...)
	s.expect(t, "SELECT count FROM counts", "4")
}

func TestHorizonsFollowTheClock(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE TABLE hits (at timestamptz)")
	const query = "SELECT date_bin('1 second', at, 'epoch') AS second, count(*) FROM hits GROUP BY 1"
	s.Mqtd(t, "create", "table", "kept", "--as", query, "--freeze", "now() > second", "--schedule", "every 1s")
	s.Mqtd(t, "create", "table", "recent", "--as", query, "--expire", "second + interval '1 second' <= now()", "--inserts-only", "--schedule", "every 1s")
	s.Mqtd(t, "create", "table", "log", "--as", "SELECT now() AS at", "--method", "append", "--expire", "at < now()")
	// The transaction's clock stands still, so the row is still live.
	s.Exec(t, "BEGIN; INSERT INTO hits VALUES (now() + interval '2 seconds'), ('2999-01-01'); SELECT mqtd.refresh_all(); COMMIT")
	s.expect(t, "SELECT (SELECT count(*) FROM kept), (SELECT count(*) FROM recent), (SELECT count(*) FROM log)", "2|2|1")
	startSidecar(t, s.DB)
	s.WaitUntil(t, "(SELECT count(*) = 1 FROM recent)")
	s.WaitUntil(t, "(SELECT count(*) = 1 FROM mqtd_internal."+s.Prefix(t, "kept")+"totals_state)")
	s.Exec(t, "INSERT INTO hits TABLE hits; SELECT mqtd.refresh_all()")
	s.expect(t, "SELECT count FROM kept ORDER BY second", "1\n2")
	s.expect(t, "SELECT count, (SELECT sum(deleted) FROM mqtd.refreshes WHERE name = 'recent') FROM recent", "2|1")
}

func TestConditionsThatCannotBeKept(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t).Warm(t), ledgerSchema+ledgerMonth(1)+"CREATE FUNCTION old(date) RETURNS boolean IMMUTABLE LANGUAGE sql RETURN true")
	for condition, cause := range map[string]string{
		"total > 100":                        "total comes from an aggregate",
		"day > current_date":                 "upper bound",
		"day <> current_date":                "upper bound",
		"day < 'today'":                      "'today'",
		"day < clock_timestamp()":            "clock_timestamp()",
		"region = current_user":              "CURRENT_USER",
		"old(day)":                           "old()",
		"day < (SELECT max(at) FROM sales)":  "no other table",
		"at < now()":                         `column "at" does not exist`,
		"true":                               "must test columns",
		"day":                                "boolean",
		"day IS NULL; DROP TABLE stores":     "single condition",
		"day IS NULL), ADD CHECK (total > 0": "syntax error",
	} {
		s.refused(t, []string{"create", "table", "daily", "--as", ledgerDaily, "--freeze", condition}, cause)
	}
	for query, cause := range map[string]string{
		"SELECT day, sum(total) OVER (ORDER BY day) FROM (" + ledgerDaily + ") AS d": "window",
		ledgerDaily + " ORDER BY 3 LIMIT 5":                                          "LIMIT",
		"SELECT id, region::date AS day FROM stores":                                 "keeps its key",
	} {
		s.refused(t, []string{"create", "table", "daily", "--as", query, "--freeze", ledgerFreeze}, cause)
	}
	s.Exec(t, "CREATE TYPE plan AS ENUM ('free', 'paid'); CREATE TABLE accounts (plan plan)")
	for _, condition := range []string{"plan = 'free'", "plan::text = 'free'"} {
		s.refused(t, []string{"create", "table", "plans", "--as", "SELECT plan, count(*) FROM accounts GROUP BY 1", "--freeze", condition}, "enum", "plan::text")
	}
	s.expect(t, "SELECT count(*) FROM mqtd.tables", "0")

	s.Exec(t, `UPDATE stores SET region = 'column_1 OR (now()' WHERE id = 1`)
	s.Mqtd(t, "create", "table", "daily", "--as", ledgerDaily, "--freeze", "region = 'column_1 OR (now()' OR day BETWEEN '2001-01-03' AND '2001-01-04' -- closed")
	s.expect(t, "DELETE FROM sales; SELECT mqtd.refresh('daily'); SELECT count(*) FROM daily", "35")
}

func TestRecomputeReadsOnlyLivePartitions(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), ledgerSchema+ledgerMonth(1)+ledgerMonth(2))
	s.Mqtd(t, "create", "table", "daily", "--as", ledgerDaily, "--freeze", "day < '2001-02-10'")
	s.expect(t, `
		BEGIN; SET LOCAL max_parallel_workers_per_gather = 0; SELECT mqtd.refresh('daily', 'complete');
		SELECT relname FROM pg_stat_xact_user_tables WHERE relname LIKE 'sales%' AND seq_tup_read > 0`, "sales_2")
}
