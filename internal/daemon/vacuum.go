package daemon

import (
	"context"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/staging"
)

// vacuum trims the logs, and frees the room that merged changes and writers' locks took. The server's own counts cover every refresh, whoever ran it.
func (d *daemon) vacuum(ctx context.Context) error {
	logs, err := catalog.FilledLogs(ctx, d.db, 0)
	if err != nil {
		return err
	}
	if err := staging.Trim(ctx, d.db, logs); err != nil {
		return err
	}
	tables, err := catalog.BusyTables(ctx, d.db, staging.DeadRows)
	if err != nil {
		return err
	}
	return staging.Vacuum(ctx, d.db, tables)
}
