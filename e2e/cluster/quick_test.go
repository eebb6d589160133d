package cluster

import (
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestTotalsAreAddedInPlaceOrByTheSteps(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	s.create(t, "by_store", "SELECT store, count(*) AS n, sum(amount) AS total, avg(1000 / id) AS mean FROM sales GROUP BY 1")
	s.create(t, "by_buyer", "SELECT buyer, sum(amount) AS total FROM sales GROUP BY 1")
	s.Script(t, "CREATE UNIQUE INDEX ON by_store (total)")
	for _, step := range []struct{ what, change string }{
		{"groups stay", "UPDATE sales SET amount = amount + 0.01 WHERE id % 7 = 0"},
		{"two groups swap the totals that must be unique", "UPDATE sales SET store = 3 - store WHERE store IN (1, 2)"},
		{"groups come and go", "UPDATE sales SET store = 20 WHERE store = 3; DELETE FROM sales WHERE buyer = 4"},
		{"a bad row came and went", "INSERT INTO sales VALUES (0, 1, 1, 1); DELETE FROM sales WHERE id = 0"},
		{"a sum has no values left", "UPDATE sales SET amount = NULL WHERE store = 5"},
	} {
		t.Log(step.what)
		s.Script(t, step.change)
		s.refresh(t, "incremental")
	}
	for _, change := range []string{"UPDATE sales SET amount = 'NaN' WHERE id = 6", "DELETE FROM sales WHERE id = 6"} {
		s.Exec(t, change)
		s.refresh(t, "incremental", "mixed")
	}
}

func TestTheQuickRefreshSeesChangedDefinitions(t *testing.T) {
	t.Parallel()
	s := newShop(t, 2)
	s.Script(t, `
		CREATE SCHEMA types;
		CREATE TYPE types.size AS ENUM ('small', 'large');
		ALTER TABLE sales ADD COLUMN size types.size DEFAULT 'small';
		CREATE FUNCTION taxed(numeric) RETURNS numeric LANGUAGE sql IMMUTABLE AS 'SELECT $1 * 2';
		CREATE VIEW wanted AS SELECT store, size, amount FROM sales WHERE id > 10`)
	s.create(t, "by_size", "SELECT size::text, sum(taxed(amount)) FROM wanted GROUP BY 1")
	for _, change := range []string{
		"CREATE OR REPLACE VIEW wanted AS SELECT store, size, amount FROM sales WHERE id > 20",
		"CREATE OR REPLACE FUNCTION taxed(numeric) RETURNS numeric LANGUAGE sql IMMUTABLE AS 'SELECT $1 * 3'",
		"ALTER TYPE types.size RENAME VALUE 'small' TO 'tiny'",
		"ALTER TYPE types.size RENAME TO bulk; DELETE FROM sales WHERE id > 300; ALTER TYPE types.bulk RENAME TO size",
		"ALTER SCHEMA types RENAME TO kinds; DELETE FROM sales WHERE id > 200; ALTER SCHEMA kinds RENAME TO types",
	} {
		t.Log(change)
		s.write(t)
		s.refresh(t, "incremental")
		s.Script(t, change)
		s.refresh(t, "complete")
	}

	s.Exec(t, "ALTER TABLE sales ALTER amount SET NOT NULL")
	mentions(t, s.Mqtd(t, "refresh", "table", "by_size"), "complete refresh", "a column in use of")
}

// The text of a number shows its scale.
func TestTotalsKeepTheirNullsAndScales(t *testing.T) {
	t.Parallel()
	s := shop{pgtest.NewCluster(t, 2), map[string]string{}}
	s.Script(t, `
		CREATE TABLE readings (sensor int, kind int, large bigint, loose numeric);
		SELECT create_distributed_table('readings', 'sensor');
		INSERT INTO readings SELECT n, n % 2, n, n FROM generate_series(1, 12) AS n`)
	s.create(t, "totals", "SELECT kind, sum(large) AS large, sum(loose)::text AS loose, avg(loose)::text AS mean FROM readings GROUP BY 1")
	for _, change := range []string{
		"UPDATE readings SET large = NULL, loose = NULL WHERE kind = 1",
		"UPDATE readings SET large = 0, loose = 0.000 WHERE sensor = 1",
		"UPDATE readings SET loose = 0.0 WHERE sensor = 1",
		"INSERT INTO readings VALUES (2, 0, 9223372036854775807, 1), (2, 0, 9223372036854775807, 1), (3, 1, -9223372036854775808, 1)",
		"DELETE FROM readings WHERE kind = 0",
	} {
		t.Log(change)
		s.Exec(t, change)
		s.refresh(t, "incremental")
	}

	t.Log("the least bigint cannot be negated, so its shard is recomputed")
	s.Exec(t, "DELETE FROM readings WHERE large < 0")
	mentions(t, s.Mqtd(t, "refresh", "table", "totals"), "mixed refresh")
	s.AssertEqual(t, "totals", s.queries["totals"])
}
