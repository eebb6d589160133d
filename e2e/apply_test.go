package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

// declareTables writes a config file, with each entry in YAML's flow style.
func declareTables(t *testing.T, db *pgtest.DB, entries ...string) {
	t.Helper()
	text := "\uFEFFtables:\r\n"
	for _, entry := range entries {
		text += "  - {" + entry + "}\r\n"
	}
	if err := os.WriteFile(filepath.Join(db.Dir, "config.yaml"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func wantPlan(t *testing.T, db *pgtest.DB, want string, flags ...string) {
	t.Helper()
	if got := db.Mqtd(t, append([]string{"apply"}, flags...)...); got != want {
		t.Errorf("apply %q printed:\n%swant:\n%s", flags, got, want)
	}
}

const (
	totalsEntry = `name: totals, query: "` + ledgerTotals + `"`
	grandEntry  = `name: grand, query: "SELECT sum(total) AS grand FROM public.totals"`
)

func TestApplyConverges(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	declareTables(t, db, grandEntry, totalsEntry)
	wantPlan(t, db, "create table totals\ncreate table grand\nWould make 2 changes.\n", "--dry-run")
	wantValue(t, db, "SELECT to_regnamespace('mqtd'), to_regclass('totals')", "|")
	first, second := db.Start(t, "apply"), db.Start(t, "apply")
	if a, b := first.Wait(t), second.Wait(t); a.ExitCode != 0 || b.ExitCode != 0 || strings.Count(a.Stdout+b.Stdout, "Nothing to change") != 1 {
		t.Fatalf("two applies at once: %+v and %+v", a, b)
	}

	declareTables(t, db, grandEntry, `name: public.totals, query: "select account,\r\n  SUM(amount) total from ledger group by 1; -- é"`)
	wantPlan(t, db, "Nothing to change.\n")

	declareTables(t, db, `name: busiest, query: "SELECT max(entries) AS most FROM totals"`, grandEntry+", schedule: every 5s, depends_on: [busiest]",
		`name: totals, realtime: true, query: "`+ledgerCounted+`"`)
	wantPlan(t, db, "rebuild table totals (query, realtime)\ncreate table busiest\nalter table grand (schedule, depends_on)\nMade 3 changes.\n")
	wantPlan(t, db, "Nothing to change.\n")
	wantValue(t, db, "SELECT * FROM grand, busiest", "5050|20")

	db.Mqtd(t, "create", "table", "manual", "--as", "SELECT 1 AS one")
	declareTables(t, db)
	wantPlan(t, db, "Nothing to change.\n")
	db.Mqtd(t, "apply", "--prune")
	wantValue(t, db, "SELECT name FROM mqtd.tables", "manual")
}

func TestApplyChecksFirst(t *testing.T) {
	t.Parallel()
	db := newLedger(t)
	wantRefusal(t, db, "--config", "apply", "--prune")
	logEntry := `name: log, method: append, query: "TABLE ledger"`
	declareTables(t, db, totalsEntry, grandEntry, logEntry)
	db.Mqtd(t, "apply")
	for cause, entries := range map[string][]string{
		"table bad: in the query":    {`name: bad, query: "SELECT nothing FROM good"`},
		"table bad: --refresh":       {`name: bad, refresh: immediate, query: "SELECT random() FROM ledger"`},
		"table ledger: the name":     {`name: ledger, query: "SELECT 1"`},
		"a -> b -> a":                {`name: a, query: "TABLE b"`, `name: b, query: "TABLE a"`},
		"totals -> public.grand":     {totalsEntry + ", depends_on: [grand]"},
		"query table grand":          {`name: totals, query: "SELECT account FROM ledger"`},
		"would lose all its history": {`name: log, query: "TABLE ledger"`},
	} {
		declareTables(t, db, append([]string{`name: good, query: "SELECT 1 AS one"`}, entries...)...)
		wantRefusal(t, db, cause, "apply")
	}
	declareTables(t, db, grandEntry, logEntry)
	wantRefusal(t, db, "grand needs it", "apply", "--prune")
	declareTables(t, db, totalsEntry)
	wantRefusal(t, db, "--force", "apply", "--prune")
	wantValue(t, db, "SELECT name FROM mqtd.tables ORDER BY name", "grand\nlog\ntotals")
	db.Mqtd(t, "apply", "--prune", "--force")
	wantValue(t, db, "SELECT name FROM mqtd.tables", "totals")
}
