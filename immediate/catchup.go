package immediate

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// Suspend has an MQT's writers only stage their changes, if a gap means that it must be recomputed.
// They then go on while it catches up. It tells whether the MQT has catching up to do.
func Suspend(ctx context.Context, db *pg.DB, m *catalog.MQT) (suspended bool, err error) {
	err = db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error {
		var lost bool
		err := tx.QueryRow(ctx, `
			SELECT mode = 'stage', gap IS NOT NULL OR truncated
			FROM mqtd_internal.modes, mqtd_internal.inspect(mqt) WHERE mqt = $1`, int(m.ID)).Scan(&suspended, &lost)
		if err != nil || suspended || !lost {
			return err
		}
		suspended = true
		_, err = tx.Exec(ctx, "SELECT mqtd_internal.set_mode($1, 'stage')", int(m.ID))
		return err
	})
	return suspended, err
}
