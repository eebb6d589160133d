package summary

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// replan replaces an MQT's plan with one for its query view as it is now. The table keeps its
// rows, and its next refresh recomputes it.
func replan(ctx context.Context, db *pg.DB, all catalog.MQTs, m *catalog.MQT) error {
	db.Step("planning " + m.Name + " anew")
	err := db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SELECT mqtd_internal.take_turn($1, false)", int(m.ID)); err != nil {
			return err
		}
		return reinstall(ctx, tx, all, m)
	})
	if err != nil {
		return err
	}
	return staging.EnsureTriggers(ctx, db, m)
}

// reinstall plans before it drops the old triggers, since from then on writers wait.
func reinstall(ctx context.Context, tx pgx.Tx, all catalog.MQTs, m *catalog.MQT) error {
	// The table's columns may have been renamed, and the plan takes their names from the view.
	if err := copyColumnNames(ctx, tx, m.Stored, m.ID.Object("query")); err != nil {
		return err
	}
	p, err := plan(ctx, tx, m)
	if err != nil {
		return err
	}
	opening := "CREATE OR REPLACE VIEW " + m.Relation
	var options []string
	if m.Realtime {
		// Replacing a view resets its options.
		if options, err = pg.Column[string](ctx, tx, `
			SELECT format('ALTER VIEW %s SET (%s)', oid::regclass, array_to_string(reloptions, ', '))
			FROM pg_class WHERE oid = $1::regclass AND reloptions IS NOT NULL`, m.Relation); err != nil {
			return err
		}
		columns, err := viewColumns(ctx, tx, m)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, opening+" "+columns+" AS TABLE "+m.Stored); err != nil {
			return err
		}
	}
	if err := dismantle(ctx, tx, m.ID, "query", "stored"); err != nil {
		return err
	}
	if _, err := p.install(ctx, tx, all); err != nil || !m.Realtime {
		return err
	}
	if len(p.plan.Sources) > 0 {
		if err := markForOlderSnapshots(ctx, tx, m.ID); err != nil {
			return err
		}
	}
	view, err := realtimeView(ctx, tx, m, opening)
	if err != nil {
		return err
	}
	return pg.Run(ctx, tx, append([]string{view}, options...)...)
}

// markForOlderSnapshots stages a TRUNCATE marker that every snapshot sees, as it is frozen. A
// real-time read under an older one would otherwise take the new staging tables to mean that nothing is pending.
func markForOlderSnapshots(ctx context.Context, tx pgx.Tx, id catalog.ID) error {
	return pg.Copy(ctx, tx, strings.NewReader("0\n"), "COPY "+staging.Table(id, 1)+" ("+planner.Weight+") FROM STDIN (FREEZE)")
}

// copyColumnNames renames by position, in two passes since names may have been swapped.
func copyColumnNames(ctx context.Context, tx pgx.Tx, from, to string) error {
	renames, err := pg.Column[string](ctx, tx, `
		SELECT format('ALTER TABLE %s RENAME %I TO %I', target.attrelid::regclass, old, new)
		FROM pg_attribute AS target
		JOIN pg_attribute AS model ON model.attrelid = $1::regclass AND model.attnum = target.attnum AND model.attname <> target.attname
		CROSS JOIN LATERAL (VALUES (1, target.attname::text, 'mqtd_' || target.attnum), (2, 'mqtd_' || target.attnum, model.attname)) AS _ (pass, old, new)
		WHERE target.attrelid = $2::regclass ORDER BY pass`, from, to)
	if err != nil {
		return err
	}
	return pg.Run(ctx, tx, renames...)
}
