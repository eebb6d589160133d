package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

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
		FROM mqtd.refreshes ORDER BY started_at`, "complete|Run the whole query, and write|5|5|t|f\nincremental|Take the captured changes|3|2|t|t")
	wantText(t, db.Mqtd(t, "history"), "slowest step")
	wantText(t, db.Mqtd(t, "history", "--steps"), "Take the captured changes (3 rows)", "Sum up the changes to the totals by account (2 rows)",
		"Write the table and its hidden state (2 rows)")
}

func TestEveryKindOfRefreshHasSteps(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	const query = "SELECT account, sum(amount) FROM ledger GROUP BY account"
	db.Mqtd(t, "create", "table", "unplanned", "--method", "complete", "--as", query)
	db.Mqtd(t, "create", "table", "appended", "--method", "append", "--as", query)
	db.Mqtd(t, "create", "table", "inline", "--refresh", "immediate", "--as", query)
	db.Mqtd(t, "create", "table", "kept", "--inserts-only", "--as", query)
	db.Mqtd(t, "create", "table", "truncated", "--as", query)
	db.Exec(t, "TRUNCATE ledger; INSERT INTO ledger (account, amount) VALUES (1, 5)")
	db.Mqtd(t, "refresh", "table", "unplanned", "appended", "truncated")
	db.Mqtd(t, "refresh", "table", "kept", "--where", "account = 1", "--force")
	db.Exec(t, "SELECT mqtd.create_table('bare', '"+query+"'); SELECT mqtd.refresh('bare')")
	wantValue(t, db, `
		SELECT DISTINCT ON (name) name, method, jsonb_path_query_array(steps, '$[*].step')
		FROM mqtd.refreshes ORDER BY name, started_at DESC`, `appended|append|["Run the whole query, and write"]
bare|complete|["Run the whole query, and write"]
inline|complete|["Run the whole query, and write"]
kept|mixed|["Recompute a part, and write"]
truncated|complete|["Try to merge the captured changes", "Run the whole query, and write"]
unplanned|complete|["Run the whole query, and write"]`)
}

func TestExplainSpeaksInTheQuerysNames(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	// The line break must not end a comment in the generated code.
	const odd, kind = "\"Odd\n'$$ names\"", "\"Kind\nof\""
	db.Exec(t, `CREATE TABLE `+odd+` (id int, `+kind+` text, at date)`)
	const query = `SELECT ` + kind + `, max(amount * 2) FROM ledger JOIN ` + odd + ` AS o ON o.id = account WHERE o.at > current_date - 7 GROUP BY 1`
	db.Mqtd(t, "create", "table", "largest", "--as", query)
	wantText(t, db.Mqtd(t, "explain", "table", "largest"), "the condition at > current_date - 7 on Odd '$$ names",
		"ON Odd '$$ names.id = ledger.account", "by Kind of over (ledger, Odd '$$ names)", "in order of amount * 2, for each Kind of")
	db.Exec(t, `INSERT INTO `+odd+` VALUES (1, 'a', current_date)`)
	db.Mqtd(t, "refresh", "table", "largest", "--incremental")
	db.AssertEqual(t, "largest", query)
}

func TestABacklogMergedInSlicesHasSteps(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const query = "SELECT kind, sum(length(note)) FROM notes GROUP BY kind"
	db.Exec(t, "CREATE TABLE notes (kind int, note text)")
	db.Mqtd(t, "create", "table", "lengths", "--inserts-only", "--as", query)
	// These are more bytes than one merge may hold.
	db.Exec(t, "INSERT INTO notes SELECT n % 3, n || repeat('x', 1500) FROM generate_series(1, 20000) AS n")
	db.Mqtd(t, "refresh", "table", "lengths")
	db.AssertEqual(t, "lengths", query)
	wantText(t, db.Mqtd(t, "history", "--steps"), "Merge the backlog in slices, up to the last one (20000 rows)")
}
