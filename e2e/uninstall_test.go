package e2e

import "testing"

func TestUninstallLeavesPlainTables(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	db.Mqtd(t, "create", "table", "totals", "--as", ledgerTotals, "--realtime")
	db.Mqtd(t, "create", "table", "upper", "--as", "SELECT sum(total) AS grand FROM totals", "--realtime")
	db.Mqtd(t, "create", "table", "counted", "--as", ledgerCounted, "--refresh", "commit")
	db.Exec(t, `
		ALTER VIEW totals RENAME total TO balance; CREATE VIEW shown AS TABLE totals; GRANT SELECT ON totals TO PUBLIC;
		CREATE VIEW watched AS SELECT name FROM mqtd.tables; CREATE TABLE mqtd.notes ();
		INSERT INTO ledger (account, amount) VALUES (9, 50)`)
	wantRefusal(t, db, "the table mqtd.notes, and the view public.watched;", "uninstall")
	wantValue(t, db, "SELECT count(*) FROM watched", "3")

	db.Exec(t, "DROP VIEW watched; DROP TABLE mqtd.notes")
	db.Mqtd(t, "uninstall")
	db.AssertEqual(t, "counted", ledgerCounted)
	wantValue(t, db, "SELECT sum(balance), (TABLE upper), has_table_privilege('pg_monitor', 'totals', 'SELECT') FROM shown", "5100|5100|t")
	db.Exec(t, "DELETE FROM ledger; DELETE FROM totals; TRUNCATE upper, counted")
	wantValue(t, db, `
		SELECT relname FROM pg_class WHERE relname ~ '^(mqtd|m\d+_)'
		UNION ALL SELECT nspname FROM pg_namespace WHERE nspname ~ 'mqtd'
		UNION ALL SELECT tgname FROM pg_trigger`, "")
	db.Mqtd(t, "uninstall")
}
