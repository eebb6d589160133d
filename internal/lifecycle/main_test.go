package lifecycle_test

import (
	"testing"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type silent struct{}

func (silent) Step(string)   {}
func (silent) Notice(string) {}

// open returns a new database with mqtd installed.
func open(t testing.TB) (*pgtest.DB, *pg.DB) {
	t.Helper()
	test := pgtest.New(t)
	test.Exec(t, "ALTER DATABASE "+test.Name+" SET jit = off")
	db, err := pg.Connect(t.Context(), test.URL, 3, silent{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(db.Close)
	if err := install.Shared(t.Context(), db, install.Options{}); err != nil {
		t.Fatal(err)
	}
	return test, db
}

// incremental defines a deferred table that must have a plan.
func incremental(name, query string) config.Table {
	return config.Table{Name: name, Query: query, Refresh: config.RefreshDeferred, Method: config.MethodIncremental, Capture: config.CaptureTrigger}
}
