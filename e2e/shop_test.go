package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// The shop is the database of the tests of concurrency and of production conditions.
const (
	shopSales  = "CREATE TABLE sales (till int NOT NULL DEFAULT 0, store int, amount int CONSTRAINT sane CHECK (amount > -1000), note text)"
	shopStores = `
		CREATE TABLE stores (id int PRIMARY KEY, region text);
		INSERT INTO stores SELECT n, 'r' || n % 3 FROM generate_series(1, 8) AS n;
		INSERT INTO sales (store, amount) SELECT 1 + n % 4, n FROM generate_series(1, 20) AS n;`
	shopSchema = shopSales + ";" + shopStores

	shopTotals  = "SELECT store, count(*) AS n, sum(amount) AS total FROM sales GROUP BY store"
	shopRegions = "SELECT region, sum(amount) AS total, max(amount) AS most FROM sales JOIN stores ON id = store GROUP BY region"
	shopLines   = "SELECT store, amount FROM sales"

	shopWrites = `
		INSERT INTO sales (store, amount) VALUES (1, 5), (2, 70), (7, 3);
		UPDATE sales SET amount = amount + 1, store = 3 WHERE amount % 5 = 0;
		DELETE FROM sales WHERE amount % 7 = 1;
		UPDATE stores SET region = region || 'x' WHERE id = 2;`
)

var shopInlineModes = []casefile.Mode{casefile.Immediate, casefile.Commit}

// shopDB is a database with MQTs. Each is judged by a plain view of its name in the schema oracle.
type shopDB struct {
	*pgtest.DB
	tables []shopTable
}

type shopTable struct {
	name string
	mode casefile.Mode
}

func shopOpen(t *testing.T, db *pgtest.DB, schema string) *shopDB {
	t.Helper()
	db.Exec(t, "CREATE SCHEMA oracle;"+schema)
	return &shopDB{DB: db}
}

// shopWithTables has totals_MODE and regions_MODE for each mode.
func shopWithTables(t *testing.T, db *pgtest.DB, schema string, modes ...casefile.Mode) *shopDB {
	t.Helper()
	s := shopOpen(t, db, schema)
	s.createEach(t, "totals", shopTotals, modes...)
	s.createEach(t, "regions", shopRegions, modes...)
	return s
}

// shopCreation rules out a recomputation that is chosen only because the machine is busy.
func shopCreation(name, query string, mode casefile.Mode) []string {
	return append([]string{"create", "table", name, "--as", query, "--method", "incremental"}, mode.Flags()...)
}

func (s *shopDB) create(t *testing.T, name, query string, mode casefile.Mode) {
	t.Helper()
	s.Mqtd(t, shopCreation(name, query, mode)...)
	s.judge(t, name, query, mode)
}

func (s *shopDB) judge(t *testing.T, name, query string, mode casefile.Mode) {
	t.Helper()
	s.Exec(t, "CREATE VIEW oracle."+name+" AS "+query)
	s.tables = append(s.tables, shopTable{name, mode})
}

func (s *shopDB) createEach(t *testing.T, name, query string, modes ...casefile.Mode) {
	t.Helper()
	for _, mode := range modes {
		s.create(t, name+"_"+string(mode), query, mode)
	}
}

// at is the same shop in another database, or as another role.
func (s *shopDB) at(db *pgtest.DB) *shopDB { return &shopDB{db, slices.Clone(s.tables)} }

// branch runs a parallel subtest on a copy of the shop.
func (s *shopDB) branch(t *testing.T, name string, test func(*testing.T, *shopDB)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t, s.at(s.Copy(t)))
	})
}

func (s *shopDB) compare(t *testing.T, modes ...casefile.Mode) {
	t.Helper()
	for _, table := range s.tables {
		if slices.Contains(modes, table.mode) {
			s.AssertEqual(t, table.name, "TABLE oracle."+table.name)
		}
	}
}

// compareFresh compares the tables that need no refresh.
func (s *shopDB) compareFresh(t *testing.T) {
	t.Helper()
	s.compare(t, casefile.Immediate, casefile.Commit, casefile.Realtime)
}

// check compares every table, before a refresh too where that should make no difference. It fails
// if any was recomputed, since that hides faults.
func (s *shopDB) check(t *testing.T) {
	t.Helper()
	s.compareFresh(t)
	s.Mqtd(t, "refresh", "table", "--all", "--incremental")
	s.compare(t, casefile.Deferred, casefile.Realtime)
	s.expect(t, "SELECT name, reason, error FROM mqtd.refreshes WHERE method <> 'incremental' AND reason IS DISTINCT FROM 'it is the first load'", "")
}

// repair refreshes every table by any method, and forgets the history so that check can follow.
func (s *shopDB) repair(t *testing.T) {
	t.Helper()
	s.Mqtd(t, "refresh", "table", "--all")
	s.compare(t, casefile.AllModes...)
	s.expect(t, "SELECT name, state, detail FROM mqtd.tables WHERE state <> 'fresh'", "")
	// A plan that spells out a renamed label cannot but fail.
	s.expect(t, "SELECT name, reason FROM mqtd.refreshes WHERE reason ~ 'raised an error' AND reason !~ 'label .* was renamed'", "")
	s.Exec(t, "DELETE FROM mqtd_internal.runs")
}

func (s *shopDB) expect(t *testing.T, query, want string) {
	t.Helper()
	if got := s.Value(t, query); got != want {
		t.Fatalf("%s\ngave %q, want %q", query, got, want)
	}
}

// refused runs a command that must fail, and say all of the given texts.
func (s *shopDB) refused(t *testing.T, args []string, texts ...string) {
	t.Helper()
	result := s.Run(t, args...)
	if result.ExitCode != 1 {
		t.Fatalf("mqtd %.200s: exit %d, want 1\n%s%s", strings.Join(args, " "), result.ExitCode, result.Stdout, result.Stderr)
	}
	shopMentions(t, result.Stderr, texts...)
}

// shopMentions checks that some output holds the texts, in their order.
func shopMentions(t *testing.T, output string, texts ...string) {
	t.Helper()
	rest := output
	for _, text := range texts {
		var found bool
		if _, rest, found = strings.Cut(rest, text); !found {
			t.Fatalf("want %q, in this order, in:\n%s", texts, output)
		}
	}
}

func shopFails(t *testing.T, err error, code string, texts ...string) {
	t.Helper()
	if pgtest.Code(err) != code {
		t.Fatalf("got %v, want SQLSTATE %s", err, code)
	}
	shopMentions(t, fmt.Sprint(err), texts...)
}

// checkNoLeftovers looks for anything that belongs to no finished MQT.
func (s *shopDB) checkNoLeftovers(t *testing.T) {
	t.Helper()
	s.expect(t, `
		SELECT name FROM (
		  SELECT relname FROM pg_class UNION ALL SELECT proname FROM pg_proc
		  UNION ALL SELECT typname FROM pg_type UNION ALL SELECT tgname FROM pg_trigger
		) AS objects (name)
		WHERE substring(name FROM '^(?:mqtd_m|mqtd_|m|f|definition_|query_)(\d+)(?:_|$)')::int NOT IN (SELECT id FROM mqtd.tables UNION ALL SELECT id FROM mqtd.feeds)
		  AND name ~ '^(mqtd_m|mqtd_|m|f|definition_|query_)\d+(_|$)'
		UNION ALL
		SELECT name FROM mqtd.tables WHERE state = 'creating'`, "")
}

// shopCommands finds mqtd's connections.
const shopCommands = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'mqtd'"
