package install

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

func createIndexes(plan catalog.Description, m *catalog.MQT) (statements []string) {
	for _, index := range plan.Indexes {
		statements = append(statements, index.Create(m.Stored))
	}
	return statements
}

// Index builds the plan's indexes, if they are not there yet.
func Index(ctx context.Context, db *pg.DB, m *catalog.MQT) error { return IndexWithin(ctx, db, m, 0) }

// IndexWithin is Index, but tries for locks only so long, unless that is zero.
func IndexWithin(ctx context.Context, db *pg.DB, m *catalog.MQT, patience time.Duration) error {
	if m.Indexed {
		return nil
	}
	db.Step("indexing " + m.Name)
	err := db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Concerns: m.ID, Patience: patience}, func(tx pgx.Tx) error { return BuildIndexes(ctx, tx, m) })
	m.Indexed = err == nil
	return err
}

// BuildIndexes is Index within a transaction.
func BuildIndexes(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	plans, err := catalog.MarkIndexed(ctx, tx, m.ID)
	if err != nil || len(plans) == 0 {
		return err
	}
	tables := append(plans[0].Stores, m.Stored)
	// Statistics that call a table tiny would make for plans that scan it, long after it has grown.
	analyses, err := pg.Column[string](ctx, tx, "SELECT 'ANALYZE ' || name FROM unnest($1::regclass[]) AS name WHERE pg_relation_size(name) > 32768", tables)
	if err != nil {
		return err
	}
	if err := pg.Propagate(ctx, tx, append(createIndexes(plans[0], m), analyses...)...); err != nil {
		return err
	}
	// The first load had no stored rows to compare with and no indexes to keep up, as later ones will.
	const millisecondsPerRow = 0.004
	return catalog.AddToRecomputeTime(ctx, tx, m.ID, tables, millisecondsPerRow)
}

// dropIndexes drops those of an MQT's plans, except some, and returns how many are left.
func dropIndexes(ctx context.Context, tx pgx.Tx, id catalog.ID, kept []planner.Index) (left int, err error) {
	built, err := catalog.PlanIndexes(ctx, tx, id)
	for _, name := range slices.Sorted(maps.Keys(built)) {
		if slices.ContainsFunc(kept, func(index planner.Index) bool { return index.Name == name }) {
			left++
		} else if err == nil {
			err = pg.Propagate(ctx, tx, "DROP INDEX "+built[name])
		}
	}
	return left, err
}
