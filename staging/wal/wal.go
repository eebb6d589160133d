// Package wal fills staging tables from the write-ahead log, for sources that have no triggers.
//
// A refresh locks out other readers, takes its snapshot, and then stages, in its own transaction,
// everything that has committed so far. Each row carries its transaction's id, and the refresh takes
// only those that its snapshot sees. The position is stored with the rows, and confirmed to the slot
// after they commit, so each change counts once whatever dies when.
//
// The slot is read through SQL, in turns, and not over a replication connection that one process
// would hold. Commands and daemons can then share it, also through a pooler.
package wal

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/internal/pg"
)

// Check tells the user how to get what reading the WAL needs, if something is missing.
func Check(ctx context.Context, db *pg.DB) error {
	var level, role string
	if err := db.QueryRow(ctx, "SELECT pg_catalog.current_setting('wal_level'), pg_catalog.quote_ident(current_user)").Scan(&level, &role); err != nil {
		return err
	}
	if level != "logical" {
		return fmt.Errorf("--capture logical needs wal_level = logical, and the server has %s; run ALTER SYSTEM SET wal_level = logical, "+
			"or turn on logical replication in your provider's settings, and restart the server", level)
	}
	var foreign bool
	if err := db.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_catalog.pg_publication WHERE pubname = 'mqtd') AND NOT EXISTS (SELECT FROM mqtd_internal.identities)
		   AND NOT EXISTS (SELECT FROM mqtd_internal.sources WHERE capture = 'wal')`).Scan(&foreign); err != nil {
		return err
	} else if foreign {
		return errors.New("--capture logical needs a publication called mqtd of its own, and there is one already; rename or drop it")
	}
	// Providers grant the right in their own ways, so it is tried, on a slot that does not exist.
	_, err := db.Exec(ctx, "SELECT pg_catalog.pg_replication_slot_advance('mqtd_none', '0/1')")
	switch pg.Code(err) {
	case pgerrcode.InsufficientPrivilege:
		return fmt.Errorf("--capture logical needs the replication right; have an administrator run ALTER ROLE %s REPLICATION, "+
			"or grant your provider's replication role", role)
	case pgerrcode.UndefinedObject:
		return nil
	}
	return err
}

// Lock keeps other readers out until the transaction ends. It takes no snapshot.
func Lock(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, "LOCK mqtd_internal.wal IN EXCLUSIVE MODE")
	return err
}

// Stage stages all that the transaction's snapshot can see, and maybe more. The transaction must be
// REPEATABLE READ, and must have called Lock before it took its snapshot.
func Stage(ctx context.Context, db *pg.DB, tx pgx.Tx) error {
	r, err := newReader(ctx, db, tx)
	if err != nil || r == nil {
		return err
	}
	// A commit can be visible before it is flushed, and only what is flushed can be read.
	if err := pgx.BeginFunc(ctx, db, func(flush pgx.Tx) error {
		if err := pg.Run(ctx, flush, "SET LOCAL synchronous_commit = local"); err != nil {
			return err
		}
		return flush.QueryRow(ctx, "SELECT pg_catalog.pg_current_xact_id()::text::bigint FROM pg_catalog.pg_logical_emit_message(true, 'mqtd', '')").Scan(&r.flusher)
	}); err != nil {
		return err
	}
	return r.read(ctx, db)
}

// idleBytes is more WAL than storing a position writes, so that doing so does not call for doing it again.
const idleBytes = "512"

// Pump stages what has committed and lets the server drop that WAL, also when only other tables
// were written. If someone else is reading, it leaves the work to them.
func Pump(ctx context.Context, db *pg.DB) error {
	if used, err := inUse(ctx, db); err != nil || !used {
		return err
	}
	return stageIf(ctx, db, "mqtd_internal.wal_is_unread() OR pg_current_wal_flush_lsn() - position > "+idleBytes)
}

// ReadPastRefresh follows a refresh, whose subtransactions cannot be told from other writers' transactions. On a quiet
// server, reading on past them lets its tables show as fresh. On a busy one they would not for long.
func ReadPastRefresh(ctx context.Context, db *pg.DB) error {
	if err := Confirm(ctx, db); err != nil {
		return err
	}
	return stageIf(ctx, db, "(SELECT mqtd_internal.few_transactions_since(seen) FROM mqtd_internal.wal) AND mqtd_internal.wal_is_unread()")
}

// stageIf stages and confirms, if there is a slot and a condition on it holds.
func stageIf(ctx context.Context, db *pg.DB, condition string) error {
	err := unlessBusy(ctx, db, func(tx pgx.Tx) error {
		holds, err := pg.Column[bool](ctx, tx, "SELECT true FROM mqtd_internal.slot WHERE "+condition)
		if err != nil || len(holds) == 0 {
			return err
		}
		return Stage(ctx, db, tx)
	})
	if err != nil {
		return err
	}
	return Confirm(ctx, db)
}

// Confirm tells the slot the position that is stored.
func Confirm(ctx context.Context, db *pg.DB) error {
	return unlessBusy(ctx, db, func(pgx.Tx) error { return advanceSlot(ctx, db) })
}

var errBusy = errors.New("someone else is reading the WAL")

func unlessBusy(ctx context.Context, db *pg.DB, work func(pgx.Tx) error) error {
	err := db.Do(ctx, pg.Transaction{Isolation: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		if err := Lock(ctx, tx); pg.Code(err) == pgerrcode.LockNotAvailable {
			return errBusy
		} else if err != nil {
			return err
		}
		return retryIfSlotInUse(work(tx))
	})
	if errors.Is(err, errBusy) {
		return nil
	}
	return err
}

// retryIfSlotInUse has a transaction tried again if the slot is still held, as it is for a moment
// by the server process of a reader that was killed.
func retryIfSlotInUse(err error) error {
	if pg.Code(err) == pgerrcode.ObjectInUse {
		return &pgconn.PgError{Code: pgerrcode.LockNotAvailable, Message: err.Error()}
	}
	return err
}
