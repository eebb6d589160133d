package pg

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/sqltext"
)

// Waiting for a lock queues the application behind mqtd, so mqtd gives up soon and comes back.
// Both timeouts stay below the default deadlock_timeout, or the application would be the victim.
const (
	// Briefly is for locks that conflict with writers or readers.
	Briefly = "100ms"
	// Patiently is for locks that conflict only with DDL and with other refreshes.
	Patiently = "400ms"

	longestPause = 3 * time.Second
)

// Transaction says how to run one.
type Transaction struct {
	// Isolation is READ COMMITTED unless given, and LockTimeout is Briefly.
	Isolation   pgx.TxIsoLevel
	LockTimeout string
	// Rollback undoes the work even if it succeeds.
	Rollback bool
	// Concerns tells where to look for whoever holds a lock. It may be nil.
	Concerns Subject
	// Patience, if set, is how long to keep trying for locks. Work that has its locks is never cut short.
	Patience time.Duration
}

// Subject is something that a transaction works on.
type Subject interface {
	// Relations returns the OIDs of those that the work may have to lock.
	Relations(ctx context.Context, q Querier) ([]uint32, error)
}

// Do runs work in a transaction, and again after a lock timeout, a deadlock or a serialization
// failure, until the context ends. No snapshot has been taken when work starts.
func (db *DB) Do(ctx context.Context, t Transaction, work func(pgx.Tx) error) error {
	var before []holder
	var tables vacuumed
	lockedOut := false
	asked, reported, started := t.LockTimeout, "", time.Now()
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, longestPause) {
		stopWatching := func() {}
		if lockedOut {
			stopWatching = db.watchForAutovacuum(ctx, &tables)
		}
		err := db.attempt(ctx, t, db.displaceAutovacuum(ctx, tables.here)+db.displaceOnWorkers(ctx, t, tables.onWorkers), work)
		stopWatching()
		lockedOut = Code(err) == pgerrcode.LockNotAvailable
		switch Code(err) {
		case pgerrcode.LockNotAvailable:
			holders := db.holders(ctx, t.Concerns)
			if names := describe(holders); names != reported && names != "" {
				reported = names
				db.Notice("waiting for a lock held by " + names)
			}
			if t.Patience > 0 && time.Since(started) > t.Patience {
				return err
			}
			// A stream of transactions that each outlast the timeout would keep it out for ever.
			// Behind one that stays, a longer wait would only hold up the application.
			if t.LockTimeout = asked; pause > longestPause/10 && !anyStayed(before, holders) {
				t.LockTimeout = Patiently
			}
			before = holders
		case pgerrcode.SerializationFailure, pgerrcode.DeadlockDetected:
		default:
			if cause := context.Cause(ctx); err != nil && errors.Is(cause, ErrLockLost) {
				return cause
			}
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

func (db *DB) attempt(ctx context.Context, t Transaction, firstLocks string, work func(pgx.Tx) error) error {
	if t.Isolation == "" {
		t.Isolation = pgx.ReadCommitted
	}
	if t.LockTimeout == "" {
		t.LockTimeout = Briefly
	}
	role := ""
	if db.role != "" {
		role = "SET LOCAL ROLE " + sqltext.Ident(db.role) + ";"
	}
	tx, err := db.BeginTx(ctx, pgx.TxOptions{BeginQuery: sqltext.Fill(`
		BEGIN ISOLATION LEVEL {isolation};
		{role}
		SET LOCAL search_path = pg_catalog, pg_temp;
		SET LOCAL standard_conforming_strings = on;
		SET LOCAL row_security = off;
		SET LOCAL jit = off;
		{keep_local};
		{limits};
		{first_locks}
		SET LOCAL lock_timeout = '{timeout}'`,
		sqltext.Holes{"isolation": string(t.Isolation), "role": role, "keep_local": keepLocal, "limits": db.limits, "first_locks": firstLocks, "timeout": t.LockTimeout})})
	if err != nil {
		return err
	}
	defer tx.Rollback(context.WithoutCancel(ctx))
	if err := work(tx); err != nil || t.Rollback {
		return err
	}
	return tx.Commit(ctx)
}
