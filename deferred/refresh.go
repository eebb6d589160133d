package deferred

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/staging/wal"
)

// Method is how a refresh is asked to work.
type Method string

// The methods.
const (
	Auto        Method = "auto"
	Incremental Method = "incremental"
	Complete    Method = "complete"
)

// Job is the refresh of one MQT.
type Job struct {
	MQT    *catalog.MQT
	Method Method
	// Routine, if set, is called in place of mqtd_internal.refresh_table. It must not stop any writer.
	Routine string
	// Force lets an inserts-only MQT lose something: with Complete its history, else the rows that its query fails on.
	Force bool
	// Quiet keeps a refresh that changes nothing off the record.
	Quiet bool
	// Claim, if set, ties the refresh to a time at which it is due.
	Claim Claim
}

// Claim is a due time. It is taken and settled in the refresh's own transaction, so that the
// refresh happens once however many try, and whenever they die.
type Claim interface {
	// Take comes before the work, in every attempt. ErrPostponed calls the refresh off.
	Take(ctx context.Context, tx pgx.Tx) error
	// Settle comes after it.
	Settle(ctx context.Context, tx pgx.Tx, run catalog.Run) error
}

// ErrPostponed ends a refresh that is left for later or for someone else, which is no failure.
// It may come from a Claim, or be the cause of a context's end.
var ErrPostponed = errors.New("the refresh was postponed")

// Failure is a refresh that failed. It has changed nothing, and lost no staged row.
type Failure struct {
	MQT *catalog.MQT
	Err error
}

func (f *Failure) Error() string { return fmt.Sprintf("refresh %s: %v", f.MQT.Name, f.Err) }
func (f *Failure) Unwrap() error { return f.Err }

// Refresh runs jobs in order, in one transaction and under one snapshot. An error is
// ErrPostponed, or a *Failure that is recorded in the MQT's record and status.
func Refresh(ctx context.Context, db *pg.DB, jobs ...Job) ([]catalog.Run, error) {
	started, current := time.Now(), jobs[0]
	transaction := pg.Transaction{LockTimeout: pg.Patiently, Concerns: current.MQT.ID}
	if len(jobs) > 1 || readsWAL(jobs) {
		transaction.Isolation = pgx.RepeatableRead
	} else if current.MQT.Inline() && current.Routine == "" {
		transaction.LockTimeout = pg.Briefly
	}
	// Waiting for locks counts too, so the limit spans all attempts.
	ctx, cancel := withTimeout(ctx, jobs...)
	defer cancel()
	// A scheduled refresh that keeps meeting a lock makes way for others. With a timeout it waits that out, and fails.
	const patience = 2
	_, limited := ctx.Deadline()
	makesWay := !limited && slices.ContainsFunc(jobs, func(job Job) bool { return job.Claim != nil })
	var runs []catalog.Run
	attempts := 0
	attempt := func(tx pgx.Tx) error {
		runs, attempts = nil, attempts+1
		if makesWay && attempts > patience {
			return ErrPostponed
		}
		if err := lockFirst(ctx, tx, jobs); err != nil {
			return err
		}
		if readsWAL(jobs) {
			db.Step("reading the WAL")
			if err := wal.Stage(ctx, db, tx); err != nil {
				return err
			}
		}
		for _, current = range jobs {
			db.Step("refreshing " + current.MQT.Name)
			run, err := current.Run(ctx, tx, readsWAL(jobs))
			if err == nil && current.Claim != nil {
				err = current.Claim.Settle(ctx, tx, run)
			}
			if err != nil {
				return err
			}
			runs = append(runs, run)
		}
		if readsWAL(jobs) {
			return wal.NoteOwn(ctx, db, tx)
		}
		return nil
	}
	var err error
	if readsWAL(jobs) {
		err = wal.Prepare(ctx, db)
	}
	if err == nil {
		err = db.Do(ctx, transaction, attempt)
	}
	if err == nil && readsWAL(jobs) {
		_ = wal.Confirm(ctx, db) // The next reader does it otherwise.
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	switch {
	case err == nil:
		return runs, nil
	case errors.Is(err, ErrPostponed):
		return nil, err
	}
	return nil, &Failure{current.MQT, errors.Join(err, recordFailure(ctx, db, current, started, err))}
}

func readsWAL(jobs []Job) bool {
	return slices.ContainsFunc(jobs, func(job Job) bool { return job.MQT.Capture == config.CaptureLogical })
}

// withTimeout allows jobs the sum of their timeouts, if each has one.
func withTimeout(ctx context.Context, jobs ...Job) (context.Context, context.CancelFunc) {
	var limit time.Duration
	for _, job := range jobs {
		if job.MQT.Timeout <= 0 || !job.MQT.Published {
			return ctx, func() {}
		}
		limit += job.MQT.Timeout
	}
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("it took longer than its timeout of %s", limit))
}

// lockFirst keeps DDL off the sources from before the snapshot, and learns of a refresh that is
// under way before any work is done that would have to be done again.
func lockFirst(ctx context.Context, tx pgx.Tx, jobs []Job) error {
	if readsWAL(jobs) {
		if err := wal.Lock(ctx, tx); err != nil {
			return err
		}
	} else if len(jobs) == 1 {
		return takeClaims(ctx, tx, jobs)
	}
	var ids []catalog.ID
	for _, job := range jobs {
		ids = append(ids, job.MQT.ID)
		if !job.MQT.Broken {
			if _, err := tx.Exec(ctx, "LOCK "+job.MQT.ID.Anchor()+" IN ACCESS SHARE MODE"); err != nil {
				return err
			}
		}
	}
	if err := takeClaims(ctx, tx, jobs); err != nil {
		return err
	}
	return catalog.LockStates(ctx, tx, ids...)
}

func takeClaims(ctx context.Context, tx pgx.Tx, jobs []Job) error {
	for _, job := range jobs {
		if job.Claim == nil {
			continue
		}
		if err := job.Claim.Take(ctx, tx); err != nil {
			return err
		}
	}
	return nil
}

// Run does the job within a transaction of the caller's, which says whether it has staged what the WAL holds.
func (job Job) Run(ctx context.Context, tx pgx.Tx, walStaged bool) (catalog.Run, error) {
	ctx, cancel := withTimeout(ctx, job)
	defer cancel()
	runs, err := pg.Rows[catalog.Run](ctx, tx, `
		SELECT $6::text, started_at, finished_at, method, reason || coalesce(': ' || cause, ''), changes, updated, deleted, inserted, error
		FROM `+cmp.Or(job.Routine, "mqtd_internal.refresh_table")+"($1, $2, $3, $4, $5)",
		int(job.MQT.ID), string(job.Method), job.Quiet, job.Force && job.Method == Complete, walStaged, job.MQT.Name)
	if err != nil && ctx.Err() != nil {
		return catalog.Run{}, context.Cause(ctx)
	} else if err != nil {
		return catalog.Run{}, err
	}
	return runs[0], nil
}

func recordFailure(ctx context.Context, db *pg.DB, job Job, started time.Time, failure error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	method := "incremental"
	if job.MQT.Method == config.MethodAppend {
		method = "append"
	} else if job.Method == Complete || !job.MQT.HasPlan() {
		method = "complete"
	}
	message := pg.Message(failure)
	err := db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error {
		if err := catalog.SetLastError(ctx, tx, job.MQT.ID, message); err != nil {
			return err
		}
		return catalog.RecordRun(ctx, tx, job.MQT.ID, catalog.Run{StartedAt: started, FinishedAt: time.Now(), Method: method, Error: &message})
	})
	if pg.Code(err) == "" {
		return nil // The server is out of reach, which the failure itself says.
	}
	return err
}
