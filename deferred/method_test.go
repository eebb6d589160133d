package deferred_test

import (
	"fmt"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestChoiceOfMethod(t *testing.T) {
	db := pgtest.New(t).Warm(t)
	db.Mqtd(t, "install")
	for _, c := range []struct {
		name                                       string
		changes, mergeChanges, mergeMS, completeMS int
		recomputes                                 bool
	}{
		{"a quick merge, though recomputing is quicker", 100, 100, 200, 1, false},
		{"a merge like the last, which beat recomputing", 1000, 1000, 900, 1000, false},
		{"a merge like the last, which lost", 1000, 1000, 1100, 1000, true},
		{"far fewer changes than in a slow merge", 10, 1000, 5000, 1000, false},
		{"far more changes than in a quick merge", 1_000_000, 1000, 30, 1000, true},
		{"a merge of one change says little about many", 10_000, 1, 100, 1000, false},
		{"few changes before any merge", 1000, 0, 0, 10, false},
		{"very many changes before any merge", 1_000_000, 0, 0, 1000, true},
		{"very many changes to a table that takes long to recompute", 1_000_000, 1000, 30, 60_000, false},
	} {
		reason := db.Value(t, fmt.Sprintf("SELECT mqtd_internal.weigh_methods(%d, %d, %d, %d)", c.changes, c.mergeChanges, c.mergeMS, c.completeMS))
		if (reason != "") != c.recomputes {
			t.Errorf("%s: the reason to recompute is %q", c.name, reason)
		}
	}
}
