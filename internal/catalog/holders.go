package catalog

import (
	"context"
	"slices"
	"strings"
)

// holder is a transaction that has a lock.
type holder struct{ Name, Transaction string }

// holders returns the other transactions that hold a lock on an MQT's tables, writers before readers and
// oldest first. The application's short transactions come and go, and are left out where their age is
// known. Before there is an MQT, only a migration can be in the way.
func (db *DB) holders(ctx context.Context, id ID) []holder {
	holders, _ := Rows[holder](ctx, db, `
		SELECT coalesce('pid ' || pid || coalesce(' (' || nullif(concat_ws(', ', nullif(application_name, ''), usename, state), '') || ')', ''),
		                'a prepared transaction'), virtualtransaction
		FROM pg_catalog.pg_locks
		LEFT JOIN pg_catalog.pg_stat_activity USING (pid)
		WHERE granted AND pid IS DISTINCT FROM pg_catalog.pg_backend_pid()
		  AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())
		  AND coalesce(xact_start < pg_catalog.now() - interval '90ms', true)
		  AND ($2::int = 0 AND locktype = 'relation' AND mode = 'AccessExclusiveLock' OR relation IN (
		    SELECT relation FROM mqtd_internal.relations_of(pg_catalog.to_regclass($1))
		    UNION SELECT member FROM mqtd_internal.sources, mqtd_internal.members(sources) WHERE mqt = $2
		    UNION SELECT pg_catalog.unnest(ARRAY[relation, stored]) FROM mqtd_internal.mqts WHERE id = $2
		    UNION SELECT oid FROM pg_catalog.pg_class WHERE relnamespace = 'mqtd_internal'::regnamespace AND pg_catalog.starts_with(relname, $3)))
		GROUP BY virtualtransaction, pid, application_name, usename, state, xact_start
		ORDER BY pg_catalog.bool_and(mode = 'AccessShareLock'), xact_start
		LIMIT 3`, id.Object("anchor"), int(id), id.Prefix()+"_") // Without an answer the wait just goes unexplained.
	return holders
}

func describe(holders []holder) string {
	names := make([]string, len(holders))
	for i, h := range holders {
		names[i] = h.Name
	}
	return strings.Join(names, ", ")
}

func anyStayed(before, now []holder) bool {
	return slices.ContainsFunc(now, func(h holder) bool {
		return slices.ContainsFunc(before, func(earlier holder) bool { return earlier.Transaction == h.Transaction })
	})
}
