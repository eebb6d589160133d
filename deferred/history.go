package deferred

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// DropFaulty discards the staged rows on which an inserts-only MQT's query raises an error. No
// later write to the source can take them back, so they would stop every refresh.
func DropFaulty(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	var faults []string
	err := db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Concerns: m.ID}, func(tx pgx.Tx) (err error) {
		if err := LockForWriting(ctx, tx, m); err != nil {
			return err
		}
		faults, err = pg.Column[string](ctx, tx, "SELECT mqtd_internal.drop_faulty($1)", int(m.ID))
		return err
	})
	for i := 0; i < len(faults) && err == nil; i++ {
		db.Notice(fmt.Sprintf("%s leaves out the row %s", m.Name, faults[i]))
	}
	return err
}

// LockForWriting takes a refresh's locks and the query's settings, and lets the transaction past the MQT's guard.
func LockForWriting(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	if _, err := tx.Exec(ctx, "SELECT mqtd_internal.lock_for_refresh($1), mqtd_internal.set_note('writing', $1, 'yes')", int(m.ID)); err != nil {
		return err
	}
	return pg.Run(ctx, tx, m.Settings.Statements())
}

// Write lets some work past an MQT's guard, under the query's settings. The caller holds the MQT's state.
func Write(ctx context.Context, tx pgx.Tx, m *catalog.MQT, work func() error) error {
	var before string
	if err := tx.QueryRow(ctx, "SELECT mqtd_internal.exchange_settings($2)::text FROM mqtd_internal.set_note('writing', $1, 'yes')",
		int(m.ID), m.Settings.JSON()).Scan(&before); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "SELECT mqtd_internal.exchange_settings($2), mqtd_internal.set_note('writing', $1, '')", int(m.ID), before)
	return err
}

// Reload recomputes the groups of an inserts-only MQT that meet a condition on its keys, from the rows that its source has.
// The transaction must be REPEATABLE READ, and have merged the pending changes.
func Reload(ctx context.Context, tx pgx.Tx, m *catalog.MQT, condition string) (run catalog.Run, err error) {
	plan, err := catalog.Describe(ctx, tx, m.ID)
	if err != nil {
		return run, err
	}
	if len(plan.Reload.Keys) == 0 {
		return run, errors.New("--where picks groups by their keys, and " + m.Name + " shows none; --complete --force recomputes all of it")
	}
	var parameters, keys string
	if err := tx.QueryRow(ctx, `
		SELECT string_agg(quote_ident(attname) || ' ' || format_type(atttypid, NULL), ', ' ORDER BY attnum), string_agg(quote_ident(attname), ', ' ORDER BY attnum)
		FROM pg_attribute WHERE attrelid = $1::regclass AND attnum - 1 = ANY ($2)`, m.Relation, plan.Reload.Keys).Scan(&parameters, &keys); err != nil {
		return run, err
	}
	if err := LockForWriting(ctx, tx, m); err != nil {
		return run, err
	}
	// The server inlines the function, so an index on the source can serve the condition.
	if err := pg.RunOne(ctx, tx, "CREATE FUNCTION "+plan.Reload.Test+"("+parameters+") RETURNS boolean LANGUAGE sql STABLE RETURN ("+condition+")"); err != nil {
		return run, fmt.Errorf("--where takes a condition on %s: %w", keys, err)
	}
	reason := "the groups where " + strings.TrimSpace(condition) + " were reloaded"
	run = catalog.Run{Name: m.Name, StartedAt: time.Now(), Method: "mixed", Reason: &reason, Changes: new(int64)}
	if err := tx.QueryRow(ctx, "WITH "+plan.Reload.With+" SELECT "+plan.Reload.Counts).Scan(&run.Updated, &run.Deleted, &run.Inserted); err != nil {
		return run, err
	}
	run.FinishedAt = time.Now()
	if err := pg.Run(ctx, tx, "DROP FUNCTION "+plan.Reload.Test, "SELECT mqtd_internal.check_snapshot("+m.ID.String()+")"); err != nil {
		return run, err
	}
	return run, catalog.RecordRun(ctx, tx, m.ID, run)
}
