package wal

import (
	"context"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
)

// bufferBytes is how much is held before it is copied to the staging tables.
const bufferBytes = 4 << 20

// portable makes every value read back as it was printed.
const portable = "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3; SET LOCAL search_path = pg_catalog"

// reader stages one stretch of the WAL.
type reader struct {
	tx       pgx.Tx
	from, to pglogrepl.LSN
	// xmax is near every transaction id in the WAL, which holds only their lower 32 bits.
	xmax    uint64
	targets map[uint32][]*target
	// xid is that of the transaction being read, or 0 if it has been staged before.
	xid      uint64
	buffered int
}

// newReader returns nil if there is no slot to read. A refresh then finds a gap.
func newReader(ctx context.Context, tx pgx.Tx) (*reader, error) {
	type start struct {
		Position pglogrepl.LSN
		Xmax     int64
	}
	starts, err := pg.Rows[start](ctx, tx, `
		SELECT position::text, pg_snapshot_xmax(pg_current_snapshot())::text::bigint FROM mqtd_internal.slot
		WHERE EXISTS (SELECT FROM pg_publication WHERE pubname = 'mqtd')`)
	if err != nil || len(starts) == 0 {
		return nil, err
	}
	r := &reader{tx: tx, from: starts[0].Position, xmax: uint64(starts[0].Xmax)}
	r.targets, err = loadTargets(ctx, tx)
	return r, err
}

func (r *reader) read(ctx context.Context, db *pg.DB) error {
	if err := r.tx.QueryRow(ctx, "SELECT pg_current_wal_flush_lsn()::text").Scan(&r.to); err != nil {
		return err
	}
	err := pgx.BeginFunc(ctx, r.tx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SET LOCAL IntervalStyle = postgres"); err != nil {
			return err
		}
		return pgx.BeginFunc(ctx, db, func(slot pgx.Tx) error { return r.decode(ctx, slot) })
	})
	// A value that no longer reads back, as when its enum label was renamed, a publication that was
	// dropped for a time, or a backlog beyond temp_file_limit would stop the slot for good. Recomputing gets past them.
	if code := pg.Code(err); code != "" && (code[:2] == "22" || code[:2] == "23" || code == pgerrcode.UndefinedObject || code == pgerrcode.ConfigurationLimitExceeded) {
		_, err = r.tx.Exec(ctx, `
			UPDATE mqtd_internal.states SET invalid = $1 WHERE mqt IN (SELECT mqt FROM mqtd_internal.sources WHERE capture = 'wal')`,
			"a change in the WAL could not be read: "+pg.Message(err))
	}
	if err != nil {
		return fmt.Errorf("read the WAL: %w", waitingForSlot(err))
	}
	// The slot will be told of this position, so it must not be lost in a crash.
	_, err = r.tx.Exec(ctx, `
		WITH seen AS (
		  UPDATE mqtd_internal.sources SET (layout, positions) = (SELECT * FROM mqtd_internal.layout(sources))
		  WHERE capture = 'wal' AND layout <> (mqtd_internal.layout(sources)).names
		), moved AS (UPDATE mqtd_internal.wal SET position = $1)
		SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'`, r.to.String())
	return err
}

func (r *reader) decode(ctx context.Context, slot pgx.Tx) error {
	if _, err := slot.Exec(ctx, portable+"; SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL client_connection_check_interval = '500ms'"); err != nil {
		return err
	}
	rows, err := slot.Query(ctx, `
		SELECT data FROM pg_logical_slot_peek_binary_changes(mqtd_internal.slot_name(), $1, NULL, 'proto_version', '1', 'publication_names', 'mqtd')`,
		pgx.QueryExecModeDescribeExec, r.to.String())
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		message, err := pglogrepl.Parse(rows.RawValues()[0])
		if err != nil {
			return err
		}
		if r.take(message); r.buffered > bufferBytes {
			if err := r.flush(ctx); err != nil {
				return err
			}
		}
	}
	if err := rows.Err(); err != nil {
		return err
	}
	return r.flush(ctx)
}

func (r *reader) take(message pglogrepl.Message) {
	each := func(relation uint32, stage func(*target)) {
		for _, t := range r.targets[relation] {
			if before := t.buffer.Len(); r.xid != 0 {
				stage(t)
				r.buffered += t.buffer.Len() - before
			}
		}
	}
	switch m := message.(type) {
	case *pglogrepl.BeginMessage:
		if r.xid = 0; r.from <= m.FinalLSN && m.FinalLSN < r.to {
			r.xid = r.xmax + uint64(int32(m.Xid-uint32(r.xmax)))
		}
	case *pglogrepl.RelationMessage:
		for _, t := range r.targets[m.RelationID] {
			t.align(m.Columns)
		}
	case *pglogrepl.InsertMessage:
		each(m.RelationID, func(t *target) { t.change(r.xid, nil, m.Tuple) })
	case *pglogrepl.UpdateMessage:
		each(m.RelationID, func(t *target) { t.replace(r.xid, m.OldTupleType, m.OldTuple, m.NewTuple) })
	case *pglogrepl.DeleteMessage:
		each(m.RelationID, func(t *target) { t.replace(r.xid, m.OldTupleType, m.OldTuple, nil) })
	case *pglogrepl.TruncateMessage:
		for _, relation := range m.RelationIDs {
			each(relation, func(t *target) { t.mark(r.xid) })
		}
	}
}

func (r *reader) flush(ctx context.Context) error {
	for _, targets := range r.targets {
		for _, t := range targets {
			if err := t.flush(ctx, r.tx); err != nil {
				return err
			}
		}
	}
	r.buffered = 0
	return nil
}
