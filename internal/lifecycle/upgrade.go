package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/feed"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
)

// Open readies a database for a command, and returns its MQTs. It upgrades what it can without waiting long, and clears away what an interrupted command left.
func Open(ctx context.Context, db *pg.DB) (catalog.MQTs, error) {
	if installed, err := install.Open(ctx, db); err != nil || !installed {
		return nil, err
	}
	if err := Tidy(ctx, db); err != nil {
		return nil, err
	}
	if err := TryUpgrade(ctx, db); err != nil {
		return nil, err
	}
	return catalog.Load(ctx, db)
}

// TryUpgrade is Upgrade, but leaves for later what a lock or another upgrade keeps it from, and says so.
func TryUpgrade(ctx context.Context, db *pg.DB) error {
	if err := indexAbandoned(ctx, db, chorePatience); err != nil {
		return err
	}
	unfinished, err := catalog.HasOldCode(ctx, db)
	if err == nil && !unfinished {
		unfinished, err = install.NeedsCleanUp(ctx, db)
	}
	if err != nil || !unfinished {
		return err
	}
	if may, err := catalog.MayUpgrade(ctx, db); err != nil || !may {
		return err
	}
	if _, err := upgrade(ctx, db, chorePatience); err != nil && ctx.Err() == nil {
		db.Notice(pg.Message(err) + "\nWhat was not upgraded goes on with its old code. Later commands try again, and mqtd install waits for locks.")
	}
	return context.Cause(ctx)
}

// Upgrade brings every MQT and feed to today's code, each in a short transaction of its own, and returns their names.
// One that fails keeps its old code, and stops no others.
func Upgrade(ctx context.Context, db *pg.DB) ([]string, error) {
	if err := indexAbandoned(ctx, db, 0); err != nil {
		return nil, err
	}
	return upgrade(ctx, db, 0)
}

// indexAbandoned builds the indexes of plans whose command was interrupted before it could. A command that is
// still at work has them yet to build too, so an MQT that is being refreshed or indexed is passed over.
func indexAbandoned(ctx context.Context, db *pg.DB, patience time.Duration) error {
	ids, err := catalog.Unindexed(ctx, db)
	if err != nil || len(ids) == 0 {
		return err
	}
	all, err := catalog.Load(ctx, db)
	if err != nil {
		return err
	}
	for _, m := range all.WithIDs(ids) {
		db.Step("indexing " + m.Name)
		err := db.Do(ctx, pg.Transaction{Concerns: m.ID, Patience: patience}, func(tx pgx.Tx) error {
			if idle, err := catalog.LockIfIdle(ctx, tx, m.ID); err != nil || !idle {
				return err
			}
			return install.BuildIndexes(ctx, tx, m)
		})
		if err := mention(ctx, db, "index "+m.Name, err); err != nil {
			return err
		}
	}
	return nil
}

func upgrade(ctx context.Context, db *pg.DB, patience time.Duration) (upgraded []string, err error) {
	ctx, release, err := catalog.HoldUpgradeLock(ctx, db)
	if err != nil {
		return nil, err
	}
	defer release()
	all, err := catalog.Load(ctx, db)
	if err != nil {
		return nil, err
	}
	var failures []error
	note := func(name string, err error) {
		if err == nil {
			upgraded = append(upgraded, name)
			return
		}
		failures = append(failures, fmt.Errorf("upgrade %s: %w", name, err))
		// The next ones may well meet the same lock, and a command must not wait for each in turn.
		if patience > 0 && pg.Code(err) == pgerrcode.LockNotAvailable {
			patience = time.Nanosecond
		}
	}
	for _, m := range all.InOrder(all) {
		if m.HasOldCode && m.Published && m.Relation != "" && !m.Broken {
			db.Step("upgrading " + m.Name)
			note(m.Name, upgradeMQT(ctx, db, m, patience))
		}
	}
	feeds, err := catalog.Feeds(ctx, db)
	for _, f := range feeds {
		if f.HasOldCode && f.Published {
			note(f.Name, feed.Upgrade(ctx, db, f.ID, patience))
		}
	}
	if err = errors.Join(append(failures, err)...); err != nil {
		return upgraded, err
	}
	return upgraded, install.CleanUp(ctx, db)
}

// upgradeMQT leaves the MQT as current as its mode promises. An inline one whose state gets a new shape is
// built anew beside the old one, since its writers could neither wait for that nor go on without it.
func upgradeMQT(ctx context.Context, db *pg.DB, m *catalog.MQT, patience time.Duration) error {
	var renewed install.Renewed
	inPlace := func(renewal install.Renewal) error {
		return renewAlone(ctx, db, m, patience, func(tx pgx.Tx, m *catalog.MQT) (err error) {
			if renewed = (install.Renewed{}); !m.HasOldCode {
				return nil
			}
			if renewed, err = renew(ctx, tx, m, renewal); err == nil && renewed.Lags && m.Inline() && m.Filled && !renewal.KeepsState {
				err = recomputeWithin(ctx, tx, m)
			}
			return err
		})
	}
	err := inPlace(install.Renewal{KeepsState: m.Inline()})
	if errors.Is(err, install.ErrNewShape) && !m.InsertsOnly {
		if err = rebuildBeside(ctx, db, m.ID); err == nil || ctx.Err() != nil {
			return err
		}
		// Something on it or above it cannot move to another table, so its writers must wait after all.
		err = inPlace(install.Renewal{})
	}
	switch {
	case err != nil || m.Broken:
		return err
	case renewed.Lags && m.Filled && !m.InsertsOnly && (m.Inline() || m.Realtime):
		_, err = RefreshTogether(ctx, db, []deferred.Job{{MQT: m, Method: deferred.Auto}})
	default:
		// Its next refresh may come from SQL, which builds no index.
		err = install.IndexWithin(ctx, db, m, patience)
	}
	return err
}

func rebuildBeside(ctx context.Context, db *pg.DB, id catalog.ID) error {
	all, err := catalog.Load(ctx, db)
	m := all.ByID(id)
	if err != nil || m == nil {
		return err
	}
	settings, err := m.Settings.Completed(ctx, db)
	if err != nil {
		return err
	}
	b, err := Replacement(ctx, db, m, Definition(all, m), settings, false)
	if err == nil {
		_, err = b.Build(ctx, db)
	}
	return err
}
