// Package report tells how MQTs stand and how they are maintained. It changes nothing.
package report

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/staging/wal"
)

// SeePending starts a REPEATABLE READ transaction so that it sees all of an MQT's pending changes.
func SeePending(ctx context.Context, db *pg.DB, tx pgx.Tx, m *catalog.MQT) error {
	if _, err := tx.Exec(ctx, "LOCK "+m.ID.Anchor()+" IN ACCESS SHARE MODE"); err != nil || m.Capture != config.CaptureLogical {
		return err
	}
	if err := wal.Lock(ctx, tx); err != nil {
		return err
	}
	return wal.Stage(ctx, db, tx)
}
