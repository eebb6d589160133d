package install

import (
	"regexp"
	"slices"
	"testing"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
)

// TestTriggersOfChunks needs no TimescaleDB. The tests in e2e show that it takes these statements.
func TestTriggersOfChunks(t *testing.T) {
	t.Parallel()
	m := &catalog.MQT{ID: 12}
	m.Refresh = config.RefreshDeferred
	member := func(table string, triggers map[string]string) catalog.Member {
		return catalog.Member{Number: 1, Log: 7, Capture: catalog.ByRow, Table: table, Hypertable: "sales", Triggers: triggers}
	}
	root := func(row string) catalog.Member {
		return member("sales", map[string]string{"mqtd_l7_row": row, "mqtd_l7_after_truncate": "A", "mqtd_l7_replica": "R"})
	}
	fresh := func(table string) catalog.Member { return member(table, map[string]string{"mqtd_l7_row": "O"}) }
	const lock = "LOCK ONLY sales IN SHARE ROW EXCLUSIVE MODE"
	gist := regexp.MustCompile(`(?s)^CREATE OR REPLACE TRIGGER (\S+) .*? ON (\S+).*`)

	for name, c := range map[string]struct {
		members []catalog.Member
		want    []string
	}{
		"new chunks are enabled once, through the hypertable": {[]catalog.Member{root("A"), fresh("a"), fresh("b")}, []string{
			lock, "mqtd_l7_after_truncate on a", "mqtd_l7_after_truncate on b",
			"ALTER TABLE sales ENABLE ALWAYS TRIGGER mqtd_l7_after_truncate", "ALTER TABLE sales ENABLE ALWAYS TRIGGER mqtd_l7_row",
		}},
		"a disabled trigger stays so": {[]catalog.Member{root("D"), fresh("a")}, []string{
			lock, "mqtd_l7_after_truncate on a", "ALTER TABLE sales ENABLE ALWAYS TRIGGER mqtd_l7_after_truncate",
		}},
		"a chunk that has them all needs nothing": {
			[]catalog.Member{root("A"), member("a", map[string]string{"mqtd_l7_row": "A", "mqtd_l7_after_truncate": "A"})}, nil,
		},
	} {
		var got []string
		for _, statement := range sourceTriggerRepairs(m, c.members) {
			got = append(got, gist.ReplaceAllString(statement, "$1 on $2"))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
