package daemon

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/staging/wal"
)

// claim is a deferred.Claim on one due time.
type claim struct {
	*entry
	due      catalog.Due
	lateness time.Duration
	// began is no later than the snapshot that the whole group is refreshed under. Only a target lag needs it.
	began time.Time
}

// Take locks the MQT's state, if the due time still stands and no refresh is under way.
func (c *claim) Take(ctx context.Context, tx pgx.Tx) error {
	due := c.due
	due.Schedule = c.Schedule
	taken, err := catalog.TakeDue(ctx, tx, due)
	if err == nil && !taken {
		return deferred.ErrPostponed
	} else if err != nil || c.schedule.Lag() == 0 {
		return err
	}
	return tx.QueryRow(ctx, "SELECT pg_catalog.now()").Scan(&c.began)
}

// Settle moves the due time on. All that were missed count as this one.
func (c *claim) Settle(ctx context.Context, tx pgx.Tx, run catalog.Run) error {
	from := run.StartedAt
	if c.schedule.FromEnd() {
		from = run.FinishedAt
	} else if c.schedule.Lag() > 0 {
		from = c.began
	}
	c.lateness = run.StartedAt.Sub(*c.due.At)
	if _, err := catalog.MakeMoves(ctx, tx, c.move(c.due.At, c.schedule.Next(from))); err != nil {
		return err
	}
	return catalog.NoteCovers(ctx, tx, c.covers(from, nil))
}

// meet does the refresh that is due, and puts off the next try if it fails.
func (d *daemon) meet(ctx context.Context, c *claim) {
	if !d.deferToStream(ctx, c) {
		return
	}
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
	if err := catalog.PutOff(ctx, d.db, c.due, backoff(failures), pg.Message(err)); err != nil && ctx.Err() == nil && !unreachable(err) {
		d.log.trouble("could not put off "+c.Name, err)
	}
}

// deferToStream gives a daemon that holds the WAL's stream a head start on a refresh that reads the WAL, since taking
// the stream over makes the server decode anew. It tells whether the context still lasts.
func (d *daemon) deferToStream(ctx context.Context, c *claim) bool {
	const headStart = 2 * pollEvery
	if !slices.ContainsFunc(c.group, func(m *catalog.MQT) bool { return m.Capture == config.CaptureLogical }) {
		return true
	}
	elsewhere, _ := wal.IsStreamedElsewhere(ctx, d.db) // The refresh meets the same error, and reports it.
	return !elsewhere || sleep(ctx, headStart)
}

// refresh runs jobs, and logs and counts what they did. A failure counts against the last.
func (d *daemon) refresh(ctx context.Context, jobs ...deferred.Job) error {
	runs, err := lifecycle.RefreshTogether(ctx, d.db, jobs)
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
