package lifecycle_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/pgtest"
	"github.com/mqtd/mqtd/internal/plannertest"
)

func values(t *testing.T, db *pgtest.DB, query, want string) {
	t.Helper()
	if got := db.Value(t, query); got != want {
		t.Errorf("%s\ngave %q, want %q", query, got, want)
	}
}

func create(t *testing.T, db *pg.DB, table config.Table) {
	t.Helper()
	if _, err := lifecycle.Create(t.Context(), db, table); err != nil {
		t.Fatal(err)
	}
}

const (
	sizes    = "SELECT parent, sum(size) FROM children GROUP BY parent"
	lastRun  = "SELECT method, changes FROM mqtd.refreshes ORDER BY started_at DESC LIMIT 1"
	backlogs = "SELECT name, state, pending_changes FROM mqtd.tables ORDER BY name"
)

func TestTablesShareOneLog(t *testing.T) {
	t.Parallel()
	test, db := plannertest.Installed(t)
	test.Exec(t, fmt.Sprintf(family, 1000)+"; ALTER TABLE children ADD note text, ADD unused int")
	create(t, db, plannertest.Incremental("a", sizes))
	test.Exec(t, "UPDATE children SET size = size + 1")
	const notes = "SELECT note, count(*) FROM children WHERE size >= 3 GROUP BY note"
	create(t, db, plannertest.Incremental("b", notes))
	values(t, test, "SELECT count(*) FROM pg_trigger WHERE tgrelid = 'children'::regclass AND tgtype & 4 = 4 AND tgenabled = 'O' AND NOT tgisinternal", "1")

	test.Exec(t, "UPDATE children SET note = repeat(md5(id::text), 100) WHERE id = 7; UPDATE children SET unused = 1; UPDATE children SET unused = 2 WHERE id = 7")
	values(t, test, "SELECT count(*) FROM "+test.Log(t, "children"), "2")
	values(t, test, backlogs, "a|pending|10002\nb|pending|2")
	test.Exec(t, "SELECT mqtd.refresh('b')")
	test.AssertEqual(t, "b", notes)
	values(t, test, backlogs, "a|pending|10002\nb|fresh|0")

	// Each of a transaction's own writes counts once, whichever side of a refresh it is on.
	session := test.Session(t, "BEGIN; DELETE FROM children WHERE id = 12")
	for _, statement := range []string{"SELECT mqtd.refresh('a')", "DELETE FROM children WHERE id = 13", "SELECT mqtd.refresh('a')", "DELETE FROM children WHERE id = 14", "COMMIT"} {
		session.Exec(t, statement)
	}
	values(t, test, backlogs, "a|pending|1\nb|pending|3")

	// A reader that is dropped in SQL takes nothing from the others, and a refresh gives writers their quick path back.
	test.Exec(t, `
		DROP VIEW mqtd_internal.`+test.Prefix(t, "b")+`query CASCADE; ALTER TABLE children DROP note CASCADE; ALTER TABLE children RENAME size TO height;
		UPDATE children SET height = 0 WHERE id = 9`)
	test.Exec(t, "SELECT mqtd.refresh('a', 'incremental')")
	test.AssertEqual(t, "a", strings.Replace(sizes, "size", "height", 1))
	values(t, test, "SELECT prosrc ~ 'r.height' FROM pg_proc WHERE proname ~ '^l[0-9]+_on_update'", "t")
}

func TestLogWaitsOnlySoLongForATable(t *testing.T) {
	t.Parallel()
	test, db := plannertest.Installed(t)
	test.Exec(t, "CREATE TABLE pages (id int, body text)")
	const lengths = "SELECT sum(length(body)) FROM pages"
	create(t, db, plannertest.Incremental("busy", "SELECT count(*) FROM pages"))
	create(t, db, plannertest.Incremental("forgotten", lengths))
	// Transactions in other databases can keep a position from moving past a write for a while.
	trimmed := func(want string) {
		t.Helper()
		test.WaitUntil(t, "SELECT concat(mqtd.refresh('busy'), mqtd_internal.trim_log("+test.LogID(t, "pages")+")) = '' AND count(*) "+want+" FROM "+test.Log(t, "pages"))
	}

	test.Exec(t, "INSERT INTO pages VALUES (1, 'short')")
	trimmed("= 1")
	values(t, test, backlogs, "busy|fresh|0\nforgotten|pending|1")

	test.Exec(t, "INSERT INTO pages SELECT n, repeat('x', 1000000) FROM generate_series(1, 90) AS n")
	trimmed("> 1")
	values(t, test, "SELECT state FROM mqtd.tables WHERE name = 'forgotten'", "pending")

	test.Exec(t, "UPDATE pages SET body = upper(body), id = -id")
	trimmed("= 0")
	values(t, test, "SELECT state, detail ~ 'so far behind' FROM mqtd.tables WHERE name = 'forgotten'", "gap|t")
	test.Exec(t, "SELECT mqtd.refresh('forgotten'); DELETE FROM pages WHERE id = -2")
	test.Exec(t, "SELECT mqtd.refresh('forgotten', 'incremental')")
	values(t, test, lastRun, "incremental|1")
	test.AssertEqual(t, "forgotten", lengths)
}

func TestLogTakesAnyRowThatItsSourceDoes(t *testing.T) {
	t.Parallel()
	test, db := plannertest.Installed(t)
	var columns []string
	for i := range 385 {
		columns = append(columns, fmt.Sprintf("c%d text DEFAULT repeat('x', 20)", i))
	}
	test.Exec(t, "CREATE TABLE wide ("+strings.Join(columns, ", ")+")")
	create(t, db, plannertest.Incremental("copy", "TABLE wide"))
	test.Exec(t, "INSERT INTO wide DEFAULT VALUES")
	test.Exec(t, "SELECT mqtd.refresh('copy', 'incremental')")
	test.AssertEqual(t, "copy", "TABLE wide")
}

// The past timings are set, so that the choice does not depend on the machine.
func TestAutoPicksTheCheaperMethod(t *testing.T) {
	t.Parallel()
	test, db := plannertest.Installed(t)
	test.Exec(t, fmt.Sprintf(family, 8000)+"; ANALYZE children")
	table := plannertest.Incremental("sums", sizes)
	table.Method = config.MethodAuto
	create(t, db, table)
	for _, c := range []struct {
		name, where, past, want string
	}{
		{"a small change", "id = 7", "60000, 20, 2", "incremental|"},
		{"a large change to a slow query", "id % 10 = 0", "60000, 20, 2", "incremental|"},
		{"the same change after a slow merge", "id % 10 = 0", "60000, 900000, 5000", "complete|changes are too many"},
		{"a change to every row", "true", "60000, 20, 2", "complete|changes are too many"},
		{"a merge that outruns its time", "id = 7", "-1000, 20, 2", "complete|given up"},
	} {
		test.Exec(t, "UPDATE children SET size = size + 1 WHERE "+c.where+"; UPDATE mqtd_internal.states SET (complete_ms, merge_ms, merge_changes) = ("+c.past+")")
		test.Exec(t, "SELECT mqtd.refresh('sums')")
		test.AssertEqual(t, "sums", sizes)
		if got := test.Value(t, "SELECT method, substring(reason FROM 'changes are too many|given up') FROM mqtd.refreshes ORDER BY started_at DESC LIMIT 1"); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestAutoMergesABulkUpdateThatCancels(t *testing.T) {
	t.Parallel()
	test, db := plannertest.Installed(t)
	test.Exec(t, fmt.Sprintf(family, 8000))
	for name, query := range map[string]string{"felt": sizes, "unfelt": "SELECT parent, max(id) FROM children GROUP BY parent"} {
		table := plannertest.Incremental(name, query)
		table.Method = config.MethodAuto
		create(t, db, table)
	}
	test.Exec(t, "UPDATE children SET size = size + 1; UPDATE mqtd_internal.states SET complete_ms = 60000")
	test.Exec(t, "SELECT mqtd.refresh('felt'), mqtd.refresh('unfelt')")
	values(t, test, "SELECT DISTINCT ON (name) name, method FROM mqtd.refreshes ORDER BY name, started_at DESC", "felt|complete\nunfelt|incremental")
	test.AssertEqual(t, "felt", sizes)
}

func TestHistoryIsMergedInSlices(t *testing.T) {
	t.Parallel()
	test, db := plannertest.Installed(t)
	test.Exec(t, "CREATE TABLE lines (line text)")
	const kinds = "SELECT left(line, 1), count(*) FROM lines GROUP BY 1"
	for name, refresh := range map[string]config.Refresh{"later": config.RefreshDeferred, "at_once": config.RefreshImmediate} {
		table := plannertest.Incremental(name, kinds)
		table.Refresh, table.InsertsOnly = refresh, true
		create(t, db, table)
	}
	test.Exec(t, "INSERT INTO lines VALUES ('gone'); DELETE FROM lines")
	test.Exec(t, "INSERT INTO lines SELECT n || repeat('x', CASE n WHEN 5 THEN 30000000 ELSE 300000 END) FROM generate_series(1, 100) AS n")
	test.Exec(t, "SELECT mqtd.refresh('later')")
	values(t, test, lastRun, "incremental|101")
	for _, name := range []string{"later", "at_once"} {
		test.AssertEqual(t, name, kinds+" UNION ALL VALUES ('g', 1)")
	}
}
