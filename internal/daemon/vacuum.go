package daemon

import (
	"context"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/staging"
)

// vacuum frees the room that drained rows and writers' marks took. A refresh reads its staging tables
// whole, and autovacuum comes by once a minute at best. The server's own counts cover every
// refresh, whoever ran it. Shrinking a file needs a lock that is hard to get under steady writes,
// so small ones keep their size. A pack counts as one row, but never comes without its loose ones.
func (d *daemon) vacuum(ctx context.Context) error {
	statements, err := pg.Column[string](ctx, d.db, `
		SELECT pg_catalog.format('VACUUM (SKIP_LOCKED, TRUNCATE %s) %s', (pg_catalog.pg_table_size(relation) > 400000)::text, relation)
		FROM (
		  SELECT 'm' || mqt || '_s' || number || '_staged' FROM mqtd_internal.sources
		  UNION ALL SELECT 'm' || mqt || '_guard' FROM mqtd_internal.modes
		  UNION ALL SELECT 'armed'
		) AS busy (name)
		CROSS JOIN pg_catalog.to_regclass('mqtd_internal.' || name) AS relation
		WHERE pg_catalog.pg_stat_get_dead_tuples(relation) >= $1`, staging.LooseRows)
	if err != nil {
		return err
	}
	for _, statement := range statements {
		// Its MQT may have been dropped since.
		if _, err := d.db.Exec(ctx, statement); err != nil && pg.Code(err) != pgerrcode.UndefinedTable {
			return err
		}
	}
	return nil
}
