package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/internal/pgtest"
)

// shopLoad is writers that run transactions of several statements. Each keeps to rows of its own,
// so the bare tables have no deadlock, while all meet in the same groups.
type shopLoad struct {
	cancel  context.CancelFunc
	writers sync.WaitGroup
	commits chan struct{}

	mutex sync.Mutex
	// failures has an example for each SQLSTATE. A lost connection has the empty one.
	failures map[string]error
}

// shopStartLoad starts a writer for each isolation level given.
func shopStartLoad(t *testing.T, db *pgtest.DB, levels ...string) *shopLoad {
	ctx, cancel := context.WithCancel(t.Context())
	load := &shopLoad{cancel: cancel, commits: make(chan struct{}), failures: map[string]error{}}
	for i, level := range levels {
		load.writers.Add(1)
		go func() {
			defer load.writers.Done()
			for ctx.Err() == nil {
				load.note(load.write(ctx, db.URL, i+1, level))
				time.Sleep(10 * time.Millisecond) // The server may be restarting.
			}
		}()
	}
	t.Cleanup(load.writers.Wait)
	return load
}

func shopReadCommitted(writers int) []string {
	return slices.Repeat([]string{"READ COMMITTED"}, writers)
}

func (l *shopLoad) note(err error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if err != nil {
		l.failures[pgtest.Code(err)] = err
	}
}

// write goes on until it is stopped or loses its connection. It never leaves a commit in doubt by itself.
func (l *shopLoad) write(stopped context.Context, url string, till int, level string) error {
	ctx := context.WithoutCancel(stopped)
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for stopped.Err() == nil {
		for _, statement := range shopTransaction(till, level) {
			if err = conn.Exec(ctx, statement).Close(); err != nil {
				break
			}
		}
		if l.note(err); err == nil {
			select {
			case l.commits <- struct{}{}:
			case <-time.After(20 * time.Millisecond): // With no one counting, it leaves the processors to the commands.
			}
		} else if err := conn.Exec(ctx, "ROLLBACK").Close(); err != nil {
			return err
		}
	}
	return nil
}

func shopTransaction(till int, level string) []string {
	choices := []string{
		"INSERT INTO sales (till, store, amount) SELECT %[1]d, 1 + (%[2]d + n) %% 9, %[2]d FROM generate_series(1, 3) AS n",
		"INSERT INTO sales (till, store, amount) VALUES (%[1]d, 1, %[2]d), (%[1]d, 1, %[2]d), (%[1]d, NULL, NULL)",
		"UPDATE sales SET store = 1 + %[2]d %% 9, amount = amount + 1 WHERE till = %[1]d AND amount %% 3 = %[2]d %% 3",
		"DELETE FROM sales WHERE till = %[1]d AND coalesce(amount, 0) %% 3 = %[2]d %% 3",
		"UPDATE stores SET region = 'r' || %[2]d %% 4 WHERE id = %[1]d",
		"WITH moved AS (UPDATE stores SET region = 'r' || %[2]d %% 4 WHERE id = %[1]d) INSERT INTO sales (till, store, amount) VALUES (%[1]d, %[1]d, %[2]d)",
		"SAVEPOINT s; DELETE FROM sales WHERE till = %[1]d AND store <> %[2]d; ROLLBACK TO s",
	}
	statements := []string{"BEGIN ISOLATION LEVEL " + level}
	for range 2 + rand.N(3) {
		statements = append(statements, fmt.Sprintf(choices[rand.N(len(choices))], till, rand.N(100)))
	}
	if rand.N(10) == 0 {
		return append(statements, "ROLLBACK")
	}
	return append(statements, "COMMIT")
}

// await returns when so many more transactions have ended well.
func (l *shopLoad) await(t *testing.T, transactions int) {
	t.Helper()
	for range transactions {
		select {
		case <-l.commits:
		case <-time.After(time.Minute):
			l.mutex.Lock()
			defer l.mutex.Unlock()
			t.Fatalf("the writers are stuck; their errors: %v", l.failures)
		}
	}
}

// stop ends the writers, and fails if one had an error with another SQLSTATE than those given.
func (l *shopLoad) stop(t *testing.T, allowed ...string) {
	t.Helper()
	l.cancel()
	l.writers.Wait()
	for code, err := range l.failures {
		if !slices.Contains(allowed, code) {
			t.Errorf("a writer failed: %v", err)
		}
	}
}
