package summary

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/staging"
)

// replan replaces an MQT's plan with one for its query view as it is now. The table keeps its
// rows, and its next refresh recomputes it.
func replan(ctx context.Context, db *catalog.DB, all catalog.MQTs, m *catalog.MQT) error {
	db.Step("planning " + m.Name + " anew")
	err := db.Do(ctx, catalog.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SELECT mqtd_internal.take_turn($1, false)", int(m.ID)); err != nil {
			return err
		}
		return reinstall(ctx, tx, all, m)
	})
	if err != nil {
		return err
	}
	return staging.Equip(ctx, db, m)
}

// reinstall plans before it drops the old triggers, since from then on writers wait.
func reinstall(ctx context.Context, tx pgx.Tx, all catalog.MQTs, m *catalog.MQT) error {
	// The table's columns may have been renamed, and the plan takes their names from the view.
	renames, err := catalog.Column[string](ctx, tx, `
		SELECT format('ALTER VIEW %s RENAME %I TO %I', query.attrelid::regclass, old, new)
		FROM pg_attribute AS query
		JOIN pg_attribute AS stored ON stored.attrelid = $2::regclass AND stored.attnum = query.attnum AND stored.attname <> query.attname
		CROSS JOIN LATERAL (VALUES (1, query.attname::text, 'mqtd_' || query.attnum), (2, 'mqtd_' || query.attnum, stored.attname)) AS _ (pass, old, new)
		WHERE query.attrelid = $1::regclass ORDER BY pass`, m.ID.Object("query"), m.Stored)
	if err != nil {
		return err
	}
	if err := catalog.Run(ctx, tx, renames...); err != nil {
		return err
	}
	p, err := plan(ctx, tx, m)
	if err != nil {
		return err
	}
	opening := "CREATE OR REPLACE VIEW " + m.Relation
	if m.Realtime {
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
	view, err := realtimeView(ctx, tx, m, opening)
	if err != nil {
		return err
	}
	return catalog.Run(ctx, tx, view)
}
