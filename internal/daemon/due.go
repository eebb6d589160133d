package daemon

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// poll is one look at the database.
type poll struct {
	// now is the server's time, and next the first due time after it.
	now     time.Time
	next    *time.Time
	version string
	// open are the scheduled MQTs that are due, are failing, or have no due time for their present schedule.
	open []due
}

// due is where an MQT stands in its schedule.
type due struct {
	ID catalog.ID
	At *time.Time
	// Schedule is the one that At was worked out from.
	Schedule string
	Failures int
	// Last is the end of its last refresh, or else its creation.
	Last time.Time
}

func (d *daemon) poll(ctx context.Context) (p poll, err error) {
	if err := d.db.QueryRow(ctx, `
		SELECT pg_catalog.now(),
		       (SELECT pg_catalog.min(next_refresh) FROM mqtd_internal.states WHERE next_refresh > pg_catalog.now()),
		       (SELECT pg_catalog.concat(pg_catalog.count(*), ' ', pg_catalog.sum(xmin::text::bigint)) FROM mqtd_internal.mqts)`,
	).Scan(&p.now, &p.next, &p.version); err != nil {
		return p, err
	}
	// A refresh by hand that succeeds ends a run of failures.
	p.open, err = pg.Rows[due](ctx, d.db, `
		SELECT id, next_refresh, scheduled, CASE WHEN last_error IS NULL THEN 0 ELSE failures END, coalesce(last_success, created_at)
		FROM mqtd_internal.mqts JOIN mqtd_internal.states ON mqt = id
		WHERE schedule <> '' AND (next_refresh <= $1 OR next_refresh IS NULL OR scheduled <> schedule OR failures > 0)`, p.now)
	return p, err
}

// idle picks the MQTs that have no staged change and no gap.
func (d *daemon) idle(ctx context.Context, ids []catalog.ID) (map[catalog.ID]bool, error) {
	// Each staging table takes a place in the server's lock table until the transaction ends.
	const batchSize = 100
	idle := map[catalog.ID]bool{}
	for batch := range slices.Chunk(ids, batchSize) {
		// One that is locked counts as having work, and must not keep the others waiting.
		err := d.db.Do(ctx, pg.Transaction{LockTimeout: "5ms"}, func(tx pgx.Tx) error {
			found, err := pg.Column[catalog.ID](ctx, tx,
				"SELECT id FROM unnest($1::int[]) AS id WHERE mqtd_internal.is_idle(id)", catalog.Numbers(batch))
			for _, id := range found {
				idle[id] = true
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return idle, nil
}

// move replaces a due time.
type move struct {
	ID       catalog.ID `json:"id"`
	From     *time.Time `json:"was"`
	To       time.Time  `json:"next"`
	Schedule string     `json:"schedule"`
	Failures int        `json:"failures"`
	// Idle is when it was found to have nothing to do, which counts as a successful refresh.
	Idle *time.Time `json:"idle"`
}

func (e *entry) move(from *time.Time, to time.Time) move {
	return move{ID: e.ID, From: from, To: to.UTC(), Schedule: e.Schedule}
}

// makeMoves returns how many it made. It leaves out an MQT that someone else has moved, or is refreshing.
func makeMoves(ctx context.Context, q pg.Querier, moves ...move) (int64, error) {
	encoded, err := json.Marshal(moves)
	if err != nil || len(moves) == 0 {
		return 0, err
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
		FROM moves WHERE mqt = id`, string(encoded))
	return tag.RowsAffected(), err
}
