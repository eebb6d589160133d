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
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/staging"
)

// gap is an MQT that has missed changes, and promises current rows or may need triggers in place of the WAL. Other MQTs wait for their next refresh.
type gap struct {
	ID    catalog.ID
	Cause string
	// Facts digests the catalogs, to tell a new gap from one that no refresh can close, such as a
	// trigger that is still disabled.
	Facts string
}

const findGaps = `
	SELECT id, coalesce(gap, 'it has changes to catch up with'), md5(facts::text)
	FROM (
	  SELECT id FROM mqtd_internal.mqts JOIN mqtd_internal.states ON mqt = id
	  WHERE (refresh <> 'deferred' OR realtime OR capture = 'logical') AND published AND NOT paused AND unplanned = '' AND last_success IS NOT NULL
	    AND to_regclass('mqtd_internal.m' || id || '_anchor') IS NOT NULL
	  OFFSET 0
	) AS watched
	CROSS JOIN mqtd_internal.inspect(id)
	WHERE gap IS NOT NULL OR truncated
	   OR facts <> before AND mqtd_internal.hierarchy_changed(id)
	   OR id IN (SELECT mqt FROM mqtd_internal.modes WHERE mode <> 'merge')
	ORDER BY id`

// repairer refreshes the MQTs that have a gap. It has slots of its own, so that slow scheduled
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
	var gaps []gap
	err := r.db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) (err error) {
		gaps, err = pg.Rows[gap](ctx, tx, findGaps)
		return err
	})
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.repairs, func(id catalog.ID, last *repair) bool {
		return !last.running && !slices.ContainsFunc(gaps, func(g gap) bool { return g.ID == id && g.Facts == last.facts })
	})
	for _, g := range gaps {
		if r.repairs[g.ID] == nil {
			r.repairs[g.ID] = &repair{facts: g.Facts}
		}
	}
	r.start(ctx, gaps)
	return nil
}

// start begins the repairs that are ready, as far as slots are free. It needs the lock.
func (r *repairer) start(ctx context.Context, gaps []gap) {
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

func (r *repairer) mend(ctx context.Context, g gap) {
	all, err := catalog.Load(ctx, r.db)
	if m := all.ByID(g.ID); m != nil {
		r.log.Info("repairing a gap", "table", m.Name, "cause", g.Cause)
		err = r.refresh(ctx, deferred.Job{MQT: m, Method: deferred.Auto})
	}
	if err != nil && ctx.Err() == nil {
		r.log.Error("could not repair a gap", "error", pg.Message(err))
	}
}

// equip gives new partitions the triggers that they do not inherit, without waiting for a refresh.
func (d *daemon) equip(ctx context.Context) error {
	const patience = time.Second
	var ids []catalog.ID
	err := d.db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) (err error) {
		ids, err = pg.Column[catalog.ID](ctx, tx, `
			SELECT DISTINCT mqt
			FROM mqtd_internal.sources
			JOIN mqtd_internal.mqts ON id = mqt AND published
			CROSS JOIN mqtd_internal.members(sources)
			JOIN pg_class ON oid = member AND relkind <> 'f'
			WHERE sources.capture = 'rows' AND to_regclass('mqtd_internal.m' || id || '_anchor') IS NOT NULL AND NOT EXISTS (
			  SELECT FROM pg_trigger WHERE tgrelid = member AND tgname = (mqtd_internal.trigger_prefix(mqt, number) || 'truncate')::name OFFSET 0)`)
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
		if failure := staging.EnsureTriggers(limited, d.db, m); failure != nil && limited.Err() == nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", m.Name, failure))
		}
		cancel()
	}
	return err
}
