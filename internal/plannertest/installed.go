package plannertest

import (
	"testing"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// Silent is an observer that says nothing.
type Silent struct{}

func (Silent) Step(string)   {}
func (Silent) Notice(string) {}

// Installed returns a new database with mqtd installed, for tests that take a plan through the real modes without the binary.
func Installed(t testing.TB) (*pgtest.DB, *pg.DB) {
	t.Helper()
	test := pgtest.New(t)
	return test, Install(t, test)
}

// Install installs mqtd in a database, and returns the connection that did it.
func Install(t testing.TB, test *pgtest.DB) *pg.DB {
	t.Helper()
	db := Connect(t, test)
	if err := install.Shared(t.Context(), db, install.Options{}); err != nil {
		t.Fatal(err)
	}
	return db
}

// Connect connects as mqtd does, until the test ends.
func Connect(t testing.TB, test *pgtest.DB) *pg.DB {
	t.Helper()
	db, err := pg.Connect(t.Context(), test.URL, 3, Silent{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(db.Close)
	return db
}

// Incremental defines a deferred table that must have a plan.
func Incremental(name, query string) config.Table {
	return config.Table{Name: name, Query: query, Refresh: config.RefreshDeferred, Method: config.MethodIncremental, Capture: config.CaptureTrigger}
}
