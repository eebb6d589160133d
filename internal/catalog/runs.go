package catalog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
)

// Run is a refresh that has ended.
type Run struct {
	Name       string    `json:"name"`
	StartedAt  time.Time `json:"started_at"`
	FinishedAt time.Time `json:"finished_at"`
	Method     string    `json:"method"`
	Reason     *string   `json:"reason"`
	Changes    *int64    `json:"changes"`
	Updated    *int64    `json:"updated"`
	Deleted    *int64    `json:"deleted"`
	Inserted   *int64    `json:"inserted"`
	Error      *string   `json:"error"`
}

// Runs returns the last refreshes of some MQTs, newest first.
func Runs(ctx context.Context, db *pg.DB, some MQTs, limit int) ([]Run, error) {
	if len(some) == 0 {
		return []Run{}, nil
	}
	return pg.Rows[Run](ctx, db, `
		SELECT name, started_at, finished_at, method, reason, changes, updated, deleted, inserted, error
		FROM mqtd.refreshes WHERE table_id = ANY ($1) ORDER BY started_at DESC LIMIT $2`, Numbers(some.IDs()), limit)
}

// RecordRun adds a refresh that Go has done to an MQT's record.
func RecordRun(ctx context.Context, tx pgx.Tx, id ID, run Run) error {
	_, err := tx.Exec(ctx, `
		SELECT mqtd_internal.record_run(ROW(NULL, id, clock_timestamp() - $2 * interval '1 microsecond', clock_timestamp(), $3::text, $4::text, NULL,
		                                    $5::bigint, $6::bigint, $7::bigint, $8::bigint, $9::text))
		FROM mqtd_internal.mqts WHERE id = $1`,
		int(id), run.FinishedAt.Sub(run.StartedAt).Microseconds(), run.Method, run.Reason, run.Changes, run.Updated, run.Deleted, run.Inserted, run.Error)
	return err
}

// SetLastError shows an MQT as failed, unless a refresh is under way, which is about to say how things stand.
func SetLastError(ctx context.Context, tx pgx.Tx, id ID, text string) error {
	_, err := tx.Exec(ctx, `
		UPDATE mqtd_internal.states SET last_error = $2
		WHERE mqt = (SELECT mqt FROM mqtd_internal.states WHERE mqt = $1 FOR NO KEY UPDATE SKIP LOCKED)`, int(id), text)
	return err
}
