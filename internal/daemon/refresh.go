package daemon

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/summary"
)

// claim is a deferred.Claim on one due time.
type claim struct {
	*entry
	due      due
	lateness time.Duration
}

// Take locks the MQT's state, if the due time still stands and no refresh is under way.
func (c *claim) Take(ctx context.Context, tx pgx.Tx) error {
	tag, err := tx.Exec(ctx, `
		SELECT FROM mqtd_internal.states JOIN mqtd_internal.mqts ON id = mqt
		WHERE mqt = $1 AND next_refresh = $2 AND schedule = $3 AND NOT paused
		FOR NO KEY UPDATE OF states SKIP LOCKED`, int(c.ID), *c.due.At, c.Schedule)
	if err == nil && tag.RowsAffected() == 0 {
		return deferred.ErrPostponed
	}
	return err
}

// Settle moves the due time on. All that were missed count as this one.
func (c *claim) Settle(ctx context.Context, tx pgx.Tx, run deferred.Run) error {
	from := run.StartedAt
	if c.schedule.FromEnd() {
		from = run.FinishedAt
	}
	c.lateness = run.StartedAt.Sub(*c.due.At)
	_, err := makeMoves(ctx, tx, c.move(c.due.At, c.schedule.Next(from)))
	return err
}

// meet does the refresh that is due, and puts off the next try if it fails.
func (d *daemon) meet(ctx context.Context, c *claim) {
	jobs := make([]deferred.Job, len(c.group))
	for i, shared := range c.group {
		m := *shared // A refresh may change it.
		jobs[i] = deferred.Job{MQT: &m, Method: deferred.Auto, Quiet: m.Method != config.MethodAppend}
	}
	jobs[len(jobs)-1].Claim = c
	err := d.refresh(ctx, jobs...)
	if err == nil {
		d.metrics.lateness.Observe(c.lateness.Seconds())
	}
	if err == nil || errors.Is(err, deferred.ErrPostponed) || ctx.Err() != nil {
		return
	}
	failures := c.due.Failures + 1
	d.log.Error("refresh failed", "table", c.Name, "failures", failures, "retry_in", backoff(failures), "error", pg.Message(err))
	if err := d.putOff(ctx, c, failures, err); err != nil && ctx.Err() == nil && !unreachable(err) {
		d.log.trouble("could not put off "+c.Name, err)
	}
}

// putOff also gives the MQT its error, which may have come from one beneath it.
func (d *daemon) putOff(ctx context.Context, c *claim, failures int, failure error) error {
	_, err := d.db.Exec(ctx, `
		UPDATE mqtd_internal.states
		SET failures = $3, next_refresh = pg_catalog.now() + $4 * interval '1 microsecond', last_error = coalesce(last_error, $5)
		WHERE mqt = (SELECT mqt FROM mqtd_internal.states WHERE mqt = $1 AND next_refresh = $2 FOR NO KEY UPDATE SKIP LOCKED)`,
		int(c.ID), *c.due.At, failures, backoff(failures).Microseconds(), pg.Message(failure))
	return err
}

// refresh runs jobs, and logs and counts what they did. A failure counts against the last.
func (d *daemon) refresh(ctx context.Context, jobs ...deferred.Job) error {
	runs, err := summary.RefreshTogether(ctx, d.db, jobs)
	for _, run := range runs {
		d.metrics.observe(run)
		level := slog.LevelInfo
		if *run.Updated+*run.Deleted+*run.Inserted == 0 {
			level = slog.LevelDebug
		}
		attributes := []slog.Attr{
			slog.String("table", run.Name), slog.String("method", run.Method), slog.Duration("took", run.FinishedAt.Sub(run.StartedAt)),
			slog.Int64("changes", *run.Changes), slog.Int64("updated", *run.Updated), slog.Int64("deleted", *run.Deleted), slog.Int64("inserted", *run.Inserted),
		}
		if run.Reason != nil {
			attributes = append(attributes, slog.String("reason", *run.Reason))
		}
		d.log.LogAttrs(ctx, level, "refreshed", attributes...)
	}
	if err != nil && !errors.Is(err, deferred.ErrPostponed) {
		d.metrics.failures.WithLabelValues(jobs[len(jobs)-1].MQT.Name).Inc()
	}
	return err
}
