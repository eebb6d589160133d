package lifecycle_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pgtest"
	"github.com/mqtd/mqtd/internal/plannertest"
	"github.com/mqtd/mqtd/internal/report"
)

// Each parent has five children and a sixth of a day, however many parents there are.
const family = `
	CREATE TABLE parents AS SELECT n AS id, n %% 7 AS kind FROM generate_series(1, %d) AS n;
	CREATE TABLE children AS SELECT id * 5 + n AS id, id AS parent, n AS size, now() - id * interval '4 hours' AS at FROM parents, generate_series(0, 4) AS n;
	ALTER TABLE parents ADD PRIMARY KEY (id);
	ALTER TABLE children ADD PRIMARY KEY (id);
	CREATE INDEX ON children (parent);
	CREATE INDEX ON children (at);
	ANALYZE parents, children`

var keyedQueries = map[string]string{
	"sum":         "SELECT size, count(*), sum(id) FROM children GROUP BY size",
	"once_each":   "SELECT size, count(DISTINCT parent) FROM children GROUP BY size",
	"extreme":     "SELECT parent, max(size) FROM children GROUP BY parent",
	"inner_join":  "SELECT kind, size FROM parents p JOIN children ON parent = p.id",
	"left_join":   "SELECT kind, size FROM parents p LEFT JOIN children ON parent = p.id AND size > 3",
	"padded":      "SELECT p.id, count(size), max(at) FROM parents p LEFT JOIN children ON parent = p.id GROUP BY p.id",
	"full_join":   "SELECT kind, size FROM parents p FULL JOIN children ON parent = p.id",
	"anti_join":   "SELECT id FROM parents p WHERE NOT EXISTS (SELECT FROM children WHERE parent = p.id AND size = 4)",
	"not_in":      "SELECT id FROM parents WHERE id NOT IN (SELECT parent FROM children WHERE size = 4)",
	"in_a_case":   "SELECT id, id IN (SELECT parent FROM children WHERE size = 4) AS has FROM parents",
	"scalar":      "SELECT id, (SELECT sum(size) FROM children WHERE parent = p.id) FROM parents p",
	"lateral_top": "SELECT p.id, c.size FROM parents p, LATERAL (SELECT size FROM children WHERE parent = p.id ORDER BY size DESC LIMIT 2) c",
	"grouped":     "SELECT id, total FROM parents LEFT JOIN (SELECT parent, sum(size) AS total FROM children GROUP BY 1) c ON parent = id",
	"ordered":     "SELECT parent, array_agg(size ORDER BY id) FROM children GROUP BY parent",
	"ranks":       "SELECT id, rank() OVER (PARTITION BY parent ORDER BY size) FROM children",
	"over_union":  "SELECT id, sum(n) OVER (PARTITION BY id) FROM (SELECT id, kind FROM parents WHERE kind > 0 UNION ALL SELECT parent, size FROM children) u (id, n)",
	"first_rows":  "SELECT DISTINCT ON (parent) parent, id FROM children ORDER BY parent, size DESC",
	"excepted":    "SELECT id FROM parents EXCEPT SELECT parent FROM children WHERE size = 4",
	"subtotals":   "SELECT size, parent % 3 AS third, count(*) FROM children GROUP BY ROLLUP (1, 2)",
	"recent":      "SELECT size, count(*) FROM children WHERE at > now() - interval '100 years' GROUP BY size",
}

// rowsRead refreshes a table, and counts the rows and index entries of the sources that the refresh read.
func rowsRead(t *testing.T, test *pgtest.DB, name string) int {
	t.Helper()
	return rowsReadIn(t, test, name, "^(parents|children)")
}

// rowsReadIn does so for the tables whose names match a pattern.
func rowsReadIn(t *testing.T, test *pgtest.DB, name, pattern string) int {
	t.Helper()
	count, err := strconv.Atoi(test.Value(t, `
		SELECT mqtd.refresh('`+name+`', 'incremental');
		SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class LEFT JOIN pg_index ON indexrelid = oid
		WHERE coalesce(indrelid, oid) IN (SELECT oid FROM pg_class WHERE relname ~ '`+pattern+`')`))
	if err != nil {
		t.Fatal(err)
	}
	return count
}

func readsAfterOneChange(t *testing.T, parents int) map[string]int {
	t.Helper()
	test, db := plannertest.Installed(t)
	test.Exec(t, fmt.Sprintf(family, parents))
	for name, query := range keyedQueries {
		if _, err := lifecycle.Create(t.Context(), db, plannertest.Incremental(name, query)); err != nil {
			t.Fatal(err)
		}
	}
	reads := map[string]int{}
	for _, change := range []string{"DELETE FROM children WHERE id = 54", "UPDATE parents SET kind = 9 WHERE id = 20", "INSERT INTO children VALUES (0, 10, 4, now())"} {
		test.Exec(t, change)
		for name := range keyedQueries {
			reads[name] += rowsRead(t, test, name)
		}
	}
	for name, query := range keyedQueries {
		test.AssertEqual(t, name, query)
	}
	if others := test.Value(t, "SELECT name, method FROM mqtd.refreshes WHERE method <> 'incremental' AND reason IS DISTINCT FROM 'it is the first load'"); others != "" {
		t.Error(others)
	}
	return reads
}

func TestCostFollowsTheChange(t *testing.T) {
	t.Parallel()
	small, large := readsAfterOneChange(t, 500), readsAfterOneChange(t, 5000)
	for name := range keyedQueries {
		// The planner peeks at the ends of an index, which accounts for a few entries either way.
		const peeks, most = 6, 80
		if large[name] > small[name]+peeks || large[name] > most {
			t.Errorf("%s read %d source rows, and %d when the sources were a tenth as large", name, large[name], small[name])
		}
	}
	if large["sum"] != 0 {
		t.Errorf("a count and sum over one table read %d of its rows", large["sum"])
	}
}

// Each change to children is joined to totals that the same merge changes.
func TestJoinToChangingTotalsReadsOnlyTheirMatches(t *testing.T) {
	t.Parallel()
	const parents, changed = 50000, 250
	const totals = "(SELECT parent AS key, sum(size) AS total FROM children GROUP BY 1) t"
	queries := map[string]string{
		"inner_join": "SELECT c.id, total FROM parents p JOIN " + totals + " ON key = p.id JOIN children c ON parent = p.id WHERE total > 10",
		"left_join":  "SELECT c.id, total FROM parents p LEFT JOIN " + totals + " ON key = p.id JOIN children c ON parent = p.id WHERE size > 3",
		"semi_join":  "SELECT c.id FROM parents p JOIN children c ON parent = p.id WHERE p.id IN (SELECT key FROM " + totals + " WHERE total > 10)",
		"anti_join":  "SELECT c.id FROM (SELECT * FROM parents WHERE NOT EXISTS (SELECT FROM " + totals + " WHERE key = id AND total <= 10)) p JOIN children c ON parent = p.id",
	}
	test, db := plannertest.Installed(t)
	test.Exec(t, fmt.Sprintf(family, parents))
	for name, query := range queries {
		if _, err := lifecycle.Create(t.Context(), db, plannertest.Incremental(name, query)); err != nil {
			t.Fatal(err)
		}
	}
	test.Exec(t, fmt.Sprintf("UPDATE children SET size = 5 WHERE size = 4 AND parent %% %d = 0", parents/changed))
	for name, query := range queries {
		if read := rowsReadIn(t, test, name, "_state$"); read > 20*changed {
			t.Errorf("%s read %d stored rows for %d changed ones", name, read, changed)
		}
		test.AssertEqual(t, name, query)
	}
}

// Taking a value out of these aggregates has its group read again, so a row must not leave only to come back the same.
func TestUpdateThatOnlyAFilterSeesRereadsNoGroup(t *testing.T) {
	t.Parallel()
	test, db := plannertest.Installed(t)
	test.Exec(t, fmt.Sprintf(family, 500))
	const query = "SELECT kind, bit_or(size) FROM children JOIN parents p ON parent = p.id WHERE at > '1900-01-01' GROUP BY kind"
	if _, err := lifecycle.Create(t.Context(), db, plannertest.Incremental("sizes", query)); err != nil {
		t.Fatal(err)
	}
	test.Exec(t, "UPDATE children SET at = now() WHERE id = 54")
	if read := rowsRead(t, test, "sizes"); read != 0 {
		t.Errorf("the refresh read %d source rows", read)
	}
	test.AssertEqual(t, "sizes", query)
}

func TestExplainShowsTheDrainAndTheWrites(t *testing.T) {
	t.Parallel()
	test, db := plannertest.Installed(t)
	test.Exec(t, fmt.Sprintf(family, 10))
	if _, err := lifecycle.Create(t.Context(), db, plannertest.Incremental("sums", keyedQueries["sum"])); err != nil {
		t.Fatal(err)
	}
	test.Exec(t, "UPDATE children SET size = 7 WHERE size = 1 OR id = 10")
	all, err := catalog.Load(t.Context(), db)
	if err != nil {
		t.Fatal(err)
	}
	for _, analyze := range []bool{false, true} {
		explanation, err := report.Explain(t.Context(), db, all[0], report.ExplainOptions{Plan: true, Analyze: analyze})
		if err != nil {
			t.Fatal(err)
		}
		plan := strings.Join(explanation.Plan, "\n")
		for _, node := range []string{"Delete on " + all[0].ID.Prefix() + "_s1_staged", "Update on sums", "Delete on sums", "Insert on sums"} {
			if !strings.Contains(plan, node) {
				t.Errorf("the plan lacks %q:\n%s", node, plan)
			}
		}
		if strings.Contains(plan, "on children") {
			t.Errorf("the plan reads the source:\n%s", plan)
		}
	}
	if pending := test.Value(t, "SELECT pending_changes FROM mqtd.tables"); pending != "22" {
		t.Errorf("%s changes are pending after an explain, not 22", pending)
	}
}
