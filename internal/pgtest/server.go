// Package pgtest gives each test a database of its own on a real server, and runs the mqtd binary against it.
//
//	func TestMain(m *testing.M) { pgtest.Main(m) }
//
//	func TestTotals(t *testing.T) {
//		db := pgtest.New(t)
//		db.Exec(t, "CREATE TABLE sales (amount int)")
//		db.Mqtd(t, "create", "table", "totals", "--as", "SELECT sum(amount) FROM sales")
//		db.AssertEqual(t, "totals", "SELECT sum(amount) FROM sales")
//	}
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtemp"
)

var (
	// scratch is the package's temporary folder. It is empty unless Main runs.
	scratch string
	shared  *pgtemp.Server
)

// startShared waits for the first use, so that tests that need no database don't pay for one.
var startShared = sync.OnceValue(func() (err error) {
	shared, err = pgtemp.Start(context.Background(), withDefaults(pgtemp.Options{}))
	return err
})

// Main runs a package's tests with one server between them, and exits. Call it from TestMain.
func Main(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "mqtd-test-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	if shared != nil {
		err = shared.Stop()
	}
	if err := errors.Join(err, os.RemoveAll(scratch)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// NewServer starts a server for one test, which may then restart or crash it. See NewOn.
func NewServer(t testing.TB, options pgtemp.Options) *pgtemp.Server {
	t.Helper()
	server, err := pgtemp.Start(t.Context(), withDefaults(options))
	StopAtEnd(t, server, err)
	return server
}

// StopAtEnd takes the results of starting a server, such as a standby, and stops it when the test ends.
func StopAtEnd(t testing.TB, server *pgtemp.Server, err error) {
	t.Helper()
	must(t, err)
	t.Cleanup(func() { must(t, server.Stop()) })
}

func withDefaults(options pgtemp.Options) pgtemp.Options {
	settings := map[string]string{
		"fsync":                 "off",
		"jit":                   "off",
		"wal_level":             "logical",
		"max_connections":       "200",
		"max_replication_slots": "50",
		"max_wal_senders":       "50",
	}
	maps.Copy(settings, options.Settings)
	options.Settings = settings
	return options
}

func requireMain(t testing.TB) {
	t.Helper()
	if scratch == "" {
		t.Fatal("this package needs: func TestMain(m *testing.M) { pgtest.Main(m) }")
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
