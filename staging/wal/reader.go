package wal

import (
	"context"
	"fmt"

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
	// flusher is the id of the transaction that Stage committed to flush the WAL. It changed no row.
	flusher int64
}

// newReader returns nil if there is no slot to read. A refresh then finds a gap.
func newReader(ctx context.Context, db *pg.DB, tx pgx.Tx) (*reader, error) {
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
	if r.targets, err = loadTargets(ctx, tx, omitsDefaults(db.Version)); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *reader) read(ctx context.Context, db *pg.DB) error {
	if err := streamOf(ctx).read(ctx, db, r); err != nil {
		return fmt.Errorf("read the WAL: %w", retryIfSlotInUse(err))
	}
	// The slot will be told of this position, so it must not be lost in a crash.
	_, err := r.tx.Exec(ctx, `
		WITH seen AS (
		  UPDATE mqtd_internal.sources SET (layout, positions) = (SELECT * FROM mqtd_internal.layout(sources))
		  WHERE capture = 'wal' AND layout <> (mqtd_internal.layout(sources)).names
		), moved AS (UPDATE mqtd_internal.wal SET position = $1, seen = pg_current_snapshot(), own = ARRAY[pg_current_xact_id()::text::bigint, $2] WHERE true)
		SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'`, r.to.String(), r.flusher)
	return err
}

// attempt stages all or nothing.
func (r *reader) attempt(ctx context.Context, stage func() error) error {
	err := pgx.BeginFunc(ctx, r.tx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SET LOCAL IntervalStyle = postgres"); err != nil {
			return err
		}
		return stage()
	})
	if err != nil {
		r.xid, r.buffered = 0, 0
		for _, targets := range r.targets {
			for _, t := range targets {
				t.buffer.Reset()
				t.lastMarked = 0
			}
		}
	}
	return err
}

// peek reads through SQL. The server decodes from the slot's restart point, which its oldest open transaction holds back.
func (r *reader) peek(ctx context.Context, db *pg.DB) error {
	if err := vacate(ctx, db); err != nil {
		return err
	}
	if err := r.tx.QueryRow(ctx, "SELECT pg_current_wal_flush_lsn()::text").Scan(&r.to); err != nil {
		return err
	}
	err := r.attempt(ctx, func() error { return r.decodeAside(ctx, db) })
	if wouldRecur(err) {
		return r.skip(ctx, db, err)
	}
	return err
}

// decodeAside decodes on a second connection, while the reader's own takes the rows.
func (r *reader) decodeAside(ctx context.Context, db *pg.DB) error {
	slot, err := db.Begin(ctx)
	if err != nil {
		return err
	}
	defer slot.Rollback(context.WithoutCancel(ctx))
	err = r.decode(ctx, slot)
	// A server process that has failed to decode can crash when it decodes again, before 15.15, 16.11,
	// 17.7 and 18.1. Before 15.3, each decoding also uses up one of a few slots for callbacks.
	if err != nil || db.Version < 150003 {
		pg.Discard(ctx, slot)
	}
	return err
}

func (r *reader) decode(ctx context.Context, slot pgx.Tx) error {
	if _, err := slot.Exec(ctx, portable); err != nil {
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
		message, err := parse(rows.RawValues()[0])
		if err != nil {
			return err
		}
		if err := r.consume(ctx, message); err != nil {
			return err
		}
	}
	if err := rows.Err(); err != nil {
		return err
	}
	return r.flush(ctx)
}

func parse(data []byte) (pglogrepl.Message, error) {
	message, err := pglogrepl.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errMalformed, err)
	}
	return message, nil
}

// consume takes a message, and empties the buffers if they are full.
func (r *reader) consume(ctx context.Context, message pglogrepl.Message) error {
	r.take(message)
	if r.buffered > bufferBytes {
		return r.flush(ctx)
	}
	return nil
}

// take stages one message in the buffers of the targets that it concerns.
func (r *reader) take(message pglogrepl.Message) {
	switch m := message.(type) {
	case *pglogrepl.BeginMessage:
		r.xid = 0
		if r.from <= m.FinalLSN && m.FinalLSN < r.to {
			r.xid = widen(m.Xid, r.xmax)
		}
	case *pglogrepl.RelationMessage:
		for _, t := range r.targets[m.RelationID] {
			t.align(m.Columns)
		}
	case *pglogrepl.InsertMessage:
		r.stage(m.RelationID, func(t *target) { t.change(r.xid, nil, m.Tuple) })
	case *pglogrepl.UpdateMessage:
		r.stage(m.RelationID, func(t *target) { t.updateOrDelete(r.xid, m.OldTupleType, m.OldTuple, m.NewTuple) })
	case *pglogrepl.DeleteMessage:
		r.stage(m.RelationID, func(t *target) { t.updateOrDelete(r.xid, m.OldTupleType, m.OldTuple, nil) })
	case *pglogrepl.TruncateMessage:
		for _, relation := range m.RelationIDs {
			r.stage(relation, func(t *target) { t.mark(r.xid) })
		}
	}
}

func (r *reader) stage(relation uint32, write func(*target)) {
	if r.xid == 0 {
		return
	}
	for _, t := range r.targets[relation] {
		before := t.buffer.Len()
		write(t)
		r.buffered += t.buffer.Len() - before
	}
}

// widen returns the 64-bit transaction id that has these lower bits and is closest to a known one.
func widen(xid uint32, near uint64) uint64 {
	return near + uint64(int32(xid-uint32(near)))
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
