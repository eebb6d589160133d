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

// keptOut continues a SELECT of the locks that autovacuum stands in the way of, and of the sessions that want them.
const keptOut = `
	FROM pg_catalog.pg_locks JOIN pg_catalog.pg_stat_activity USING (pid)
	WHERE NOT granted AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock') AND (database, relation) IN (` + autovacuumLocks + `)`

// isOurs holds in pg_stat_activity for mqtd's sessions.
const isOurs = "usename = session_user AND application_name = pg_catalog.current_setting('application_name')"

// outlastingAutovacuum is a lock_timeout within which it gives way.
const outlastingAutovacuum = "(SELECT setting::bigint + 1000 FROM pg_catalog.pg_settings WHERE name = 'deadlock_timeout')"

// vacuumed are the tables on which autovacuum has kept an attempt out: here, or on their shards on the workers of a Citus cluster.
type vacuumed struct{ here, onWorkers []uint32 }

// watchForAutovacuum adds the tables on which autovacuum keeps mqtd waiting, until the function
// that it returns is called. A lock timeout does not name its table, so the wait must be seen as it happens.
// A query that fails here only means that mqtd waits for autovacuum to finish.
func (db *DB) watchForAutovacuum(ctx context.Context, tables *vacuumed) (stop func()) {
	here, onWorkers := db.holds(ctx, "EXISTS ("+autovacuumLocks+")"), db.workersVacuum(ctx)
	if !here && !onWorkers {
		return func() {}
	}
	stopped, ended := make(chan struct{}), make(chan vacuumed)
	go func() {
		var found vacuumed
		defer func() { ended <- found }()
		for len(found.here)+len(found.onWorkers) == 0 {
			select {
			case <-stopped:
				return
			case <-time.After(40 * time.Millisecond):
			}
			if here {
				found.here, _ = Column[uint32](ctx, db, "SELECT relation"+keptOut+" AND "+isOurs)
			}
			if onWorkers {
				found.onWorkers = db.keptOutOnWorkers(ctx)
			}
		}
	}()
	return func() {
		close(stopped)
		found := <-ended
		tables.here, tables.onWorkers = append(tables.here, found.here...), append(tables.onWorkers, found.onWorkers...)
	}
}

// holds is false too if the condition cannot be tested.
func (db *DB) holds(ctx context.Context, condition string, arguments ...any) bool {
	answer, _ := Column[bool](ctx, db, "SELECT "+condition, arguments...)
	return slices.Contains(answer, true)
}

// displaceAutovacuum returns the statements that take its place on those of the tables that mqtd may lock.
func (db *DB) displaceAutovacuum(ctx context.Context, tables []uint32) string {
	if len(tables) == 0 {
		return ""
	}
	type lock struct{ Tables, Timeout string }
	locks, _ := Rows[lock](ctx, db, `
		SELECT pg_catalog.string_agg('ONLY ' || (pg_catalog.pg_identify_object(tableoid, oid, 0)).identity, ', ' ORDER BY oid),
		       `+outlastingAutovacuum+`::text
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
