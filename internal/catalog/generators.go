package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
)

// Generators returns the hashes of the generators that have been installed, the present one last.
func Generators(ctx context.Context, q pg.Querier) ([]string, error) {
	return pg.Column[string](ctx, q, "SELECT hash FROM mqtd_internal.generators ORDER BY installed_at")
}

// SetGenerator records that a generator's routines are the ones installed.
func SetGenerator(ctx context.Context, tx pgx.Tx, hash string) error {
	_, err := tx.Exec(ctx, "INSERT INTO mqtd_internal.generators (hash) VALUES ($1) ON CONFLICT (hash) DO UPDATE SET installed_at = excluded.installed_at", hash)
	return err
}

// SetChecksum records a file of routines, and tells whether it differs from the one that was last applied.
func SetChecksum(ctx context.Context, tx pgx.Tx, file, checksum string) (changed bool, err error) {
	tag, err := tx.Exec(ctx, `
		INSERT INTO mqtd_internal.routines VALUES ($1, $2) ON CONFLICT (file) DO UPDATE SET checksum = $2 WHERE routines.checksum <> $2`, file, checksum)
	return tag.RowsAffected() > 0, err
}

// SharedTables are mqtd's own, as the subject of a transaction that migrates them.
type SharedTables struct{}

// Relations works in every format, and before mqtd is installed.
func (SharedTables) Relations(ctx context.Context, q pg.Querier) ([]uint32, error) {
	return pg.Column[uint32](ctx, q, `
		SELECT oid FROM pg_catalog.pg_class
		WHERE relnamespace IN (pg_catalog.to_regnamespace('mqtd'), pg_catalog.to_regnamespace('mqtd_internal')) AND relname !~ '^[mf]\d+_'`)
}
