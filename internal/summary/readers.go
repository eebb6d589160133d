package summary

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
)

// readers are the MQTs whose plans refer to a relation that is being swapped.
type readers struct {
	ids []catalog.ID
	// captures holds how the writers of each immediate or commit MQT reach it.
	captures map[catalog.ID]capture
}

// capture is an MQT's sources, and the statements that put its triggers on them.
type capture struct{ Sources, Triggers string }

// readerIDs finds the MQTs that read a relation, directly or through plain views.
func readerIDs(ctx context.Context, tx pgx.Tx, relation string) ([]catalog.ID, error) {
	return pg.Column[catalog.ID](ctx, tx, `
		WITH RECURSIVE above (relation) AS (
		  SELECT $1::regclass::oid
		  UNION
		  SELECT ev_class
		  FROM above
		  JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = relation AND classid = 'pg_rewrite'::regclass
		  JOIN pg_rewrite ON pg_rewrite.oid = objid
		  JOIN pg_class ON pg_class.oid = ev_class AND relkind = 'v'
		  WHERE ev_class NOT IN (SELECT mqts.relation FROM mqtd_internal.mqts)
		)
		SELECT id
		FROM above
		JOIN pg_class ON oid = above.relation AND relnamespace = 'mqtd_internal'::regnamespace
		JOIN mqtd_internal.mqts ON relname = 'm' || id || '_query'
		ORDER BY id`, relation)
}

// holdReaders stops the refreshes, the writers and the readers of the MQTs above a relation.
func holdReaders(ctx context.Context, tx pgx.Tx, s swap, force bool) (r readers, err error) {
	if r.ids, err = readerIDs(ctx, tx, s.old.Relation); err != nil || len(r.ids) == 0 {
		return r, err
	}
	all, err := catalog.Load(ctx, tx)
	if err != nil {
		return r, err
	}
	above := slices.DeleteFunc(slices.Clone(all), func(m *catalog.MQT) bool { return !slices.Contains(r.ids, m.ID) })
	for _, m := range above {
		if !m.Published || m.Relation == "" {
			return r, fmt.Errorf("%s reads %s, and is being created or dropped; try again when that is done", m.Name, s.old.Relation)
		} else if m.InsertsOnly && !force {
			return r, fmt.Errorf("%s reads %s, and would be recomputed and lose its history; pass --force to allow that", m.Name, s.old.Relation)
		}
	}
	// A writer holds its source while it waits for an MQT, so the sources come first.
	written := slices.DeleteFunc(all.InOrder(above), func(m *catalog.MQT) bool { return !m.Inline() && !slices.Contains(above, m) })
	locks, err := pg.Column[string](ctx, tx, `
		SELECT format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', oid::regclass) FROM pg_class
		WHERE oid IN (SELECT relation FROM mqtd_internal.sources WHERE mqt = ANY ($1) EXCEPT SELECT stored FROM mqtd_internal.mqts)
		ORDER BY oid`, idsOf(written))
	if err != nil {
		return r, err
	}
	if _, err := tx.Exec(ctx, "SELECT FROM mqtd_internal.states WHERE mqt = ANY ($1) ORDER BY mqt FOR UPDATE", idsOf(above)); err != nil {
		return r, err
	}
	if err := pg.Run(ctx, tx, locks...); err != nil {
		return r, err
	}
	r.captures = map[catalog.ID]capture{}
	for _, m := range slices.Backward(above) {
		if err := lockAlone(ctx, tx, m.Relation); err != nil {
			return r, err
		}
		if m.Inline() {
			if r.captures[m.ID], err = captureOf(ctx, tx, m.ID); err != nil {
				return r, err
			}
		}
	}
	return r, nil
}

func captureOf(ctx context.Context, tx pgx.Tx, id catalog.ID) (c capture, err error) {
	err = tx.QueryRow(ctx, `
		SELECT (SELECT coalesce(string_agg(sources::text, ' ' ORDER BY number), '') FROM mqtd_internal.sources WHERE mqt = $1),
		       coalesce(string_agg(concat(pg_get_triggerdef(oid), format('; ALTER TABLE %s ', tgrelid::regclass)
		         || CASE tgenabled WHEN 'D' THEN 'DISABLE' WHEN 'A' THEN 'ENABLE ALWAYS' WHEN 'R' THEN 'ENABLE REPLICA' END
		         || format(' TRIGGER %I', tgname)), '; ' ORDER BY oid), '')
		FROM pg_trigger
		WHERE tgparentid = 0 AND oid IN (
		  SELECT objid FROM pg_depend WHERE classid = 'pg_trigger'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = to_regclass($2))`,
		int(id), id.Object("anchor")).Scan(&c.Sources, &c.Triggers)
	return c, err
}

// replan gives each reader a plan over the new relation, within the swap. A deferred or real-time
// one then has a gap, across which it stays right until mendReaders closes it.
func (r readers) replan(ctx context.Context, tx pgx.Tx, rehearsal bool) error {
	if len(r.ids) == 0 {
		return nil
	}
	all, err := catalog.Load(ctx, tx)
	if err != nil {
		return err
	}
	var above catalog.MQTs
	for _, id := range r.ids {
		above = append(above, all.ByID(id))
	}
	above = slices.DeleteFunc(all.InOrder(above), func(m *catalog.MQT) bool { return m.Broken || !slices.Contains(r.ids, m.ID) })
	for _, m := range above {
		if err := r.replanOne(ctx, tx, all, m); err != nil {
			return fmt.Errorf("cannot keep %s; change or drop it first: %w", m.Name, err)
		}
	}
	for _, m := range above {
		if m.Inline() && m.Filled && !rehearsal {
			if err := recomputeInline(ctx, tx, m); err != nil {
				return fmt.Errorf("cannot keep %s; change or drop it first: %w", m.Name, err)
			}
		}
	}
	return nil
}

func (r readers) replanOne(ctx context.Context, tx pgx.Tx, all catalog.MQTs, m *catalog.MQT) error {
	// One that read a materialized view may get its first plan now, and have sources that take no trigger of this role's.
	if m.FullRefreshReason != "" && m.Method == config.MethodAuto {
		verdict, err := assess(ctx, tx, m, nil)
		if err != nil {
			return err
		}
		if verdict.unowned {
			m.Method = config.MethodComplete
			if _, err := tx.Exec(ctx, "UPDATE mqtd_internal.mqts SET method = $2 WHERE id = $1", int(m.ID), string(m.Method)); err != nil {
				return err
			}
		}
	}
	if err := reinstall(ctx, tx, all, m); err != nil || !m.Inline() {
		return err
	}
	// No write may pass unseen, so its triggers come back in this transaction.
	now, err := captureOf(ctx, tx, m.ID)
	if err != nil {
		return err
	} else if now.Sources != r.captures[m.ID].Sources {
		return fmt.Errorf("its sources have changed since it was planned, which mqtd refresh table %s mends", m.Name)
	}
	return pg.Run(ctx, tx, r.captures[m.ID].Triggers)
}

// recomputeInline brings an immediate or commit MQT in step, since no reader may see it lag.
func recomputeInline(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	if _, err := tx.Exec(ctx, "SELECT mqtd_internal.refresh($1, 'complete', reason => 'a table that it reads was replaced')", int(m.ID)); err != nil {
		return err
	}
	plans, err := pg.Column[catalog.Description](ctx, tx, "UPDATE mqtd_internal.mqts SET indexed = true WHERE id = $1 RETURNING plan", int(m.ID))
	if err != nil {
		return err
	}
	return pg.Run(ctx, tx, createIndexes(plans[0], m)...)
}

// mendReaders gives replanned MQTs their triggers, and recomputes them.
func mendReaders(ctx context.Context, db *pg.DB, ids []catalog.ID) error {
	if len(ids) == 0 {
		return nil
	}
	all, err := catalog.Load(ctx, db)
	if err != nil {
		return err
	}
	stale := slices.DeleteFunc(slices.Clone(all), func(m *catalog.MQT) bool {
		return !slices.Contains(ids, m.ID) || m.Broken || m.Inline() || !m.Filled || m.FullRefreshReason != "" || m.Paused && !m.Realtime
	})
	_, err = Refresh(ctx, db, all, stale, RefreshOptions{Method: deferred.Auto, Only: true})
	return err
}
