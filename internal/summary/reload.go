package summary

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// Reload recomputes the groups of an inserts-only MQT that meet a condition on its keys, from the
// rows that its source has now. It merges the pending changes first, under the same snapshot.
func Reload(ctx context.Context, db *pg.DB, m *catalog.MQT, condition string) (run deferred.Run, err error) {
	switch {
	case !m.InsertsOnly:
		return run, fmt.Errorf("--where is for an --inserts-only table, and %s is none; --complete recomputes it", m.Name)
	case m.OverInlet:
		return run, fmt.Errorf("%s reads an inlet, which keeps no rows to reload it from", m.Name)
	}
	if condition, err = planner.CleanQuery(condition); err != nil {
		return run, fmt.Errorf("--where: %w", err)
	}
	err = db.Do(ctx, pg.Transaction{Isolation: pgx.RepeatableRead, Concerns: m.ID}, func(tx pgx.Tx) error {
		if m.Inline() {
			if err := pg.Run(ctx, tx, "LOCK "+m.ID.Object("anchor")+" IN ACCESS SHARE MODE", "LOCK "+m.ID.Object("guard")+" IN EXCLUSIVE MODE"); err != nil {
				return err
			}
		}
		if _, err := tx.Exec(ctx, "SELECT mqtd_internal.take_turn($1, false), mqtd_internal.refresh($1, 'auto', quiet => true)", int(m.ID)); err != nil {
			return err
		}
		run, err = reload(ctx, tx, m, condition)
		return err
	})
	return run, err
}

func reload(ctx context.Context, tx pgx.Tx, m *catalog.MQT, condition string) (run deferred.Run, err error) {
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
	if err := pg.Run(ctx, tx, m.Settings.Statements(), "SET LOCAL mqtd.writing = "+m.ID.String()); err != nil {
		return run, err
	}
	// The server inlines the function, so an index on the source can serve the condition.
	if err := pg.RunOne(ctx, tx, "CREATE FUNCTION "+plan.Reload.Test+"("+parameters+") RETURNS boolean LANGUAGE sql STABLE RETURN ("+condition+")"); err != nil {
		return run, fmt.Errorf("--where takes a condition on %s: %w", keys, err)
	}
	reason := "the groups where " + strings.TrimSpace(condition) + " were reloaded"
	run = deferred.Run{Name: m.Name, StartedAt: time.Now(), Method: "mixed", Reason: &reason, Changes: new(int64)}
	if err := tx.QueryRow(ctx, "WITH "+plan.Reload.With+" SELECT "+plan.Reload.Counts).Scan(&run.Updated, &run.Deleted, &run.Inserted); err != nil {
		return run, err
	}
	run.FinishedAt = time.Now()
	if err := pg.Run(ctx, tx, "DROP FUNCTION "+plan.Reload.Test); err != nil {
		return run, err
	}
	_, err = tx.Exec(ctx, `
		SELECT mqtd_internal.record(ROW(NULL, $1::int, now(), clock_timestamp(), $2::text, $3::text, 0, $4::bigint, $5::bigint, $6::bigint, NULL)),
		       mqtd_internal.check_snapshot($1)`, int(m.ID), run.Method, *run.Reason, *run.Updated, *run.Deleted, *run.Inserted)
	if err == nil && m.Inline() {
		_, err = tx.Exec(ctx, "SELECT mqtd_internal.set_mode($1, 'merge')", int(m.ID))
	}
	return run, err
}
