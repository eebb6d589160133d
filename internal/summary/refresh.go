package summary

import (
	"context"
	"errors"
	"slices"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/immediate"
	"github.com/mqtd/mqtd/internal/catalog"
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
func Refresh(ctx context.Context, db *pg.DB, all, named catalog.MQTs, options RefreshOptions) (runs []deferred.Run, err error) {
	wanted := named
	if options.Cascade {
		wanted = all.WithReaders(named)
	}
	ordered := slices.DeleteFunc(all.InOrder(wanted), func(m *catalog.MQT) bool { return options.Only && !slices.Contains(wanted, m) })
	for _, connected := range components(ordered) {
		jobs := make([]deferred.Job, len(connected))
		for i, m := range connected {
			if jobs[i] = (deferred.Job{MQT: m, Method: deferred.Auto}); slices.Contains(named, m) {
				jobs[i].Method, jobs[i].Force = options.Method, options.Force
			}
		}
		done, failure := RefreshTogether(ctx, db, jobs)
		if failure == nil {
			failure = vacuum(ctx, db, jobs, done)
		}
		if runs, err = append(runs, done...), errors.Join(err, failure); ctx.Err() != nil {
			break
		}
	}
	return runs, err
}

// components splits ordered MQTs into groups that have none in common, and keeps their order.
func components(ordered catalog.MQTs) []catalog.MQTs {
	group := map[catalog.ID]catalog.ID{}
	var root func(catalog.ID) catalog.ID
	root = func(id catalog.ID) catalog.ID {
		if parent, joined := group[id]; joined && parent != id {
			return root(parent)
		}
		return id
	}
	for _, m := range ordered {
		for _, read := range m.Reads {
			group[root(read)] = root(m.ID)
		}
	}
	var groups []catalog.MQTs
	position := map[catalog.ID]int{}
	for _, m := range ordered {
		i, known := position[root(m.ID)]
		if !known {
			i, groups = len(groups), append(groups, nil)
			position[root(m.ID)] = i
		}
		groups[i] = append(groups[i], m)
	}
	return groups
}

// RefreshTogether runs jobs that are in order. Those of deferred MQTs share one transaction.
// It leaves the vacuuming of staging tables to its caller.
func RefreshTogether(ctx context.Context, db *pg.DB, jobs []deferred.Job) (runs []deferred.Run, err error) {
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
			if renewed, _ := renew(ctx, db, failure.MQT); renewed { // If not, the first failure says most.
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

func runOf(job deferred.Job, runs []deferred.Run) deferred.Run {
	return runs[slices.IndexFunc(runs, func(run deferred.Run) bool { return run.Name == job.MQT.Name })]
}

// vacuum clears up after large merges.
func vacuum(ctx context.Context, db *pg.DB, jobs []deferred.Job, runs []deferred.Run) error {
	for _, job := range jobs {
		if *runOf(job, runs).Changes < vacuumAfter {
			continue
		}
		if err := chore(ctx, db, job.MQT, func(ctx context.Context) error { return staging.Vacuum(ctx, db, job.MQT.ID) }); err != nil {
			return err
		}
	}
	return nil
}

// prepare mends what it can of an MQT's capture. The refresh is right without that, only slower.
func prepare(ctx context.Context, db *pg.DB, job deferred.Job) error {
	if m := job.MQT; m.Broken || m.FullRefreshReason != "" {
		return nil
	}
	if job.MQT.InsertsOnly && job.MQT.Filled {
		if err := mendHistory(ctx, db, job); err != nil {
			return err
		}
	}
	return chore(ctx, db, job.MQT, func(ctx context.Context) error {
		if job.MQT.NeedsReplan != "" && job.Method != deferred.Incremental {
			return replanIfOutdated(ctx, db, job.MQT)
		}
		return staging.EnsureTriggers(ctx, db, job.MQT)
	})
}

// replanIfOutdated reads the catalog again first: a new plan needs present names, and another
// process may have made it already.
func replanIfOutdated(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	all, err := catalog.Load(ctx, db)
	if err != nil || all.ByID(m.ID) == nil {
		return err
	}
	name := m.Name // Its runs are found by this.
	*m = *all.ByID(m.ID)
	if m.Name = name; m.NeedsReplan == "" {
		return nil
	}
	return replan(ctx, db, all, m)
}

// chore does work that can wait, and reports a failure without returning it.
func chore(ctx context.Context, db *pg.DB, m *catalog.MQT, work func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, choreTime)
	defer cancel()
	if err := work(limited); err != nil && limited.Err() == nil {
		db.Notice("could not mend the capture for " + m.Name + ": " + pg.Message(err))
	}
	return context.Cause(ctx)
}

// followUp makes a new plan if a recomputation found the old one outdated, and indexes a new one.
func followUp(ctx context.Context, db *pg.DB, job deferred.Job, run deferred.Run) error {
	m := job.MQT
	if run.Reason != nil && m.FullRefreshReason == "" && m.NeedsReplan == "" {
		if err := db.QueryRow(ctx, "SELECT coalesce(outdated, '') FROM mqtd_internal.states WHERE mqt = $1", int(m.ID)).Scan(&m.NeedsReplan); err != nil {
			return err
		}
		if job.Method, job.Claim = deferred.Auto, nil; m.NeedsReplan != "" {
			_, err := RefreshTogether(ctx, db, []deferred.Job{job})
			return err
		}
	}
	return index(ctx, db, m)
}

func refreshInline(ctx context.Context, db *pg.DB, job deferred.Job) (deferred.Run, error) {
	if job.Method != deferred.Incremental {
		if suspended, err := immediate.Suspend(ctx, db, job.MQT); err != nil {
			return deferred.Run{}, err
		} else if suspended {
			return catchUp(ctx, db, job)
		}
	}
	runs, err := deferred.Refresh(ctx, db, job)
	if err != nil {
		return deferred.Run{}, err
	}
	return runs[0], nil
}

// catchUp refreshes an MQT while its writers only stage. If they are to maintain it, it stops them
// just for the last few changes. It returns the first refresh, which does the bulk of the work.
func catchUp(ctx context.Context, db *pg.DB, job deferred.Job) (deferred.Run, error) {
	job.CatchingUp = true
	first, err := deferred.Refresh(ctx, db, job)
	if err != nil {
		return deferred.Run{}, err
	}
	if err := index(ctx, db, job.MQT); err != nil || !job.MQT.Inline() {
		return first[0], err
	}
	// Each round has only the changes made during the one before.
	const rounds, few = 10, 200
	job.Method, job.Quiet, job.Claim = deferred.Auto, true, nil
	for range rounds {
		runs, err := deferred.Refresh(ctx, db, job)
		if err != nil {
			return first[0], err
		} else if *runs[0].Changes < few {
			break
		}
	}
	job.CatchingUp = false
	_, err = deferred.Refresh(ctx, db, job)
	return first[0], err
}
