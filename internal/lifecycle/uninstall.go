package lifecycle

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
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/staging/wal"
)

// Uninstall leaves each MQT as a plain table, drops mqtd's schemas, and returns the tables.
// It takes one MQT at a time, from the top down, so that what remains works if it is interrupted.
// Pending rows that no source may have any more are merged first. Force leaves them out, and drops the rows that feeds have kept.
func Uninstall(ctx context.Context, db *pg.DB, force bool) (kept catalog.MQTs, err error) {
	ctx, unlock, err := catalog.HoldApplyLock(ctx, db)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if installed, err := install.Open(ctx, db); err != nil || !installed {
		return nil, err
	}
	all, err := catalog.Load(ctx, db)
	if err != nil {
		return nil, err
	}
	if err := checkUninstall(ctx, db, all); err != nil {
		return nil, err
	}
	// Gaps are closed, and the bulk of the pending changes is merged before any reader has to wait.
	current := all.Where(func(m *catalog.MQT) bool { return mergesLast(m, force) || m.Inline() && !m.Broken })
	if _, err := Refresh(ctx, db, all, current, RefreshOptions{Method: deferred.Auto, Only: true}); err != nil {
		return nil, err
	}
	if err := feed.Uninstall(ctx, db, force); err != nil {
		return nil, err
	}
	for _, m := range slices.Backward(all.InOrder(all)) {
		db.Step("releasing " + m.Name)
		name, err := db.ParseName(ctx, m.Relation)
		if err == nil {
			err = db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error { return release(ctx, tx, m, name, force) })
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
		if !m.IsView() {
			continue
		}
		name, err := db.ParseName(ctx, m.Relation)
		if err != nil {
			return err
		}
		if err := db.Do(ctx, pg.Transaction{Concerns: m.ID, Rollback: true}, func(tx pgx.Tx) error {
			return replaceViewByTable(ctx, tx, m, name)
		}); err != nil {
			return err
		}
	}
	return nil
}

// refuseOutsiders names the objects of the user's that would go with mqtd's schemas.
func refuseOutsiders(ctx context.Context, tx pgx.Tx) error {
	outsiders, err := catalog.Outsiders(ctx, tx)
	if err == nil && len(outsiders) > 0 {
		err = fmt.Errorf("dropping mqtd's schemas would also drop %s; change or drop that first", strings.Join(outsiders, ", and "))
	}
	return err
}

// mergesLast tells whether an MQT's pending changes must be in it when it is released: its readers have seen them, or they are history.
func mergesLast(m *catalog.MQT, force bool) bool {
	return !m.Broken && (m.IsView() || m.InsertsOnly && !force)
}

// release turns an MQT into a plain table.
func release(ctx context.Context, tx pgx.Tx, m *catalog.MQT, name pg.Name, force bool) error {
	if err := catalog.LockStates(ctx, tx, m.ID); err != nil {
		return err
	}
	// Writers hold a source while they wait for the table, and readers of a real-time one do the reverse.
	if err := catalog.LockSources(ctx, tx, m.ID); err != nil {
		return err
	}
	if mergesLast(m, force) {
		if _, err := (deferred.Job{MQT: m, Method: deferred.Auto}).Run(ctx, tx, false); err != nil {
			return err
		}
	}
	if m.IsView() {
		if err := replaceViewByTable(ctx, tx, m, name); err != nil {
			return err
		}
	}
	if err := catalog.SetDefaultComment(ctx, tx, m.Relation, false); err != nil {
		return err
	}
	if err := install.DropGuard(ctx, tx, m.Relation); err != nil {
		return err
	}
	if err := install.Dismantle(ctx, tx, m.ID); err != nil {
		return err
	}
	return catalog.Forget(ctx, tx, m.ID)
}

func dropSchemas(ctx context.Context, tx pgx.Tx) error {
	if late, err := catalog.LockAll(ctx, tx); err != nil {
		return err
	} else if len(late) > 0 {
		return fmt.Errorf("another command has made %s meanwhile; run mqtd uninstall again", strings.Join(late, " and "))
	}
	if err := refuseOutsiders(ctx, tx); err != nil {
		return err
	}
	return pg.Run(ctx, tx, "DROP SCHEMA IF EXISTS mqtd, mqtd_internal CASCADE")
}
