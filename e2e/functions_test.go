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
