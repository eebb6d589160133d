package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
)

// holdReaders stops the refreshes, the writers and the readers of the MQTs above a relation that is being swapped, and returns those MQTs.
func holdReaders(ctx context.Context, tx pgx.Tx, s swap, force bool) ([]catalog.ID, error) {
	ids, err := catalog.ReaderIDs(ctx, tx, s.old.Relation)
	if err != nil || len(ids) == 0 {
		return ids, err
	}
	all, err := catalog.Load(ctx, tx)
	if err != nil {
		return nil, err
	}
	above := all.WithIDs(ids)
	for _, m := range above {
		if !m.Published || m.Relation == "" {
			return nil, fmt.Errorf("%s reads %s, and is being created or dropped; try again when that is done", m.Name, s.old.Relation)
		} else if m.InsertsOnly && !force {
			return nil, fmt.Errorf("%s reads %s, and would be recomputed and lose its history; pass --force to allow that", m.Name, s.old.Relation)
		}
	}
	if err := catalog.LockStates(ctx, tx, ids...); err != nil {
		return nil, err
	}
	// A writer holds its source while it waits for an MQT, so the sources come first.
	written := all.InOrder(above).Where(func(m *catalog.MQT) bool { return m.Inline() || slices.Contains(above, m) })
	if err := catalog.LockSources(ctx, tx, written.IDs()...); err != nil {
		return nil, err
	}
	for _, m := range slices.Backward(above) {
		if err := lockAlone(ctx, tx, m.Relation); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// replanReaders gives each reader a plan over the new relation, within the swap. A deferred or real-time
// one then has a gap, across which it stays right until mendReaders closes it.
func replanReaders(ctx context.Context, tx pgx.Tx, ids []catalog.ID, rehearsal bool) error {
	if len(ids) == 0 {
		return nil
	}
	all, err := catalog.Load(ctx, tx)
	if err != nil {
		return err
	}
	above := all.Sorted(all.WithIDs(ids)).Where(func(m *catalog.MQT) bool { return !m.Broken })
	for _, m := range above {
		if _, err := renew(ctx, tx, m, install.Renewal{Invalidates: "a table that it reads was replaced"}); err != nil {
			return fmt.Errorf("cannot keep %s; change or drop it first: %w", m.Name, err)
		}
	}
	for _, m := range above {
		if m.Inline() && m.Filled && !rehearsal {
			if err := recomputeWithin(ctx, tx, m); err != nil {
				return fmt.Errorf("cannot keep %s; change or drop it first: %w", m.Name, err)
			}
		}
	}
	return nil
}

// recomputeWithin brings an inline MQT in step before the transaction ends, since no reader may see it lag.
func recomputeWithin(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	if _, err := recomputation(m).Run(ctx, tx, false); err != nil {
		return err
	}
	return install.BuildIndexes(ctx, tx, m)
}

// recomputation closes an MQT's gap. For an inserts-only one, the user must have allowed that.
func recomputation(m *catalog.MQT) deferred.Job {
	if m.InsertsOnly {
		return deferred.Job{MQT: m, Method: deferred.Complete, Force: true}
	}
	return deferred.Job{MQT: m, Method: deferred.Auto}
}

// mendReaders recomputes the MQTs that replanReaders has left with a gap.
func mendReaders(ctx context.Context, db *pg.DB, ids []catalog.ID) error {
	if len(ids) == 0 {
		return nil
	}
	all, err := catalog.Load(ctx, db)
	for _, m := range all.Sorted(all.WithIDs(ids)) {
		if !m.Broken && !m.Inline() && m.Filled && m.HasPlan() && (!m.Paused || m.Realtime || m.InsertsOnly) {
			_, failure := RefreshTogether(ctx, db, []deferred.Job{recomputation(m)})
			err = errors.Join(err, failure)
		}
	}
	return err
}
