package deferred_test

import (
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestChoiceOfMethod(t *testing.T) {
	db := pgtest.New(t).Warm(t)
	db.Mqtd(t, "install")
	for _, c := range []struct{ name, expression, want string }{
		{"sources that shrank are no quicker", "recompute_ms(500, 100000000, 50000000)", "500"},
		{"sources that were empty", "recompute_ms(20, 0, 1000000000)", "2020"},
		{"sources that doubled", "recompute_ms(1100, 100000000, 200000000)", "2100"},
		{"a small merge says little about a large one", "change_ms(900, 10)", "0.002"},
		{"a large merge does", "change_ms(1000, 50000)", "0.01"},
		{"as many changes as take the time of recomputing", "most_changes(1000, 0.01, NULL)", "100000"},
		{"no more than a share of the rows", "most_changes(1000, 0.01, 100000)", "40000"},
		{"an update of every row adds none", "source_rows(5000, 1000000, 1990000)", "5000"},
		{"sources that have grown", "source_rows(5000, 1000000, 3000000)", "15000"},
		{"few changes are always merged", "most_changes(1, 0.01, 10)", "5000"},
	} {
		if got := db.Value(t, "SELECT trim_scale(mqtd_internal."+c.expression+"::numeric)"); got != c.want {
			t.Errorf("%s: %s is %s, not %s", c.name, c.expression, got, c.want)
		}
	}
}
