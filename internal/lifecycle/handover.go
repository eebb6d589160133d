package lifecycle

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/immediate"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

func columnAliases(count int) string {
	aliases := make([]string, count)
	for i := range aliases {
		aliases[i] = planner.ColumnAlias(i)
	}
	return sqltext.List(aliases)
}

// oldRows is an item of FROM with the old table's rows that meet a condition, in the new table's columns.
func (h *inheritance) oldRows(condition string) string {
	values := make([]string, len(h.newColumns))
	for i, column := range h.newColumns {
		switch {
		case h.kept[i] >= 0:
			values[i] = planner.ColumnAlias(h.kept[i])
		case h.cast[i] >= 0:
			values[i] = planner.ColumnAlias(h.cast[i]) + "::" + column.Type
		default:
			values[i] = "NULL::" + column.Type
		}
	}
	return sqltext.Fill("(SELECT {values} FROM {old} AS old ({old_columns}) WHERE {condition}) AS rows ({new_columns})", sqltext.Holes{
		"values": sqltext.List(values), "old": h.old.Stored, "condition": condition,
		"old_columns": columnAliases(len(h.oldColumns)), "new_columns": columnAliases(len(h.newColumns)),
	})
}

// copyRows makes the new MQT's rows that meet a condition the old one's, less those that have expired. It writes only the difference.
func (h *inheritance) copyRows(ctx context.Context, tx pgx.Tx, m *catalog.MQT, condition string) error {
	regions, err := catalog.PassedRegions(ctx, tx, m.ID)
	if err != nil {
		return err
	}
	return deferred.Write(ctx, tx, m, func() error {
		return pg.Run(ctx, tx, sqltext.Fill(`
			WITH kept AS (
			  SELECT *, row_number() OVER (PARTITION BY image) AS copy
			  FROM {old}, LATERAL (SELECT ROW({new_columns})::text COLLATE "C") AS _ (image)
			  WHERE {condition} AND {expired} IS NOT TRUE
			), held AS (
			  SELECT new.ctid AS place, image, row_number() OVER (PARTITION BY image) AS copy
			  FROM {new} AS new ({new_columns}), LATERAL (SELECT ROW({new_columns})::text COLLATE "C") AS _ (image)
			  WHERE {condition}
			), difference AS MATERIALIZED (
			  SELECT * FROM kept FULL JOIN held USING (image, copy) WHERE kept.copy IS NULL OR held.copy IS NULL
			), deleted AS (
			  DELETE FROM {new} WHERE ctid = ANY (ARRAY(SELECT place FROM difference WHERE place IS NOT NULL)) RETURNING 1
			)
			INSERT INTO {new} SELECT {new_columns} FROM difference WHERE place IS NULL AND (SELECT count(*) FROM deleted) >= 0`, sqltext.Holes{
			"new": m.Stored, "old": h.oldRows("true"), "new_columns": columnAliases(len(h.newColumns)), "condition": condition, "expired": regions.Expired,
		}))
	})
}

// handOverTotals gives a new inserts-only MQT, once it captures, the old one's stores and rows. Both are brought
// to one snapshot first, so from there on each counts the same inserts, and no writer has to wait.
func (h *inheritance) handOverTotals(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	old := deferred.Job{MQT: h.old, Method: deferred.Auto, Quiet: true}
	if _, err := RefreshTogether(ctx, db, []deferred.Job{old}); err != nil {
		return err
	}
	return db.Do(ctx, pg.Transaction{Isolation: pgx.RepeatableRead, LockTimeout: pg.Patiently, Concerns: h.old.ID}, func(tx pgx.Tx) error {
		if err := catalog.LockStates(ctx, tx, h.old.ID, m.ID); err != nil {
			return err
		}
		if !h.old.Inline() {
			if _, err := old.Run(ctx, tx, false); err != nil {
				return err
			}
		} else if standing, err := catalog.FindStanding(ctx, tx, h.old.ID); err != nil {
			return err
		} else if standing.Duty != catalog.DutyMerge {
			return fmt.Errorf("%s has changes to catch up with; refresh it, and try again", m.Name)
		}
		if _, err := immediate.BesideWriters(deferred.Job{MQT: m, Method: deferred.Auto, Quiet: true}).Run(ctx, tx, false); err != nil {
			return err
		}
		// Its first load has frozen rows that it made from what the source has left.
		bounds, err := h.bounds(ctx, tx)
		if err != nil {
			return err
		}
		if err := catalog.SaveHorizons(ctx, tx, m, bounds); err != nil {
			return err
		}
		if err := pg.Run(ctx, tx, h.stores...); err != nil {
			return err
		}
		return h.copyRows(ctx, tx, m, "true")
	})
}

// copyFinalRows gives the new MQT the appended rows, or the frozen ones that it has passed too, which no writer touches.
func (h *inheritance) copyFinalRows(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	if !h.takesRows() {
		return nil
	} else if h.accrued && !h.old.InsertsOnly {
		return h.copyRows(ctx, tx, m, "true")
	} else if !h.frozen {
		return nil
	}
	if err := catalog.LockStates(ctx, tx, m.ID); err != nil {
		return err
	}
	bounds, err := h.bounds(ctx, tx)
	if err != nil {
		return err
	}
	frozen, err := catalog.Region(ctx, tx, m, bounds)
	if err != nil {
		return err
	}
	own, err := catalog.PassedRegions(ctx, tx, m.ID)
	if err != nil {
		return err
	}
	return h.copyRows(ctx, tx, m, frozen+" AND "+own.Passed)
}

// handOver follows the new MQT's first load. The rows are copied this early so that every snapshot which outlasts the swap sees them.
func (h *inheritance) handOver(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	if !h.takesRows() {
		return nil
	}
	db.Step("copying the history of " + m.Name)
	if h.accrued && h.old.InsertsOnly {
		return h.handOverTotals(ctx, db, m)
	}
	return db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Concerns: h.old.ID}, func(tx pgx.Tx) error { return h.copyFinalRows(ctx, tx, m) })
}

// handOverRest comes within the swap, once the old MQT can no longer be refreshed, and brings what that has gained since handOver.
func (h *inheritance) handOverRest(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	if err := h.copyFinalRows(ctx, tx, m); err != nil || h == nil || !h.frozen {
		return err
	}
	bounds, err := h.bounds(ctx, tx)
	if err != nil {
		return err
	}
	// The old MQT may have frozen rows that the new one still maintains.
	if behind, err := catalog.IsBehind(ctx, tx, m.ID, bounds); err != nil || !behind {
		return err
	}
	if m.Inline() {
		if err := catalog.LockSources(ctx, tx, h.old.ID, m.ID); err != nil {
			return err
		}
		// A writer with an older snapshot must notice.
		standing, err := catalog.FindStanding(ctx, tx, m.ID)
		if err != nil {
			return err
		}
		if err := immediate.SetDuty(ctx, tx, m.ID, standing.Duty); err != nil {
			return err
		}
	}
	if err := catalog.MoveHorizons(ctx, tx, m.ID, bounds); err != nil {
		return err
	}
	return h.copyFinalRows(ctx, tx, m)
}
