package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
	"github.com/mqtd/mqtd/internal/report"
)

func TestInlineTransactions(t *testing.T) {
	t.Parallel()
	s := shopWithTables(t, pgtest.New(t), shopSchema, casefile.Immediate, casefile.Commit, casefile.Realtime)

	s.branch(t, "own writes and rollback", func(t *testing.T, s *shopDB) {
		writer := s.Session(t, "BEGIN; INSERT INTO sales (store, amount) VALUES (9, 5); SAVEPOINT s; UPDATE sales SET amount = 6 WHERE store = 9")
		sees := func(want string) {
			t.Helper()
			if got := writer.Value(t, `SELECT concat((SELECT total FROM totals_immediate WHERE store = 9), '/',
				(SELECT total FROM totals_realtime WHERE store = 9), '/', (SELECT total FROM totals_commit WHERE store = 9))`); got != want {
				t.Fatalf("immediate/realtime/commit are %s, want %s", got, want)
			}
		}
		sees("6/6/")
		s.compareFresh(t)
		writer.Exec(t, "ROLLBACK TO s")
		sees("5/5/")
		writer.Exec(t, "ROLLBACK")
		sees("//")
		writer.Exec(t, "BEGIN; SAVEPOINT s; DELETE FROM sales; ROLLBACK TO s; INSERT INTO sales (store, amount) VALUES (9, 7); COMMIT")
		sees("7/7/7")
		s.check(t)
	})

	s.branch(t, "constraints set immediate", func(t *testing.T, s *shopDB) {
		const both = "WITH added AS (INSERT INTO stores SELECT max(id) + 1, 'new' FROM stores RETURNING id) INSERT INTO sales (store, amount) SELECT id, 4 FROM added;"
		s.Exec(t, "SET CONSTRAINTS ALL IMMEDIATE;"+both+shopWrites+"SET CONSTRAINTS ALL IMMEDIATE;"+both)
		s.check(t)
		s.Exec(t, `
			CREATE FUNCTION hurry() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN SET CONSTRAINTS ALL IMMEDIATE; RETURN NULL; END';
			CREATE TRIGGER hurry AFTER INSERT ON sales FOR EACH ROW EXECUTE FUNCTION hurry();
			CREATE TRIGGER then_hurry AFTER INSERT ON sales FOR EACH STATEMENT EXECUTE FUNCTION hurry()`)
		s.Exec(t, shopWrites+both+both)
		s.check(t)
		// From a function, it comes in the middle of a statement that no trigger knows of yet.
		s.Exec(t, `CREATE FUNCTION hurried(n int) RETURNS int LANGUAGE plpgsql AS 'BEGIN SET CONSTRAINTS ALL IMMEDIATE; RETURN n; END'`)
		s.Exec(t, "UPDATE stores SET region = 'moved' WHERE id = 1; INSERT INTO sales (store, amount) SELECT 1, hurried(n) FROM generate_series(1, 3) AS n")
		s.compareFresh(t)
	})

	s.branch(t, "explain writes", func(t *testing.T, s *shopDB) {
		s.create(t, "a_later_one", shopLines, casefile.Immediate)
		s.create(t, "above", "SELECT sum(total) FROM totals_immediate", casefile.Immediate)
		var effects []report.Effect
		if err := json.Unmarshal([]byte(s.Mqtd(t, "explain", "writes", "sales", "--json")), &effects); err != nil {
			t.Fatal(err)
		}
		var merged []string
		for _, effect := range effects {
			if strings.HasPrefix(effect.Does, "merges") {
				merged = append(merged, effect.Name)
				for _, above := range effect.Then {
					merged = append(merged, above.Name)
				}
			}
		}
		if len(effects) != 9 || len(merged) != 6 {
			t.Fatalf("got %v", effects)
		}
		s.Exec(t, `
			CREATE TABLE fired (n serial, name text);
			CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.fired (name) VALUES (TG_TABLE_NAME); RETURN NULL; END'`)
		for _, table := range s.tables {
			if table.mode != casefile.Realtime {
				s.Exec(t, "CREATE TRIGGER a_note AFTER UPDATE OR INSERT ON "+table.name+" FOR EACH ROW EXECUTE FUNCTION note()")
			}
		}
		s.Exec(t, "INSERT INTO sales (store, amount) VALUES (1, 1)")
		s.expect(t, "SELECT string_agg(name, ' ' ORDER BY n) FROM fired", strings.Join(merged, " "))
	})

	s.branch(t, "refused combinations", func(t *testing.T, s *shopDB) {
		for _, mode := range shopInlineModes {
			s.refused(t, shopCreation("m", "SELECT now(), store FROM sales", mode), "now()")
			s.refused(t, shopCreation("m", "SELECT random(), store FROM sales", mode), "random")
			s.refused(t, shopCreation("m", "TABLE totals_realtime", mode), "real-time", "totals_realtime")
			s.refused(t, append(shopCreation("m", shopTotals, mode), "--realtime"), "--realtime")
			s.refused(t, append(shopCreation("m", shopTotals, mode), "--method", "complete"), "--method complete")
		}
		s.refused(t, append(shopCreation("m", shopTotals, casefile.Realtime), "--method", "complete"), "--realtime")
		s.checkNoLeftovers(t)
	})
}

func TestInlineGroupsDoNotWait(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.createEach(t, "totals", shopTotals, shopInlineModes...)
	for _, level := range []string{"READ COMMITTED", "REPEATABLE READ"} {
		begin := "BEGIN ISOLATION LEVEL " + level + ";"
		first := s.Session(t, begin+"INSERT INTO sales (store, amount) VALUES (1, 1), (11, 1); SET CONSTRAINTS ALL IMMEDIATE")
		second := s.Session(t, begin)
		if second.Send(t, "INSERT INTO sales (store, amount) VALUES (2, 1), (12, 1); COMMIT") {
			t.Fatal("a writer waits for one of other groups")
		} else if err := second.Wait(); err != nil {
			t.Fatal(err)
		}
		first.Exec(t, "COMMIT")
	}
	s.check(t)
}

func TestInlineFailureNamesTheTable(t *testing.T) {
	t.Parallel()
	for _, mode := range shopInlineModes {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			s := shopOpen(t, pgtest.New(t), shopSchema)
			s.create(t, "shares", "SELECT store, sum(100 / amount) AS share FROM sales GROUP BY store", mode)
			s.create(t, "ratios", "SELECT region, 100 / (amount + 1) AS ratio FROM sales JOIN stores ON id = store", mode)
			shopFails(t, s.Try("INSERT INTO sales (store, amount) VALUES (1, 0)"), pgerrcode.DivisionByZero, "shares")
			shopFails(t, s.Try("INSERT INTO sales (store, amount) VALUES (1, -1)"), pgerrcode.DivisionByZero, "ratios")
			s.Exec(t, "CREATE UNIQUE INDEX one_each ON shares (share) WHERE store > 10")
			shopFails(t, s.Try("INSERT INTO sales (store, amount) VALUES (11, 1), (12, 1)"), pgerrcode.UniqueViolation, "shares")
			s.expect(t, "SELECT count(*) FROM sales", "20")
			s.check(t)
		})
	}
}

// A writer that must recompute a table needs all of it, while others are waiting for a part.
func TestInlineRecomputingAddsNoDeadlock(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema+"CREATE VIEW counted AS SELECT store, amount FROM sales")

	for _, mode := range shopInlineModes {
		s.branch(t, "truncate/"+string(mode), func(t *testing.T, s *shopDB) {
			s.create(t, "regions", shopRegions, mode)
			loader, writer := s.Session(t, "BEGIN; LOCK stores"), s.Session(t, "")
			if !writer.Send(t, "INSERT INTO sales (store, amount) VALUES (1, 1)") {
				t.Fatal("the join did not wait for its other source")
			}
			loader.Exec(t, "TRUNCATE stores; INSERT INTO stores VALUES (1, 'only'); COMMIT")
			if err := writer.Wait(); err != nil {
				t.Fatal(err)
			}
			s.compareFresh(t)
		})
	}

	s.branch(t, "outdated plan", func(t *testing.T, s *shopDB) {
		s.create(t, "totals", "SELECT store, sum(amount) FROM counted GROUP BY store", casefile.Commit)
		s.Exec(t, "CREATE OR REPLACE VIEW counted AS SELECT store, amount FROM sales WHERE amount > 3; SELECT mqtd.refresh('totals')")
		load := shopStartLoad(t, s.DB, shopReadCommitted(4)...)
		load.await(t, 20)
		load.stop(t)
		s.compareFresh(t)
	})

	s.branch(t, "rows that never met", func(t *testing.T, s *shopDB) {
		s.Exec(t, "CREATE TABLE a AS SELECT 1 AS x; CREATE TABLE b AS SELECT 2 AS y")
		s.create(t, "ratio", "SELECT x, y FROM a JOIN b ON 1 / (x - y) <> 7", casefile.Commit)
		first := s.Session(t, "BEGIN; INSERT INTO a VALUES (10); SET CONSTRAINTS ALL IMMEDIATE")
		second := s.Session(t, "")
		second.Send(t, "INSERT INTO b VALUES (20)")
		first.Exec(t, "UPDATE a SET x = 2 WHERE x = 1; UPDATE b SET y = 1 WHERE y = 2; COMMIT")
		if err := second.Wait(); err != nil {
			t.Fatal(err)
		}
		s.compareFresh(t)
	})
}
