package catalog

import (
	"cmp"
	"context"
	"slices"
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

// Seconds is how long it took.
func (r Run) Seconds() float64 { return r.FinishedAt.Sub(r.StartedAt).Seconds() }

// RecordedRun is a row of the view mqtd.refreshes.
type RecordedRun struct {
	Run
	// Steps are in order, and their times add up to the run's. A run that failed has none.
	Steps []RunStep `json:"steps"`
}

// RunStep is a step of a refresh.
type RunStep struct {
	Step         string  `json:"step"`
	Milliseconds float64 `json:"ms"`
	Rows         *int64  `json:"rows"`
}

// SlowestStep is nil if there is none.
func (r RecordedRun) SlowestStep() *RunStep {
	if len(r.Steps) == 0 {
		return nil
	}
	return new(slices.MaxFunc(r.Steps, func(a, b RunStep) int { return cmp.Compare(a.Milliseconds, b.Milliseconds) }))
}

// Runs returns the last refreshes of some MQTs, newest first.
func Runs(ctx context.Context, db *pg.DB, some MQTs, limit int) ([]RecordedRun, error) {
	if len(some) == 0 {
		return []RecordedRun{}, nil
	}
	return pg.Rows[RecordedRun](ctx, db, `
		SELECT name, started_at, finished_at, method, reason, changes, updated, deleted, inserted, error, steps
		FROM mqtd.refreshes WHERE table_id = ANY ($1) ORDER BY started_at DESC LIMIT $2`, Numbers(some.IDs()), limit)
}

// RecordRun adds a refresh that Go has done to an MQT's record.
func RecordRun(ctx context.Context, tx pgx.Tx, id ID, run Run) error {
	_, err := tx.Exec(ctx, `
		SELECT mqtd_internal.record_run(ROW(NULL, id, clock_timestamp() - $2 * interval '1 microsecond', clock_timestamp(), $3::text, $4::text, NULL,
		                                    $5::bigint, $6::bigint, $7::bigint, $8::bigint, $9::text, NULL))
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
