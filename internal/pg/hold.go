package pg

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// AdvisoryLock is the two keys of one.
type AdvisoryLock struct{ Class, ID int32 }

// ErrLockLost ends work whose lock may now be someone else's.
var ErrLockLost = errors.New("the connection that held mqtd's lock was lost; check the network, and run the command again")

// Hold takes a lock, and keeps it until release is called or mqtd dies or is cut off. Work that
// relies on it should use the context returned, which ends with ErrLockLost if the lock goes early.
// If the wait is long, the user is told what it is for.
//
// The lock belongs to an open transaction, which works through a pooler. That transaction has no id
// and holds no snapshot, so neither VACUUM, a concurrent index build nor a new slot waits for it.
func (db *DB) Hold(ctx context.Context, lock AdvisoryLock, waitingFor string) (held context.Context, release func(), err error) {
	tx, err := db.Begin(ctx)
	if err != nil {
		return nil, nil, err
	}
	unlock := func() { _ = tx.Rollback(context.WithoutCancel(ctx)) } // It wrote nothing.
	if err := db.pollFor(ctx, tx, lock, waitingFor); err != nil {
		unlock()
		return nil, nil, err
	}
	held, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(watchOf(tx.Conn()).lost, func() { cancel(ErrLockLost) })
	return held, func() {
		stop()
		cancel(nil)
		unlock()
	}, nil
}

// pollFor does not wait in a statement, whose snapshot the lock's holder might wait for in turn.
func (db *DB) pollFor(ctx context.Context, tx pgx.Tx, lock AdvisoryLock, waitingFor string) error {
	const interval, quietPolls = 50 * time.Millisecond, 20
	for poll := 0; ; poll++ {
		// The simple protocol leaves no portal open, which would keep its snapshot.
		var taken bool
		err := tx.QueryRow(ctx, "SELECT pg_catalog.pg_try_advisory_xact_lock($1::int, $2::int)",
			pgx.QueryExecModeSimpleProtocol, lock.Class, lock.ID).Scan(&taken)
		if err != nil || taken {
			return err
		}
		if poll == quietPolls {
			db.Notice("waiting for " + waitingFor)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(interval):
		}
	}
}
