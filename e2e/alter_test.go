package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/pgtest"
)

const (
	ledgerTotals  = "SELECT account, sum(amount) AS total FROM ledger GROUP BY account"
	ledgerCounted = "SELECT account, sum(amount) AS total, count(*) AS entries FROM ledger GROUP BY account"
	// ledgerTransfer leaves the sum of all amounts as it is.
	ledgerTransfer = "INSERT INTO ledger (account, amount) VALUES (floor(random() * 5), 7), (floor(random() * 5), -7)"
)

// newLedger has five accounts, whose amounts add up to 5050.
func newLedger(t *testing.T) *pgtest.DB {
	t.Helper()
	db := pgtest.New(t)
	db.Exec(t, `
		CREATE TABLE ledger (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, account int NOT NULL, amount int NOT NULL);
		INSERT INTO ledger (account, amount) SELECT n % 5, n FROM generate_series(1, 100) AS n`)
	return db
}

func wantValue(t *testing.T, db *pgtest.DB, query, want string) {
	t.Helper()
	if got := db.Value(t, query); got != want {
		t.Errorf("%s\ngot:\n%s\nwant:\n%s", query, got, want)
	}
}

func wantRefusal(t *testing.T, db *pgtest.DB, cause string, args ...string) {
	t.Helper()
	if result := db.Run(t, args...); result.ExitCode == 0 || !strings.Contains(result.Stderr, cause) {
		t.Errorf("mqtd %q: exit %d, want a refusal with %q:\n%s%s", args, result.ExitCode, cause, result.Stdout, result.Stderr)
	}
}

// keepRunning repeats each statement on a connection of its own, and fails the test at any error.
func keepRunning(t *testing.T, db *pgtest.DB, statements ...string) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for _, statement := range statements {
		conn := db.Connect(t)
		running.Add(1)
		go func() {
			defer running.Done()
			for ctx.Err() == nil {
				for _, sql := range []string{statement, "SELECT pg_sleep(0.005)"} {
					if _, err := conn.Exec(context.WithoutCancel(ctx), sql); err != nil {
						t.Errorf("%s: %v", sql, err)
						return
					}
				}
			}
		}()
	}
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// mustHold is a statement that fails unless the condition is true.
func mustHold(condition string) string { return "SELECT 1 / ((" + condition + ") IS TRUE)::int" }

const ledgerTraits = `
	SELECT concat_ws(E'\n',
	  (SELECT concat_ws(' ', relowner::regrole, (SELECT array_agg(item::text ORDER BY item::text) FROM unnest(relacl) AS item), relrowsecurity, obj_description(oid))
	   FROM pg_class WHERE oid = 'totals'::regclass),
	  (SELECT string_agg(concat_ws(' ', attname, attacl, attnotnull, col_description(attrelid, attnum)), ', ' ORDER BY attname)
	   FROM pg_attribute WHERE attrelid = 'totals'::regclass AND attname IN ('account', 'total')),
	  (SELECT string_agg(concat(indexdef, obj_description(quote_ident(indexname)::regclass)), ', ' ORDER BY indexname)
	   FROM pg_indexes WHERE tablename = 'totals' AND indexname !~ '^mqtd_m\d+_index'),
	  (SELECT string_agg(conname || pg_get_constraintdef(oid), ', ' ORDER BY conname) FROM pg_constraint WHERE conrelid = 'totals'::regclass),
	  (SELECT string_agg(pg_get_triggerdef(oid) || tgenabled::text, ', ') FROM pg_trigger WHERE tgrelid = 'totals'::regclass AND tgname = 'noted'),
	  (SELECT string_agg(pg_policies::text, ', ') FROM pg_policies),
	  (SELECT string_agg(pg_get_statisticsobjdef(oid), ', ') FROM pg_statistic_ext),
	  (SELECT string_agg(concat(pubname, tablename, rowfilter), ', ') FROM pg_publication_tables),
	  (SELECT reloptions::text FROM pg_class WHERE relname = 'rich'))`

func TestAlterKeepsWhatHangsOnTheTable(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	db.Mqtd(t, "create", "table", "totals", "--as", ledgerTotals, "--schedule", "every 1h")
	db.Mqtd(t, "create", "table", "waiter", "--as", "SELECT 1 AS one", "--depends-on", "totals")
	db.Exec(t, `
		CREATE TABLE accounts AS SELECT generate_series(0, 9) AS id; ALTER TABLE accounts ADD PRIMARY KEY (id);
		ALTER TABLE totals ADD PRIMARY KEY (account), ADD CONSTRAINT sane CHECK (total > -1000), ADD FOREIGN KEY (account) REFERENCES accounts,
		  ENABLE ROW LEVEL SECURITY, REPLICA IDENTITY DEFAULT;
		CREATE UNIQUE INDEX "odd ON name" ON totals (total DESC, account) WHERE total > 0;
		CREATE STATISTICS paired ON account, total FROM totals;
		COMMENT ON TABLE totals IS 'it''s'; COMMENT ON COLUMN totals.total IS 'sum'; COMMENT ON INDEX "odd ON name" IS 'index';
		GRANT SELECT ON totals TO pg_monitor WITH GRANT OPTION; GRANT SELECT (account) ON totals TO PUBLIC;
		CREATE POLICY some_rows ON totals FOR SELECT TO pg_monitor USING (account > 1);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TRIGGER noted AFTER UPDATE ON totals FOR EACH ROW EXECUTE FUNCTION note(); ALTER TABLE totals ENABLE ALWAYS TRIGGER noted;
		CREATE PUBLICATION outward FOR TABLE totals WHERE (account > 0);
		CREATE VIEW rich WITH (security_barrier) AS SELECT account, total FROM totals WHERE total > 0 GROUP BY account;
		CREATE FUNCTION grand() RETURNS numeric BEGIN ATOMIC SELECT sum(total) FROM totals; END;
		ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO pg_signal_backend;
		UPDATE mqtd_internal.mqts SET paused = true WHERE name = 'totals';
		INSERT INTO ledger (account, amount) VALUES (9, 50)`)
	before, firstRun := db.Value(t, ledgerTraits), db.Value(t, "SELECT min(started_at) FROM mqtd.refreshes WHERE name = 'totals'")

	(&shopDB{DB: db}).refused(t, []string{"alter", "table", "totals", "--as", ledgerCounted}, "publication outward", "--force")
	db.Mqtd(t, "alter", "table", "totals", "--as", ledgerCounted, "--force")
	db.AssertEqual(t, "totals", ledgerCounted)
	wantValue(t, db, ledgerTraits, before)
	wantValue(t, db, "SELECT grand(), sum(total) FROM rich", "5100|5100")
	wantValue(t, db, "SELECT min(started_at) FROM mqtd.refreshes WHERE name = 'totals'", firstRun)
	wantValue(t, db, "SELECT name, schedule, paused FROM mqtd.tables ORDER BY name", "totals|every 1h|t\nwaiter||f")
	wantRefusal(t, db, "public.totals -> public.waiter -> public.totals", "alter", "table", "totals", "--depends-on", "waiter")
	wantRefusal(t, db, "some_rows", "alter", "table", "totals", "--realtime", "--force")

	db.Mqtd(t, "alter", "table", "waiter", "--depends-on", "none", "--timeout", "5s")
	db.Mqtd(t, "alter", "table", "totals", "--depends-on", "waiter", "--schedule", "")
	wantValue(t, db, "SELECT name, schedule, cardinality(depends_on), timeout FROM mqtd_internal.mqts ORDER BY name", "totals||1|00:00:00\nwaiter||0|00:00:05")
}

func TestAlterRefusesAndChangesNothing(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	db.Mqtd(t, "create", "table", "totals", "--as", ledgerTotals)
	db.Mqtd(t, "create", "table", "upper", "--as", "SELECT sum(total) AS total FROM totals", "--refresh", "immediate")
	db.Mqtd(t, "create", "table", "log", "--as", ledgerTotals, "--method", "append")
	db.Exec(t, "CREATE UNIQUE INDEX one_each ON totals (account); CREATE VIEW placed AS SELECT a FROM totals AS x (a)")
	const objects = "SELECT string_agg(oid::text, ' ' ORDER BY oid) FROM pg_class"
	before := db.Value(t, objects)
	for cause, query := range map[string]string{
		"division by zero": "SELECT account, sum(amount / (id - 50)) AS total FROM ledger GROUP BY account",
		"one_each":         "SELECT account, amount::bigint AS total FROM ledger",
		"by position":      "SELECT 1 AS first, account, sum(amount) AS total FROM ledger GROUP BY account",
		"table upper":      "SELECT account, 'text' AS total FROM ledger GROUP BY account",
		"itself":           "SELECT a AS account, 1::bigint AS total FROM placed",
		"cycle":            "SELECT 1 AS account, total::bigint FROM upper",
		"empty":            "",
	} {
		wantRefusal(t, db, cause, "alter", "table", "totals", "--as", query)
	}
	wantRefusal(t, db, "upper", "alter", "table", "totals", "--realtime")
	wantRefusal(t, db, "an option to change", "alter", "table", "totals")
	wantRefusal(t, db, "--force", "alter", "table", "log", "--method", "auto")
	wantValue(t, db, objects, before)
	db.Exec(t, "CREATE MATERIALIZED VIEW native AS TABLE totals")
	wantRefusal(t, db, "materialized view public.native", "alter", "table", "totals", "--refresh", "commit")
	db.Mqtd(t, "alter", "table", "log", "--method", "auto", "--force")
}

func TestAlterAfterRenamesAndDrops(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	db.Mqtd(t, "create", "table", "totals", "--as", ledgerTotals)
	db.Exec(t, "ALTER TABLE ledger RENAME TO book; ALTER TABLE book RENAME amount TO cents; ALTER TABLE totals RENAME total TO balance")
	db.Mqtd(t, "alter", "table", "totals", "--realtime")
	db.Exec(t, "DELETE FROM book WHERE id < 9")
	db.AssertEqual(t, "totals", "SELECT account, sum(cents) AS balance FROM book GROUP BY account")

	db.Exec(t, "ALTER TABLE book DROP cents CASCADE")
	wantRefusal(t, db, "broken", "alter", "table", "totals", "--realtime=false")
	db.Mqtd(t, "alter", "table", "totals", "--as", "SELECT account FROM book")
	db.AssertEqual(t, "totals", "SELECT account FROM book")
}

func TestAlterWaitsForOlderSnapshots(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	db.Mqtd(t, "create", "table", "totals", "--as", ledgerTotals)
	reader := db.Connect(t)
	run := func(sql string) {
		t.Helper()
		if _, err := reader.Exec(t.Context(), sql); err != nil {
			t.Fatal(err)
		}
	}
	run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	killed := db.Start(t, "alter", "table", "totals", "--as", ledgerCounted)
	killed.WaitForLog(t, "older snapshot")
	run(mustHold("SELECT sum(total) = 5050 FROM totals"))
	killed.Kill()
	run("COMMIT")
	db.WaitUntil(t, "SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'mqtd'")
	db.Mqtd(t, "verify", "table", "totals")
	wantValue(t, db, "SELECT name FROM mqtd.tables", "totals")
}

func TestAlterShowsNoStaleRowToOlderSnapshots(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	db.Mqtd(t, "create", "table", "totals", "--as", ledgerTotals, "--refresh", "immediate")
	db.Mqtd(t, "create", "table", "upper", "--as", "SELECT sum(total) AS grand FROM totals", "--realtime")
	db.Exec(t, "INSERT INTO ledger (account, amount) VALUES (9, 50)")
	run := func(conn *pgx.Conn, sql string) {
		t.Helper()
		if _, err := conn.Exec(t.Context(), sql); err != nil && pg.Code(err) != pgerrcode.SerializationFailure {
			t.Fatal(err)
		}
	}
	// The first holds the switch back until the second has its snapshot.
	first, second := db.Connect(t), db.Connect(t)
	run(first, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	alter := db.Start(t, "alter", "table", "totals", "--as", ledgerCounted)
	alter.WaitForLog(t, "older snapshot")
	run(second, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	run(first, "COMMIT")
	if result := alter.Wait(t); result.ExitCode != 0 {
		t.Fatal(result.Stderr)
	}
	run(second, mustHold("SELECT grand = 5100 FROM upper"))
}

func TestAlterUnderLoad(t *testing.T) {
	t.Parallel()
	for upper, changes := range map[string][]string{
		"--refresh=immediate": {"--as=" + ledgerCounted, "--refresh=commit"},
		"--realtime":          {"--refresh=deferred --realtime", "--as=" + ledgerCounted, "--realtime=false --refresh=immediate"},
	} {
		t.Run(upper, func(t *testing.T) {
			t.Parallel()
			db := newLedger(t)
			db.Mqtd(t, "create", "table", "totals", "--as", ledgerTotals, "--refresh", "immediate")
			db.Exec(t, "CREATE UNIQUE INDEX one_each ON totals (account); CREATE VIEW shown AS SELECT account, total FROM totals")
			db.Mqtd(t, "create", "table", "upper", "--as", "SELECT sum(total * account) AS weighed FROM shown", upper)
			exact := func(value string) string {
				return mustHold(fmt.Sprintf("(%s) = (SELECT sum(amount * account) FROM ledger)", value))
			}
			stop := keepRunning(t, db, ledgerTransfer, ledgerTransfer, exact("SELECT sum(total * account) FROM shown"), exact("TABLE upper"))
			for _, change := range changes {
				flags := []string{change}
				if !strings.HasPrefix(change, "--as") {
					flags = strings.Fields(change)
				}
				db.Mqtd(t, append([]string{"alter", "table", "totals"}, flags...)...)
			}
			stop()
			db.AssertEqual(t, "totals", ledgerCounted)
			db.Mqtd(t, "refresh", "table", "upper", "--incremental")
			db.Mqtd(t, "verify", "table", "--all")
			wantValue(t, db, "SELECT tablename FROM pg_indexes WHERE indexname = 'one_each'", "totals")
		})
	}
}
