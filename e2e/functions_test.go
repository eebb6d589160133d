package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

const (
	shopFunctions = shopSchema + `
		CREATE SCHEMA other;
		CREATE FUNCTION other.scaled(n bigint) RETURNS bigint RETURN n * 7;
		CREATE FUNCTION scaled(n bigint, by int DEFAULT 2) RETURNS bigint LANGUAGE sql AS 'SELECT n * by';
		CREATE FUNCTION taxed(n int) RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN scaled((n ^ 2)::int) + length(n::varchar); END';`
	shopTaxed = "SELECT store, sum(taxed(amount)) AS total FROM sales GROUP BY store"
)

func TestChangesBeneathAFunctionAreNoticed(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopFunctions)
	s.createEach(t, "totals", shopTaxed, casefile.AllModes...)
	s.Exec(t, "SET search_path = other, public;"+shopWrites)
	s.check(t)

	for name, change := range map[string]string{
		"its body":        "CREATE OR REPLACE FUNCTION taxed(n int) RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN n; END'",
		"its search_path": "ALTER FUNCTION taxed SET search_path = other",
		"a callee":        "CREATE OR REPLACE FUNCTION scaled(n bigint, by int DEFAULT 2) RETURNS bigint LANGUAGE sql AS 'SELECT n + by'",
		"a default":       "CREATE OR REPLACE FUNCTION scaled(n bigint, by int DEFAULT 3) RETURNS bigint LANGUAGE sql AS 'SELECT n * by'",
		"an overload":     "CREATE FUNCTION length(varchar) RETURNS int RETURN 50",
		"an operator":     "CREATE OPERATOR ^ (FUNCTION = int4mul, LEFTARG = int, RIGHTARG = int)",
		"a swap":          "ALTER FUNCTION scaled RENAME TO unused; ALTER FUNCTION other.scaled SET SCHEMA public",
	} {
		s.branch(t, name, func(t *testing.T, s *shopDB) {
			s.Exec(t, shopWrites)
			s.Exec(t, change)
			s.checkGap(t, "was replaced")
			s.checkRecovers(t)
		})
	}
}

// None of these changes touches the function itself, or a row of a source.
func TestNamesInABodyComeToMeanOtherThings(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema+`
		CREATE SCHEMA rules; CREATE SCHEMA new_rules; CREATE SCHEMA prices; CREATE SCHEMA new_prices;
		CREATE FUNCTION rules.fee(n int) RETURNS int RETURN n + 1;
		CREATE FUNCTION new_rules.fee(n int) RETURNS int RETURN n + 2;
		CREATE FUNCTION up(n int) RETURNS int RETURN n * 2;
		CREATE FUNCTION down(n int) RETURNS int RETURN n * 5;
		CREATE FUNCTION first_of(int, numeric) RETURNS numeric IMMUTABLE RETURN $1;
		CREATE OPERATOR new_rules.+ (FUNCTION = first_of, LEFTARG = int, RIGHTARG = numeric);
		CREATE TYPE grade AS ENUM (); CREATE CAST (int AS grade) WITH INOUT;
		CREATE COLLATION plain FROM "C";
		CREATE TABLE prices.rates AS SELECT id, 2 AS rate FROM stores;
		CREATE TABLE new_prices.rates AS SELECT id, 3 AS rate FROM stores;
		CREATE FUNCTION rate_of(shop int) RETURNS int STABLE LANGUAGE sql AS 'SELECT max(rate) FROM prices.rates WHERE id = shop';
		CREATE FUNCTION charged(n int) RETURNS int LANGUAGE plpgsql AS $$
		  BEGIN RETURN rules.fee(n) + up(n) - down(n) + (n + 0.5)::int + (n::text COLLATE plain < 'a')::int; END $$`)
	s.createEach(t, "totals", "SELECT store, sum(charged(amount) * rate_of(store)) AS total FROM sales GROUP BY store", casefile.Deferred)
	s.Exec(t, shopWrites)
	s.check(t)

	for name, change := range map[string]string{
		"two callees' names":   "ALTER FUNCTION up RENAME TO other; ALTER FUNCTION down RENAME TO up; ALTER FUNCTION other RENAME TO down",
		"two callees' schemas": "ALTER SCHEMA rules RENAME TO other; ALTER SCHEMA new_rules RENAME TO rules; ALTER SCHEMA other RENAME TO new_rules",
		"two tables' schemas":  "ALTER SCHEMA prices RENAME TO other; ALTER SCHEMA new_prices RENAME TO prices; ALTER SCHEMA other RENAME TO new_prices",
		"another table":        "CREATE TABLE public.rates (id int)",
		"another's column":     "ALTER TABLE new_prices.rates RENAME rate TO price",
		"a cast":               "DROP CAST (int AS grade); CREATE CAST (int AS grade) WITH INOUT AS IMPLICIT",
		"a collation":          `DROP COLLATION plain; CREATE COLLATION plain FROM "POSIX"`,
	} {
		s.branch(t, name, func(t *testing.T, s *shopDB) {
			s.Exec(t, shopWrites)
			s.Exec(t, change)
			s.checkGap(t, "was replaced")
			s.checkRecovers(t)
		})
	}

	// The body then calls a function that no refresh follows, so the table is recomputed from then on.
	s.branch(t, "an operator's schema", func(t *testing.T, s *shopDB) {
		s.Exec(t, "ALTER OPERATOR new_rules.+ (int, numeric) SET SCHEMA public")
		s.checkGap(t, "was replaced")
		s.Exec(t, "SELECT mqtd.refresh('totals_deferred')")
		s.compare(t, casefile.Deferred)
	})

	// A word in PL/pgSQL names no table.
	s.Exec(t, "CREATE TABLE n (rate int); CREATE FUNCTION unused() RETURNS int RETURN 1")
	s.expect(t, "SELECT changed FROM mqtd_internal.mqts, mqtd_internal.find_gap(id)", "f")
}

func TestFunctionThatIsReplacedAndPutBack(t *testing.T) {
	t.Parallel()
	const replace = "CREATE OR REPLACE FUNCTION scaled(n bigint, by int DEFAULT 2) RETURNS bigint LANGUAGE sql AS "
	s := shopOpen(t, pgtest.New(t), shopFunctions)
	s.Exec(t, replace+"'SELECT n'")
	s.createEach(t, "totals", shopTaxed, shopInlineModes...)
	s.Exec(t, replace+"'SELECT -n'")
	s.Exec(t, shopWrites)
	s.Exec(t, replace+"'SELECT n'")
	s.checkGap(t, "was replaced")
	s.checkRecovers(t)
}

func TestFunctionThatComesToReadATable(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopFunctions)
	s.Mqtd(t, "create", "table", "totals", "--as", shopTaxed)
	s.Exec(t, `
		CREATE OR REPLACE FUNCTION scaled(n bigint, by int DEFAULT 2) RETURNS bigint LANGUAGE plpgsql
		AS 'BEGIN RETURN n * (SELECT count(*) FROM stores); END'`)
	for range 2 {
		s.Exec(t, "SELECT mqtd.refresh('totals')")
		s.AssertEqual(t, "totals", shopTaxed)
		s.Exec(t, "INSERT INTO stores SELECT max(id) + 1 FROM stores")
	}
	s.Mqtd(t, "refresh", "table", "totals")
	s.AssertEqual(t, "totals", shopTaxed)
	s.expect(t, "SELECT method FROM mqtd.tables", "complete")
}

func TestSimilarityThresholdIsPinned(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE EXTENSION pg_trgm; CREATE TABLE names (name text)")
	s.createEach(t, "alike", "SELECT name, name % 'Oslo' AS whole, name %> 'Oslo' AS word FROM names", casefile.AllModes...)
	s.Exec(t, `
		SET pg_trgm.similarity_threshold = 1; SET pg_trgm.word_similarity_threshold = 1;
		INSERT INTO names VALUES ('Oslo N'), ('Osloer'), ('Bergen')`)
	s.check(t)
	s.expect(t, "SELECT count(*) FROM alike_immediate WHERE whole AND word", "2")
}

func TestFunctionsThatReadTablesAreInlined(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema+`
		INSERT INTO sales (store, amount) VALUES (NULL, 4), (99, 2);
		CREATE TABLE rates (id int, rate numeric(4,1)); INSERT INTO rates VALUES (1, 1.5), (1, 2.5), (2, 3);
		CREATE FUNCTION region_of(id int) RETURNS text LANGUAGE sql AS 'SELECT region FROM stores WHERE id = region_of.id';
		CREATE FUNCTION rates(int) RETURNS int STABLE LANGUAGE sql AS 'SELECT rate FROM rates WHERE id = $1 ORDER BY rate DESC';
		CREATE FUNCTION rated(store int, amount int) RETURNS int LANGUAGE sql AS 'SELECT amount * rates(id) FROM stores WHERE id = store';
		CREATE FUNCTION above(low bigint) RETURNS bigint STRICT RETURN (SELECT count(*) FROM stores WHERE id > low);
		CREATE FUNCTION largest() RETURNS int BEGIN ATOMIC SELECT max(amount) FROM sales; END;
		CREATE FUNCTION best(shop int, n int) RETURNS TABLE (shop_again int, amount bigint) STRICT LANGUAGE sql
		AS 'SELECT shop, amount FROM sales WHERE store = shop ORDER BY amount DESC LIMIT n';
		CREATE FUNCTION ids(place text) RETURNS SETOF int LANGUAGE sql AS 'SELECT id FROM stores WHERE region = place'`)
	for name, query := range map[string]string{
		"regions": "SELECT region_of(store), sum(rated(store, amount)) AS total FROM sales GROUP BY 1",
		"nested":  "SELECT store, above(min(store)), above(rates(store)) AS twice FROM sales WHERE amount < largest() GROUP BY store",
		"rows":    "SELECT id, best.* FROM stores LEFT JOIN best(id, 2) ON true",
		"values":  "SELECT amount FROM sales JOIN ids('r2') AS chosen ON chosen = store",
	} {
		s.createEach(t, name+"_of", query, casefile.AllModes...)
	}
	// Unlike check, this lets a subquery with no key be evaluated whole.
	follows := func(t *testing.T, s *shopDB, writes string) {
		t.Helper()
		s.Exec(t, writes)
		s.compareFresh(t)
		s.Mqtd(t, "refresh", "table", "--all", "--incremental")
		s.compare(t, casefile.Deferred)
	}
	for _, writes := range []string{shopWrites, "DELETE FROM rates WHERE rate = 2.5; INSERT INTO rates VALUES (3, 9)", "DELETE FROM stores WHERE id IN (3, 5)"} {
		follows(t, s, writes)
	}
	s.Mqtd(t, "verify", "table", "regions_of_deferred")

	for name, change := range map[string]string{
		"a table is swapped":         "ALTER TABLE rates RENAME TO old_rates; CREATE TABLE rates AS SELECT id, rate * 2 AS rate FROM old_rates",
		"a column is swapped":        "ALTER TABLE rates RENAME rate TO old_rate; ALTER TABLE rates ADD rate numeric DEFAULT 4",
		"a column hides a parameter": "ALTER TABLE stores ADD place text DEFAULT 'r1'",
	} {
		s.branch(t, name, func(t *testing.T, s *shopDB) {
			s.Exec(t, change)
			s.compare(t, casefile.Realtime)
			s.repair(t)
			follows(t, s, shopWrites+"UPDATE rates SET rate = rate + 1 WHERE id = 2")
		})
	}
}
