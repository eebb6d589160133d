package e2e

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

const (
	dropRegions = "DROP TABLE regions_deferred, regions_immediate, regions_commit CASCADE; DROP VIEW regions_realtime CASCADE;"
	// refreshFromSQL needs no mqtd process.
	refreshFromSQL = "SELECT mqtd.refresh(name) FROM mqtd.tables"
)

func TestMigrationsAndTestSuites(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema+"CREATE DOMAIN area AS text; ALTER TABLE stores ALTER region TYPE area")
	s.createEach(t, "regions", shopRegions, casefile.AllModes...)

	s.branch(t, "dropped in SQL", func(t *testing.T, s *shopDB) {
		s.Exec(t, "DROP SCHEMA oracle CASCADE;"+dropRegions+"ALTER TABLE sales ALTER amount TYPE bigint;"+shopWrites+"DROP TABLE stores")
		s.Mqtd(t, "status")
		s.checkNoLeftovers(t)
	})

	s.branch(t, "a domain's new check, and the comment", func(t *testing.T, s *shopDB) {
		s.Exec(t, "ALTER DOMAIN area ADD CHECK (length(VALUE) < 9);"+shopWrites)
		s.check(t)
		s.expect(t, "SELECT count(*) FROM mqtd.tables WHERE obj_description(name::regclass) LIKE 'A materialized query table%'", "4")
		s.Exec(t, "COMMENT ON TABLE regions_deferred IS 'mine'")
		s.Mqtd(t, "alter", "table", "regions_deferred", "--realtime")
		s.Mqtd(t, "uninstall")
		s.expect(t, "SELECT obj_description('regions_deferred'::regclass), obj_description('regions_commit'::regclass)", "mine|")
	})

	s.branch(t, "truncated", func(t *testing.T, s *shopDB) {
		inTransaction := s.at(s.Warm(t))
		inTransaction.expect(t, "BEGIN; TRUNCATE regions_immediate; SELECT count(*) FROM regions_immediate", "3")
		s.Exec(t, "TRUNCATE regions_deferred, regions_immediate, regions_commit")
		s.compareFresh(t)
		s.Exec(t, "TRUNCATE regions_immediate, sales, regions_deferred, regions_commit RESTART IDENTITY CASCADE;"+shopWrites)
		s.compareFresh(t)
		s.repair(t)
		s.Mqtd(t, "create", "table", "log", "--as", shopLines, "--method", "append")
		shopFails(t, s.Try("TRUNCATE log"), pgerrcode.WrongObjectType, "cannot change")
	})

	s.branch(t, "fixtures with triggers off", func(t *testing.T, s *shopDB) {
		every := func(verb string) (statements string) {
			for _, table := range []string{"sales", "stores", "regions_deferred", "regions_immediate", "regions_commit"} {
				statements += "ALTER TABLE " + table + " " + verb + " TRIGGER ALL;"
			}
			return statements
		}
		s.AsRole("postgres").Exec(t, every("DISABLE")+shopWrites+every("ENABLE"))
		s.Exec(t, refreshFromSQL)
		s.compare(t, casefile.AllModes...)
		s.expect(t, "DELETE FROM mqtd_internal.runs; SELECT name, detail FROM mqtd.tables WHERE state <> 'fresh'", "")
		s.AsRole("postgres").Exec(t, "SET session_replication_role = replica;"+shopWrites)
		s.check(t)
	})

	// This is how dbt builds a table again.
	rebuild := func(t *testing.T, s *shopDB, region string) {
		t.Helper()
		s.Exec(t, "CREATE TABLE next AS SELECT id, (region || 'y')::"+region+` AS region FROM stores;
			ALTER TABLE stores RENAME TO backup; ALTER TABLE next RENAME TO stores; DROP TABLE backup CASCADE`)
		for _, table := range s.tables {
			s.Exec(t, "CREATE VIEW oracle."+table.name+" AS "+shopRegions)
		}
	}
	s.branch(t, "source made again", func(t *testing.T, s *shopDB) {
		rebuild(t, s, "area")
		s.Exec(t, refreshFromSQL+";"+shopWrites)
		s.compareFresh(t)
		rebuild(t, s, "area")
		s.Exec(t, refreshFromSQL)
		s.repair(t)
		rebuild(t, s, "area")
		s.repair(t)
		s.Exec(t, shopWrites)
		s.check(t)
		rebuild(t, s, "varchar")
		shopFails(t, s.Try(refreshFromSQL), pgerrcode.ObjectNotInPrerequisiteState, "is broken", "character varying")
	})

	// Each of these leaves work for the commit, by when the plan that was to do it has gone.
	for name, before := range map[string]string{
		"a write":           "UPDATE stores SET region = 'west'",
		"writes to both":    "WITH moved AS (UPDATE stores SET region = 'west') UPDATE sales SET amount = amount + 1",
		"a truncated table": "TRUNCATE regions_commit",
	} {
		s.branch(t, "source made again after "+name, func(t *testing.T, s *shopDB) {
			s.Exec(t, "BEGIN;"+before+`; CREATE TABLE next AS TABLE stores; DROP TABLE stores CASCADE; ALTER TABLE next RENAME TO stores;
				SELECT mqtd.refresh_all(); UPDATE sales SET amount = amount + 2; COMMIT`)
			s.AssertEqual(t, "regions_commit", shopRegions)
			s.AssertEqual(t, "regions_immediate", shopRegions)
		})
	}

	s.branch(t, "source made again by a stranger", func(t *testing.T, s *shopDB) {
		rebuild(t, s, "area")
		s.AsRole("postgres").Exec(t, "CREATE ROLE name_taker; ALTER TABLE stores OWNER TO name_taker; GRANT SELECT ON stores TO PUBLIC")
		shopFails(t, s.Try("SELECT mqtd.refresh('regions_deferred')"), pgerrcode.ObjectNotInPrerequisiteState, "belongs to name_taker")
	})

	s.branch(t, "advice followed", func(t *testing.T, s *shopDB) {
		s.Exec(t, "CREATE FUNCTION norm(s text) RETURNS text LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT lower($1)' INTO s USING s; RETURN s; END $$")
		const query = "SELECT norm(region), count(*) FROM stores GROUP BY 1"
		shopMentions(t, s.Mqtd(t, "create", "table", "normed", "--as", query), "IMMUTABLE")
		s.Exec(t, "ALTER FUNCTION norm IMMUTABLE; SELECT mqtd.refresh('normed')")
		s.Mqtd(t, "refresh", "table", "normed")
		s.Exec(t, shopWrites)
		shopMentions(t, s.Mqtd(t, "refresh", "table", "normed", "--incremental"), "incremental refresh")
		s.AssertEqual(t, "normed", query)
	})
}

func TestColumnsChangeUnderWholeRows(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.createEach(t, "lines", "SELECT region, to_jsonb(sales) FROM sales JOIN stores ON id = store", casefile.AllModes...)
	for _, change := range []string{
		"ALTER TABLE sales ALTER amount TYPE numeric(9, 2); INSERT INTO sales (store, amount) VALUES (1, 0.25)",
		"ALTER TABLE sales DROP note; UPDATE stores SET region = 'new'",
	} {
		s.Exec(t, change)
		s.compareFresh(t)
		s.Mqtd(t, "refresh", "table", "--all")
		s.Exec(t, "DELETE FROM mqtd_internal.runs;"+shopWrites)
		s.check(t)
	}
}

func TestDependencyErrorsNameTheTable(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	names := func(s *shopDB, name string) {
		t.Helper()
		for _, change := range []string{"ALTER TABLE sales ALTER amount TYPE bigint", "ALTER TABLE sales DROP amount", "DROP TABLE sales"} {
			var refusal *pgconn.PgError
			if err := s.Try(change); !errors.As(err, &refusal) || !strings.Contains(refusal.Detail, name) {
				t.Fatalf("%s: got %+v, want %s in the detail", change, refusal, name)
			}
		}
	}
	s.Mqtd(t, "install")
	s.Exec(t, sqlCreation("from_sql", shopTotals, casefile.Immediate))
	names(s, "_from_sql")
	s.Exec(t, `ALTER TABLE from_sql RENAME TO "Sums (all)"`)
	s.Mqtd(t, "install")
	names(s, "_Sums _all_")
	restored := s.load(t, restrictKey.ReplaceAllString(string(backupTool(t, s.Server, nil, "pg_dump", s.URL)), ""))
	names(restored, "_Sums _all_")
	s.Exec(t, `SELECT mqtd.drop_table('"Sums (all)"')`)

	// The server names the dependant that it stores first, and a vacuum leaves holes for later ones.
	for _, mode := range casefile.AllModes {
		s.AsRole("postgres").Exec(t, "VACUUM pg_depend")
		s.Mqtd(t, shopCreation("totals", shopTotals, mode)...)
		names(s, "_totals")
		s.Mqtd(t, "drop", "table", "totals")
	}
	s.Mqtd(t, shopCreation("totals", shopTotals, casefile.Deferred)...)
	copied := s.Value(t, "SELECT oid::regclass FROM pg_class WHERE relname ~ '^query_.*_totals$'")
	s.Exec(t, "CREATE OR REPLACE VIEW "+copied+" AS "+s.Value(t, "SELECT pg_get_viewdef('"+copied+"')")+"UPDATE mqtd_internal.states SET needs_replan = 'a test says so'")
	s.Mqtd(t, "refresh", "table", "totals")
	names(s, "_totals")
}
