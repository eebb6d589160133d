package lifecycle

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/immediate"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// Reload recomputes the groups of an inserts-only MQT that meet a condition on its keys, from the
// rows that its source has now. It merges the pending changes first, under the same snapshot.
func Reload(ctx context.Context, db *pg.DB, m *catalog.MQT, condition string, force bool) (run catalog.Run, err error) {
	switch {
	case !m.InsertsOnly:
		return run, fmt.Errorf("--where is for an --inserts-only table, and %s is none; --complete recomputes it", m.Name)
	case m.OverInlet:
		return run, fmt.Errorf("%s reads an inlet, which keeps no rows to reload it from", m.Name)
	case m.HasOldCode:
		return run, fmt.Errorf("%s still runs old code; run mqtd install first", m.Name)
	case !force:
		return run, fmt.Errorf("--where replaces the groups of %s with what its source has now, and so loses the history of rows that are gone; pass --force to allow that", m.Name)
	}
	if condition, err = planner.CleanQuery(condition); err != nil {
		return run, fmt.Errorf("--where: %w", err)
	}
	err = db.Do(ctx, pg.Transaction{Isolation: pgx.RepeatableRead, Concerns: m.ID}, func(tx pgx.Tx) error {
		if m.Inline() {
			if err := immediate.StopWriters(ctx, tx, m.ID); err != nil {
				return err
			}
		}
		if _, err := (deferred.Job{MQT: m, Method: deferred.Auto, Quiet: true}).Run(ctx, tx, false); err != nil {
			return err
		}
		if run, err = deferred.Reload(ctx, tx, m, condition); err != nil || !m.Inline() {
			return err
		}
		// A writer with an older snapshot must notice.
		return immediate.SetDuty(ctx, tx, m.ID, catalog.DutyMerge)
	})
	return run, err
}
