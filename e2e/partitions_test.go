package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

const partitionedShop = shopSales + ` PARTITION BY RANGE (store);
	CREATE TABLE low PARTITION OF sales FOR VALUES FROM (1) TO (3);
	CREATE TABLE high PARTITION OF sales FOR VALUES FROM (3) TO (10) PARTITION BY LIST (till);
	CREATE TABLE high_rest PARTITION OF high DEFAULT;` + shopStores

func TestPartitionedSource(t *testing.T) {
	t.Parallel()
	s := shopWithTables(t, pgtest.New(t), partitionedShop, casefile.AllModes...)

	s.branch(t, "direct writes and row movement", func(t *testing.T, s *shopDB) {
		s.Exec(t, shopWrites+`
			INSERT INTO low (store, amount) VALUES (1, 8); UPDATE high SET amount = amount + 1; DELETE FROM high_rest WHERE amount < 6;
			MERGE INTO sales USING (VALUES (1)) AS moved (id) ON store = id WHEN MATCHED THEN UPDATE SET store = 5`)
		s.check(t)
		writer := s.Session(t, "BEGIN; INSERT INTO high_rest (store, amount) VALUES (9, 4)")
		if total := writer.Value(t, "SELECT total FROM totals_immediate WHERE store = 9"); total != "4" {
			t.Fatalf("the writer of a partition reads a total of %q, want 4", total)
		}
	})

	s.branch(t, "new and attached", func(t *testing.T, s *shopDB) {
		s.Exec(t, "CREATE TABLE fresh PARTITION OF sales FOR VALUES FROM (10) TO (20); INSERT INTO stores VALUES (10, 'r1'), (20, 'r2')")
		s.Exec(t, "INSERT INTO fresh (store, amount) VALUES (10, 1), (11, 2); UPDATE sales SET store = 10 WHERE amount = 7")
		s.check(t)
		s.Exec(t, `
			CREATE TABLE loaded (note text, amount int CONSTRAINT sane CHECK (amount > -1000), store int, till int NOT NULL);
			INSERT INTO loaded VALUES ('', 5, 20, 0), ('', 6, 21, 0);
			ALTER TABLE sales ATTACH PARTITION loaded FOR VALUES FROM (20) TO (30)`)
		s.compare(t, casefile.Realtime)
		s.Exec(t, "UPDATE loaded SET amount = 9 WHERE store = 20")
		s.check(t)
		s.Exec(t, "TRUNCATE loaded")
		s.compareFresh(t)
		s.checkRecovers(t)
	})

	s.branch(t, "attached, and then the other side changes", func(t *testing.T, s *shopDB) {
		s.Exec(t, `
			CREATE TABLE loaded (LIKE sales INCLUDING ALL); INSERT INTO loaded (store, amount) VALUES (20, 5);
			ALTER TABLE sales ATTACH PARTITION loaded FOR VALUES FROM (20) TO (30)`)
		s.Exec(t, "INSERT INTO stores VALUES (20, 'r1')")
		s.Exec(t, shopWrites)
		s.check(t)
	})

	s.branch(t, "come and gone within a transaction", func(t *testing.T, s *shopDB) {
		s.Exec(t, `
			CREATE TABLE brief PARTITION OF sales FOR VALUES FROM (20) TO (30);
			INSERT INTO sales (store, amount) VALUES (20, 5), (1, 5); DROP TABLE brief`)
		s.compare(t, casefile.Commit, casefile.Realtime)
		s.checkRecovers(t)
	})

	s.branch(t, "new under load", func(t *testing.T, s *shopDB) {
		s.Mqtd(t, "drop", "table", "totals_immediate")
		s.Mqtd(t, "drop", "table", "regions_immediate")
		s.tables = []shopTable{s.tables[0], s.tables[2], s.tables[3], s.tables[4], s.tables[6], s.tables[7]}
		s.Exec(t, "CREATE TABLE nowhere PARTITION OF sales DEFAULT")
		load := shopStartLoad(t, s.DB, shopReadCommitted(4)...)
		for _, till := range []string{"11", "12"} {
			load.await(t, 10)
			s.Exec(t, "LOCK sales; CREATE TABLE high_"+till+" PARTITION OF high FOR VALUES IN ("+till+"); INSERT INTO sales VALUES ("+till+", 4, 1)")
			load.await(t, 10)
			s.Mqtd(t, "refresh", "table", "--all")
		}
		load.stop(t)
		s.check(t)
	})

	s.branch(t, "truncated before it has a trigger", func(t *testing.T, s *shopDB) {
		s.Exec(t, "CREATE TABLE fresh PARTITION OF sales FOR VALUES FROM (10) TO (20); INSERT INTO sales (store, amount) VALUES (10, 1)")
		s.Exec(t, "SELECT mqtd.refresh(name::regclass) FROM mqtd.tables")
		s.Exec(t, "TRUNCATE fresh")
		s.expect(t, "SELECT name FROM mqtd.tables WHERE state = 'fresh'", "")
		s.compare(t, casefile.Realtime)
		s.checkRecovers(t)
	})

	for name, c := range map[string]struct{ change, cause string }{
		"detached": {"ALTER TABLE sales DETACH PARTITION low CONCURRENTLY", "low was detached"},
		"dropped":  {"DROP TABLE low", "partition was dropped"},
	} {
		s.branch(t, name, func(t *testing.T, s *shopDB) {
			s.Exec(t, shopWrites)
			s.Exec(t, c.change)
			s.checkGap(t, c.cause)
			s.Exec(t, "CREATE TABLE other PARTITION OF sales DEFAULT")
			s.checkRecovers(t)
			s.expect(t, "SELECT tgname FROM pg_trigger WHERE tgrelid = to_regclass('low')", "")
		})
	}

	s.branch(t, "written after it is detached", func(t *testing.T, s *shopDB) {
		s.Exec(t, "ALTER TABLE sales DETACH PARTITION low; ALTER TABLE low DROP amount")
		s.Exec(t, "INSERT INTO low (store) VALUES (1); TRUNCATE low; CREATE TABLE other PARTITION OF sales DEFAULT")
		s.checkRecovers(t)
	})
}

func TestInheritedSource(t *testing.T) {
	t.Parallel()
	s := shopWithTables(t, pgtest.New(t), shopSchema+"CREATE TABLE online (site text) INHERITS (sales)", casefile.AllModes...)
	s.Exec(t, "INSERT INTO online (store, amount) VALUES (1, 10), (2, 8), (5, 3);"+shopWrites)
	s.check(t)

	s.Exec(t, "CREATE TABLE phone () INHERITS (sales); INSERT INTO phone (store, amount) VALUES (1, 15), (6, 2)")
	s.compare(t, casefile.Realtime)
	s.Mqtd(t, "refresh", "table", "--all")
	s.Exec(t, "INSERT INTO phone (store, amount) VALUES (2, 20);"+shopWrites)
	s.check(t)

	// It keeps its triggers until a command takes them off.
	s.Exec(t, "ALTER TABLE phone NO INHERIT sales")
	s.Exec(t, shopWrites)
	s.Exec(t, "INSERT INTO phone (store, amount) VALUES (1, 1000)")
	s.compareFresh(t)
	s.checkRecovers(t)

	s.Exec(t, "ALTER TABLE online NO INHERIT sales; ALTER TABLE online DROP amount")
	s.checkGap(t, "online was detached")
	s.Exec(t, "INSERT INTO online (store) VALUES (1)")
	s.checkRecovers(t)
}
