package lifecycle

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
)

// Drop removes an MQT and all that was installed for it, and returns what it dropped. With cascade,
// the MQTs and views that read it go too. One that holds history goes only by force.
func Drop(ctx context.Context, db *pg.DB, all catalog.MQTs, m *catalog.MQT, cascade, force bool) (catalog.MQTs, error) {
	if readers := all.Readers(m.ID); len(readers) > 0 && !cascade {
		return nil, fmt.Errorf("cannot drop %s: %s reads it; drop that first, or pass --cascade", m.Name, strings.Join(readers.Names(), " and "))
	}
	doomed := all.WithReaders(catalog.MQTs{m})
	if holders := doomed.Where((*catalog.MQT).HoldsHistory); len(holders) > 0 && !force {
		return nil, fmt.Errorf("cannot drop %s: %s holds history that cannot be recomputed; pass --force to lose it", m.Name, strings.Join(holders.Names(), " and "))
	}
	defer releaseWAL(ctx, db)
	err := db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error {
		for _, m := range doomed {
			if err := remove(ctx, tx, m.ID, cascade); err != nil {
				return err
			}
		}
		return nil
	})
	if pg.Code(err) == pgerrcode.DependentObjectsStillExist {
		return nil, fmt.Errorf("%w (pass --cascade for that)", err)
	}
	return doomed, err
}

// remove drops an MQT within a transaction.
func remove(ctx context.Context, tx pgx.Tx, id catalog.ID, cascade bool) error {
	behaviour := " RESTRICT"
	if cascade {
		behaviour = " CASCADE"
	}
	if err := catalog.LockStates(ctx, tx, id); err != nil {
		return err
	}
	named, _, err := catalog.LockDefinition(ctx, tx, id)
	if err != nil {
		return err
	}
	if err := catalog.Untie(ctx, tx, id); err != nil {
		return err
	}
	// A view depends on the hidden objects, and those depend on a table.
	if named.IsView {
		if err := pg.Run(ctx, tx, "DROP VIEW "+named.Relation+behaviour); err != nil {
			return err
		}
	}
	if err := install.Dismantle(ctx, tx, id); err != nil {
		return err
	}
	if !named.IsView && named.Relation != "" {
		// The stored table of an unfinished view is gone by now.
		if err := pg.Propagate(ctx, tx, "DROP TABLE IF EXISTS "+named.Relation+behaviour); err != nil {
			return err
		}
	}
	return catalog.Forget(ctx, tx, id)
}

// discard removes an MQT that is unfinished, or whose relation is gone.
func discard(ctx context.Context, db *pg.DB, id catalog.ID) error {
	return db.Do(ctx, pg.Transaction{Concerns: id}, func(tx pgx.Tx) error {
		// A creator that lost its connection while it committed may have finished after all.
		named, published, err := catalog.LockDefinition(ctx, tx, id)
		if err != nil || published && named.Relation != "" {
			return err
		}
		return remove(ctx, tx, id, true)
	})
}
