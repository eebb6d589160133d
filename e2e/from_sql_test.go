package e2e

import (
	"testing"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
	"github.com/mqtd/mqtd/internal/sqltext"
)

// sqlCreation is a migration's statement that creates an MQT.
func sqlCreation(name, query string, mode casefile.Mode) string {
	option := "refresh => '" + string(mode) + "'"
	if mode == casefile.Realtime {
		option = "realtime => true"
	}
	return "SELECT mqtd.create_table('" + name + "', " + sqltext.Literal(query) + ", " + option + ");\n"
}

func (s *shopDB) createEachFromSQL(t *testing.T, name, query string) {
	t.Helper()
	for _, mode := range casefile.AllModes {
		s.Exec(t, sqlCreation(name+"_"+string(mode), query, mode))
		s.judge(t, name+"_"+string(mode), query, mode)
	}
}

func TestFromSQL(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	script := s.Mqtd(t, "install", "--sql")
	s.Exec(t, script)
	s.Exec(t, script)
	s.createEachFromSQL(t, "regions", shopRegions)

	s.branch(t, "right at once, and then incremental", func(t *testing.T, s *shopDB) {
		s.compare(t, casefile.AllModes...)
		s.Exec(t, shopWrites+"TRUNCATE regions_immediate, regions_commit")
		s.compareFresh(t)
		shopFails(t, s.Try("DELETE FROM regions_immediate"), pgerrcode.WrongObjectType, "cannot change")
		s.Exec(t, refreshFromSQL)
		s.compare(t, casefile.AllModes...)
		s.expect(t, "SELECT DISTINCT state FROM mqtd.tables", "unplanned")
		s.Exec(t, "CREATE UNIQUE INDEX mine ON regions_immediate (region);"+shopWrites)
		s.repair(t)
		s.Exec(t, shopWrites)
		s.check(t)
		s.checkNoLeftovers(t)
		s.expect(t, "SELECT tablename FROM pg_indexes WHERE indexname = 'mine'", "regions_immediate")
		s.Mqtd(t, "create", "table", "by_command", "--as", shopLines)
		s.expect(t, "SELECT count(DISTINCT settings) FROM mqtd_internal.mqts", "1")

		s.Exec(t, "DROP SCHEMA oracle CASCADE; SELECT mqtd.drop_table(name) FROM mqtd.tables; ALTER TABLE sales ALTER amount TYPE bigint;"+shopWrites)
		s.checkNoLeftovers(t)
	})

	s.branch(t, "writers take turns", func(t *testing.T, s *shopDB) {
		late := s.Session(t, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
		s.Exec(t, "INSERT INTO sales (store, amount) VALUES (1, 1)")
		late.Send(t, "UPDATE stores SET region = 'new' WHERE id = 1")
		shopFails(t, late.Wait(), pgerrcode.SerializationFailure)
		s.compareFresh(t)
	})

	s.branch(t, "partitions, functions and the caller's settings", func(t *testing.T, s *shopDB) {
		s.tables = nil
		s.Exec(t, `
			CREATE TABLE hits (at timestamptz) PARTITION BY RANGE (at);
			CREATE FUNCTION region_of(store int) RETURNS text STABLE LANGUAGE sql AS 'SELECT max(region) FROM stores WHERE id = store'`)
		s.createEachFromSQL(t, "looked_up", "SELECT region_of(store), amount FROM sales")
		s.Exec(t, "SELECT mqtd.create_table('days', 'SELECT at::date FROM hits', refresh => 'immediate', timezone => 'Asia/Tokyo')")
		s.Exec(t, "UPDATE stores SET region = 'all'; CREATE TABLE rest PARTITION OF hits DEFAULT; INSERT INTO rest VALUES ('2030-01-01 20:00Z')")
		s.compareFresh(t)
		s.expect(t, "SET TimeZone = 'America/Lima'; SELECT at, current_setting('TimeZone') FROM days", "2030-01-02|America/Lima")
	})

	s.branch(t, "as a member of the owner", func(t *testing.T, s *shopDB) {
		s.at(s.AsRole("postgres")).expect(t, sqlCreation("lines", shopLines, casefile.Immediate)+
			"SELECT current_user, relowner = (SELECT relowner FROM pg_class WHERE relname = 'sales') FROM pg_class WHERE relname = 'lines'", "postgres|t")
	})

	s.branch(t, "refusals", func(t *testing.T, s *shopDB) {
		s.Exec(t, sqlCreation("upper", "TABLE regions_deferred", casefile.Deferred)+"SELECT mqtd.create_table('log', 'TABLE stores', method => 'append')")
		for call, cause := range map[string]string{
			"create_table('x', 'SELECT 1; DROP TABLE sales')":                     "a single SELECT",
			"create_table('x', 'DELETE FROM sales RETURNING *')":                  "a single SELECT",
			"create_table('sales', 'SELECT 1')":                                   "is taken",
			"create_table('mqtd.x', 'SELECT 1')":                                  "cannot be the name",
			"create_table('x', 'SELECT 1', refresh => 'soon')":                    "refresh must be",
			"create_table('x', 'SELECT 1', schedule => 'hourly')":                 "the schedule must be",
			"create_table('x', 'TABLE sales', inserts_only => true)":              "use mqtd create table",
			"create_table('x', 'SELECT now() FROM sales', refresh => 'commit')":   "cannot follow now()",
			"create_table('x', 'TABLE regions_realtime', refresh => 'immediate')": "cannot follow public.regions_realtime",
			"drop_table('sales')":                                                 "not a materialized query table",
			"drop_table('regions_deferred')":                                      "upper reads it",
			"drop_table('log')":                                                   "holds history",
		} {
			err := s.Try("SELECT mqtd." + call)
			if err == nil {
				t.Fatal(call, "was not refused")
			}
			shopMentions(t, err.Error(), cause)
		}
		s.expect(t, "SELECT mqtd.refresh('log'); SELECT count(*) FROM log", "16")
		s.Exec(t, "SELECT mqtd.drop_table('regions_deferred', cascade => true), mqtd.drop_table('log', force => true)")
		s.expect(t, "SELECT count(*), to_regclass('upper') FROM mqtd.tables", "3|")
		s.checkNoLeftovers(t)
	})

	s.branch(t, "a native view", func(t *testing.T, s *shopDB) {
		s.Exec(t, `
			CREATE FUNCTION sold() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM public.sales';
			CREATE MATERIALIZED VIEW native AS SELECT sold() WITH NO DATA; CREATE UNIQUE INDEX ON native (sold); SELECT mqtd.refresh('native')`)
		s.Session(t, "BEGIN; TABLE native")
		s.Exec(t, shopWrites+"SET lock_timeout = '5s'; SELECT mqtd.refresh('native')")
		s.AssertEqual(t, "native", "SELECT sold()")
	})
}
