package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// tableCopy is what a subscriber has made of its changes: how often it has each row.
type tableCopy struct {
	table, subscriber string
	rows              map[string]int
}

func (s *shopDB) subscribe(t *testing.T, table, subscriber string) *tableCopy {
	t.Helper()
	s.Exec(t, fmt.Sprintf("SELECT mqtd.subscribe('%s', '%s')", table, subscriber))
	c := &tableCopy{table, subscriber, map[string]int{}}
	c.follow(t, s, "")
	return c
}

func (c *tableCopy) changes() string {
	return "SELECT string_agg(weight || ' ' || row, E'\\n') FROM mqtd.changes('" + c.subscriber + "')"
}

// apply takes the lines that changes gives. It returns why the copy had to start again, if it had to.
func (c *tableCopy) apply(t *testing.T, lines string) (restart string) {
	t.Helper()
	for line := range strings.Lines(lines) {
		switch weight, row, _ := strings.Cut(strings.TrimSpace(line), " "); {
		case weight == "0":
			restart = row
			clear(c.rows)
		case weight == "1":
			c.rows[row]++
		case c.rows[row] == 0:
			t.Fatalf("%s got %s for a row that it lacks", c.subscriber, line)
		default:
			c.rows[row]--
		}
	}
	maps.DeleteFunc(c.rows, func(_ string, copies int) bool { return copies == 0 })
	return restart
}

// follow takes the changes, and compares the copy with the table. It must have to start again just if a reason is given.
func (c *tableCopy) follow(t *testing.T, s *shopDB, reason string) {
	t.Helper()
	if restart := c.apply(t, s.Value(t, c.changes())); (restart == "") != (reason == "") || !strings.Contains(restart, reason) {
		t.Fatalf("%s had to start again for %q, want %q", c.subscriber, restart, reason)
	}
	want := map[string]int{}
	for row := range strings.Lines(s.Value(t, "SELECT to_jsonb(r.*) FROM "+c.table+" AS r")) {
		want[strings.TrimSpace(row)]++
	}
	if !maps.Equal(c.rows, want) {
		t.Fatalf("%s has %v, and %s has %v", c.subscriber, c.rows, c.table, want)
	}
}

func (c *tableCopy) clone() *tableCopy { return &tableCopy{c.table, c.subscriber, maps.Clone(c.rows)} }

// ownLogs lists what is installed for subscribers alone.
const ownLogs = `
	SELECT tgname FROM pg_trigger WHERE tgname ~ '^(mqtd_l\d|wake)' AND tgrelid::regclass::text NOT IN ('sales', 'stores')
	UNION ALL SELECT proname FROM pg_proc WHERE proname ~ '_s0_'
	UNION ALL SELECT relation::text FROM mqtd_internal.logs WHERE relation::text NOT IN ('sales', 'stores')`

func TestSubscribersInEveryMode(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema+"INSERT INTO sales TABLE sales")
	s.createEach(t, "totals", shopTotals, casefile.AllModes...)
	s.create(t, "lines", shopLines, casefile.Deferred)
	s.Mqtd(t, "create", "table", "snapshots", "--method", "append", "--as", shopTotals)
	s.Mqtd(t, "create", "table", "inserted", "--inserts-only", "--as", shopTotals)
	s.Exec(t, "SELECT mqtd.create_table('bare', $$"+shopRegions+"$$)")
	s.expect(t, ownLogs, "")

	warm := s.at(s.Warm(t))
	var copies []*tableCopy
	for name := range strings.Lines(s.Value(t, "SELECT name FROM mqtd.tables")) {
		copies = append(copies, warm.subscribe(t, strings.TrimSpace(name), strings.TrimSpace(name)))
	}
	for _, step := range []func(){
		func() { warm.Exec(t, shopWrites); warm.Exec(t, "SELECT mqtd.refresh_all()") },
		func() { warm.Exec(t, shopWrites); s.Mqtd(t, "refresh", "table", "--all", "--complete", "--force") },
		func() { warm.Exec(t, "TRUNCATE sales;"+shopWrites); warm.Exec(t, "SELECT mqtd.refresh_all()") },
	} {
		step()
		for _, c := range copies {
			c.follow(t, warm, "")
		}
	}
	warm.Exec(t, "SELECT mqtd.unsubscribe(name) FROM mqtd.subscribers")
	s.expect(t, ownLogs, "")
}

func TestSubscriber(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.create(t, "totals", shopTotals, casefile.Immediate)
	first := s.subscribe(t, "totals", "cache")
	branch := func(name string, test func(*testing.T, *shopDB, *tableCopy)) {
		s.branch(t, name, func(t *testing.T, s *shopDB) { test(t, s, first.clone()) })
	}
	const (
		sale   = "INSERT INTO sales (store, amount) VALUES (1, 5);"
		status = "SELECT name, table_name, state, pending_changes FROM mqtd.subscribers ORDER BY name"
	)

	branch("gets net changes once, with its commit", func(t *testing.T, s *shopDB, c *tableCopy) {
		s.Exec(t, sale+sale+"INSERT INTO sales (store, amount) VALUES (9, 1); DELETE FROM sales WHERE store = 9")
		s.Exec(t, "SELECT mqtd.subscribe('totals', 'cache'), mqtd.subscribe('totals', 'late')")
		s.expect(t, status, "cache|totals|pending|6\nlate|totals|new|")
		shopMentions(t, s.Mqtd(t, "status"), "SUBSCRIBER", "cache", "totals", "pending")
		session := s.Session(t, "BEGIN")
		const net = `-1 {"n": 5, "store": 1, "total": 60}` + "\n" + `1 {"n": 7, "store": 1, "total": 70}`
		for _, end := range []string{"ROLLBACK; BEGIN", ""} {
			if got := session.Value(t, c.changes()); got != net {
				t.Fatalf("got %s, want %s", got, net)
			}
			session.Exec(t, end)
		}
		c.apply(t, net)
		// A rival waits, and writers do not.
		rival := s.Session(t, "")
		if !rival.Send(t, "CREATE TABLE got AS SELECT * FROM mqtd.changes('cache')") {
			t.Fatal("two transactions took the same changes")
		}
		s.Exec(t, sale+"DELETE FROM sales WHERE amount = 5 AND store = 1 AND xmin = pg_current_xact_id()::xid")
		session.Exec(t, "COMMIT")
		if err := rival.Wait(); err != nil {
			t.Fatal(err)
		}
		s.expect(t, "TABLE got", "")
		c.follow(t, s, "")
	})

	branch("among open transactions, its own too", func(t *testing.T, s *shopDB, c *tableCopy) {
		slow := s.Session(t, "BEGIN; INSERT INTO sales (store, amount) VALUES (2, 1)")
		session := s.Session(t, "BEGIN ISOLATION LEVEL REPEATABLE READ")
		for range 2 {
			session.Exec(t, sale)
			c.apply(t, session.Value(t, c.changes()))
		}
		slow.Exec(t, "COMMIT")
		session.Exec(t, sale+"COMMIT")
		c.follow(t, s, "")
		s.WaitUntil(t, "SELECT count(*) = 0 FROM (SELECT FROM mqtd.changes('cache') UNION ALL SELECT FROM "+s.Log(t, "totals")+") AS rows")
	})

	branch("joins while the log is trimmed", func(t *testing.T, s *shopDB, c *tableCopy) {
		slow := s.Session(t, "BEGIN;"+sale)
		late := &tableCopy{"totals", "late", map[string]int{}}
		session := s.Session(t, "BEGIN; SELECT mqtd.subscribe('totals', 'late')")
		late.apply(t, session.Value(t, late.changes()))
		slow.Exec(t, "COMMIT")
		c.follow(t, s, "")
		session.Exec(t, "COMMIT")
		late.follow(t, s, "")
	})

	branch("is woken", func(t *testing.T, s *shopDB, _ *tableCopy) {
		listener := s.Connect(t)
		if _, err := listener.Exec(t.Context(), "LISTEN mqtd_changes"); err != nil {
			t.Fatal(err)
		}
		s.Exec(t, "UPDATE sales SET note = 'no change to the table'")
		s.Exec(t, "NOTIFY mqtd_changes, 'nothing yet'")
		s.Exec(t, sale)
		for _, want := range []string{"nothing yet", "public.totals"} {
			if got, err := listener.WaitForNotification(t.Context()); err != nil || got.Payload != want {
				t.Fatalf("got %v and %v, want %s", got, err, want)
			}
		}
	})

	branch("shares the log with a table above", func(t *testing.T, s *shopDB, c *tableCopy) {
		const triggers = `SELECT regexp_replace(pg_get_triggerdef(oid), 'l\d+', 'l', 'g'), tgenabled FROM pg_trigger WHERE tgname ~ '^mqtd_l\d+_(?!parent)' ORDER BY tgname`
		fromSQL := s.Value(t, triggers)
		s.create(t, "overall", "SELECT sum(total) FROM totals", casefile.Deferred)
		s.Exec(t, shopWrites)
		c.follow(t, s, "")
		s.Exec(t, "SELECT mqtd.unsubscribe('cache');"+shopWrites)
		c = s.subscribe(t, "totals", "again")
		s.Exec(t, shopWrites)
		s.check(t)
		s.Mqtd(t, "drop", "table", "overall")
		s.Exec(t, shopWrites)
		c.follow(t, s, "")

		s.Exec(t, "SELECT mqtd.unsubscribe('again')")
		s.Mqtd(t, "create", "table", "overall", "--as", "SELECT sum(total) FROM totals")
		s.expect(t, triggers, fromSQL)
	})

	branch("starts again where the log cannot tell", func(t *testing.T, s *shopDB, c *tableCopy) {
		for _, step := range []struct{ statement, reason string }{
			{"TRUNCATE totals", "truncated"},
			{"ALTER TABLE totals RENAME n TO sold", "renamed"},
			{"ALTER TABLE totals DISABLE TRIGGER USER;" + sale + "ALTER TABLE totals ENABLE TRIGGER USER", "were off"},
			{"DROP TRIGGER mqtd_l" + s.LogID(t, "totals") + "_update ON totals;" + sale, "were off"},
			{"ALTER TABLE totals RENAME TO sums;" + sale + "ALTER TABLE sums RENAME TO totals", ""},
			{"ALTER TABLE sales DROP amount CASCADE; ALTER TABLE sales ADD amount int DEFAULT 1; SELECT mqtd.refresh('totals')", ""},
		} {
			s.Exec(t, step.statement)
			c.follow(t, s, step.reason)
			s.Exec(t, sale)
			c.follow(t, s, "")
		}
	})

	branch("outlasts alter, and ends with its table", func(t *testing.T, s *shopDB, c *tableCopy) {
		s.Mqtd(t, "alter", "table", "totals", "--as", shopRegions)
		s.expect(t, status, "cache|totals|gap|")
		c.follow(t, s, "rebuilt")
		s.Exec(t, shopWrites)
		c.follow(t, s, "")
		s.Mqtd(t, "drop", "table", "totals")
		shopFails(t, s.Try(c.changes()), pgerrcode.UndefinedObject, "no subscriber")
		s.expect(t, ownLogs, "")
	})

	branch("is in no migration's way", func(t *testing.T, s *shopDB, c *tableCopy) {
		s.Exec(t, "DROP TABLE totals CASCADE")
		shopFails(t, s.Try(c.changes()), pgerrcode.UndefinedTable, "was dropped")
		s.Exec(t, "SELECT mqtd.create_table('totals', $$"+shopLines+"$$)")
		s.subscribe(t, "totals", "cache")
		s.Exec(t, "SELECT mqtd.drop_table('totals')")
		s.expect(t, ownLogs, "")
	})

	branch("does not keep mqtd installed", func(t *testing.T, s *shopDB, _ *tableCopy) {
		s.Mqtd(t, "uninstall")
		s.expect(t, "SELECT tgname FROM pg_trigger WHERE NOT tgisinternal", "")
	})

	branch("leaves while the table is read", func(t *testing.T, s *shopDB, _ *tableCopy) {
		reader := s.Session(t, "BEGIN; TABLE totals")
		s.Exec(t, "SELECT mqtd.unsubscribe('cache')")
		reader.Exec(t, "COMMIT")
		s.Mqtd(t, "status")
		s.expect(t, ownLogs, "")
	})

	branch("refuses bad input", func(t *testing.T, s *shopDB, _ *tableCopy) {
		s.create(t, "lines", shopLines, casefile.Deferred)
		shopFails(t, s.Try("SELECT mqtd.subscribe('sales', 'other')"), pgerrcode.WrongObjectType)
		shopFails(t, s.Try("SELECT mqtd.subscribe('lines', NULL)"), pgerrcode.InvalidParameterValue)
		shopFails(t, s.Try("SELECT mqtd.subscribe('lines', 'cache')"), pgerrcode.DuplicateObject, "another table")
		shopFails(t, s.Try("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT mqtd.subscribe('lines', 'other')"), pgerrcode.FeatureNotSupported)
		shopFails(t, s.Try("SELECT mqtd.unsubscribe('other')"), pgerrcode.UndefinedObject)
		s.refused(t, []string{"subscribe", "table", "sales", "--as", "other"}, "not a materialized query table")
	})

	branch("is dumped and restored", func(t *testing.T, s *shopDB, c *tableCopy) {
		s.Exec(t, sale)
		for _, reason := range []string{"restored", "restored"} {
			s = s.restoredOnNewServer(t)
			s.Exec(t, sale)
			c.follow(t, s, reason)
			s.Exec(t, useUpTransactions)
			s.Exec(t, sale)
			c.follow(t, s, "")
		}
	})

	branch("is not in a dump of the schema", func(t *testing.T, s *shopDB, _ *tableCopy) {
		empty := s.at(pgtest.New(t))
		backupTool(t, s.Server, backupTool(t, s.Server, nil, "pg_dump", "--schema-only", s.URL), "psql", "-Xq", "-v", "ON_ERROR_STOP=1", empty.URL)
		empty.Exec(t, sale)
		joined := empty.at(empty.Copy(t))
		c := joined.subscribe(t, "totals", "cache")
		joined.Exec(t, sale)
		c.follow(t, joined, "")
		empty.Mqtd(t, "status")
		empty.expect(t, ownLogs, "")

		small := s.load(t, s.smallDump(t))
		small.expect(t, ownLogs, "")
		c = small.subscribe(t, "totals", "cache")
		small.Exec(t, sale)
		c.follow(t, small, "")
	})
}

func TestSubscriberGetsRowsAsTheyCame(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), `
		CREATE TYPE size AS ENUM ('small', 'large'); CREATE DOMAIN price AS numeric CHECK (VALUE > 0);
		CREATE TABLE things ("a ""b"" %s" text COLLATE "C", at timestamptz, cost price, sizes size[], named json, item point);
		INSERT INTO things VALUES ('x', '2026-01-01 00:00Z', 1.0, '{small}', '{"b": 1}', '(1,2)'), (NULL, NULL, NULL, NULL, NULL, NULL)`)
	s.create(t, "copied", "TABLE things", casefile.Immediate)
	c := s.subscribe(t, "copied", "cache")
	s.Exec(t, "UPDATE things SET cost = 1.00; ALTER TYPE size ADD VALUE 'huge'")
	c.apply(t, s.Value(t, "SET TimeZone = 'Asia/Tokyo';"+c.changes()))
	c.follow(t, s, "")
	s.Exec(t, "ALTER TYPE size RENAME VALUE 'small' TO 'tiny'")
	c.follow(t, s, "size")
}

func TestLogWaitsOnlySoLongForASubscriber(t *testing.T) {
	t.Parallel()
	// The open transactions of other tests, or of autovacuum, would hold the log's rows back.
	server := pgtest.NewServer(t, pgtemp.Options{Settings: map[string]string{"autovacuum": "off"}})
	s := shopOpen(t, pgtest.NewOn(t, server), "CREATE TABLE pages (id int, length int)")
	s.create(t, "bodies", "SELECT id, repeat('x', length) AS body FROM pages", casefile.Deferred)
	busy, forgotten := s.subscribe(t, "bodies", "busy"), s.subscribe(t, "bodies", "forgotten")
	// The rows must not shrink on their way into the log.
	s.Exec(t, "ALTER TABLE bodies ALTER body SET STORAGE EXTERNAL")
	for _, write := range []string{"INSERT INTO pages SELECT n, 1000000 FROM generate_series(1, 34) AS n", "UPDATE pages SET length = 1"} {
		s.Exec(t, write)
		// At a lower level, a refresh now and then trims the log itself. Its own rows then lie beyond the new position of whoever it cuts loose.
		s.Exec(t, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT mqtd.refresh('bodies'); COMMIT")
		busy.follow(t, s, "")
	}
	s.WaitUntil(t, "SELECT count(*) = 0 FROM (SELECT FROM mqtd.changes('busy') UNION ALL SELECT FROM "+s.Log(t, "bodies")+") AS rows")
	s.expect(t, "SELECT name, state FROM mqtd.subscribers ORDER BY name", "busy|fresh\nforgotten|gap")
	forgotten.follow(t, s, "so far behind")
}

func TestSubscriberLetsWritersPrepare(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtemp.Options{Settings: map[string]string{"max_prepared_transactions": "1"}})
	s := shopOpen(t, pgtest.NewOn(t, server), shopSchema)
	s.create(t, "totals", shopTotals, casefile.Immediate)
	c := s.subscribe(t, "totals", "cache")
	s.Exec(t, "BEGIN;"+shopWrites+"PREPARE TRANSACTION 'sale'")
	c.follow(t, s, "")
	s.Exec(t, "COMMIT PREPARED 'sale'")
	c.follow(t, s, "")
}

func TestSubscriberNeedsOnlySelect(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	name, reader := s.role(t, "reader")
	otherName, other := s.role(t, "other")
	s.Exec(t, "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO "+otherName+"; ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO "+otherName)
	s.create(t, "totals", shopTotals, casefile.Immediate)
	denied := func(as *shopDB, statement string, texts ...string) {
		t.Helper()
		shopFails(t, as.Try(statement), pgerrcode.InsufficientPrivilege, texts...)
	}
	denied(other, "TABLE mqtd.tables")
	denied(other, "SELECT mqtd.refresh('totals')")

	s.Exec(t, "GRANT SELECT (store, n) ON totals TO "+name)
	denied(reader, "SELECT mqtd.subscribe('totals', 'cache')", "totals")
	s.Exec(t, "GRANT SELECT ON totals TO "+name)
	c := reader.subscribe(t, "totals", "cache")
	shopMentions(t, reader.Mqtd(t, "subscribe", "table", "totals", "--as", "printed", "--once"), `{"weight": 1, "row": {"n": 5, "store": `)
	s.Exec(t, shopWrites)

	for _, statement := range []string{c.changes(), "SELECT mqtd.unsubscribe('cache')", "SELECT mqtd.subscribe('totals', 'cache')", "SELECT mqtd.reserve_changes('cache')"} {
		denied(other, statement, "another role")
	}
	denied(s, c.changes(), "another role")
	// A function that runs as its owner gets nothing of its caller's.
	s.Exec(t, "CREATE SCHEMA own; GRANT ALL ON SCHEMA own TO PUBLIC")
	other.Exec(t, "CREATE FUNCTION own.peek() RETURNS text LANGUAGE sql SECURITY DEFINER AS $$"+c.changes()+"$$")
	denied(reader, "SELECT own.peek()")

	s.Exec(t, "REVOKE SELECT ON totals FROM "+name)
	denied(reader, c.changes(), "totals")
	s.Exec(t, "GRANT SELECT ON totals TO "+name+"; CREATE POLICY few ON totals USING (store = 1); ALTER TABLE totals ENABLE ROW LEVEL SECURITY")
	denied(reader, c.changes(), "row-level security")
	denied(reader, "SELECT mqtd.subscribe('totals', 'second')", "row-level security")
	s.subscribe(t, "totals", "owners")
	s.AsRole(pgtemp.Superuser).Exec(t, "GRANT pg_read_all_data TO "+otherName)
	s.Mqtd(t, "status")
	other.expect(t, "SELECT count(*) FROM "+s.Log(t, "totals"), "0")
	denied(other, "SELECT mqtd_internal.take_changes('"+pgtemp.AppRole+"', 'owners')", "no member")

	s.Exec(t, "ALTER TABLE totals DISABLE ROW LEVEL SECURITY")
	c.follow(t, reader, "")
	s.Exec(t, "SELECT mqtd.unsubscribe('cache')")
}
