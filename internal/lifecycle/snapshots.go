package lifecycle

import (
	"context"
	"strings"
	"time"

	"github.com/mqtd/mqtd/internal/pg"
)

const (
	pollInterval = 25 * time.Millisecond
	// quietPolls is how many polls a wait lasts before it is worth a notice.
	quietPolls = 40
)

// outwaitSnapshots returns once every snapshot that exists now is gone. To one from before its
// load, a new table would look empty.
func outwaitSnapshots(ctx context.Context, db *pg.DB) error {
	type holder struct{ Snapshot, Who string }
	var awaited []string
	for poll := 0; ; poll++ {
		// Autovacuum has no user, and reads no table through a query.
		holders, err := pg.Rows[holder](ctx, db, `
			SELECT snapshot, 'pid ' || pid || coalesce(' (' || nullif(application_name, '') || ')', '')
			FROM pg_catalog.pg_stat_activity
			JOIN pg_catalog.pg_locks USING (pid)
			CROSS JOIN pg_catalog.concat_ws(' ', virtualxid, backend_xmin) AS snapshot
			WHERE datname = pg_catalog.current_database() AND pid <> pg_catalog.pg_backend_pid() AND usesysid IS NOT NULL
			  AND backend_xmin IS NOT NULL AND virtualxid = virtualtransaction AND ($1 OR snapshot = ANY ($2::text[]))`, poll == 0, awaited)
		if err != nil || len(holders) == 0 {
			return err
		}
		var who []string
		awaited = nil
		for _, h := range holders {
			awaited, who = append(awaited, h.Snapshot), append(who, h.Who)
		}
		if poll == quietPolls {
			db.Notice("waiting for the older snapshot of " + strings.Join(who, ", "))
		}
		if err := sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
