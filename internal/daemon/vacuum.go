package daemon

import (
	"context"
	"fmt"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/staging"
)

// vacuum frees the room that drained rows and writers' marks took. A refresh reads its staging tables
// whole, and autovacuum comes by once a minute at best. The server's own counts cover every
// refresh, whoever ran it. Shrinking a file needs a lock that is hard to get under steady writes,
// so small ones keep their size. A pack counts as one row, but never comes without its loose ones.
func (d *daemon) vacuum(ctx context.Context) error {
	const smallBytes = 400_000
	tables, err := catalog.BusyTables(ctx, d.db, staging.LooseRows)
	if err != nil {
		return err
	}
	for _, table := range tables {
		statement := fmt.Sprintf("VACUUM (SKIP_LOCKED, TRUNCATE %t) %s", table.Bytes > smallBytes, table.Name)
		// Its MQT may have been dropped since.
		if _, err := d.db.Exec(ctx, statement); err != nil && pg.Code(err) != pgerrcode.UndefinedTable {
			return err
		}
	}
	return nil
}
