package pg

import (
	"context"
	"slices"
	"strings"
)

// holder is a transaction that has a lock.
type holder struct{ Name, Transaction string }

// holders returns the other transactions that hold a lock on a subject's relations, writers before readers and
// oldest first. The application's short transactions come and go, and are left out where their age is
// known. With no subject, only a migration can be in the way.
func (db *DB) holders(ctx context.Context, subject Subject) []holder {
	var relations []uint32
	if subject != nil {
		relations, _ = subject.Relations(ctx, db) // Without them, only a migration is named.
	}
	holders, _ := Rows[holder](ctx, db, `
		SELECT coalesce('pid ' || pid || coalesce(' (' || nullif(concat_ws(', ', nullif(application_name, ''), usename, state), '') || ')', ''),
		                'a prepared transaction'), virtualtransaction
		FROM pg_catalog.pg_locks
		LEFT JOIN pg_catalog.pg_stat_activity USING (pid)
		WHERE granted AND pid IS DISTINCT FROM pg_catalog.pg_backend_pid()
		  AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())
		  AND coalesce(xact_start < pg_catalog.now() - interval '90ms', true)
		  AND coalesce(relation = ANY ($1::oid[]), locktype = 'relation' AND mode = 'AccessExclusiveLock')
		GROUP BY virtualtransaction, pid, application_name, usename, state, xact_start
		ORDER BY pg_catalog.bool_and(mode = 'AccessShareLock'), xact_start
		LIMIT 3`, relations) // Without an answer the wait just goes unexplained.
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
