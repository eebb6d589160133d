package wal

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
)

var errMalformed = errors.New("the server sent a message that is not understood")

// wouldRecur tells whether an error comes from what is in the WAL, so that reading it again would
// fail again: a value too large to print, an enum label that was renamed, a backlog beyond
// temp_file_limit. Skipping is always safe, so it lists only the errors that are known to pass.
func wouldRecur(err error) bool {
	code := pg.Code(err)
	if code == "" {
		return errors.Is(err, errMalformed)
	}
	passing := pgerrcode.IsConnectionException(code) || pgerrcode.IsOperatorIntervention(code) || pgerrcode.IsTransactionRollback(code) ||
		pgerrcode.IsInvalidTransactionState(code) || pgerrcode.IsInvalidAuthorizationSpecification(code) ||
		slices.Contains([]string{pgerrcode.LockNotAvailable, pgerrcode.ObjectInUse, pgerrcode.TooManyConnections, pgerrcode.InsufficientPrivilege}, code)
	return !passing
}

// skip records a gap in place of the reader's stretch of the WAL.
//
// The stretch may end with transactions that the reader's snapshot does not see. Recomputing under
// that snapshot misses their changes, so each gets a marker, which forces another recompute once it is visible.
func (r *reader) skip(ctx context.Context, db *pg.DB, cause error) error {
	unseen, err := r.unseenTransactions(ctx, db)
	if err != nil {
		return err
	}
	for _, targets := range r.targets {
		for _, t := range targets {
			for _, xid := range unseen {
				t.mark(xid)
			}
		}
	}
	if err := r.flush(ctx); err != nil {
		return err
	}
	// The error may quote a value, which not all who see a table's state may read.
	const reason = "a change in the WAL could not be read"
	db.Notice(reason + ": " + pg.Message(cause))
	_, err = r.tx.Exec(ctx, "UPDATE mqtd_internal.states SET needs_recompute = $1 WHERE mqt IN (SELECT mqt FROM mqtd_internal.sources WHERE capture = 'wal')", reason)
	return err
}

// unseenTransactions returns the ids of those that may have committed within the stretch and that the
// reader's snapshot does not see. One new id stands for all that are visible by now: whoever sees it sees them.
func (r *reader) unseenTransactions(ctx context.Context, db *pg.DB) ([]uint64, error) {
	var snapshot string
	var own, next int64
	if err := r.tx.QueryRow(ctx, "SELECT pg_current_snapshot()::text, coalesce(pg_current_xact_id_if_assigned()::text::bigint, 0)").Scan(&snapshot, &own); err != nil {
		return nil, err
	}
	if err := db.QueryRow(ctx, "SELECT pg_catalog.pg_current_xact_id()::text::bigint").Scan(&next); err != nil {
		return nil, err
	}
	var unseen []uint64
	err := db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) (err error) {
		unseen, err = pg.Column[uint64](ctx, tx, `
			WITH unseen (xid) AS (
			  SELECT pg_snapshot_xip($1::pg_snapshot)
			  UNION ALL
			  SELECT id::text::xid8 FROM generate_series(pg_snapshot_xmax($1::pg_snapshot)::text::bigint, $2::bigint - 1) AS id
			  WHERE id % (1::bigint << 32) >= 3 -- The first three of each epoch are reserved.
			)
			SELECT DISTINCT CASE WHEN pg_visible_in_snapshot(xid, (SELECT pg_current_snapshot())) THEN pg_current_xact_id() ELSE xid END::text::bigint
			FROM unseen
			WHERE xid::text::bigint NOT IN ($3, $4) AND pg_xact_status(xid) IS DISTINCT FROM 'aborted'`, snapshot, next, own, r.flusher)
		return err
	})
	return unseen, err
}
