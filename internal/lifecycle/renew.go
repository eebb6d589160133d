package lifecycle

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
)

// renew gives an MQT today's code for its query view. If that needs a view in front of its table, it gets one, and the MQTs above it follow.
func renew(ctx context.Context, tx pgx.Tx, m *catalog.MQT, renewal install.Renewal) (renewed install.Renewed, err error) {
	if m.IsBare {
		// It has missed nothing, so its new plan starts from a marker and not from a gap.
		if err := catalog.StartWatching(ctx, tx, m.ID, ""); err != nil {
			return renewed, err
		}
	}
	needsView, err := install.NeedsView(ctx, tx, m)
	if err != nil {
		return renewed, err
	}
	var above []catalog.ID
	if needsView && !m.IsView() {
		if above, err = putBehindView(ctx, tx, m); err != nil {
			return renewed, err
		}
	}
	all, err := catalog.Load(ctx, tx)
	if err != nil {
		return renewed, err
	}
	if m.Settings, err = m.Settings.Completed(ctx, tx); err != nil {
		return renewed, err
	}
	if renewed, err = install.Renew(ctx, tx, all, m, renewal); err != nil {
		return renewed, err
	}
	m.IsBare = false
	if err := catalog.TieQuery(ctx, tx, m.ID); err != nil {
		return renewed, err
	}
	if err := catalog.SetDefaultComment(ctx, tx, m.Relation, true); err != nil {
		return renewed, err
	}
	for _, reader := range all.Sorted(all.WithIDs(above)) {
		if _, err := renew(ctx, tx, reader, install.Renewal{}); err != nil {
			return renewed, fmt.Errorf("%s, which reads it: %w", reader.Name, err)
		}
	}
	return renewed, nil
}

// renewAlone runs work that renews an MQT in a transaction of its own. It reads the MQT again first: a new plan
// needs present names, and another process may have made it already.
func renewAlone(ctx context.Context, db *pg.DB, m *catalog.MQT, patience time.Duration, work func(pgx.Tx, *catalog.MQT) error) error {
	var now *catalog.MQT
	err := db.Do(ctx, pg.Transaction{Concerns: m.ID, Patience: patience}, func(tx pgx.Tx) error {
		all, err := catalog.Load(ctx, tx)
		if now = all.ByID(m.ID); err != nil || now == nil || now.Broken {
			return err
		}
		return work(tx, now)
	})
	if err == nil && now != nil {
		now.Name = m.Name // Its runs are found by this.
		*m = *now
	}
	return err
}

// replan renews an MQT whose plan no longer fits its query. It keeps its rows, and its next refresh recomputes it.
func replan(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	db.Step("planning " + m.Name + " anew")
	return renewAlone(ctx, db, m, chorePatience, func(tx pgx.Tx, m *catalog.MQT) (err error) {
		if m.NeedsReplan != "" {
			_, err = renew(ctx, tx, m, install.Renewal{})
		}
		return err
	})
}

// followRenames gives an inserts-only MQT new code if the names in its query have changed, as when a
// function or an enum label was renamed. Other MQTs find that out when they are recomputed.
func followRenames(ctx context.Context, db *pg.DB, m *catalog.MQT) (changed bool, err error) {
	err = renewAlone(ctx, db, m, chorePatience, func(tx pgx.Tx, m *catalog.MQT) error {
		renewed, err := renew(ctx, tx, m, install.Renewal{})
		changed = renewed.Changed
		return err
	})
	return changed && err == nil, err
}

// reconsider plans an MQT that is always recomputed again, if a view or a function that may have been the cause has changed.
func reconsider(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	return renewAlone(ctx, db, m, chorePatience, func(tx pgx.Tx, m *catalog.MQT) error {
		if other, err := catalog.UsesOtherDefinitions(ctx, tx, m.ID); err != nil || !other || m.HasPlan() {
			return err
		}
		if err := catalog.StartWatching(ctx, tx, m.ID, ""); err != nil {
			return err
		}
		_, err := renew(ctx, tx, m, install.Renewal{})
		return err
	})
}

// rebind binds a broken MQT to what has the names in its query now, and plans it.
func rebind(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	err := db.Do(ctx, pg.Transaction{Concerns: m.ID, Patience: chorePatience}, func(tx pgx.Tx) error { return catalog.Rebind(ctx, tx, m.ID) })
	if err != nil {
		return err
	}
	m.Broken, m.IsBare, m.HasOldCode = false, true, true
	return renewAlone(ctx, db, m, chorePatience, func(tx pgx.Tx, m *catalog.MQT) (err error) {
		if m.IsBare {
			_, err = renew(ctx, tx, m, install.Renewal{})
		}
		return err
	})
}
