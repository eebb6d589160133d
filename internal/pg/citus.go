package pg

import (
	"context"
	"slices"
	"strings"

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

// workersVacuum tells whether this is a coordinator on one of whose workers autovacuum is at work.
func (db *DB) workersVacuum(ctx context.Context) bool {
	return db.holds(ctx, "pg_catalog.to_regclass('pg_catalog.pg_dist_shard') IS NOT NULL") &&
		db.holds(ctx, "EXISTS (SELECT FROM pg_catalog.run_command_on_workers($1) WHERE result = 't')", "SELECT EXISTS ("+autovacuumLocks+")")
}

// keptOutOnWorkers returns the tables on whose shards autovacuum keeps mqtd waiting. A shard's name ends in
// its id, and the application_name of a session on a worker in the ten digits of the process that it works for.
func (db *DB) keptOutOnWorkers(ctx context.Context) []uint32 {
	tables, _ := Column[uint32](ctx, db, `
		SELECT DISTINCT logicalrelid::oid
		FROM pg_catalog.run_command_on_workers($1), pg_catalog.regexp_matches(result, '_(\d+)"? for citus_internal gpid=\d+(\d{10})', 'g') AS wait
		JOIN pg_catalog.pg_dist_shard ON shardid::text = wait[1]
		WHERE success AND wait[2]::bigint IN (SELECT pid FROM pg_catalog.pg_stat_activity WHERE `+isOurs+`)`,
		"SELECT pg_catalog.string_agg(relation::regclass || ' for ' || application_name, ', ')"+keptOut)
	return tables
}

// displaceOnWorkers is displaceAutovacuum for the shards of some tables. LOCK does not reach those, so it resets an option that
// no table has, which takes the same lock. That also takes a snapshot, which only READ COMMITTED work can do with.
func (db *DB) displaceOnWorkers(ctx context.Context, t Transaction, tables []uint32) string {
	if len(tables) == 0 || t.Isolation != "" && t.Isolation != pgx.ReadCommitted {
		return ""
	}
	calls, _ := Column[string](ctx, db, `
		SELECT pg_catalog.format('SET LOCAL lock_timeout = %s; CALL mqtd_internal.propagate(%L);', `+outlastingAutovacuum+`,
		  'ALTER TABLE ' || (pg_catalog.pg_identify_object(tableoid, oid, 0)).identity || ' RESET (mqtd_no_such_option)')
		FROM pg_catalog.pg_class
		WHERE oid = ANY ($1::oid[]) AND pg_catalog.pg_has_role(coalesce(nullif($2, ''), current_user), relowner, 'USAGE')
		ORDER BY oid`, tables, db.role)
	if len(calls) == 0 {
		return ""
	}
	return OneConnectionPerWorker + ";" + strings.Join(calls, "")
}
