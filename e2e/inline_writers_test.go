package e2e

import (
	"strconv"
	"testing"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// inlineRegionSums is a join whose writers merge sums.
const inlineRegionSums = "SELECT region, count(*) AS n, sum(amount) AS total FROM sales JOIN stores ON id = store GROUP BY region"

// passes fails unless a session runs some statements without waiting.
func passes(t *testing.T, session *pgtest.Session, sql string) {
	t.Helper()
	if session.Send(t, sql) {
		t.Fatalf("%s waits", sql)
	} else if err := session.Wait(); err != nil {
		t.Fatal(err)
	}
}

func TestInlineWritersOfAJoin(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.createEach(t, "sums", inlineRegionSums, shopInlineModes...)
	s.create(t, "regions", shopRegions, casefile.Immediate)
	s.create(t, "lines", "SELECT region, amount FROM sales LEFT JOIN stores ON id = store", casefile.Immediate)
	first, second := s.Session(t, ""), s.Session(t, "")
	for _, level := range isolationLevels[:2] {
		begin := "BEGIN ISOLATION LEVEL " + level + ";"
		first.Exec(t, begin+"INSERT INTO sales (store, amount) VALUES (1, 1); SET CONSTRAINTS ALL IMMEDIATE")
		passes(t, second, begin+"INSERT INTO sales (store, amount) VALUES (2, 1); COMMIT")
		passes(t, second, "UPDATE stores SET region = region")
		if !second.Send(t, "UPDATE stores SET region = region || 'x' WHERE id = 1") {
			t.Fatal("a writer of the other side did not wait")
		}
		first.Exec(t, "COMMIT")
		if err := second.Wait(); err != nil {
			t.Fatal(err)
		}
		s.compareFresh(t)
	}

	// Connections that have written both sides take turns, and so do not deadlock.
	const sale, move = "BEGIN; INSERT INTO sales (store, amount) VALUES (3, 1);", "UPDATE stores SET region = region || 'y' WHERE id = 8; COMMIT"
	first.Exec(t, sale+move)
	first.Exec(t, sale)
	if !second.Send(t, "INSERT INTO sales (store, amount) VALUES (2, 1)") {
		t.Fatal("a connection that writes both sides shared the join")
	}
	first.Exec(t, move)
	if err := second.Wait(); err != nil {
		t.Fatal(err)
	}
	s.check(t)
}

// A migration creates its tables over empty sources, of which the first counts as the largest.
func TestInlineWritersOfALeftJoinThatWasPlannedEmpty(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `
		CREATE TABLE orders (id int, at timestamp, product int);
		CREATE TABLE products (id int PRIMARY KEY, weight int);
		CREATE TABLE refunds (order_id int, amount int)`)
	queries := map[string]string{
		"shipped":  "SELECT at::date, sum(weight) FROM orders LEFT JOIN products ON products.id = product GROUP BY 1",
		"refunded": "SELECT at::date, sum(amount) FROM orders LEFT JOIN refunds ON order_id = id GROUP BY 1",
	}
	for name, query := range queries {
		db.Mqtd(t, "create", "table", name, "--refresh", "immediate", "--as", query)
	}
	wantText(t, db.Mqtd(t, "explain", "table", "shipped"), "LEFT JOIN")
	db.Exec(t, "INSERT INTO products VALUES (1, 5); INSERT INTO refunds VALUES (1, 2), (1, 3); INSERT INTO orders VALUES (0, '2001-01-01', 1)")
	first := db.Session(t, "BEGIN; INSERT INTO orders VALUES (1, '2001-01-02', 1)")
	passes(t, db.Session(t, ""), "INSERT INTO orders VALUES (2, '2001-01-03', 2)")
	first.Exec(t, "COMMIT")
	for name, query := range queries {
		db.AssertEqual(t, name, query)
	}
}

func TestInlineWritersStayOutOfTheWay(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.createEach(t, "totals", shopTotals, shopInlineModes...)
	const sale = "INSERT INTO sales (store, amount) VALUES (1, 1);"

	s.branch(t, "deferred foreign key", func(t *testing.T, s *shopDB) {
		s.Mqtd(t, "drop", "table", "totals_immediate")
		s.tables = s.tables[1:]
		s.Exec(t, "CREATE TABLE visits (store int REFERENCES stores DEFERRABLE INITIALLY DEFERRED)")
		first, second := s.Session(t, "BEGIN; SELECT FROM stores FOR UPDATE;"+sale), s.Session(t, "")
		if !second.Send(t, "BEGIN;"+sale+"INSERT INTO visits VALUES (1); COMMIT") {
			t.Fatal("the foreign key did not wait")
		}
		passes(t, first, "COMMIT")
		if err := second.Wait(); err != nil {
			t.Fatal(err)
		}
		s.check(t)
	})

	s.branch(t, "serializable", func(t *testing.T, s *shopDB) {
		const begin = "BEGIN ISOLATION LEVEL SERIALIZABLE;"
		s.Exec(t, "VACUUM ANALYZE")
		first, second := s.Session(t, begin+sale), s.Session(t, begin+"INSERT INTO sales (store, amount) VALUES (2, 1)")
		first.Exec(t, sale+"COMMIT")
		second.Exec(t, "INSERT INTO sales (store, amount) VALUES (2, 1); COMMIT")
		s.check(t)
	})

	s.branch(t, "an update of other columns", func(t *testing.T, s *shopDB) {
		writer := s.Session(t, "BEGIN; UPDATE sales SET note = 'all'; UPDATE sales SET note = 'one' WHERE amount = 1; SET CONSTRAINTS ALL IMMEDIATE")
		const written = "SELECT string_agg(relname, ' ') FROM pg_stat_xact_user_tables WHERE n_tup_ins + n_tup_upd + n_tup_del > 0"
		if got := writer.Value(t, written); got != "sales" {
			t.Errorf("it wrote to %s", got)
		}
		writer.Exec(t, "UPDATE sales SET amount = CASE amount WHEN 20 THEN 99 ELSE amount END WHERE amount > 1; COMMIT")
		s.check(t)
	})

	s.branch(t, "a long transaction", func(t *testing.T, s *shopDB) {
		s.Exec(t, "CREATE UNIQUE INDEX ON totals_immediate (store)")
		writer := s.Session(t, "BEGIN")
		number := func(query string) int {
			n, err := strconv.Atoi(writer.Value(t, query))
			if err != nil {
				t.Fatal(err)
			}
			return n
		}
		// Each page of old versions that a lookup passes is one more entry read from an index.
		read := `SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index
			WHERE indrelid IN ('totals_immediate'::regclass, 'mqtd_internal.` + s.Prefix(t, "totals_immediate") + `totals_state'::regclass)`
		const statements = 1500
		first := number("SELECT pg_current_xact_id()")
		writer.Exec(t, "DO $$BEGIN FOR i IN 1.."+strconv.Itoa(statements)+" LOOP "+sale+" END LOOP; END$$")
		if entries := number(read); entries < statements || entries > 4*statements {
			t.Errorf("%d statements read %d entries", statements, entries)
		}
		if own := writer.Value(t, "SELECT xmin FROM totals_immediate WHERE store = 1"); own != strconv.Itoa(first) {
			t.Errorf("the transaction %d wrote as %s", first, own)
		}
		writer.Exec(t, "COMMIT")
		s.check(t)
	})

	s.branch(t, "notes that are reset", func(t *testing.T, s *shopDB) {
		const fresh = "INSERT INTO sales (store, amount) VALUES (30, 1);"
		s.Exec(t, "BEGIN;"+fresh+"RESET ALL; DELETE FROM sales WHERE store IN (30, 2); COMMIT; BEGIN;"+fresh+"RESET ALL; COMMIT")
		const raise = "UPDATE sales SET amount = amount + 1 WHERE ctid = (SELECT min(ctid) FROM sales WHERE store = 1);"
		for _, between := range []string{"", "RESET ALL;", "SET CONSTRAINTS ALL IMMEDIATE;", "SET CONSTRAINTS ALL IMMEDIATE; RESET ALL;"} {
			s.Exec(t, "BEGIN;"+raise+between+sale+between+raise+between+"COMMIT; BEGIN;"+sale+between+raise+"COMMIT")
			s.compareFresh(t)
		}
		s.check(t)
	})
}

// The trigger functions that pin no search_path must call nothing that a writer can put in the way.
func TestInlineTriggersIgnoreTheSearchPath(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.createEach(t, "totals", shopTotals, shopInlineModes...)
	s.expect(t, `
		SELECT string_agg(proname, ' ' ORDER BY proname) FROM pg_proc
		WHERE pronamespace = 'mqtd_internal'::regnamespace AND prosecdef AND prosqlbody IS NULL AND coalesce(proconfig::text, '') NOT LIKE '%search_path%'`,
		"first_goes_last go_last guard_inline statement_begins")
	s.Exec(t, `
		CREATE SCHEMA own;
		CREATE DOMAIN own.text AS int CHECK (false);
		DO $$
		DECLARE f record;
		BEGIN
		  FOR f IN SELECT proname, oidvectortypes(proargtypes) AS arguments, prorettype::regtype AS result, oprname, oprleft::regtype, oprright::regtype
		    FROM pg_proc LEFT JOIN pg_operator ON oprcode = pg_proc.oid
		    WHERE proname IN ('set_config', 'current_setting', 'pg_trigger_depth', 'pg_sequence_last_value', 'textcat', 'texteq', 'textne', 'int4eq', 'tideq')
		    UNION ALL SELECT 'concat', 'text, text', 'text', NULL, NULL, NULL
		  LOOP
		    EXECUTE format('CREATE FUNCTION own.%I(%s) RETURNS %s LANGUAGE plpgsql AS %L', f.proname, f.arguments, f.result, 'BEGIN RAISE ''was called''; END');
		    CONTINUE WHEN f.oprname IS NULL;
		    EXECUTE format('CREATE OPERATOR own.%s (FUNCTION = own.%I, LEFTARG = %s, RIGHTARG = %s)', f.oprname, f.proname, f.oprleft, f.oprright);
		  END LOOP;
		END $$`)
	const sale = "INSERT INTO sales (store, amount) VALUES (1, 1), (9, 1);"
	writer := s.Session(t, "SET search_path = own, public, pg_catalog")
	writer.Exec(t, sale)
	writer.Exec(t, "SET CONSTRAINTS ALL IMMEDIATE;"+sale)
	writer.Send(t, "DELETE FROM totals_immediate")
	shopFails(t, writer.Wait(), pgerrcode.WrongObjectType)
	s.check(t)
}

func TestInlineSums(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE TABLE readings (id int, sensor text, value numeric, at timestamptz); INSERT INTO readings VALUES (0, 'a', 1, '2020-01-01 23:30Z')")
	s.createEach(t, "means", "SELECT sensor, avg(value), 100 / sum(value) AS share FROM readings GROUP BY sensor", shopInlineModes...)
	s.createEach(t, "kept", "SELECT sensor, count(value) AS n, sum(12 / (id - 9)) AS parts FROM readings WHERE id <> 2 GROUP BY sensor", shopInlineModes...)
	s.create(t, "days", "SELECT at::date AS day, count(*) FROM readings GROUP BY 1 HAVING count(*) > 1", casefile.Immediate)
	writer := s.Session(t, "SET TimeZone = 'Pacific/Kiritimati'")
	for _, write := range []string{
		"INSERT INTO readings VALUES (1, 'a', 'NaN', '2020-01-01 12:00Z')", "UPDATE readings SET value = 2.50 WHERE id = 1", "UPDATE readings SET value = 2.5 WHERE id = 1",
		"UPDATE readings SET sensor = NULL WHERE id = 1", "INSERT INTO readings VALUES (2, NULL, NULL, NULL)", "DELETE FROM readings WHERE id < 2",
		"INSERT INTO readings VALUES (3, 'b', 1, NULL)", "UPDATE readings SET id = 6, sensor = 'b' WHERE id = 2", "UPDATE readings SET id = 7, value = 4 WHERE id = 6",
		"UPDATE readings SET id = 2 WHERE id = 7", "UPDATE readings SET value = CASE id WHEN 3 THEN value ELSE 0 END",
	} {
		writer.Exec(t, write)
		s.compareFresh(t)
	}
	shopFails(t, s.Try("UPDATE readings SET value = 0 WHERE id = 3"), pgerrcode.DivisionByZero, "means_immediate")
	shopFails(t, s.Try("UPDATE readings SET id = 9 WHERE id = 3"), pgerrcode.DivisionByZero, "kept_immediate")
	s.check(t)
}

// The table is its own store, and the index has each merge replace a row that other writers are waiting for.
func TestInlineWritersOfARowThatIsReplaced(t *testing.T) {
	t.Parallel()
	shop := shopOpen(t, pgtest.New(t), "CREATE TABLE hits (page int, title text); INSERT INTO hits VALUES (1, 'home')")
	for _, mode := range shopInlineModes {
		shop.branch(t, string(mode), func(t *testing.T, s *shopDB) {
			s.create(t, "pages", "SELECT page, title, count(*) FROM hits GROUP BY page, title", mode)
			s.Exec(t, "CREATE UNIQUE INDEX ON pages (page)")
			var writers []*pgtest.Session
			for range 6 {
				writers = append(writers, s.Session(t, ""))
			}
			for _, writer := range writers {
				writer.Start(t, "DO $$BEGIN FOR i IN 1..60 LOOP INSERT INTO hits VALUES (1, 'home'); COMMIT; END LOOP; END$$")
			}
			for _, writer := range writers {
				if err := writer.Wait(); err != nil {
					t.Error(err)
				}
			}
			s.check(t)
		})
	}
}

// With no statistics to go by, a lookup must still start from the newest of a row's versions.
func TestImmediateLongTransactionOnAnEmptyTable(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE TABLE hits (page int, bytes int)")
	s.create(t, "pages", "SELECT page, count(*), sum(bytes) FROM hits GROUP BY page", casefile.Immediate)
	writer := s.Session(t, "BEGIN; DO $$BEGIN FOR i IN 1..1500 LOOP INSERT INTO hits VALUES (1, i); END LOOP; END$$")
	const read = `SELECT max(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index WHERE indexrelid::regclass::text ~ 'mqtd_m\d+_index'`
	if entries, err := strconv.Atoi(writer.Value(t, read)); err != nil || entries < 1500 || entries > 4*1500 {
		t.Errorf("1500 statements read %d entries of one index: %v", entries, err)
	}
	writer.Exec(t, "COMMIT")
	s.check(t)
}
