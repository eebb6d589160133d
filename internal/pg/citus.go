package pg

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Citus repeats DDL on its workers, where mqtd's own objects have no use and lack what they depend on. So every
// transaction starts with that turned off. Other servers take these settings and ignore them.
const (
	keepLocal = "SET LOCAL citus.enable_ddl_propagation = off"
	// OneConnectionPerWorker must come before any query of a transaction that goes on to Propagate.
	OneConnectionPerWorker = "SET LOCAL citus.multi_shard_modify_mode = sequential"
)

// Propagate runs DDL on what may be a Citus table, or an object of the user's that Citus has copied to its workers.
func Propagate(ctx context.Context, tx pgx.Tx, statements ...string) error {
	if len(statements) == 0 {
		return nil
	}
	return Run(ctx, tx, Propagated(statements...)...)
}

// Propagated is what Propagate runs.
func Propagated(statements ...string) []string {
	return slices.Concat([]string{"SELECT mqtd_internal.propagate_ddl(true)"}, statements, []string{keepLocal})
}
