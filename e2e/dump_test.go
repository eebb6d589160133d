package e2e

import (
	"iter"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// restrictKey is the random word with which pg_dump brackets a dump.
var restrictKey = regexp.MustCompile(`(?m)^\\(un)?restrict .*$`)

// smallDump is the schema alone, without mqtd_internal.
func (s *shopDB) smallDump(t *testing.T, flags ...string) string {
	t.Helper()
	flags = append(flags, "--schema-only", "--exclude-schema", "mqtd_internal", s.URL)
	return restrictKey.ReplaceAllString(string(backupTool(t, s.Server, nil, "pg_dump", flags...)), "")
}

func (s *shopDB) load(t *testing.T, dump string) *shopDB {
	t.Helper()
	loaded := s.at(pgtest.New(t))
	loaded.Script(t, dump)
	return loaded
}

func TestDumpWithoutHiddenSchema(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema+"CREATE DOMAIN area AS text NOT NULL; ALTER TABLE stores ALTER region TYPE area")
	s.createEach(t, "total", lifeTotal, casefile.AllModes...)
	s.create(t, "regions", shopRegions, casefile.Realtime)
	// The primary key has pg_dump create this query after all tables.
	s.createEachFromSQL(t, "keyed", "SELECT id, region, count(*) FROM stores JOIN sales ON id = store GROUP BY id")
	s.create(t, "upper", "SELECT max(n) FROM total_immediate", casefile.Commit)

	s.branch(t, "as a test suite uses it", func(t *testing.T, s *shopDB) {
		tests := s.load(t, s.smallDump(t, "--no-privileges", "--no-owner"))
		tests.compareFresh(t)
		tests.runSuite(t)
		tests.checkNoLeftovers(t)
		again := tests.load(t, tests.smallDump(t))
		again.repair(t)
		again.Exec(t, lifeFixtures+shopWrites)
		again.check(t)
		if got, want := again.Mqtd(t, "export"), s.Mqtd(t, "export"); got != want {
			t.Fatalf("got\n%s\nwant\n%s", got, want)
		}
		again.Mqtd(t, "uninstall")
	})

	s.branch(t, "altered, renamed, and loaded by a superuser", func(t *testing.T, s *shopDB) {
		s.Mqtd(t, "alter", "table", "total_immediate", "--refresh", "commit")
		s.Exec(t, "ALTER TABLE sales RENAME amount TO cents")
		tests := s.at(pgtest.New(t))
		tests.AsRole("postgres").Script(t, s.smallDump(t))
		tests.Exec(t, "ALTER TABLE sales RENAME cents TO amount;"+lifeFixtures+shopWrites+"SELECT mqtd.refresh_all()")
		tests.compare(t, casefile.AllModes...)
		tests.expect(t, "SELECT count(DISTINCT relowner) FROM pg_class WHERE relname = 'sales' OR relnamespace = 'mqtd_internal'::regnamespace", "1")
		tests.Exec(t, `SELECT '{"DROP TABLE public.sales CASCADE"}'::mqtd.on_load[]; TABLE sales`)
	})

	s.branch(t, "partitions, frozen rows and a subscriber", func(t *testing.T, s *shopDB) {
		s.tables = nil
		s.Exec(t, "CREATE TABLE hits (day date) PARTITION BY RANGE (day); CREATE TABLE rest PARTITION OF hits DEFAULT; SELECT mqtd.subscribe('total_commit', 'cache')")
		const daily = "SELECT day, count(*) FROM hits GROUP BY day"
		s.createEach(t, "daily", daily, casefile.Deferred, casefile.Immediate)
		s.Mqtd(t, "create", "table", "kept", "--as", daily, "--freeze", "day < current_date - 7", "--realtime")
		s.judge(t, "kept", daily, casefile.Realtime)
		tests := s.load(t, s.smallDump(t))
		tests.Exec(t, "INSERT INTO rest VALUES (current_date);"+lifeFixtures+shopWrites+"SELECT mqtd.refresh('daily_deferred')")
		tests.compare(t, casefile.AllModes...)
		tests.expect(t, "SELECT mqtd.subscribe('total_commit', 'cache'); SELECT count(*) FROM mqtd.changes('cache')", "1")
	})

	s.branch(t, "dropped and broken tables", func(t *testing.T, s *shopDB) {
		s.Exec(t, "DROP TABLE total_deferred CASCADE; DROP VIEW total_realtime, regions CASCADE; DROP TABLE stores CASCADE")
		tests := s.load(t, s.smallDump(t))
		tests.Exec(t, "INSERT INTO sales (store) VALUES (1); CREATE TABLE stores (id int PRIMARY KEY, region area); SELECT mqtd.refresh_all()")
		tests.expect(t, "SELECT (TABLE upper), (SELECT count(*) FROM keyed_realtime), count(*) FROM pg_trigger WHERE tgname ~ '^mqtd_l'", "0|0|0")
	})
}

func TestDumpWithFeedsAndInsertsOnlyTables(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), `
		CREATE TABLE hits (page int, ms int);
		CREATE TABLE visits (day int) PARTITION BY LIST (day); CREATE TABLE rest PARTITION OF visits DEFAULT; CREATE TABLE days (day int)`)
	s.Mqtd(t, "create", "inlet", "raw", "--columns", "line text")
	s.Mqtd(t, "create", "feed", "parse", "--as", "SELECT 1 AS page, line::int AS ms FROM raw", "--to", "hits", "--on-error", "keep")
	s.Mqtd(t, "create", "feed", "copy", "--as", "TABLE visits", "--to", "days")
	s.Mqtd(t, "create", "table", "lines", "--as", "SELECT count(*) FROM raw")
	s.Mqtd(t, "create", "table", "latest", "--as", "SELECT max(day) FROM visits", "--inserts-only", "--refresh", "immediate")
	for _, mode := range casefile.AllModes {
		s.Mqtd(t, append(shopCreation("ever_"+string(mode), "SELECT page, sum(ms) FROM hits GROUP BY page", mode), "--inserts-only")...)
	}
	// No mqtd process sees these renames. The columns swap their names.
	s.Exec(t, `INSERT INTO raw VALUES ('1000'); ALTER TABLE hits RENAME TO loads; ALTER TABLE ever_deferred RENAME sum TO total; ALTER VIEW ever_realtime RENAME TO live;
		ALTER TABLE loads RENAME page TO x; ALTER TABLE loads RENAME ms TO page; ALTER TABLE loads RENAME x TO ms`)

	const sums = "SELECT (SELECT sum FROM ever_immediate), (SELECT sum FROM ever_commit), (SELECT sum FROM live)"
	use := func(tests *shopDB, current, refreshed string) {
		t.Helper()
		tests.Exec(t, "INSERT INTO raw VALUES ('20'), ('3'), ('x'); DELETE FROM loads; INSERT INTO rest VALUES (7); UPDATE visits SET day = 9; DELETE FROM visits")
		tests.expect(t, sums, current)
		tests.Exec(t, "SELECT mqtd.refresh_all()")
		tests.expect(t, "SELECT total, (TABLE lines), (TABLE latest), (SELECT sum(day) FROM days), (SELECT count(*) FROM mqtd.kept_rows) FROM ever_deferred", refreshed)
	}
	tests := s.load(t, s.smallDump(t, "--no-privileges", "--no-owner"))
	use(tests, "23|23|23", "23|3|7|7|1")
	again := s.load(t, tests.smallDump(t))
	use(again, "23|23|23", "23|3|7|7|1")
	again.Mqtd(t, "install")
	use(again, "46|46|46", "46|6|7|14|2")
	again.checkNoLeftovers(t)
	again.Mqtd(t, "uninstall", "--force")

	withData := backupTool(t, s.Server, nil, "pg_dump", "--inserts", "--exclude-schema", "mqtd_internal", s.URL)
	shopFails(t, pgtest.New(t).Try(restrictKey.ReplaceAllString(string(withData), "")), pgerrcode.FeatureNotSupported, "is inserts-only")
}

func TestWholeSchemaDumpCountsEveryInsert(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE TABLE hits (ms int); CREATE TABLE fixtures (ms int)")
	s.Mqtd(t, "create", "inlet", "raw", "--columns", "line text")
	s.Mqtd(t, "create", "table", "lines", "--as", "SELECT count(*) FROM raw", "--refresh", "immediate")
	s.Mqtd(t, "create", "table", "total", "--as", "SELECT sum(ms) FROM hits", "--inserts-only")
	s.Mqtd(t, "create", "table", "live", "--as", "SELECT count(*) FROM hits", "--inserts-only", "--realtime")
	s.Mqtd(t, "create", "table", "loaded", "--as", "SELECT sum(ms) FROM fixtures", "--inserts-only")
	tests := s.load(t, string(backupTool(t, s.Server, nil, "pg_dump", "--schema-only", s.URL)))
	tests.Exec(t, `INSERT INTO hits VALUES (20), (3); DELETE FROM hits WHERE ms = 3; UPDATE hits SET ms = 500;
		ALTER TABLE fixtures DISABLE TRIGGER ALL; INSERT INTO fixtures VALUES (7); ALTER TABLE fixtures ENABLE TRIGGER ALL`)
	tests.Exec(t, "BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO raw VALUES ('a'), ('b'); COMMIT")
	tests.expect(t, "SELECT mqtd.refresh_all(); SELECT (TABLE total), (TABLE live), (TABLE loaded), (TABLE lines)", "23|2|7|2")
	tests.Mqtd(t, "refresh", "table", "total", "--complete", "--force")
	tests.expect(t, "TABLE total", "500")
}

func TestDumpIgnoresTheOrderOfCreation(t *testing.T) {
	t.Parallel()
	dump := func(modes iter.Seq2[int, casefile.Mode]) string {
		s := shopOpen(t, pgtest.New(t), shopSchema+"CREATE TABLE lines (line text)")
		for i, mode := range modes {
			query := shopTotals
			if mode == casefile.Realtime {
				query = shopRegions
			}
			s.create(t, "by_command_"+string(mode), query, mode)
			// Each inline mode gets several tables on one source.
			s.create(t, "beside_"+string(mode), shopLines, []casefile.Mode{casefile.Immediate, casefile.Commit}[i%2])
			inlet := "inlet_" + string(mode)
			s.Mqtd(t, "create", "inlet", inlet, "--columns", "line text")
			s.Mqtd(t, "create", "feed", "feed_"+string(mode), "--as", "TABLE "+inlet, "--to", "lines")
		}
		for _, mode := range modes {
			s.Exec(t, sqlCreation("from_sql_"+string(mode), "TABLE stores", mode))
			s.Exec(t, sqlCreation("inline_"+string(mode), "TABLE stores", casefile.Immediate))
			s.Exec(t, sqlCreation("above_"+string(mode), "TABLE from_sql_"+string(mode), casefile.Deferred))
		}
		return s.smallDump(t)
	}
	forward, backward := strings.Split(dump(slices.All(casefile.AllModes)), "\n"), strings.Split(dump(slices.Backward(casefile.AllModes)), "\n")
	for i := range forward {
		if forward[i] != backward[i] {
			t.Fatalf("line %d is\n%.2000s\nor\n%.2000s", i+1, forward[i], backward[i])
		}
	}
}

func TestDumpIsShort(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.Mqtd(t, "install")
	empty := s.smallDump(t)
	migrated := shopOpen(t, pgtest.New(t), shopSchema)
	migrated.Exec(t, migrated.Mqtd(t, "install", "--sql"))
	if migrated.smallDump(t) != empty {
		t.Error("the dump tells in which way mqtd was installed")
	}
	added := func(query string, mode casefile.Mode) int {
		s.Mqtd(t, shopCreation("result", query, mode)...)
		defer s.Mqtd(t, "drop", "table", "result")
		return strings.Count(s.smallDump(t), "\n") - strings.Count(empty, "\n")
	}
	// A source has six triggers, and one more for an inline table. The second table's query is a line longer.
	for mode, perSource := range map[casefile.Mode]int{casefile.Deferred: 46, casefile.Realtime: 46, casefile.Immediate: 53, casefile.Commit: 53} {
		one, two := added("SELECT store, count(*) FROM sales GROUP BY 1", mode), added("SELECT store, count(*) FROM sales JOIN stores ON id = store GROUP BY 1", mode)
		if one > 150 || two > one+perSource+1 {
			t.Errorf("a %s table adds %d lines over one source, and %d over two", mode, one, two)
		}
	}
}
