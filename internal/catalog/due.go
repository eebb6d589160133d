package catalog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
)

// Poll is one look at the schedules.
type Poll struct {
	// Now is the server's time, and Next the first due time after it.
	Now  time.Time
	Next *time.Time
	// Version changes with any MQT's definition or plan.
	Version string
	// Open are the scheduled MQTs that are due, are failing, or have no due time for their present schedule.
	Open []Due
}

// Due is where an MQT stands in its schedule.
type Due struct {
	ID ID
	At *time.Time
	// Schedule is the one that At was worked out from.
	Schedule string
	Failures int
	// Last is the end of its last refresh, or else its creation.
	Last time.Time
}

// PollSchedules takes one look.
func PollSchedules(ctx context.Context, q pg.Querier) (p Poll, err error) {
	if err := q.QueryRow(ctx, `
		SELECT pg_catalog.now(),
		       (SELECT pg_catalog.min(next_refresh) FROM mqtd_internal.states WHERE next_refresh > pg_catalog.now()),
		       (SELECT pg_catalog.concat(pg_catalog.count(*), ' ', pg_catalog.sum(xmin::text::bigint), ' ', (TABLE mqtd_internal.generator)) FROM mqtd_internal.mqts)`,
	).Scan(&p.Now, &p.Next, &p.Version); err != nil {
		return p, err
	}
	// A refresh by hand that succeeds ends a run of failures.
	p.Open, err = pg.Rows[Due](ctx, q, `
		SELECT id, next_refresh, scheduled, CASE WHEN last_error IS NULL THEN 0 ELSE failures END, coalesce(last_success, created_at)
		FROM mqtd_internal.mqts JOIN mqtd_internal.states ON mqt = id
		WHERE schedule <> '' AND (next_refresh <= $1 OR next_refresh IS NULL OR scheduled <> schedule OR failures > 0)`, p.Now)
	return p, err
}

// Idle picks the MQTs that have no staged change and no gap.
func Idle(ctx context.Context, tx pgx.Tx, ids []ID) ([]ID, error) {
	return pg.Column[ID](ctx, tx, `
		SELECT id FROM mqtd_internal.mqts WHERE id = ANY ($1) AND mqtd_internal.is_idle(id)
		  AND id NOT IN (SELECT mqt FROM mqtd_internal.duties WHERE duty <> 'merge')`, Numbers(ids))
}

// Move replaces a due time.
type Move struct {
	ID       ID         `json:"id"`
	From     *time.Time `json:"was"`
	To       time.Time  `json:"next"`
	Schedule string     `json:"schedule"`
	Failures int        `json:"failures"`
	// Idle is when it was found to have nothing to do, which counts as a successful refresh.
	Idle *time.Time `json:"idle"`
}

// MakeMoves returns how many it made. It leaves out an MQT that someone else has moved, or is refreshing.
func MakeMoves(ctx context.Context, q pg.Querier, moves ...Move) (int64, error) {
	if len(moves) == 0 {
		return 0, nil
	}
	tag, err := q.Exec(ctx, `
		WITH moves AS MATERIALIZED (
		  SELECT move.*
		  FROM pg_catalog.jsonb_to_recordset($1::jsonb) AS move (id int, was timestamptz, next timestamptz, schedule text, failures int, idle timestamptz)
		  JOIN mqtd_internal.states ON mqt = id AND next_refresh IS NOT DISTINCT FROM was
		  FOR NO KEY UPDATE OF states SKIP LOCKED
		)
		UPDATE mqtd_internal.states
		SET next_refresh = next, scheduled = schedule, failures = moves.failures, last_success = greatest(last_success, idle)
		FROM moves WHERE mqt = id`, asJSON(moves))
	return tag.RowsAffected(), err
}

// Cover is an MQT that was refreshed, or found idle, in the turn of one above it.
type Cover struct {
	ID ID `json:"id"`
	// Next is its new due time if it has a target lag, and Idle is as in Move.
	Next *time.Time `json:"next"`
	Idle *time.Time `json:"idle"`
}

// NoteCovers leaves out an MQT that someone else is refreshing. It keeps the due time of one that has no target lag by now.
func NoteCovers(ctx context.Context, q pg.Querier, covers []Cover) error {
	if len(covers) == 0 {
		return nil
	}
	_, err := q.Exec(ctx, `
		WITH covers AS MATERIALIZED (
		  SELECT cover.*
		  FROM pg_catalog.jsonb_to_recordset($1::jsonb) AS cover (id int, next timestamptz, idle timestamptz)
		  JOIN mqtd_internal.states ON mqt = id
		  FOR NO KEY UPDATE OF states SKIP LOCKED
		)
		UPDATE mqtd_internal.states
		SET next_refresh = CASE WHEN scheduled LIKE 'lag %' THEN coalesce(next, next_refresh) ELSE next_refresh END, last_success = greatest(last_success, idle)
		FROM covers WHERE mqt = id`, asJSON(covers))
	return err
}

// TakeDue locks an MQT's state, and tells whether it could: the due time must still stand, and no refresh be under way.
func TakeDue(ctx context.Context, tx pgx.Tx, due Due) (taken bool, err error) {
	tag, err := tx.Exec(ctx, `
		SELECT FROM mqtd_internal.states JOIN mqtd_internal.mqts ON id = mqt
		WHERE mqt = $1 AND next_refresh = $2 AND schedule = $3 AND NOT paused
		FOR NO KEY UPDATE OF states SKIP LOCKED`, int(due.ID), *due.At, due.Schedule)
	return tag.RowsAffected() > 0, err
}

// PutOff moves a due time after one more failure. It also gives the MQT the error, which may have come from one beneath it.
func PutOff(ctx context.Context, q pg.Querier, due Due, by time.Duration, failure string) error {
	_, err := q.Exec(ctx, `
		UPDATE mqtd_internal.states
		SET failures = $3, next_refresh = pg_catalog.now() + $4 * interval '1 microsecond', last_error = coalesce(last_error, $5)
		WHERE mqt = (SELECT mqt FROM mqtd_internal.states WHERE mqt = $1 AND next_refresh = $2 FOR NO KEY UPDATE SKIP LOCKED)`,
		int(due.ID), *due.At, due.Failures+1, by.Microseconds(), failure)
	return err
}

// ClearDue has a daemon work out an MQT's due time anew.
func ClearDue(ctx context.Context, tx pgx.Tx, id ID) error {
	_, err := tx.Exec(ctx, "UPDATE mqtd_internal.states SET next_refresh = NULL WHERE mqt = $1", int(id))
	return err
}
