package daemon

import (
	"context"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/catalog"
)

// vacuum frees the room that drained rows took. A refresh reads its staging tables whole, and
// autovacuum comes by once a minute at best. The server's own counts cover every refresh, whoever
// ran it. Shrinking a file needs a lock that is hard to get under steady writes, so small ones keep their size.
func (d *daemon) vacuum(ctx context.Context) error {
	statements, err := catalog.Column[string](ctx, d.db, `
		SELECT pg_catalog.format('VACUUM (SKIP_LOCKED, TRUNCATE %s) %s', (pg_catalog.pg_relation_size(staged) > 400000)::text, staged)
		FROM mqtd_internal.sources
		CROSS JOIN pg_catalog.to_regclass('mqtd_internal.m' || mqt || '_s' || number || '_staged') AS staged
		WHERE pg_catalog.pg_stat_get_dead_tuples(staged) >= 1000`)
	if err != nil {
		return err
	}
	for _, statement := range statements {
		// Its MQT may have been dropped since.
		if _, err := d.db.Exec(ctx, statement); err != nil && catalog.Code(err) != pgerrcode.UndefinedTable {
			return err
		}
	}
	return nil
}
