package catalog

import (
	"context"

	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/migrations"
)

// Install creates or upgrades mqtd's schemas.
func Install(ctx context.Context, db *pg.DB) error { return migrations.Up(ctx, db.Pool) }

// Installed tells whether mqtd's schemas are there, and upgrades them if they are.
func Installed(ctx context.Context, db *pg.DB) (bool, error) {
	version, err := migrations.Version(ctx, db.Pool)
	if err != nil || version == 0 {
		return false, err
	}
	if version < migrations.Latest() {
		err = Install(ctx, db)
	}
	return err == nil, err
}
