package lifecycle_test

import (
	"fmt"
	"testing"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/lifecycle"
)

func TestCaptureStagesOnlyWhatMattersAndPacksBulk(t *testing.T) {
	t.Parallel()
	test, db := open(t)
	test.Exec(t, fmt.Sprintf(family, 1000))
	const query = "SELECT parent, count(*) FROM children WHERE size >= 3 GROUP BY parent"
	if _, err := lifecycle.Create(t.Context(), db, incremental("large", query)); err != nil {
		t.Fatal(err)
	}
	test.Exec(t, "UPDATE children SET parent = parent + 1")
	if got := test.Value(t, "SELECT pending_changes, (SELECT count(*) FROM mqtd_internal.m1_s1_staged) FROM mqtd.tables"); got != "4000|501" {
		t.Errorf("changes and staged rows are %s, not 4000|501", got)
	}
	test.Exec(t, "SELECT mqtd.refresh('large')")
	test.AssertEqual(t, "large", query)
	if got := test.Value(t, "SELECT method, changes FROM mqtd.refreshes ORDER BY started_at DESC LIMIT 1"); got != "incremental|4000" {
		t.Errorf("the refresh was %s, not incremental|4000", got)
	}
}

// The past timings are set, so that the choice does not depend on the machine.
func TestAutoPicksTheCheaperMethod(t *testing.T) {
	t.Parallel()
	test, db := open(t)
	test.Exec(t, fmt.Sprintf(family, 4000))
	table := incremental("sums", keyedQueries["sum"])
	table.Method = config.MethodAuto
	if _, err := lifecycle.Create(t.Context(), db, table); err != nil {
		t.Fatal(err)
	}
	const one, all = "UPDATE children SET size = size + 1 WHERE id = 7", "UPDATE children SET size = size + 1"
	for _, c := range []struct {
		name, change              string
		completeMS, mergeMS, rows int
		want                      string
	}{
		{"a huge change", all, 300, 20, 2, "complete"},
		{"the same change to a slow query", all, 60000, 20, 2, "incremental"},
		{"a small change", one, 300, 20, 2, "incremental"},
		{"a small change that was slow to merge", one, 300, 5000, 2, "complete"},
	} {
		test.Exec(t, fmt.Sprintf("%s; UPDATE mqtd_internal.states SET (complete_ms, merge_ms, merge_changes) = (%d, %d, %d)", c.change, c.completeMS, c.mergeMS, c.rows))
		test.Exec(t, "SELECT mqtd.refresh('sums')")
		test.AssertEqual(t, "sums", table.Query)
		if got := test.Value(t, "SELECT method FROM mqtd.refreshes ORDER BY started_at DESC LIMIT 1"); got != c.want {
			t.Errorf("%s was refreshed by the method %s, not %s", c.name, got, c.want)
		}
	}
}
