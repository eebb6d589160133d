package summary

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
)

// predecessor is the MQT or materialized view that a new MQT replaces. It serves until the swap.
type predecessor struct {
	place
	// mqt is nil for a materialized view.
	mqt *catalog.MQT
	// query is the text to keep on record, if it is not the one that the new MQT is built from.
	query string
	// force allows history to be lost.
	force bool
}

func (p *predecessor) id() catalog.ID {
	if p == nil || p.mqt == nil {
		return 0
	}
	return p.mqt.ID
}

func (b blueprint) swap(m *catalog.MQT) swap {
	return swap{old: b.replaces.place, name: b.name, table: m.Stored, realtime: m.Realtime, aside: "mqtd_" + m.ID.Prefix() + "_old"}
}

// rehearse readies the empty new table, swaps it in and undoes that, so that a refusal comes before the load.
func (b blueprint) rehearse(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	if err := revokeAll(ctx, tx, m.Stored); err != nil {
		return err
	}
	placements, err := pg.Column[string](ctx, tx, `
		WITH named AS (UPDATE mqtd_internal.mqts SET name = name || ' (new)' WHERE id = $1)
		SELECT format('ALTER TABLE %s SET TABLESPACE %I', $2::text, spcname)
		FROM pg_class JOIN pg_tablespace ON pg_tablespace.oid = reltablespace
		WHERE pg_class.oid = $3::regclass`, int(m.ID), m.Stored, b.replaces.Stored)
	if err != nil {
		return err
	}
	if err := pg.Run(ctx, tx, append(placements, "SAVEPOINT rehearsal", "SET LOCAL lock_timeout = '"+pg.Briefly+"'")...); err != nil {
		return err
	}
	if _, err := b.switchOver(ctx, tx, m, true); err != nil {
		return err
	}
	return pg.Run(ctx, tx, "ROLLBACK TO rehearsal")
}

// fillReplacement builds the user's indexes while writers only stage, since a build would stop those that merge.
func (b blueprint) fillReplacement(ctx context.Context, db *pg.DB, m *catalog.MQT) (load *deferred.Run, err error) {
	job := deferred.Job{MQT: m, Method: deferred.Auto, CatchingUp: true}
	if !m.NoData {
		runs, err := deferred.Refresh(ctx, db, job)
		if err != nil {
			return nil, err
		}
		load = &runs[0]
	}
	if err := b.swap(m).copyIndexes(ctx, db, m.ID); err != nil {
		return nil, err
	}
	if err := index(ctx, db, m); err != nil || m.NoData {
		return nil, err
	}
	if job.Quiet = true; m.FullRefreshReason == "" {
		if _, err := catchUp(ctx, db, job); err != nil {
			return nil, err
		}
	}
	return load, outwaitSnapshots(ctx, db)
}

// takeOver swaps, and then clears up. The old MQT is dropped apart from the swap, since dropping
// its triggers waits for every reader of its sources. If mqtd dies in between, Tidy drops it.
func (b blueprint) takeOver(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	// The WAL cannot be read within the switch, so this is as late as such a table can catch up.
	if m.Capture == config.CaptureLogical && !m.NoData {
		if _, err := deferred.Refresh(ctx, db, deferred.Job{MQT: m, Method: deferred.Auto, Quiet: true}); err != nil {
			return err
		}
	}
	db.Step("switching " + m.Name + " over")
	var above []catalog.ID
	old := b.replaces.id()
	err := db.Do(ctx, pg.Transaction{Concerns: old}, func(tx pgx.Tx) (err error) {
		above, err = b.switchOver(ctx, tx, m, false)
		return err
	})
	if err != nil {
		return err
	}
	if old != 0 {
		db.Step("dropping the old " + m.Name)
		err = discard(ctx, db, old)
	}
	if err = errors.Join(err, mendReaders(ctx, db, above)); err != nil {
		db.Notice(m.Name + " is switched over, and the next refresh will finish clearing up: " + pg.Message(err))
	}
	return context.Cause(ctx)
}

// switchOver gives the new MQT its predecessor's name and all that goes with it. It returns the MQTs that read it.
func (b blueprint) switchOver(ctx context.Context, tx pgx.Tx, m *catalog.MQT, rehearsal bool) ([]catalog.ID, error) {
	s := b.swap(m)
	if err := b.holdPredecessor(ctx, tx, m); err != nil {
		return nil, err
	}
	// The old table may have been refreshed since the new one was, and readers must not go back in time.
	if !rehearsal && !m.NoData && m.FullRefreshReason == "" && !m.Inline() && !m.Realtime && m.Capture != config.CaptureLogical {
		if _, err := tx.Exec(ctx, "SELECT mqtd_internal.refresh($1, 'auto', quiet => true)", int(m.ID)); err != nil {
			return nil, err
		}
	}
	above, err := holdReaders(ctx, tx, s, b.replaces.force)
	if err != nil {
		return nil, err
	}
	if err := s.run(ctx, tx, func() error { return publish(ctx, tx, m, b.name) }); err != nil {
		return nil, err
	}
	if err := b.inherit(ctx, tx, m); err != nil {
		return nil, err
	}
	// One that began to read the table before the swap locked it would be left with the old one.
	if late, err := readerIDs(ctx, tx, b.name.String()); err != nil {
		return nil, err
	} else if !slices.Equal(late, above.ids) {
		return nil, fmt.Errorf("another command is creating a table that reads %s; try again when it is done", m.Name)
	}
	if err := above.replan(ctx, tx, rehearsal); err != nil {
		return nil, err
	}
	if b.replaces.mqt == nil {
		err = finishAdoption(ctx, tx, s, m)
	}
	return above.ids, err
}

// finishAdoption drops the materialized view. Only now does the catalog show which MQTs read the new one.
func finishAdoption(ctx context.Context, tx pgx.Tx, s swap, m *catalog.MQT) error {
	if len(m.WaitsFor) > 0 {
		all, err := catalog.Load(ctx, tx)
		if err != nil {
			return err
		}
		if err := checkCycle(all, m, m.WaitsFor); err != nil {
			return err
		}
	}
	return pg.Run(ctx, tx, "DROP MATERIALIZED VIEW "+s.setAside())
}

// holdPredecessor stops the old MQT's refreshes, and checks that the new one may succeed it.
func (b blueprint) holdPredecessor(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	old := b.replaces.mqt
	if old == nil {
		return nil
	}
	if _, err := tx.Exec(ctx, "SELECT FROM mqtd_internal.states WHERE mqt = $1 FOR UPDATE", int(old.ID)); err != nil {
		return err
	}
	all, err := loadForRewiring(ctx, tx, old)
	if err != nil {
		return err
	}
	reads := all.ByID(m.ID).Reads
	if slices.Contains(reads, old.ID) {
		return fmt.Errorf("the query would read %s itself; have it read that table's sources", old.Name)
	}
	return checkCycle(all, old, slices.Concat(reads, m.WaitsFor))
}

// inherit moves the old MQT's records to the new one, and leaves the old one as an unfinished table.
func (b blueprint) inherit(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	_, err := tx.Exec(ctx, `
		WITH old AS (
		  UPDATE mqtd_internal.mqts SET published = false, name = $3 || ' (old)' WHERE id = $2 RETURNING paused, applied, created_at
		), history AS (
		  UPDATE mqtd_internal.history SET mqt = $1 WHERE mqt = $2
		), others AS (
		  UPDATE mqtd_internal.mqts SET depends_on = array_replace(depends_on, $2, $1), reads = array_replace(reads, $2, $1)
		  WHERE $2 = ANY (depends_on || reads) AND id NOT IN ($1, $2)
		), due AS (
		  UPDATE mqtd_internal.states AS new SET next_refresh = was.next_refresh, scheduled = was.scheduled
		  FROM mqtd_internal.states AS was WHERE new.mqt = $1 AND was.mqt = $2 AND was.scheduled = $5
		)
		UPDATE mqtd_internal.mqts
		SET name = $3, query = coalesce(nullif($4, ''), query), created_at = coalesce((SELECT created_at FROM old), created_at),
		    paused = EXISTS (SELECT FROM old WHERE paused), applied = EXISTS (SELECT FROM old WHERE applied)
		WHERE id = $1`, int(m.ID), int(b.replaces.id()), m.Name, b.replaces.query, m.Schedule)
	return err
}
