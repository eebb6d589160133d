package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/immediate"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/staging"
)

// vacuumAfter is how many changes a refresh must take for its staging tables to be vacuumed at once.
const vacuumAfter = 1000

// RefreshOptions say what to refresh besides the named MQTs, and how.
type RefreshOptions struct {
	// Method is for the named MQTs. The others pick their own.
	Method deferred.Method
	// Only leaves out the MQTs that they read. Cascade adds those that read them.
	Only, Cascade bool
	// Force lets a named inserts-only MQT be recomputed.
	Force bool
}

// Refresh brings MQTs up to date, each after those that it reads. Tables that are connected share
// one snapshot and succeed or fail together; a failure stops no others.
func Refresh(ctx context.Context, db *pg.DB, all, named catalog.MQTs, options RefreshOptions) (runs []catalog.Run, err error) {
	wanted := named
	if options.Cascade {
		wanted = all.WithReaders(named)
	}
	ordered := slices.DeleteFunc(all.InOrder(wanted), func(m *catalog.MQT) bool { return options.Only && !slices.Contains(wanted, m) })
	for _, connected := range ordered.Connected() {
		jobs := make([]deferred.Job, len(connected))
		for i, m := range connected {
			jobs[i] = deferred.Job{MQT: m, Method: deferred.Auto}
			if slices.Contains(named, m) {
				jobs[i].Method, jobs[i].Force = options.Method, options.Force
			}
		}
		done, failure := RefreshTogether(ctx, db, jobs)
		if failure == nil {
			failure = vacuum(ctx, db, jobs, done)
		}
		runs, err = append(runs, done...), errors.Join(err, failure)
		if ctx.Err() != nil {
			break
		}
	}
	return runs, err
}

// refreshBeneath brings the deferred MQTs beneath a new one up to date, so that its first load freezes no stale rows.
// It neither fills one that was left empty nor has one append.
func refreshBeneath(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	all, err := catalog.Load(ctx, db)
	if err != nil {
		return err
	}
	lagging := all.InOrder(catalog.MQTs{m}).Where(func(lower *catalog.MQT) bool {
		return lower.ID != m.ID && lower.Filled && !lower.Inline() && lower.Method != config.MethodAppend
	})
	if _, err := Refresh(ctx, db, all, lagging, RefreshOptions{Method: deferred.Auto, Only: true}); err != nil {
		return fmt.Errorf("%s would freeze stale rows: %s", m.Name, pg.Message(err))
	}
	return nil
}

// RefreshTogether runs jobs that are in order. Those of deferred MQTs share one transaction.
// It leaves the vacuuming of staging tables to its caller.
func RefreshTogether(ctx context.Context, db *pg.DB, jobs []deferred.Job) (runs []catalog.Run, err error) {
	var together []deferred.Job
	for _, job := range jobs {
		if err := prepare(ctx, db, job); err != nil {
			return runs, err
		}
		if !job.MQT.Inline() || job.MQT.Broken {
			together = append(together, job)
			continue
		}
		// Its writers keep it in step with the others' snapshot, and must not wait for their refresh.
		run, err := refreshInline(ctx, db, job)
		if err != nil {
			return runs, err
		}
		runs = append(runs, run)
	}
	if len(together) > 0 {
		done, err := deferred.Refresh(ctx, db, together...)
		if failure := (*deferred.Failure)(nil); errors.As(err, &failure) && failure.MQT.InsertsOnly {
			if changed, _ := followRenames(ctx, db, failure.MQT); changed { // If not, the first failure says most.
				done, err = deferred.Refresh(ctx, db, together...)
			}
		}
		if err != nil {
			return runs, err
		}
		runs = append(runs, done...)
	}
	for _, job := range jobs {
		if err := followUp(ctx, db, job, runOf(job, runs)); err != nil {
			return runs, err
		}
	}
	return runs, nil
}

func runOf(job deferred.Job, runs []catalog.Run) catalog.Run {
	return runs[slices.IndexFunc(runs, func(run catalog.Run) bool { return run.Name == job.MQT.Name })]
}

// vacuum clears up after large merges.
func vacuum(ctx context.Context, db *pg.DB, jobs []deferred.Job, runs []catalog.Run) error {
	for _, job := range jobs {
		if *runOf(job, runs).Changes < vacuumAfter {
			continue
		}
		if err := chore(ctx, db, "vacuum the staging tables of "+job.MQT.Name, func(ctx context.Context) error { return staging.ClearUp(ctx, db, job.MQT.ID) }); err != nil {
			return err
		}
	}
	return nil
}

// prepare mends what it can of an MQT's code and triggers. The refresh is right without that, only slower.
func prepare(ctx context.Context, db *pg.DB, job deferred.Job) error {
	m := job.MQT
	var err error
	switch {
	case m.Broken:
		if err = rebind(ctx, db, m); m.Broken {
			return nil // The refresh says why.
		}
	case m.HasOldCode:
		return nil
	case !m.HasPlan() && m.Method == config.MethodAuto:
		err = reconsider(ctx, db, m)
	case m.NeedsReplan != "" && job.Method != deferred.Incremental:
		err = replan(ctx, db, m)
	case m.InsertsOnly && m.Filled && m.Inline():
		// A deferred one is renewed when its refresh fails, but these fail in their writers' statements.
		_, err = followRenames(ctx, db, m)
	}
	if err := mention(ctx, db, "plan "+m.Name+" anew", err); err != nil {
		return err
	}
	if m.InsertsOnly && m.Filled && job.Force && job.Method != deferred.Complete {
		if err := deferred.DropFaulty(ctx, db, m); err != nil {
			return err
		}
	}
	return chore(ctx, db, "mend the triggers of "+m.Name, func(ctx context.Context) error { return install.EnsureTriggers(ctx, db, m) })
}

// followUp makes a new plan if a recomputation found that the old one no longer fits, and indexes a new one.
func followUp(ctx context.Context, db *pg.DB, job deferred.Job, run catalog.Run) (err error) {
	m := job.MQT
	if run.Reason != nil && m.HasPlan() && m.NeedsReplan == "" && !m.HasOldCode {
		if m.NeedsReplan, err = catalog.NeedsReplan(ctx, db, m.ID); err != nil {
			return err
		}
		if m.NeedsReplan != "" {
			// What an inserts-only MQT was forced to lose, it cannot lose again.
			again := recomputation(m)
			again.Force = again.Force && job.Force
			_, err := RefreshTogether(ctx, db, []deferred.Job{again})
			return err
		}
	}
	return install.Index(ctx, db, m)
}

func refreshInline(ctx context.Context, db *pg.DB, job deferred.Job) (catalog.Run, error) {
	if job.Method != deferred.Incremental && !job.MQT.HasOldCode {
		if suspended, err := immediate.Suspend(ctx, db, job.MQT); err != nil {
			return catalog.Run{}, err
		} else if suspended {
			return catchUp(ctx, db, job)
		}
	}
	runs, err := deferred.Refresh(ctx, db, job)
	if err != nil {
		return catalog.Run{}, err
	}
	return runs[0], nil
}

// catchUp refreshes and indexes an MQT while its writers only stage, and then hands an inline one over to them.
// It returns the first refresh, which does the bulk of the work.
func catchUp(ctx context.Context, db *pg.DB, job deferred.Job) (catalog.Run, error) {
	first, err := deferred.Refresh(ctx, db, immediate.BesideWriters(job))
	if err != nil {
		return catalog.Run{}, err
	}
	if err := install.Index(ctx, db, job.MQT); err != nil || !job.MQT.Inline() {
		return first[0], err
	}
	return first[0], immediate.CatchUp(ctx, db, job.MQT)
}
