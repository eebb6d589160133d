package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestSchemaChanges(t *testing.T) {
	t.Parallel()
	s := shopWithTables(t, pgtest.New(t), shopSchema, casefile.AllModes...)

	s.branch(t, "harmless", func(t *testing.T, s *shopDB) {
		// One connection, so that its cached plans meet each change.
		writer := s.Session(t, shopWrites)
		for _, change := range []string{
			"ALTER TABLE sales ADD extra int DEFAULT 3",
			"ALTER TABLE sales ALTER extra TYPE numeric",
			"ALTER TABLE sales DROP note",
			"ALTER TABLE sales DROP CONSTRAINT sane",
			"ALTER TABLE stores DROP CONSTRAINT stores_pkey; INSERT INTO stores VALUES (1, 'twice')",
			"VACUUM FULL sales, totals_immediate, regions_deferred",
		} {
			writer.Exec(t, change)
			writer.Exec(t, shopWrites)
		}
		s.check(t)
	})

	s.branch(t, "renamed sources", func(t *testing.T, s *shopDB) {
		writer := s.Session(t, shopWrites)
		s.Exec(t, `
			CREATE SCHEMA moved; ALTER TABLE sales SET SCHEMA moved; ALTER TABLE moved.sales RENAME TO "Old Sales";
			ALTER TABLE stores RENAME region TO "the 'Region'"; CREATE TABLE sales (store int, amount int);
			ALTER TABLE moved."Old Sales" RENAME amount TO swap; ALTER TABLE moved."Old Sales" RENAME store TO amount;
			ALTER TABLE moved."Old Sales" RENAME swap TO store`)
		writer.Exec(t, `
			INSERT INTO moved."Old Sales" (amount, store) VALUES (1, 50); UPDATE moved."Old Sales" SET store = store + 1;
			DELETE FROM moved."Old Sales" WHERE store < 5; UPDATE stores SET "the 'Region'" = 'x' WHERE id = 1; INSERT INTO sales VALUES (1, 1)`)
		s.check(t)
	})

	s.branch(t, "renamed tables", func(t *testing.T, s *shopDB) {
		s.Exec(t, shopWrites+"CREATE SCHEMA moved")
		for i, table := range s.tables {
			s.Exec(t, "ALTER TABLE "+table.name+" RENAME total TO sum; ALTER VIEW oracle."+table.name+" RENAME total TO sum;"+
				"ALTER TABLE "+table.name+" RENAME TO new_"+table.name+"; ALTER VIEW oracle."+table.name+" RENAME TO new_"+table.name+";"+
				"ALTER TABLE new_"+table.name+" SET SCHEMA moved")
			s.tables[i].name = "new_" + table.name
		}
		s.Exec(t, shopWrites+"ALTER DATABASE "+s.Name+" SET search_path = public, moved")
		s.check(t)
		s.Mqtd(t, "drop", "table", "moved.new_totals_realtime")
		s.checkNoLeftovers(t)
	})

	for name, drop := range map[string]string{"dropped source": "DROP TABLE stores CASCADE", "dropped column": "ALTER TABLE stores DROP region CASCADE"} {
		s.branch(t, name, func(t *testing.T, s *shopDB) {
			const write = "INSERT INTO sales (store, amount) VALUES (1, 1); UPDATE sales SET amount = 2 WHERE store = 2;"
			s.Exec(t, write+drop+";"+write)
			s.Exec(t, write+"TRUNCATE sales;"+write)
			s.expect(t, "SELECT count(*) FROM mqtd.tables WHERE name LIKE 'regions%' AND state = 'broken' AND detail LIKE '%dropped'", "4")
			if err := s.Try("TABLE regions_realtime"); err == nil {
				t.Fatal("a broken real-time table can be read")
			}
			s.refused(t, []string{"refresh", "table", "regions_deferred"}, "broken", "dropped")
			for _, mode := range casefile.AllModes {
				s.Mqtd(t, "drop", "table", "regions_"+string(mode))
			}
			s.tables = s.tables[:4]
			s.checkNoLeftovers(t)
			s.repair(t)
		})
	}

	s.branch(t, "dropped tables", func(t *testing.T, s *shopDB) {
		s.Exec(t, shopWrites+"DROP TABLE regions_deferred, regions_immediate CASCADE; DROP VIEW regions_realtime CASCADE;"+shopWrites)
		s.Exec(t, shopWrites+"DROP TABLE regions_commit CASCADE;"+shopWrites)
		s.tables = s.tables[:4]
		s.check(t)
		s.expect(t, "SELECT count(*), (SELECT count(*) FROM pg_trigger WHERE tgrelid = 'stores'::regclass) FROM mqtd.tables", "4|0")
		s.checkNoLeftovers(t)
	})
}

func TestChangedDefinitions(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema+`
		CREATE TYPE size AS ENUM ('small', 'large');
		ALTER TABLE sales ADD size size DEFAULT 'large';
		CREATE FUNCTION taxed(n int) RETURNS int IMMUTABLE LANGUAGE sql RETURN n * 2;
		CREATE VIEW counted AS SELECT store, amount, size FROM sales WHERE amount > 2`)
	s.createEach(t, "totals", "SELECT store, size::text, sum(taxed(amount)) FROM counted WHERE size = 'large' GROUP BY 1, 2", casefile.AllModes...)

	for name, c := range map[string]struct{ change, cause string }{
		"view":     {"CREATE OR REPLACE VIEW counted AS SELECT store, amount, size FROM sales JOIN stores ON id = store WHERE region <> 'r1'", "counted was replaced"},
		"function": {"CREATE OR REPLACE FUNCTION taxed(n int) RETURNS int IMMUTABLE LANGUAGE sql RETURN n * 3", "taxed(integer) was replaced"},
		"label":    {"ALTER TYPE size RENAME VALUE 'large' TO 'big'", "size was renamed"},
	} {
		s.branch(t, name, func(t *testing.T, s *shopDB) {
			s.Exec(t, shopWrites)
			s.Exec(t, c.change)
			s.checkGap(t, c.cause)
			s.Exec(t, shopWrites)
			s.compare(t, casefile.Realtime)
			s.checkRecovers(t)
		})
	}

	s.branch(t, "renamed function and type", func(t *testing.T, s *shopDB) {
		s.Exec(t, "ALTER FUNCTION taxed RENAME TO levied; ALTER TYPE size RENAME TO bulk; ALTER VIEW counted RENAME TO tallied")
		s.Exec(t, shopWrites)
		s.compareFresh(t)
		s.Mqtd(t, "refresh", "table", "--all")
		s.Exec(t, "DELETE FROM mqtd_internal.runs")
		s.checkRecovers(t)
	})
}

func TestGeneratedColumns(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	kind := db.Value(t, "SELECT CASE WHEN current_setting('server_version_num')::int >= 180000 THEN 'VIRTUAL' ELSE 'STORED' END")
	s := shopOpen(t, db, shopSchema+"ALTER TABLE sales DROP CONSTRAINT sane, ADD gross int GENERATED ALWAYS AS (amount * 2 + till) "+kind)
	s.createEach(t, "gross", "SELECT store, sum(gross), max(gross) FROM sales GROUP BY store", casefile.AllModes...)
	s.Exec(t, shopWrites+"UPDATE sales SET till = 4 WHERE store = 1")
	s.check(t)
	if kind == "VIRTUAL" {
		s.Exec(t, "ALTER TABLE sales ALTER gross SET EXPRESSION AS (amount * 3)")
	} else {
		s.Exec(t, "ALTER TABLE sales ALTER gross DROP EXPRESSION")
	}
	s.checkGap(t, "generated column")
	s.checkRecovers(t)
}
