package e2e

import (
	"iter"
	"regexp"
	"slices"
	"strings"
	"testing"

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

	s.branch(t, "history refuses", func(t *testing.T, s *shopDB) {
		s.Mqtd(t, "create", "table", "ever", "--inserts-only", "--as", "SELECT count(*) FROM sales")
		err := pgtest.New(t).Try(s.smallDump(t))
		if err == nil {
			t.Fatal("it was loaded")
		}
		shopMentions(t, err.Error(), "ever is inserts-only")
	})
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
	for _, mode := range casefile.AllModes {
		s := shopOpen(t, pgtest.New(t), shopSchema)
		s.Mqtd(t, "install")
		before := s.smallDump(t)
		s.Mqtd(t, append([]string{"create", "table", "totals", "--as", shopTotals}, mode.Flags()...)...)
		if added := strings.Count(s.smallDump(t), "\n") - strings.Count(before, "\n"); added > 150 {
			t.Errorf("a %s table adds %d lines", mode, added)
		}
	}
}
