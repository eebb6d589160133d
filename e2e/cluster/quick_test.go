package cluster

import "testing"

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
		CREATE TYPE size AS ENUM ('small', 'large');
		ALTER TABLE sales ADD COLUMN size size DEFAULT 'small';
		CREATE FUNCTION taxed(numeric) RETURNS numeric LANGUAGE sql IMMUTABLE AS 'SELECT $1 * 2';
		CREATE VIEW wanted AS SELECT store, size, amount FROM sales WHERE id > 10`)
	s.create(t, "by_size", "SELECT size::text, sum(taxed(amount)) FROM wanted GROUP BY 1")
	for _, change := range []string{
		"CREATE OR REPLACE VIEW wanted AS SELECT store, size, amount FROM sales WHERE id > 20",
		"CREATE OR REPLACE FUNCTION taxed(numeric) RETURNS numeric LANGUAGE sql IMMUTABLE AS 'SELECT $1 * 3'",
		"ALTER TYPE size RENAME VALUE 'small' TO 'tiny'",
		"ALTER TYPE size RENAME TO bulk; DELETE FROM sales WHERE id > 300; ALTER TYPE bulk RENAME TO size",
	} {
		t.Log(change)
		s.write(t)
		s.refresh(t, "incremental")
		s.Script(t, change)
		s.refresh(t, "complete")
	}
}
