package pg

import (
	"context"
	"slices"
	"time"

	"github.com/mqtd/mqtd/internal/sqltext"
)

// Autovacuum gives way only to a lock request that has waited for deadlock_timeout, and a request that
// stalls writers must not wait that long. So a transaction that autovacuum has kept out starts its next
// attempt by waiting for autovacuum's own lock mode, which stalls no writer and keeps it from coming back.

// autovacuumLocks are those that its workers hold here. They have no user, which any role may see.
const autovacuumLocks = `
	SELECT database, relation
	FROM pg_catalog.pg_locks JOIN pg_catalog.pg_stat_activity USING (pid)
	WHERE granted AND locktype = 'relation' AND mode = 'ShareUpdateExclusiveLock' AND usesysid IS NULL AND datname = pg_catalog.current_database()`

// watchForAutovacuum notes the tables on which autovacuum keeps mqtd waiting, until the function
// that it returns is called. A lock timeout does not name its table, so the wait must be seen as it happens.
// A query that fails here only means that mqtd waits for autovacuum to finish.
func (db *DB) watchForAutovacuum(ctx context.Context) (stop func() (tables []uint32)) {
	if running, _ := Column[bool](ctx, db, "SELECT EXISTS ("+autovacuumLocks+")"); !slices.Contains(running, true) {
		return func() []uint32 { return nil }
	}
	stopped, found := make(chan struct{}), make(chan []uint32)
	go func() {
		var tables []uint32
		defer func() { found <- tables }()
		for len(tables) == 0 {
			select {
			case <-stopped:
				return
			case <-time.After(40 * time.Millisecond):
			}
			tables, _ = Column[uint32](ctx, db, `
				SELECT relation
				FROM pg_catalog.pg_locks JOIN pg_catalog.pg_stat_activity USING (pid)
				WHERE NOT granted AND usename = session_user AND application_name = pg_catalog.current_setting('application_name')
				  AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock') AND (database, relation) IN (`+autovacuumLocks+`)`)
		}
	}()
	return func() []uint32 {
		close(stopped)
		return <-found
	}
}

// displaceAutovacuum returns the statements that take its place on those of the tables that mqtd may lock.
func (db *DB) displaceAutovacuum(ctx context.Context, tables []uint32) string {
	if len(tables) == 0 {
		return ""
	}
	type lock struct{ Tables, Timeout string }
	locks, _ := Rows[lock](ctx, db, `
		SELECT pg_catalog.string_agg('ONLY ' || (pg_catalog.pg_identify_object(tableoid, oid, 0)).identity, ', ' ORDER BY oid),
		       (SELECT setting::bigint + 1000 FROM pg_catalog.pg_settings WHERE name = 'deadlock_timeout')::text
		FROM pg_catalog.pg_class
		WHERE oid = ANY ($1::oid[]) AND relkind IN ('r', 'p')
		  AND pg_catalog.has_table_privilege(coalesce(nullif($2, ''), current_user), oid, 'UPDATE, DELETE, TRUNCATE')
		HAVING pg_catalog.count(*) > 0`, tables, db.role)
	if len(locks) == 0 {
		return ""
	}
	return sqltext.Fill("SET LOCAL lock_timeout = {timeout}; LOCK {tables} IN SHARE UPDATE EXCLUSIVE MODE;",
		sqltext.Holes{"timeout": locks[0].Timeout, "tables": locks[0].Tables})
}
