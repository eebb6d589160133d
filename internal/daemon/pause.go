package daemon

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// Pause keeps every daemon from refreshing an MQT. It waits a little for a refresh that is under way.
func Pause(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	if err := setPaused(ctx, db, m, true); err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	err := db.Do(limited, pg.Transaction{LockTimeout: "0"}, func(tx pgx.Tx) error {
		return catalog.AwaitRefresh(limited, tx, m.ID)
	})
	if err != nil && limited.Err() != nil {
		db.Notice("the refresh of " + m.Name + " that is under way goes on")
		return ctx.Err()
	}
	return err
}

// Resume undoes Pause. If a refresh fell due meanwhile, it happens once.
func Resume(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	return setPaused(ctx, db, m, false)
}

func setPaused(ctx context.Context, db *pg.DB, m *catalog.MQT, paused bool) error {
	return db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error {
		return catalog.SetPaused(ctx, tx, m.ID, paused)
	})
}
