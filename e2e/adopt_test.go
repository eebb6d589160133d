package e2e

import (
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestAdoptStackUnderLoad(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	db.Exec(t, `
		CREATE MATERIALIZED VIEW totals AS `+ledgerTotals+`;
		CREATE UNIQUE INDEX one_each ON totals (account); COMMENT ON MATERIALIZED VIEW totals IS 'sums'; GRANT SELECT ON totals TO PUBLIC;
		CREATE VIEW shown AS TABLE totals;
		CREATE MATERIALIZED VIEW "Grand Total" (grand) AS SELECT sum(total) FROM totals;
		CREATE MATERIALIZED VIEW richest AS SELECT max(total) AS most FROM shown`)
	wantRefusal(t, db, `"Grand Total"`, "adopt", "totals")
	wantRefusal(t, db, "no materialized view ledger", "adopt", "ledger")

	stop := keepRunning(t, db, ledgerTransfer, mustHold("SELECT sum(total) = 5050 FROM shown"), mustHold(`SELECT grand = 5050 FROM "Grand Total"`))
	db.Mqtd(t, "adopt", "--all", "--refresh", "immediate")
	stop()
	db.AssertEqual(t, "totals", ledgerTotals)
	db.AssertEqual(t, "richest", "SELECT max(total) AS most FROM ("+ledgerTotals+") AS totals")
	wantValue(t, db, "SELECT count(*) FROM pg_matviews", "0")
	wantValue(t, db, "SELECT refresh, state, count(*) FROM mqtd.tables GROUP BY 1, 2", "immediate|fresh|3")
	wantValue(t, db, `
		SELECT obj_description(indrelid), has_table_privilege('pg_monitor', indrelid, 'SELECT') FROM pg_index WHERE indexrelid = 'one_each'::regclass`, "sums|t")
}

func TestAdoptKeepsOwnerAndReaders(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	admin := db.AsRole("postgres")
	admin.Exec(t, "CREATE ROLE adopt_reports; GRANT CREATE ON SCHEMA public TO adopt_reports; GRANT adopt_reports TO "+db.Value(t, "SELECT current_user"))
	db.Exec(t, "CREATE MATERIALIZED VIEW totals AS "+ledgerTotals+"; ALTER MATERIALIZED VIEW totals OWNER TO adopt_reports")
	db.Mqtd(t, "create", "table", "upper", "--as", "SELECT sum(total) AS grand FROM totals")
	admin.Exec(t, "CREATE VIEW theirs AS TABLE totals")
	wantRefusal(t, db, "theirs, which belongs to postgres", "adopt", "totals", "--dry-run")
	admin.Exec(t, "DROP VIEW theirs")
	wantRefusal(t, db, "cycle", "adopt", "totals", "--depends-on", "upper")

	db.Mqtd(t, "adopt", "totals")
	db.Exec(t, "INSERT INTO ledger (account, amount) VALUES (9, 50)")
	db.Mqtd(t, "refresh", "table", "upper", "--incremental")
	wantValue(t, db, "SELECT grand, tableowner FROM upper, pg_tables WHERE tablename = 'totals'", "5100|adopt_reports")
}

func TestAdoptSaysWhatIsIncremental(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	db.AsRole("postgres").Exec(t, "CREATE TABLE theirs AS SELECT 1 AS n; GRANT SELECT ON theirs TO PUBLIC")
	db.Exec(t, `
		CREATE MATERIALIZED VIEW unfilled AS `+ledgerTotals+` WITH NO DATA;
		CREATE MATERIALIZED VIEW above AS SELECT count(*) AS n FROM unfilled WITH NO DATA;
		CREATE MATERIALIZED VIEW borrowed AS TABLE theirs;
		CREATE MATERIALIZED VIEW lucky AS SELECT id FROM ledger WHERE random() < 2`)
	report := db.Mqtd(t, "adopt", "--all", "--dry-run")
	for _, want := range []string{"unfilled: incremental, empty", "above: incremental", "theirs belongs to postgres", "random"} {
		if !strings.Contains(report, want) {
			t.Errorf("no %q in:\n%s", want, report)
		}
	}
	wantRefusal(t, db, "borrowed", "adopt", "--all", "--realtime")
	wantValue(t, db, "SELECT count(*), to_regnamespace('mqtd') FROM pg_matviews", "4|")

	db.Mqtd(t, "adopt", "--all")
	wantValue(t, db, "SELECT name, method, state FROM mqtd.tables ORDER BY name",
		"above|incremental|empty\nborrowed|complete|untracked\nlucky|complete|untracked\nunfilled|incremental|empty")
	db.Mqtd(t, "refresh", "table", "--all")
	wantValue(t, db, "TABLE above", "5")
}

func TestAdoptMustBeToldTheZone(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `
		CREATE TABLE events (at timestamptz); INSERT INTO events VALUES ('2026-05-01 20:00Z');
		SET TIME ZONE 'Asia/Kolkata';
		CREATE MATERIALIZED VIEW daily AS SELECT at::date AS day FROM events;
		CREATE MATERIALIZED VIEW latest AS SELECT max(at) FROM events`)
	wantRefusal(t, db, "--timezone", "adopt", "daily")
	wantRefusal(t, db, "--timezone", "adopt", "--all", "--method", "complete")
	db.Mqtd(t, "adopt", "latest")
	db.Mqtd(t, "adopt", "daily", "--timezone", "Asia/Kolkata")
	wantValue(t, db, "TABLE daily", "2026-05-02")
}
