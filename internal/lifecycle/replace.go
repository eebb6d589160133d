package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/immediate"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/subscriber"
)

// predecessor is the MQT or materialized view that a new MQT replaces. It serves until the swap.
type predecessor struct {
	catalog.Place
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

func (b Blueprint) swap(m *catalog.MQT) swap {
	return swap{old: b.replaces.Place, name: b.name, table: m.Stored, isView: m.IsView(), aside: m.ID.SetAsideName()}
}

// rehearse readies the empty new table, swaps it in and undoes that, so that a refusal comes before the load.
func (b Blueprint) rehearse(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	if err := revokeAll(ctx, tx, m.Stored); err != nil {
		return err
	}
	if err := catalog.MarkAsSuccessor(ctx, tx, m.ID); err != nil {
		return err
	}
	placements, err := pg.Column[string](ctx, tx, `
		SELECT format('ALTER TABLE %s SET TABLESPACE %I', $1::text, spcname)
		FROM pg_class JOIN pg_tablespace ON pg_tablespace.oid = reltablespace
		WHERE pg_class.oid = $2::regclass`, m.Stored, b.replaces.Stored)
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
func (b Blueprint) fillReplacement(ctx context.Context, db *pg.DB, m *catalog.MQT) (load *catalog.Run, err error) {
	job := immediate.BesideWriters(deferred.Job{MQT: m, Method: deferred.Auto})
	if !m.NoData {
		runs, err := deferred.Refresh(ctx, db, job)
		if err != nil {
			return nil, err
		}
		load = &runs[0]
		if err := b.history.handOver(ctx, db, m); err != nil {
			return nil, err
		}
	}
	if err := b.swap(m).copyIndexes(ctx, db, m.ID); err != nil {
		return nil, err
	}
	if err := install.Index(ctx, db, m); err != nil || m.NoData {
		return nil, err
	}
	job.Quiet = true
	if m.HasPlan() {
		if _, err := catchUp(ctx, db, job); err != nil {
			return nil, err
		}
	}
	return load, outwaitSnapshots(ctx, db)
}

// takeOver swaps, and then clears up. The old MQT is dropped apart from the swap, since dropping
// its triggers waits for every reader of its sources. If mqtd dies in between, Tidy drops it.
func (b Blueprint) takeOver(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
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
func (b Blueprint) switchOver(ctx context.Context, tx pgx.Tx, m *catalog.MQT, rehearsal bool) ([]catalog.ID, error) {
	s := b.swap(m)
	if err := pg.Run(ctx, tx, pg.OneConnectionPerWorker); err != nil {
		return nil, err
	}
	if err := b.holdPredecessor(ctx, tx, m); err != nil {
		return nil, err
	}
	if !rehearsal {
		if err := b.history.handOverRest(ctx, tx, m); err != nil {
			return nil, err
		}
	}
	// The old table may have been refreshed since the new one was, and readers must not go back in time.
	if !rehearsal && !m.NoData && m.HasPlan() && !m.Inline() && !m.Realtime && m.Capture != config.CaptureLogical {
		if _, err := (deferred.Job{MQT: m, Method: deferred.Auto, Quiet: true}).Run(ctx, tx, false); err != nil {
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
	if err := catalog.Succeed(ctx, tx, m, b.replaces.id(), b.replaces.query); err != nil {
		return nil, err
	}
	if err := subscriber.Move(ctx, tx, b.replaces.id(), m.ID); err != nil {
		return nil, err
	}
	// One that began to read the table before the swap locked it would be left with the old one.
	if late, err := catalog.ReaderIDs(ctx, tx, b.name.String()); err != nil {
		return nil, err
	} else if !slices.Equal(late, above) {
		return nil, fmt.Errorf("another command is creating a table that reads %s; try again when it is done", m.Name)
	}
	if err := replanReaders(ctx, tx, above, rehearsal); err != nil {
		return nil, err
	}
	if b.replaces.mqt == nil {
		err = finishAdoption(ctx, tx, s, m)
	}
	return above, err
}

// finishAdoption drops the materialized view. Only now does the catalog show which MQTs read the new one.
func finishAdoption(ctx context.Context, tx pgx.Tx, s swap, m *catalog.MQT) error {
	if len(m.WaitsFor) > 0 {
		all, err := catalog.Load(ctx, tx)
		if err != nil {
			return err
		}
		if err := all.CheckCycle(m, m.WaitsFor); err != nil {
			return err
		}
	}
	return pg.Run(ctx, tx, "DROP MATERIALIZED VIEW "+s.setAside())
}

// holdPredecessor stops the old MQT's refreshes, and checks that the new one may succeed it.
func (b Blueprint) holdPredecessor(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	old := b.replaces.mqt
	if old == nil {
		return nil
	}
	if err := catalog.LockStates(ctx, tx, old.ID); err != nil {
		return err
	}
	all, err := catalog.LoadForRewiring(ctx, tx, old)
	if err != nil {
		return err
	}
	reads := all.ByID(m.ID).Reads
	if slices.Contains(reads, old.ID) {
		return fmt.Errorf("the query would read %s itself; have it read that table's sources", old.Name)
	}
	if err := all.CheckCycle(old, slices.Concat(reads, m.WaitsFor)); err != nil {
		return err
	}
	return refuseNewExposure(ctx, tx, old, m)
}

// refuseNewExposure keeps the grants that were made for one query from opening the rows that a policy hides to another.
func refuseNewExposure(ctx context.Context, tx pgx.Tx, old, m *catalog.MQT) error {
	before, err := catalog.ProtectedOrigins(ctx, tx, old.ID)
	if err != nil {
		return err
	}
	protected, err := catalog.ProtectedOrigins(ctx, tx, m.ID)
	protected = slices.DeleteFunc(protected, func(table string) bool { return slices.Contains(before, table) })
	if err != nil || len(protected) == 0 {
		return err
	}
	grants, err := catalog.Grants(ctx, tx, old.Relation)
	if err != nil || len(grants) == 0 {
		return err
	}
	return fmt.Errorf("the new query reads %s, whose policies hide rows, and would show them all through the grants to %s; "+
		"revoke those first, and grant again what you mean to", strings.Join(protected, " and "), strings.Join(grants, ", "))
}
