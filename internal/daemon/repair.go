package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
)

// repairer refreshes the MQTs that have a gap. It has its own share of max_parallel, so that slow scheduled
// refreshes cannot keep it waiting.
type repairer struct {
	*daemon
	mu      sync.Mutex
	active  int64
	repairs map[catalog.ID]*repair
}

type repair struct {
	facts     string
	tries     int
	running   bool
	notBefore time.Time
}

func newRepairer(d *daemon) *repairer {
	return &repairer{daemon: d, repairs: map[catalog.ID]*repair{}}
}

func (r *repairer) pass(ctx context.Context) error {
	var gaps []catalog.Gap
	err := r.db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) (err error) {
		gaps, err = catalog.Gaps(ctx, tx)
		return err
	})
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.repairs, func(id catalog.ID, last *repair) bool {
		return !last.running && !slices.ContainsFunc(gaps, func(g catalog.Gap) bool { return g.ID == id && g.Facts == last.facts })
	})
	for _, g := range gaps {
		if r.repairs[g.ID] == nil {
			r.repairs[g.ID] = &repair{facts: g.Facts}
		}
	}
	r.start(ctx, gaps)
	return nil
}

// start begins the repairs that are ready, as far as max_parallel allows. It needs the lock.
func (r *repairer) start(ctx context.Context, gaps []catalog.Gap) {
	for i, g := range gaps {
		if r.active >= r.maxParallel.Load() || ctx.Err() != nil {
			return
		}
		this := r.repairs[g.ID]
		if this == nil || this.running || time.Now().Before(this.notBefore) {
			continue
		}
		this.running = true
		r.active++
		r.work.Go(func() {
			r.mend(ctx, g)
			r.mu.Lock()
			defer r.mu.Unlock()
			r.active--
			this.tries++
			this.running, this.notBefore = false, time.Now().Add(backoff(this.tries))
			r.start(ctx, gaps[i+1:])
		})
	}
}

func (r *repairer) mend(ctx context.Context, g catalog.Gap) {
	all, err := catalog.Load(ctx, r.db)
	if m := all.ByID(g.ID); m != nil {
		r.log.Info("repairing a gap", "table", m.Name, "cause", g.Cause)
		err = r.refresh(ctx, deferred.Job{MQT: m, Method: deferred.Auto})
	}
	if err != nil && ctx.Err() == nil {
		r.log.Error("could not repair a gap", "error", pg.Message(err))
	}
}

// ensureTriggers gives new partitions the triggers that they do not inherit, without waiting for a refresh.
func (d *daemon) ensureTriggers(ctx context.Context) error {
	const patience = time.Second
	var ids []catalog.ID
	err := d.db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) (err error) {
		ids, err = catalog.WithNewMembers(ctx, tx)
		return err
	})
	if err != nil || len(ids) == 0 {
		return err
	}
	all, err := catalog.Load(ctx, d.db)
	for _, m := range all {
		if !slices.Contains(ids, m.ID) {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, patience)
		if failure := install.EnsureTriggers(limited, d.db, m); failure != nil && limited.Err() == nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", m.Name, failure))
		}
		cancel()
	}
	return err
}
