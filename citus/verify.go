package citus

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
)

// SeePending readies a REPEATABLE READ transaction that will be rolled back to compare an MQT with its query, and tells whether that reads a Citus table.
// It merges what waits on the shards. Citus then reads each shard through the connection that wrote it, and so under the same snapshot.
func SeePending(ctx context.Context, tx pgx.Tx, m *catalog.MQT, plan catalog.Description) (readsCitus bool, err error) {
	if plan.OnShards && m.Filled {
		if _, err := tx.Exec(ctx, "SELECT mqtd_internal.run_job(mqt, 'merge') FROM mqtd_internal.lock_for_refresh($1)", int(m.ID)); err != nil {
			return false, err
		}
	}
	err = tx.QueryRow(ctx, "SELECT mqtd_internal.send_settings(mqtd_internal.settings_for_workers($1)) <> '{}'", int(m.ID)).Scan(&readsCitus)
	return readsCitus, err
}

// RowsOf is an item of FROM with the rows of a view, around which any statement is one that Citus can run.
func RowsOf(view string) string { return "mqtd_internal.rows_of(NULL::" + view + ")" }
