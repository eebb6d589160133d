package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

const logConfig = `
inlets:
  - {name: raw, columns: line text}
feeds:
  - name: parse
    to: hits
    query: SELECT split_part(line, ' ', 1)::timestamp AS at, split_part(line, ' ', 2) AS who FROM raw WHERE line ~ '^\d{4}-'
  - name: rejects
    to: errors
    query: SELECT line FROM raw WHERE line !~ '^\d{4}-'
tables:
  - name: hourly
    inserts_only: true
    query: SELECT date_trunc('hour', at) AS hour, count(*) AS hits, count(DISTINCT who) AS people, max(who) AS last FROM hits GROUP BY 1
  - name: daily
    query: SELECT hour::date AS day, sum(hits) AS hits FROM hourly GROUP BY 1
  - name: lines
    refresh: immediate
    query: SELECT count(*) FROM raw
`

func TestRollupsOutliveTheirLogLines(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE TABLE hits (id serial, who text, at timestamp); CREATE TABLE errors (line text)")
	if err := os.WriteFile(filepath.Join(s.Dir, "config.yaml"), []byte(logConfig), 0o600); err != nil {
		t.Fatal(err)
	}
	shopMentions(t, s.Mqtd(t, "apply", "--dry-run"), "create inlet raw", "create table hourly", "create feed parse")
	s.Mqtd(t, "apply")
	if again := s.Mqtd(t, "apply", "--json"); strings.TrimSpace(again) != "[]" {
		t.Fatalf("a second apply has work to do: %s", again)
	}
	shopMentions(t, s.Mqtd(t, "explain", "writes", "raw"), "lines", "parse", "hourly", "rejects")

	s.Script(t, "COPY raw FROM STDIN;\n2026-01-01T10:05 ann\n2026-01-01T10:06 ann\n2026-01-01T11:00 bob\nnoise\n\\.\n")
	s.expect(t, "SELECT (SELECT count(*) FROM raw), (SELECT max(id) FROM hits), (TABLE errors), (TABLE lines)", "0|3|noise|4")
	s.Exec(t, "UPDATE hits SET who = 'zed'; DELETE FROM hits WHERE id = 1; TRUNCATE hits")
	s.Mqtd(t, "refresh", "table", "daily")

	dump, err := s.Server.Command(t.Context(), "pg_dump", "-d", s.URL).Output()
	if err != nil {
		t.Fatal(err)
	}
	restored := s.at(pgtest.New(t))
	restored.Script(t, string(dump))
	restored.Exec(t, "INSERT INTO raw VALUES ('2026-01-01T10:30 ann'), ('2026-01-01T10:31 al'), ('2026-01-02T00:00 bob')")
	restored.Mqtd(t, "refresh", "table", "--all")
	restored.expect(t, "SELECT hits, people, last FROM hourly ORDER BY hour", "4|2|ann\n1|1|bob\n1|1|bob")
	restored.expect(t, "SELECT day, hits, (TABLE lines) FROM daily ORDER BY 1", "2026-01-01|5|7\n2026-01-02|1|7")

	restored.refused(t, []string{"refresh", "table", "hourly", "--complete"}, "history", "--force")
	restored.refused(t, []string{"alter", "table", "hourly", "--inserts-only=false"}, "history", "--force")
	restored.refused(t, []string{"refresh", "table", "hourly", "--where", "hits > 1", "--force"}, "condition on hour")
	restored.refused(t, []string{"refresh", "table", "hourly", "--where", "true"}, "history", "--force")
	restored.refused(t, []string{"drop", "table", "lines"}, "history", "--force")
	restored.refused(t, []string{"drop", "inlet", "raw"}, "parse")
	restored.Exec(t, "INSERT INTO hits (who, at) VALUES ('al', '2026-01-01 10:40')")
	restored.Mqtd(t, "refresh", "table", "hourly", "--where", "hour = '2026-01-01 10:00'", "--force")
	restored.Exec(t, "INSERT INTO raw VALUES ('2026-01-01T10:50 al')")
	restored.Mqtd(t, "refresh", "table", "daily")
	restored.expect(t, "SELECT hits, people FROM hourly ORDER BY hour", "4|2\n1|1\n1|1")
	restored.Mqtd(t, "refresh", "table", "hourly", "--complete", "--force")
	restored.expect(t, "SELECT count(*) FROM hourly", "2")

	restored.Mqtd(t, "uninstall")
	restored.expect(t, "SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal", "0")
}

func TestInsertsOnlyIgnoresAllElse(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), `
		CREATE TABLE events (part int, kind text) PARTITION BY LIST (part);
		CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
		CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2);
		CREATE TABLE log (LIKE events); CREATE TABLE kinds (kind text)`)
	const counts = "SELECT kind, count(*), min(part) FROM events GROUP BY 1"
	s.Mqtd(t, "create", "feed", "copy", "--as", "TABLE events", "--to", "log")
	for _, mode := range casefile.AllModes {
		s.Mqtd(t, append(shopCreation("counts_"+string(mode), counts, mode), "--inserts-only")...)
	}
	s.Script(t, `
		INSERT INTO events VALUES (1, 'a'), (1, 'b');
		BEGIN; UPDATE events SET part = 2 WHERE kind = 'a'; DELETE FROM events WHERE kind = 'b'; INSERT INTO events_2 VALUES (2, 'b'); COMMIT;
		DROP TABLE events_1;
		CREATE TABLE events_3 PARTITION OF events FOR VALUES IN (3);
		INSERT INTO events_3 VALUES (3, 'c');
		TRUNCATE events;
		INSERT INTO events VALUES (3, 'a')`)
	s.expect(t, "SELECT count(*) FROM log", "5")
	for range 2 {
		for _, mode := range []string{"immediate", "commit", "realtime"} {
			s.AssertEqual(t, "counts_"+mode, strings.Replace(counts, "events", "log", 1))
		}
		s.Mqtd(t, "refresh", "table", "--all")
	}
	s.AssertEqual(t, "counts_deferred", strings.Replace(counts, "events", "log", 1))
	for _, query := range []string{"SELECT kind, count(*) FROM events JOIN kinds USING (kind) GROUP BY 1", "SELECT string_agg(kind, '') FROM events"} {
		s.refused(t, []string{"create", "table", "bad", "--inserts-only", "--as", query}, "read its first source again")
	}
}

func TestFeedErrors(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE TABLE lines (text text, spare text); CREATE TABLE numbers (n int, source text DEFAULT 'feed'); CREATE TABLE copies (n int)")
	create := func(name, query, to string, more ...string) []string {
		return append([]string{"create", "feed", name, "--as", query, "--to", to}, more...)
	}
	s.refused(t, create("parse", "SELECT text::int AS m FROM lines", "numbers"), "no column m")
	s.refused(t, create("parse", "SELECT 1 AS n FROM lines", "nowhere"), "no table")
	s.Mqtd(t, create("parse", "SELECT text::int AS n FROM lines", "numbers")...)
	s.Mqtd(t, create("copy", "SELECT n FROM numbers", "copies")...)
	s.refused(t, create("parse", "SELECT n FROM numbers", "copies"), "taken")
	s.refused(t, create("back", "SELECT n::text AS text FROM copies", "lines"), "cycle")

	const mixed = "INSERT INTO lines VALUES ('1', '10'), ('two', '20'), ('3', '30'), ('four', 'x')"
	shopFails(t, s.Try(mixed), "22P02", "feed parse")
	s.Mqtd(t, "alter", "feed", "parse", "--on-error", "keep")
	s.Exec(t, "ALTER TABLE lines RENAME text TO body; ALTER TABLE numbers RENAME n TO number;"+mixed)
	s.expect(t, "SELECT number, source FROM numbers ORDER BY 1", "1|feed\n3|feed")
	s.expect(t, "SELECT row ->> 'body', error ~ 'invalid input' FROM mqtd.kept_rows ORDER BY 1", "four|t\ntwo|t")
	shopMentions(t, s.Mqtd(t, "status"), "parse", "failed", "2", "invalid input")
	s.refused(t, []string{"drop", "feed", "parse"}, "2 rows", "--force")

	shopMentions(t, s.Mqtd(t, "retry", "feed", "parse"), "0 rows delivered, 2 still kept")
	s.Mqtd(t, "alter", "feed", "parse", "--as", "SELECT spare::int AS number FROM lines")
	shopMentions(t, s.Mqtd(t, "retry", "feed", "parse"), "1 row delivered, 1 still kept")
	s.expect(t, "SELECT n FROM copies ORDER BY 1", "1\n3\n20")

	s.Exec(t, "DROP TABLE numbers CASCADE;"+mixed)
	s.expect(t, "SELECT DISTINCT state FROM mqtd.feeds", "broken")
	s.Mqtd(t, "drop", "feed", "parse", "--force")
}

func TestFeedDeliversEachRowOnceUnderLoad(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), `
		CREATE TABLE events (id serial); CREATE TABLE copies (id int, version int);
		INSERT INTO events SELECT FROM generate_series(1, 20000)`)
	stopped, stop := context.WithCancel(t.Context())
	defer stop()
	var writers sync.WaitGroup
	for _, level := range []string{"READ COMMITTED", "REPEATABLE READ"} {
		conn := s.Connect(t)
		writers.Go(func() {
			for stopped.Err() == nil {
				if _, err := conn.Exec(t.Context(), "BEGIN ISOLATION LEVEL "+level+"; SELECT pg_sleep(0.002); INSERT INTO events SELECT FROM generate_series(1, 3); COMMIT"); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	s.Mqtd(t, "create", "feed", "copy", "--as", "SELECT id, 1 AS version FROM events", "--to", "copies", "--backfill")
	s.Mqtd(t, "alter", "feed", "copy", "--as", "SELECT id, 2 AS version FROM events")
	s.WaitUntil(t, "SELECT count(*) > 10 FROM copies WHERE version = 2")
	stop()
	writers.Wait()
	s.expect(t, "SELECT id, count(*) FROM (SELECT id FROM copies UNION ALL TABLE events) AS both_tables GROUP BY id HAVING count(*) <> 2", "")
}

func TestHistorySurvivesChangesAroundIt(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), `
		CREATE FUNCTION parse(text) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END';
		CREATE TABLE lines (part int, text text, doc json); CREATE TABLE numbers (n int)`)
	s.Mqtd(t, "create", "table", "total", "--inserts-only", "--as", "SELECT sum(parse(text)) FROM lines")
	s.Mqtd(t, "create", "feed", "copy", "--as", "SELECT text::int AS n FROM lines", "--to", "numbers", "--on-error", "keep")

	s.Exec(t, `
		INSERT INTO lines VALUES (1, '1', '{"a": "\u0000"}');
		CREATE TABLE parent (LIKE lines) PARTITION BY LIST (part);
		ALTER TABLE parent ATTACH PARTITION lines DEFAULT;
		INSERT INTO parent VALUES (1, '20'); INSERT INTO lines VALUES (1, '300');
		ALTER FUNCTION parse RENAME TO as_number`)
	s.Mqtd(t, "refresh", "table", "total")
	s.expect(t, "SELECT (TABLE total), sum(n), (SELECT state FROM mqtd.tables) FROM numbers", "321|321|fresh")

	s.Exec(t, "INSERT INTO lines VALUES (1, 'x'), (1, '4000'); DELETE FROM lines")
	s.refused(t, []string{"refresh", "table", "total"}, "invalid input", "--force")
	shopMentions(t, s.Run(t, "refresh", "table", "total", "--force").Stderr, "leaves out the row (x)")
	s.expect(t, "TABLE total", "4321")

	s.Exec(t, "ALTER TABLE parent RENAME text TO body")
	s.Mqtd(t, "alter", "feed", "copy", "--on-error", "keep")
	shopMentions(t, s.Mqtd(t, "retry", "feed", "copy"), "0 rows delivered, 1 still kept")

	s.Mqtd(t, "create", "table", "snapshots", "--method", "append", "--as", "TABLE total")
	s.refused(t, []string{"drop", "table", "total", "--cascade"}, "snapshots", "--force")
}
