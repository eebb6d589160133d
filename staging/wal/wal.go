// Package wal fills staging tables from the write-ahead log, for sources that have no triggers.
//
// A refresh locks out other readers, takes its snapshot, and then stages, in its own transaction,
// everything that has committed so far. Each row carries its transaction's id, and the refresh takes
// only those that its snapshot sees. The position is stored with the rows, and confirmed to the slot
// after they commit, so each change counts once whatever dies when.
//
// A reader gets the changes in one of two ways. A daemon keeps a Stream open, so that the server decodes
// each part of the WAL once. A command, or a daemon behind a pooler, decodes through SQL, which starts
// over at the slot's restart point each time. Whoever holds Lock may have a stream let go of the slot.
package wal

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pglogrepl"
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
	// A commit can be visible before it is flushed, and only what is flushed can be read. In a stream, the message marks the end.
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

// heldNeedlessly holds if the slot keeps more than a file of WAL that has been read, and no open transaction needs it.
const heldNeedlessly = `position - oldest > pg_size_bytes(current_setting('wal_segment_size')) AND
	NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_xid IS NOT NULL) AND NOT EXISTS (SELECT FROM pg_prepared_xacts)`

// Pump stages what has committed and lets the server drop that WAL, also when only other tables
// were written. If someone else is reading, or holds a stream, it leaves the work to them.
func Pump(ctx context.Context, db *pg.DB) error {
	if used, err := inUse(ctx, db); err != nil || !used {
		return err
	}
	if elsewhere, err := IsStreamedElsewhere(ctx, db); err != nil || elsewhere {
		return err
	}
	if err := unlessBusy(ctx, db, func(tx pgx.Tx) error {
		unread, err := pg.Column[bool](ctx, tx, `
			SELECT mqtd_internal.wal_is_unread() OR pg_current_wal_flush_lsn() - position > `+idleBytes+` OR $1 AND `+heldNeedlessly+`
			FROM mqtd_internal.slot`, streamOf(ctx).hasRested())
		if err != nil || len(unread) == 0 {
			return err
		} else if !unread[0] {
			return streamOf(ctx).warmUp(ctx, tx)
		}
		return Stage(ctx, db, tx)
	}); err != nil {
		return err
	}
	return Confirm(ctx, db)
}

// NoteOwn ends a transaction that has called Stage and then written in subtransactions. It notes their ids,
// which would else pass for other writers' transactions, so that the WAL does not count as unread.
func NoteOwn(ctx context.Context, db *pg.DB, tx pgx.Tx) error {
	// A snapshot reaches only as far as the last transaction that has ended.
	if _, err := db.Exec(ctx, "BEGIN; SELECT pg_catalog.pg_current_xact_id(); ROLLBACK"); err != nil {
		return err
	}
	var later string
	if err := db.QueryRow(ctx, "SELECT pg_catalog.pg_current_snapshot()::text").Scan(&later); err != nil {
		return err
	}
	// A snapshot lists no subtransactions. Another writer's may be noted too, as they commit only with their transaction, which is not.
	_, err := tx.Exec(ctx, `
		UPDATE mqtd_internal.wal SET own = CASE
		  -- A trigger or a feed has written a source, so there is something to read.
		  WHEN EXISTS (
		    SELECT FROM pg_locks JOIN mqtd_internal.sources ON sources.relation = pg_locks.relation
		    WHERE pid = pg_backend_pid() AND mode <> 'AccessShareLock' AND capture = 'wal') THEN '{}'
		  ELSE own || ARRAY(
		    SELECT id FROM generate_series(pg_snapshot_xmax(seen)::text::bigint, pg_snapshot_xmax($1::pg_snapshot)::text::bigint - 1) AS id
		    WHERE pg_visible_in_snapshot(id::text::xid8, $1::pg_snapshot) AND pg_xact_status(id::text::xid8) = 'in progress')
		END
		WHERE mqtd_internal.few_transactions_between(seen, $1::pg_snapshot)`, later)
	return err
}

// Confirm tells the slot the position that is stored.
func Confirm(ctx context.Context, db *pg.DB) error {
	source := streamOf(ctx).sender()
	if source == nil {
		return unlessBusy(ctx, db, func(pgx.Tx) error { return advanceSlot(ctx, db) })
	}
	positions, err := pg.Column[pglogrepl.LSN](ctx, db, "SELECT position::text FROM mqtd_internal.slot WHERE confirmed < position")
	if len(positions) > 0 && source.confirm(positions[0]) != nil {
		source.close() // The next reader confirms it.
	}
	return err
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
