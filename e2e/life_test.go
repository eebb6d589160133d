package e2e

import (
	"database/sql"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

const (
	// lifeTotal has a row even when its source has none.
	lifeTotal     = "SELECT count(*) AS n, sum(amount) AS total FROM sales JOIN stores ON id = store"
	truncateEvery = `SELECT 'TRUNCATE ' || string_agg(quote_ident(tablename), ', ') || ' RESTART IDENTITY CASCADE' FROM pg_tables WHERE schemaname = 'public' \gexec`
	lifeFixtures  = "INSERT INTO stores VALUES (1, 'north'), (2, 'south'), (3, 'south');"
)

// testDatabase loads a dump of the schema alone, made as Rails makes one.
func (s *shopDB) testDatabase(t *testing.T) *shopDB {
	t.Helper()
	loaded := s.at(pgtest.New(t))
	loaded.Script(t, string(backupTool(t, s.Server, nil, "pg_dump", "--schema-only", "--no-privileges", "--no-owner", s.URL)))
	return loaded
}

// runSuite does what a test suite does, with no mqtd process.
func (s *shopDB) runSuite(t *testing.T) {
	t.Helper()
	s.compare(t, casefile.Realtime)
	s.Exec(t, "BEGIN ISOLATION LEVEL REPEATABLE READ;"+lifeFixtures+shopWrites+"SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK")
	for range 2 {
		s.Exec(t, lifeFixtures+shopWrites)
		s.compareFresh(t)
		s.Exec(t, "SELECT mqtd.refresh_all()")
		s.compare(t, casefile.AllModes...)
		s.Script(t, truncateEvery)
		s.compareFresh(t)
	}
}

func (s *shopDB) checkReverted(t *testing.T) {
	t.Helper()
	s.compare(t, casefile.AllModes...)
	s.Exec(t, shopWrites+"SELECT mqtd.refresh(matviewname::text) FROM pg_matviews")
	s.compare(t, casefile.AllModes...)
	s.expect(t, "SELECT count(*), (SELECT count(*) FROM pg_trigger WHERE tgrelid = 'sales'::regclass) FROM mqtd.tables", "0|0")
	s.checkNoLeftovers(t)
}

func TestLifeByCommands(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.createEach(t, "total", lifeTotal, casefile.AllModes...)
	s.Exec(t, "CREATE UNIQUE INDEX one_row ON total_immediate (n); CREATE INDEX ON total_deferred (total DESC) WHERE n > 0")
	exported := s.Mqtd(t, "export")
	shopMentions(t, exported, lifeTotal, "WHERE (n > 0)", "one_row")
	if err := os.WriteFile(filepath.Join(s.Dir, "config.yaml"), []byte(exported), 0o600); err != nil {
		t.Fatal(err)
	}
	shopMentions(t, s.Mqtd(t, "apply"), "Nothing to change")

	s.Exec(t, `DROP TABLE total_deferred, total_immediate, total_commit CASCADE; DROP VIEW total_realtime CASCADE;
		DROP SCHEMA oracle CASCADE; CREATE SCHEMA oracle; ALTER TABLE sales ALTER amount TYPE numeric`)
	s.Mqtd(t, "apply")
	s.tables = nil
	for _, mode := range casefile.AllModes {
		s.judge(t, "total_"+string(mode), lifeTotal, mode)
	}
	s.Exec(t, shopWrites)
	s.check(t)
	if again := s.Mqtd(t, "export"); again != exported {
		t.Fatalf("the tables were exported as\n%s\nand apply made\n%s", exported, again)
	}

	tests := s.testDatabase(t)
	tests.runSuite(t)
	tests.Exec(t, "SELECT mqtd.refresh_all();"+lifeFixtures+shopWrites+"SELECT mqtd.refresh('total_deferred', 'incremental')")
	tests.compare(t, casefile.AllModes...)
	shopMentions(t, tests.Mqtd(t, "install"), "Upgraded total_deferred")
	tests.create(t, "lines", shopLines, casefile.Deferred)
	tests.repair(t)
	tests.Exec(t, shopWrites)
	tests.check(t)

	s.Mqtd(t, "revert", "table", "--all")
	s.checkReverted(t)
}

func TestLifeByMigrations(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	var create, drop, native string
	for _, mode := range casefile.AllModes {
		name := "total_" + string(mode)
		create += sqlCreation(name, lifeTotal, mode) + "CREATE VIEW oracle." + name + " AS " + lifeTotal + ";\n"
		drop += "SELECT mqtd.drop_table('" + name + "');\nDROP VIEW oracle." + name + ";\n"
		native += "CREATE MATERIALIZED VIEW " + name + " AS " + lifeTotal + ";\nCREATE VIEW oracle." + name + " AS " + lifeTotal + ";\n"
		s.tables = append(s.tables, shopTable{name, mode})
	}
	install := "-- +goose StatementBegin\n" + s.Mqtd(t, "install", "--sql") + "\n-- +goose StatementEnd\n"
	files := fstest.MapFS{}
	for name, text := range map[string]string{
		"1_install.sql": install, "2_create.sql": create, "3_widen.sql": drop + "ALTER TABLE sales ALTER amount TYPE numeric;\n" + create,
		"4_upgrade.sql": install, "5_revert.sql": drop + native,
	} {
		files[name] = &fstest.MapFile{Data: []byte("-- +goose Up\n" + text)}
	}
	migrate := func(s *shopDB, version int64) {
		t.Helper()
		connection, err := sql.Open("pgx", s.URL)
		if err != nil {
			t.Fatal(err)
		}
		defer connection.Close()
		provider, err := goose.NewProvider(goose.DialectPostgres, connection, files, goose.WithTableName("oracle.versions"))
		if err == nil {
			_, err = provider.UpTo(t.Context(), version)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, version := range []int64{2, 3} {
		migrate(s, version)
		s.Exec(t, shopWrites+"SELECT mqtd.refresh('total_deferred')")
		s.compare(t, casefile.AllModes...)
	}
	tests := s.testDatabase(t)
	tests.runSuite(t)
	s.testDatabase(t).Exec(t, install+drop+create)
	migrate(s, 5)
	s.checkReverted(t)
}

func TestScriptUpgradesTheRelease(t *testing.T) {
	t.Parallel()
	r := openReleased(t)
	r.Exec(t, r.Mqtd(t, "install", "--sql"))
	r.Exec(t, shopWrites+sqlCreation("from_sql", shopTotals, casefile.Immediate)+shopWrites+"SELECT mqtd.refresh('totals_deferred', 'incremental')")
	r.AssertEqual(t, "totals_deferred", shopTotals)
	r.AssertEqual(t, "from_sql", shopTotals)
	r.compareFresh(t)
}

func TestSchemaDumpOfFeedsAndHistory(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), partitionedShop+"CREATE TABLE words (word text)")
	s.createEach(t, "totals", shopTotals, casefile.Immediate)
	s.Mqtd(t, "create", "inlet", "lines", "--columns", "line text")
	s.Mqtd(t, "create", "feed", "split", "--as", "SELECT lower(line) AS word FROM lines", "--to", "words")
	s.Mqtd(t, "create", "table", "later", "--as", "SELECT count(*) FROM lines")
	s.Mqtd(t, "create", "table", "at_once", "--as", "SELECT count(*) FROM lines", "--refresh", "immediate")
	tests := s.testDatabase(t)
	tests.Exec(t, "INSERT INTO lines VALUES ('A'), ('B');"+shopWrites+"INSERT INTO lines VALUES ('C'); SELECT mqtd.refresh('later')")
	tests.compareFresh(t)
	tests.expect(t, "SELECT (TABLE later), (TABLE at_once), count(*) FROM words", "3|3|3")
	if got, want := tests.Mqtd(t, "export"), s.Mqtd(t, "export"); got != want {
		t.Fatalf("got\n%s\nwant\n%s", got, want)
	}
	tests.Exec(t, "INSERT INTO lines VALUES ('D'); SELECT mqtd.refresh('later')")
	tests.expect(t, "SELECT (TABLE later), (TABLE at_once), count(*) FROM words", "4|4|4")
}
