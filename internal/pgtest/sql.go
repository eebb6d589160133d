package pgtest

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// stepTimeout makes a hang fail its own test, not the whole package.
	stepTimeout  = 3 * time.Minute
	waitTimeout  = time.Minute
	pollInterval = 20 * time.Millisecond
)

// Exec runs one or more statements, as one transaction, in a new connection.
func (db *DB) Exec(t testing.TB, sql string) {
	t.Helper()
	db.Value(t, sql)
}

// Value is Exec that returns the last statement's rows as psql -At prints them:
// "|" between columns, a newline between rows, "t" for true and nothing for NULL.
func (db *DB) Value(t testing.TB, sql string) string {
	t.Helper()
	value, err := db.value(sql)
	if err != nil {
		t.Fatalf("%v\nin: %s", err, sql)
	}
	return value
}

// Try is Exec for statements that may fail. It is safe in any goroutine.
func (db *DB) Try(sql string) error {
	_, err := db.value(sql)
	return err
}

func (db *DB) value(sql string) (string, error) {
	// Not the test's context, which is already cancelled in a cleanup.
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	conn, done, err := db.session(ctx)
	if err != nil {
		return "", err
	}
	defer done()
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil || len(results) == 0 {
		return "", err
	}
	var lines []string
	for _, row := range results[len(results)-1].Rows {
		lines = append(lines, string(bytes.Join(row, []byte("|"))))
	}
	return strings.Join(lines, "\n"), nil
}

// Script runs a psql script in a new connection, stopping at the first error, and returns what it prints.
func (db *DB) Script(t testing.TB, script string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	var stdout, stderr strings.Builder
	psql := db.Server.Command(ctx, "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-d", db.URL, "-f", "-")
	psql.Stdin, psql.Stdout, psql.Stderr = strings.NewReader(script), &stdout, &stderr
	if err := psql.Run(); err != nil {
		t.Fatalf("%v: %s\nin: %s", err, stderr.String(), script)
	}
	return strings.TrimRight(stdout.String(), "\n")
}

// WaitUntil polls a boolean SQL expression, or a query that yields one, until it is true.
// An error counts as "not yet": the table may be on its way, or the server restarting.
func (db *DB) WaitUntil(t testing.TB, condition string) {
	t.Helper()
	eventually(t, func() error {
		value, err := db.value("SELECT (" + condition + "\n)")
		if err != nil {
			return fmt.Errorf("%s: %w", condition, err)
		}
		if value != "t" {
			return fmt.Errorf("%s is %q", condition, value)
		}
		return nil
	})
}

func eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", waitTimeout, err)
		}
		time.Sleep(pollInterval)
	}
}

// Warm returns the same database with one connection for all its SQL but scripts, which spares a
// test of many small queries most of its time. It is for one goroutine.
func (db *DB) Warm(t testing.TB) *DB {
	t.Helper()
	warm := *db
	warm.kept = db.Connect(t).PgConn()
	return &warm
}

func (db *DB) session(ctx context.Context) (conn *pgconn.PgConn, done func(), err error) {
	if db.kept != nil {
		return db.kept, func() {
			if db.kept.TxStatus() != 'I' {
				_ = db.kept.Exec(ctx, "ROLLBACK").Close() // If it fails, so does the next statement.
			}
		}, nil
	}
	conn, err = pgconn.Connect(ctx, db.URL)
	return conn, func() { _ = conn.Close(ctx) }, err
}
