package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestAlterKeepsInsertsOnlyTotals(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE TABLE hits (day int, who text, ms int); INSERT INTO hits VALUES (1, 'a', 10), (1, 'b', 20), (2, 'a', 5)")
	query := func(columns string) string { return "SELECT " + columns + " FROM hits GROUP BY day" }
	alter := func(flags ...string) []string { return append([]string{"alter", "table", "daily"}, flags...) }
	s.Mqtd(t, "create", "table", "daily", "--inserts-only", "--as", query("day, count(*) AS n, sum(ms) AS ms"))
	s.Exec(t, "INSERT INTO hits VALUES (2, 'c', 1); DELETE FROM hits WHERE day = 1")
	rows := func(writes string) string {
		return writes + "; SELECT mqtd.refresh('daily'); SELECT * FROM daily ORDER BY day"
	}

	s.branch(t, "columns", func(t *testing.T, s *shopDB) {
		s.Mqtd(t, alter("--as", query("max(ms) AS slowest, day, count(*) AS n, sum(ms) AS ms, count(DISTINCT who) AS people"))...)
		s.expect(t, "SELECT day, n, ms FROM daily WHERE num_nulls(slowest, people) = 2 ORDER BY day", "1|2|30\n2|2|6")
		s.Exec(t, rows("INSERT INTO hits VALUES (2, 'a', 3), (3, 'a', 7), (3, 'a', 8); TRUNCATE hits"))
		s.expect(t, "SELECT day, n, ms, coalesce(slowest, -1), coalesce(people, -1) FROM daily WHERE day > 1 ORDER BY day", "2|3|9|-1|-1\n3|2|15|8|1")
		s.Exec(t, "ALTER TABLE daily RENAME people TO visitors")
		shopMentions(t, s.Mqtd(t, alter("--realtime")...), "kept its history")
		s.Mqtd(t, alter("--as", query("day, count(DISTINCT who) AS visitors, sum(ms) AS ms"))...)
		s.Exec(t, rows("INSERT INTO hits VALUES (3, 'a', 1), (3, 'b', 1)"))
		s.expect(t, "SELECT day, coalesce(visitors, -1), ms FROM daily ORDER BY day", "1|-1|30\n2|-1|9\n3|2|17")

		// Day 3 is older than these, and day 4 is not.
		s.Mqtd(t, alter("--refresh", "immediate", "--realtime=false", "--as",
			query("day, count(DISTINCT who) AS visitors, sum(ms) AS ms, coalesce(min(ms), 0) AS least, sum(length(who)) / count(*) AS long"))...)
		s.Exec(t, "INSERT INTO hits VALUES (2, 'z', 1), (3, 'c', 1), (4, 'abc', 5); INSERT INTO hits VALUES (4, 'a', 4)")
		const shown = "SELECT concat_ws(',', day, visitors, least, long) FROM daily ORDER BY day"
		s.expect(t, shown, "1\n2\n3,3\n4,2,4,2")
		s.Mqtd(t, "refresh", "table", "daily", "--where", "day = 2", "--force")
		s.expect(t, shown, "1\n2,1,1,1\n3,3\n4,2,4,2")
	})

	s.branch(t, "refusals", func(t *testing.T, s *shopDB) {
		for query, cause := range map[string]string{
			query("day, count(*) AS n, sum(ms * 2) AS ms"):                      "history in its column ms",
			query("day, count(*) AS n, sum(ms)::int AS ms"):                     "history in its column ms",
			query("day AS date, count(*) AS n, sum(ms) AS ms"):                  "all its history",
			query("day, count(*) AS n, sum(ms) AS ms, who") + ", who":           "more than its columns",
			query("day, count(*) AS n, sum(ms) AS ms") + " HAVING count(*) > 1": "all its history",
		} {
			s.refused(t, alter("--as", query), "would lose", cause, "--force")
		}
	})

	s.branch(t, "force loses only what it must", func(t *testing.T, s *shopDB) {
		shopMentions(t, s.Mqtd(t, alter("--realtime", "--force")...), "kept its history")
		s.expect(t, "TABLE daily ORDER BY day", "1|2|30\n2|2|6")
		shopMentions(t, s.Mqtd(t, alter("--force", "--as", query("day, count(*) AS n, sum(ms * 2) AS ms"))...), "lost the history in its column ms")
		s.expect(t, "INSERT INTO hits VALUES (2, 'a', 1), (3, 'a', 1); SELECT day, n, coalesce(ms, -1) FROM daily ORDER BY day", "1|2|-1\n2|3|-1\n3|1|2")
		shopMentions(t, s.Mqtd(t, alter("--force", "--as", query("day, count(*) AS n, sum(ms) AS ms")+" HAVING count(*) > 1")...), "lost all its history")
		s.expect(t, "TABLE daily", "2|3|7")
	})

	s.branch(t, "frozen and expired", func(t *testing.T, s *shopDB) {
		s.Mqtd(t, alter("--freeze", "day < 3")...)
		s.expect(t, rows("INSERT INTO hits VALUES (1, 'a', 1), (3, 'a', 1)"), "1|2|30\n2|2|6\n3|1|1")
		s.Mqtd(t, alter("--expire", "day < 1")...)
		s.refused(t, alter("--expire", "day < 2"), "1 of its rows", "--force")
		s.Mqtd(t, alter("--expire", "day < 2", "--refresh", "immediate", "--force")...)
		s.Mqtd(t, alter("--expire", "none")...)
		s.expect(t, rows("INSERT INTO hits VALUES (1, 'a', 1), (2, 'a', 1), (3, 'a', 1)"), "2|2|6\n3|2|2")
	})

	s.branch(t, "modes, under writes", func(t *testing.T, s *shopDB) {
		s.Exec(t, "CREATE TABLE written AS SELECT 0 AS n; CREATE TABLE stop ()")
		writer := s.Session(t, "SELECT 1")
		writer.Start(t, `
			DO $$ BEGIN
			  WHILE NOT EXISTS (TABLE stop) LOOP
			    INSERT INTO hits VALUES (9, 'w', 1); UPDATE written SET n = n + 1; DELETE FROM hits; COMMIT;
			    PERFORM pg_sleep(0.005); COMMIT;
			  END LOOP;
			END $$`)
		for _, flags := range [][]string{{"--refresh", "immediate"}, {"--refresh", "commit"}, {"--refresh", "deferred", "--realtime"}} {
			s.Mqtd(t, alter(flags...)...)
			s.expect(t, "SELECT daily.n - written.n FROM daily, written WHERE day = 9", "0")
		}
		s.Exec(t, "INSERT INTO stop DEFAULT VALUES")
		if err := writer.Wait(); err != nil {
			t.Fatal(err)
		}
		s.expect(t, "SELECT * FROM daily WHERE day < 9 ORDER BY day", "1|2|30\n2|2|6")
	})
}

func TestAlterKeepsAppendedRows(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE TABLE stock (item text, n int); INSERT INTO stock VALUES ('a', 1); CREATE VIEW older AS SELECT 0::bigint AS total")
	s.Mqtd(t, "create", "table", "log", "--method", "append", "--as", "SELECT sum(n) AS total FROM stock")
	s.Exec(t, "UPDATE stock SET n = 2; SELECT mqtd.refresh('log'); UPDATE stock SET n = 3")
	s.Mqtd(t, "alter", "table", "log", "--as", "SELECT max(item) AS item, sum(n) AS total FROM stock")
	s.Mqtd(t, "load", "table", "log", "--from", "older")
	s.expect(t, "SELECT mqtd.refresh('log'); SELECT coalesce(item, '-'), total FROM log ORDER BY total", "-|0\n-|1\n-|2\na|3")
	s.refused(t, []string{"alter", "table", "log", "--method", "auto"}, "history", "--force")

	retyped := []string{"alter", "table", "log", "--as", "SELECT length(max(item)) AS item, sum(n)::numeric(5, 1) AS total FROM stock"}
	s.refused(t, retyped, "history in its column item", "cast from bigint", "--force")
	shopMentions(t, s.Mqtd(t, append(retyped, "--force")...), "lost the history in its column item")
	s.expect(t, "SELECT count(item), string_agg(total::text, ' ' ORDER BY total) FROM log", "0|0.0 1.0 2.0 3.0")
}
