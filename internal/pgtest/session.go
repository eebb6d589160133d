package pgtest

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Session is a connection whose statements may block, for spelling out how transactions interleave.
type Session struct {
	db   *DB
	conn *pgx.Conn
	// done is closed when the last statement sent has ended, with err.
	done chan struct{}
	err  error
}

// Session opens a connection, and runs some statements in it. It is closed when the test ends.
func (db *DB) Session(t testing.TB, sql string) *Session {
	t.Helper()
	s := &Session{db: db, conn: db.Connect(t), done: make(chan struct{})}
	close(s.done)
	t.Cleanup(func() { <-s.done }) // The test's context has ended the statement by then.
	s.Exec(t, sql)
	return s
}

// PID is the server's process for the session.
func (s *Session) PID() uint32 { return s.conn.PgConn().PID() }

// Exec runs statements that must succeed.
func (s *Session) Exec(t testing.TB, sql string) {
	t.Helper()
	s.Start(t, sql)
	if err := s.Wait(); err != nil {
		t.Fatalf("%v\nin: %s", err, sql)
	}
}

// Value runs a query of one value, and returns it as text.
func (s *Session) Value(t testing.TB, query string) (value string) {
	t.Helper()
	must(t, s.conn.QueryRow(t.Context(), "SELECT coalesce(("+query+")::text, '')", pgx.QueryExecModeSimpleProtocol).Scan(&value))
	return value
}

// Send starts statements, and returns when they have ended or are waiting for a lock. It tells which.
func (s *Session) Send(t testing.TB, sql string) (blocked bool) {
	t.Helper()
	s.Start(t, sql)
	eventually(t, func() error {
		select {
		case <-s.done:
			return nil
		default:
		}
		if blocked = s.db.Value(t, fmt.Sprintf("SELECT pg_blocking_pids(%d) <> '{}'", s.PID())) == "t"; !blocked {
			return fmt.Errorf("still running: %s", sql)
		}
		return nil
	})
	return blocked
}

// Wait returns the outcome of what was sent last.
func (s *Session) Wait() error {
	<-s.done
	return s.err
}

// Start runs statements in the background.
func (s *Session) Start(t testing.TB, sql string) {
	<-s.done
	s.done = make(chan struct{})
	go func() {
		defer close(s.done)
		ctx, cancel := context.WithTimeout(t.Context(), stepTimeout)
		defer cancel()
		_, s.err = s.conn.PgConn().Exec(ctx, sql).ReadAll()
	}()
}

// Code returns an error's SQLSTATE, or "".
func Code(err error) string {
	if server := (*pgconn.PgError)(nil); errors.As(err, &server) {
		return server.Code
	}
	return ""
}
