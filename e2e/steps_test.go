package e2e

import "testing"

func TestHistoryTellsWhichStepWasSlow(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	db.Exec(t, `
		CREATE FUNCTION slow(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
		BEGIN
		  PERFORM pg_sleep(0.2) WHERE n < 0;
		  RETURN n;
		END $$`)
	db.Mqtd(t, "create", "table", "totals", "--method", "incremental", "--as", "SELECT account, sum(slow(amount)) FROM ledger GROUP BY account")
	db.Exec(t, "INSERT INTO ledger (account, amount) VALUES (1, -1), (1, 5), (2, 5)")
	db.Mqtd(t, "refresh", "table", "totals")
	wantValue(t, db, `
		SELECT method, steps -> 0 ->> 'step', steps -> 0 ->> 'rows', steps -> -1 ->> 'rows',
		       (SELECT sum(ms) FROM jsonb_to_recordset(steps) AS _ (ms numeric)) = extract(epoch FROM finished_at - started_at) * 1000,
		       steps @? '$[1 to last - 1] ? (@.ms >= 200)'
		FROM mqtd.refreshes ORDER BY started_at`, "complete|Weigh a merge, or try it|0|5|t|f\nincremental|Take the captured changes|3|2|t|t")
	wantText(t, db.Mqtd(t, "history"), "slowest step")
	wantText(t, db.Mqtd(t, "history", "--steps"), "Take the captured changes (3 rows)", "Write the table and its hidden state (2 rows)")
}
