// Package migrations installs and upgrades mqtd's schemas: mqtd for users, mqtd_internal for itself.
package migrations

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
)

//go:embed *.sql
var files embed.FS

const (
	versions      = "mqtd_internal.migrations"
	createSchemas = "CREATE SCHEMA IF NOT EXISTS mqtd; CREATE SCHEMA IF NOT EXISTS mqtd_internal"
)

// installLock is the advisory lock that installers take turns on: "mqtd" in ASCII.
const installLock = 0x6d717464

// Latest is the version of the schema that this binary works with.
func Latest() int64 {
	names, _ := fs.Glob(files, "*.sql") // The pattern is valid.
	return int64(len(names))
}

// Version returns the version of the installed schema, or 0.
func Version(ctx context.Context, pool *pgxpool.Pool) (int64, error) {
	var installed bool
	err := pool.QueryRow(ctx, "SELECT pg_catalog.to_regclass($1) IS NOT NULL", versions).Scan(&installed)
	if err != nil || !installed {
		return 0, err
	}
	var version int64
	if err := pool.QueryRow(ctx, "SELECT coalesce(pg_catalog.max(version_id), -1) FROM "+versions).Scan(&version); err != nil {
		return 0, err
	}
	if version < 0 {
		return 0, errors.New("mqtd's schemas are here without their rows, as after restoring pg_dump --schema-only; " +
			"run DROP SCHEMA mqtd, mqtd_internal CASCADE, drop the tables that mqtd kept, and create or apply them again")
	}
	if version > Latest() {
		return version, fmt.Errorf("the schema mqtd has version %d, and this mqtd knows only up to %d; use a newer mqtd", version, Latest())
	}
	return version, nil
}

// Up brings the schema to the latest version.
func Up(ctx context.Context, pool *pgxpool.Pool) error {
	if version, err := Version(ctx, pool); err != nil || version == Latest() {
		return err
	}
	// The lock belongs to a transaction, since a pooler may hand a session to someone else.
	return pgx.BeginFunc(ctx, pool, func(turn pgx.Tx) (err error) {
		if _, err := turn.Exec(ctx, "SELECT pg_catalog.pg_advisory_xact_lock($1)", installLock); err != nil {
			return err
		}
		if _, err := pool.Exec(ctx, createSchemas); err != nil {
			return fmt.Errorf("create mqtd's schemas, which needs the CREATE privilege on the database: %w", err)
		}
		db := stdlib.OpenDBFromPool(pool)
		defer func() { err = errors.Join(err, db.Close()) }()
		provider, err := goose.NewProvider(goose.DialectPostgres, db, files, goose.WithTableName(versions))
		if err != nil {
			return err
		}
		if _, err := provider.Up(ctx); err != nil {
			return fmt.Errorf("install the schema mqtd: %w", err)
		}
		return nil
	})
}

// Borrow installs the schemas within a transaction that will be rolled back.
func Borrow(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, createSchemas); err != nil {
		return err
	}
	return fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		script, err := files.ReadFile(name)
		if err == nil {
			_, err = tx.Exec(ctx, string(script))
		}
		return err
	})
}
