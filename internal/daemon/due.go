package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// idle picks the MQTs that have no staged change and no gap.
func (d *daemon) idle(ctx context.Context, ids []catalog.ID) (map[catalog.ID]bool, error) {
	// Each staging table takes a place in the server's lock table until the transaction ends.
	const batchSize = 100
	idle := map[catalog.ID]bool{}
	for batch := range slices.Chunk(ids, batchSize) {
		// One that is locked counts as having work, and must not keep the others waiting.
		err := d.db.Do(ctx, pg.Transaction{LockTimeout: "5ms"}, func(tx pgx.Tx) error {
			found, err := catalog.Idle(ctx, tx, batch)
			for _, id := range found {
				idle[id] = true
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return idle, nil
}

func (e *entry) move(from *time.Time, to time.Time) catalog.Move {
	return catalog.Move{ID: e.ID, From: from, To: to.UTC(), Schedule: e.Schedule}
}
