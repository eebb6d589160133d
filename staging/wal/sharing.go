package wal

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// A slot serves one server process at a time, and a daemon's stream keeps it. Others ask something of
// that daemon by holding an advisory lock, which takes no right, works through a pooler, and ends with them.

// requestPatience is how long a daemon has to meet a request.
const requestPatience = time.Second

// slotUser gives the process that uses the slot, if any does.
const slotUser = "SELECT active_pid FROM pg_catalog.pg_replication_slots WHERE slot_name = mqtd_internal.slot_name() AND active"

// request holds a lock until a condition holds, or for as long as a daemon should need.
func request(ctx context.Context, db *pg.DB, lock int, condition string, args ...any) error {
	holds := func(q pg.Querier) (yes bool, err error) {
		err = q.QueryRow(ctx, "SELECT "+condition, args...).Scan(&yes)
		return yes, err
	}
	if yes, err := holds(db); err != nil || yes {
		return err
	}
	tx, err := db.Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback(context.WithoutCancel(ctx))
	if _, err := tx.Exec(ctx, "SELECT pg_catalog.pg_advisory_xact_lock_shared($1::int, $2::int)", catalog.ClaimLock, lock); err != nil {
		return err
	}
	for deadline := time.Now().Add(requestPatience); time.Now().Before(deadline); time.Sleep(lookEvery / 10) {
		if yes, err := holds(tx); err != nil || yes {
			return err
		}
	}
	return nil
}

// vacate has any stream let go of the slot. None opens again while the caller holds Lock.
// If the slot stays in use, the caller's own use of it fails and is tried again.
func vacate(ctx context.Context, db *pg.DB) error {
	return request(ctx, db, catalog.SlotWantedLock, "NOT EXISTS ("+slotUser+")")
}

// IsStreamedElsewhere tells whether another process holds a stream open.
func IsStreamedElsewhere(ctx context.Context, db *pg.DB) (bool, error) {
	if streamOf(ctx).sender() != nil {
		return false, nil
	}
	var streamed bool
	err := db.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_catalog.pg_stat_replication WHERE pid IN ("+slotUser+"))").Scan(&streamed)
	return streamed, err
}

// CatchUp is a Pump for a command, which leaves a daemon its stream and has it do the work.
// It tells whether all is now staged that had committed when it was called.
func CatchUp(ctx context.Context, db *pg.DB) (caughtUp bool, err error) {
	const covered = `(NOT mqtd_internal.wal_is_unread() OR EXISTS (
		SELECT FROM mqtd_internal.wal
		WHERE pg_catalog.pg_snapshot_xmax(seen) >= pg_catalog.pg_snapshot_xmax($1::pg_snapshot)
		  AND NOT EXISTS (SELECT FROM pg_catalog.pg_snapshot_xip(seen) AS xid WHERE pg_catalog.pg_visible_in_snapshot(xid, $1::pg_snapshot))))`
	var snapshot string
	if err := db.QueryRow(ctx, "SELECT pg_catalog.pg_current_snapshot()::text").Scan(&snapshot); err != nil {
		return false, err
	}
	if err := request(ctx, db, catalog.ReadWantedLock, covered+" OR NOT EXISTS ("+slotUser+")", snapshot); err != nil {
		return false, err
	}
	if err := Pump(ctx, db); err != nil {
		return false, err
	}
	err = db.QueryRow(ctx, "SELECT "+covered, snapshot).Scan(&caughtUp)
	return caughtUp, err
}

// AssumeRead has a transaction's reports leave out what is still in the WAL. After CatchUp, they then hold for the moment of that call.
func AssumeRead(ctx context.Context, tx pgx.Tx) error {
	return pg.Run(ctx, tx, "SET LOCAL mqtd.wal_read = on")
}
