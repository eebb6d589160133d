package catalog

import (
	"context"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/sqltext"
)

// Waiting for a lock queues the application behind mqtd, so mqtd gives up soon and comes back.
// Both timeouts stay below the default deadlock_timeout, or the application would be the victim.
const (
	// Briefly is for locks that conflict with writers or readers.
	Briefly = "100ms"
	// Patiently is for locks that conflict only with DDL and with other refreshes.
	Patiently = "400ms"

	longestPause = 3 * time.Second
)

// Transaction says how to run one.
type Transaction struct {
	// Isolation is READ COMMITTED unless given, and LockTimeout is Briefly.
	Isolation   pgx.TxIsoLevel
	LockTimeout string
	// Rollback undoes the work even if it succeeds.
	Rollback bool
	// Concerns is the MQT, if any, on whose tables to look for whoever holds a lock.
	Concerns ID
}

// Do runs work in a transaction, and again after a lock timeout, a deadlock or a serialization
// failure, until the context ends. No snapshot has been taken when work starts.
func (db *DB) Do(ctx context.Context, t Transaction, work func(pgx.Tx) error) error {
	reported := ""
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, longestPause) {
		err := db.attempt(ctx, t, work)
		switch Code(err) {
		case pgerrcode.LockNotAvailable:
			if holders := db.holders(ctx, t.Concerns); holders != reported && holders != "" {
				reported = holders
				db.Notice("waiting for a lock held by " + holders)
			}
		case pgerrcode.SerializationFailure, pgerrcode.DeadlockDetected:
		default:
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

func (db *DB) attempt(ctx context.Context, t Transaction, work func(pgx.Tx) error) error {
	if t.Isolation == "" {
		t.Isolation = pgx.ReadCommitted
	}
	if t.LockTimeout == "" {
		t.LockTimeout = Briefly
	}
	role := ""
	if db.role != "" {
		role = "SET LOCAL ROLE " + sqltext.Ident(db.role) + ";"
	}
	// Checking the connection ends a long statement soon after mqtd is killed.
	tx, err := db.BeginTx(ctx, pgx.TxOptions{BeginQuery: sqltext.Fill(`
		BEGIN ISOLATION LEVEL {isolation};
		{role}
		SET LOCAL search_path = pg_catalog, pg_temp;
		SET LOCAL standard_conforming_strings = on;
		SET LOCAL row_security = off;
		SET LOCAL jit = off;
		SET LOCAL statement_timeout = 0;
		SET LOCAL idle_in_transaction_session_timeout = 0;
		SET LOCAL client_connection_check_interval = '500ms';
		SET LOCAL lock_timeout = '{timeout}'`,
		sqltext.Holes{"isolation": string(t.Isolation), "role": role, "timeout": t.LockTimeout})})
	if err != nil {
		return err
	}
	defer tx.Rollback(context.WithoutCancel(ctx))
	if err := work(tx); err != nil || t.Rollback {
		return err
	}
	return tx.Commit(ctx)
}

// holders names the other sessions that hold a lock on an MQT's tables, oldest first. The
// application's short transactions come and go, and are left out where their age is known.
func (db *DB) holders(ctx context.Context, id ID) string {
	holders, _ := Column[string](ctx, db, `
		SELECT coalesce('pid ' || pid || coalesce(' (' || nullif(concat_ws(', ', nullif(application_name, ''), usename, state), '') || ')', ''),
		                'a prepared transaction')
		FROM pg_catalog.pg_locks
		LEFT JOIN pg_catalog.pg_stat_activity USING (pid)
		WHERE granted AND pid IS DISTINCT FROM pg_catalog.pg_backend_pid()
		  AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())
		  AND coalesce(xact_start < pg_catalog.now() - interval '90ms', true)
		  AND relation IN (
		    SELECT relation FROM mqtd_internal.relations_of(pg_catalog.to_regclass($1))
		    UNION SELECT member FROM mqtd_internal.sources, mqtd_internal.members(sources) WHERE mqt = $2
		    UNION SELECT pg_catalog.unnest(ARRAY[relation, stored]) FROM mqtd_internal.mqts WHERE id = $2
		    UNION SELECT oid FROM pg_catalog.pg_class WHERE relnamespace = 'mqtd_internal'::regnamespace AND pg_catalog.starts_with(relname, $3))
		GROUP BY pid, application_name, usename, state, xact_start
		ORDER BY xact_start
		LIMIT 3`, id.Object("anchor"), int(id), id.Prefix()+"_") // Without an answer the wait just goes unexplained.
	return strings.Join(holders, ", ")
}
