package pg

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// testSilence stands in for silenceLimit, to keep the tests short.
const testSilence = 4 * time.Second

const advisoryLocks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"

type quiet struct{}

func (quiet) Step(string)   {}
func (quiet) Notice(string) {}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connected(t *testing.T, url string) *DB {
	t.Helper()
	db, err := connect(t.Context(), url, 4, quiet{}, testSilence)
	must(t, err)
	// Closing waits for the connections that a proxy has cut, which end with the test.
	t.Cleanup(func() { go db.Close() })
	return db
}

func TestIdleTransactionsLastWhileMqtdLives(t *testing.T) {
	t.Parallel()
	test := pgtest.New(t)
	test.Exec(t, "ALTER DATABASE "+test.Name+" SET idle_in_transaction_session_timeout = '1s'")
	db := connected(t, test.URL)
	held, release, err := db.Hold(t.Context(), AdvisoryLock{1, 2}, "the test")
	must(t, err)
	must(t, db.Do(held, Transaction{}, func(pgx.Tx) error { return Run(held, db, "SELECT pg_sleep(6)") }))
	const harmless = " AND pid IN (SELECT pid FROM pg_stat_activity WHERE backend_xid IS NULL AND backend_xmin IS NULL)"
	if got := test.Value(t, advisoryLocks+harmless); got != "1" {
		t.Errorf("%s locks are held with no snapshot", got)
	}
	release()
	if got := test.Value(t, advisoryLocks); got != "0" {
		t.Errorf("%s locks are left", got)
	}
}

func TestCutFreesLocksAndIsNoticed(t *testing.T) {
	t.Parallel()
	for name, mended := range map[string]bool{"the whole network": false, "only the open connections": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test := pgtest.New(t)
			test.Exec(t, "CREATE TABLE sales ()")
			proxy := test.NewProxy(t)
			db := connected(t, proxy.DB.URL)
			held, release, err := db.Hold(t.Context(), AdvisoryLock{1, 2}, "the test")
			must(t, err)
			defer release()
			err = db.Do(t.Context(), Transaction{}, func(tx pgx.Tx) error {
				must(t, Run(t.Context(), tx, "LOCK public.sales"))
				proxy.Cut()
				if mended {
					proxy.Mend()
				}
				return nil
			})
			if err == nil {
				t.Error("a commit that never arrived passed for done")
			}
			<-held.Done()
			if !errors.Is(context.Cause(held), ErrLockLost) {
				t.Errorf("the holder was told: %v", context.Cause(held))
			}
			test.Exec(t, "INSERT INTO sales DEFAULT VALUES")
			test.WaitUntil(t, "("+advisoryLocks+") = 0")
		})
	}
}

func TestUsersTimeoutsDoNotEndLongWork(t *testing.T) {
	t.Parallel()
	test := pgtest.New(t)
	for name := range strings.Lines(test.Value(t, "SELECT name FROM pg_settings WHERE name IN ('statement_timeout', 'transaction_timeout')")) {
		test.Exec(t, "ALTER DATABASE "+test.Name+" SET "+name+" = '1s'")
	}
	db := connected(t, test.URL)
	work := func(tx pgx.Tx) error { return Run(t.Context(), tx, "SELECT pg_sleep(1.5)") }
	must(t, db.Do(t.Context(), Transaction{}, work))
	must(t, pgx.BeginFunc(t.Context(), db, work))
}

func TestLimitsNameOnlyWhatTheServerTakes(t *testing.T) {
	for setting, taker := range map[string]server{
		"client_connection_check_interval": {checksClients: true},
		"tcp_user_timeout":                 {linux: true},
		"transaction_timeout":              {version: 170000},
	} {
		if !strings.Contains(taker.limits(silenceLimit), setting) || strings.Contains(server{version: 160009}.limits(silenceLimit), setting) {
			t.Errorf("%s should be set on %+v, and not on 16 on Windows", setting, taker)
		}
	}
}

func TestAutovacuumGivesWay(t *testing.T) {
	t.Parallel()
	test := pgtest.NewOn(t, pgtest.NewServer(t, pgtemp.Options{Settings: map[string]string{"autovacuum_naptime": "1"}}))
	// The throttle makes the vacuum last for many minutes.
	test.Exec(t, `
		CREATE TABLE "Sales {x}" (pad text) WITH (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
		INSERT INTO "Sales {x}" SELECT repeat('x', 200) FROM generate_series(1, 100000)`)
	test.AsRole(pgtemp.Superuser).WaitUntil(t, `EXISTS (SELECT FROM pg_stat_progress_vacuum WHERE relid = '"Sales {x}"'::regclass)`)
	db := connected(t, test.URL)
	done := make(chan error, 1)
	go func() {
		done <- db.Do(t.Context(), Transaction{Patience: time.Minute}, func(tx pgx.Tx) error {
			return Run(t.Context(), tx, `LOCK public."Sales {x}" IN SHARE ROW EXCLUSIVE MODE`)
		})
	}()
	test.WaitUntil(t, "EXISTS (SELECT FROM pg_locks WHERE NOT granted AND mode = 'ShareUpdateExclusiveLock')")
	test.Exec(t, `SET lock_timeout = '500ms'; INSERT INTO "Sales {x}" VALUES ('not stalled')`)
	must(t, <-done)
}

func TestDiscardEndsTheServersProcess(t *testing.T) {
	t.Parallel()
	test := pgtest.New(t)
	tx, err := connected(t, test.URL).Begin(t.Context())
	must(t, err)
	defer tx.Rollback(t.Context())
	var pid string
	must(t, tx.QueryRow(t.Context(), "SELECT pg_backend_pid()::text").Scan(&pid))
	Discard(t.Context(), tx)
	test.WaitUntil(t, "NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = "+pid+")")
}
