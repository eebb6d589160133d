package summary

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/feed"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/staging/wal"
)

//go:embed outsiders.sql
var outsidersSQL string

// Uninstall leaves each MQT as a plain table, drops mqtd's schemas, and returns the tables.
// It takes one MQT at a time, from the top down, so that what remains works if it is interrupted.
func Uninstall(ctx context.Context, db *pg.DB) (kept catalog.MQTs, err error) {
	ctx, unlock, err := takeApplyLock(ctx, db)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if installed, err := catalog.Installed(ctx, db); err != nil || !installed {
		return nil, err
	}
	all, err := catalog.Load(ctx, db)
	if err != nil {
		return nil, err
	}
	if err := checkUninstall(ctx, db, all); err != nil {
		return nil, err
	}
	if err := feed.Uninstall(ctx, db); err != nil {
		return nil, err
	}
	// Gaps are closed, and the bulk of the pending changes is merged before any reader has to wait.
	current := slices.DeleteFunc(slices.Clone(all), func(m *catalog.MQT) bool { return !m.Realtime && !m.Inline() || m.Broken })
	if _, err := Refresh(ctx, db, all, current, RefreshOptions{Method: deferred.Auto, Only: true}); err != nil {
		return nil, err
	}
	for _, m := range slices.Backward(all.InOrder(all)) {
		db.Step("releasing " + m.Name)
		name, err := db.ParseName(ctx, m.Relation)
		if err == nil {
			err = db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error { return release(ctx, tx, m, name) })
		}
		if err != nil {
			return kept, fmt.Errorf("release %s: %w", m.Name, err)
		}
		kept = append(kept, m)
	}
	if err := wal.Release(ctx, db); err != nil {
		return kept, err
	}
	return kept, db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error { return dropSchemas(ctx, tx) })
}

func checkUninstall(ctx context.Context, db *pg.DB, all catalog.MQTs) error {
	if err := db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error { return refuseOutsiders(ctx, tx) }); err != nil {
		return err
	}
	for _, m := range all {
		if !m.Published || m.Relation == "" {
			return fmt.Errorf("%s is being created or dropped; try again when that is done", m.Name)
		}
		if !m.Realtime {
			continue
		}
		name, err := db.ParseName(ctx, m.Relation)
		if err != nil {
			return err
		}
		if err := db.Do(ctx, pg.Transaction{Concerns: m.ID, Rollback: true}, func(tx pgx.Tx) error {
			return unveil(ctx, tx, m, name)
		}); err != nil {
			return err
		}
	}
	return nil
}

// refuseOutsiders names the objects of the user's that would go with mqtd's schemas.
func refuseOutsiders(ctx context.Context, tx pgx.Tx) error {
	outsiders, err := pg.Column[string](ctx, tx, outsidersSQL)
	if err == nil && len(outsiders) > 0 {
		err = fmt.Errorf("dropping mqtd's schemas would also drop %s; change or drop that first", strings.Join(outsiders, ", and "))
	}
	return err
}

// release turns an MQT into a plain table.
func release(ctx context.Context, tx pgx.Tx, m *catalog.MQT, name pg.Name) error {
	if _, err := tx.Exec(ctx, "SELECT FROM mqtd_internal.states WHERE mqt = $1 FOR UPDATE", int(m.ID)); err != nil {
		return err
	}
	// Writers hold a source while they wait for the table, and readers of a real-time one do the reverse.
	locks, err := pg.Column[string](ctx, tx, `
		SELECT format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', oid::regclass) FROM pg_class
		WHERE oid IN (SELECT relation FROM mqtd_internal.sources WHERE mqt = $1) ORDER BY oid`, int(m.ID))
	if err != nil {
		return err
	}
	if err := pg.Run(ctx, tx, locks...); err != nil {
		return err
	}
	if m.Realtime {
		if !m.Broken {
			if _, err := tx.Exec(ctx, "SELECT mqtd_internal.refresh($1, 'auto')", int(m.ID)); err != nil {
				return err
			}
		}
		if err := unveil(ctx, tx, m, name); err != nil {
			return err
		}
	}
	if _, err := tx.Exec(ctx, "DROP TRIGGER IF EXISTS mqtd_refuse_writes ON "+m.Relation); err != nil {
		return err
	}
	if err := dismantle(ctx, tx, m.ID); err != nil {
		return err
	}
	return forget(ctx, tx, m.ID)
}

// unveil puts a real-time MQT's stored table in the place of its view.
func unveil(ctx context.Context, tx pgx.Tx, m *catalog.MQT, name pg.Name) error {
	// Whatever refers to the stored table goes on doing so, and needs no move.
	s := swap{old: place{m.Relation, m.Relation}, name: name, table: m.Stored, aside: "mqtd_" + m.ID.Prefix() + "_old"}
	if err := s.lock(ctx, tx); err != nil {
		return err
	}
	if err := copyColumnNames(ctx, tx, m.Relation, m.Stored); err != nil {
		return err
	}
	err := s.run(ctx, tx, func() error {
		return pg.Run(ctx, tx,
			"ALTER TABLE "+m.Stored+" SET SCHEMA "+sqltext.Ident(name.Schema),
			"ALTER TABLE "+sqltext.Ident(name.Schema, m.ID.Prefix()+"_stored")+" RENAME TO "+sqltext.Ident(name.Relation))
	})
	if err != nil {
		return err
	}
	// Only the hidden views of MQTs can still depend on it.
	return pg.Run(ctx, tx, "DROP VIEW "+s.setAside()+" CASCADE")
}

func dropSchemas(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, "LOCK mqtd_internal.mqts"); err != nil {
		return err
	}
	if late, err := pg.Column[string](ctx, tx, "SELECT name FROM mqtd_internal.mqts"); err != nil {
		return err
	} else if len(late) > 0 {
		return fmt.Errorf("another command has made %s meanwhile; run mqtd uninstall again", strings.Join(late, " and "))
	}
	if err := refuseOutsiders(ctx, tx); err != nil {
		return err
	}
	return pg.Run(ctx, tx, "DROP SCHEMA IF EXISTS mqtd, mqtd_internal CASCADE")
}
