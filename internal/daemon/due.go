package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/schedule"
)

// idle picks the MQTs that have no staged change and no gap.
func (d *daemon) idle(ctx context.Context, ids []catalog.ID) (map[catalog.ID]bool, error) {
	// Each staging table takes a place in the server's lock table until the transaction ends.
	const batchSize = 100
	idle := map[catalog.ID]bool{}
	for batch := range slices.Chunk(ids, batchSize) {
		// One that is locked counts as having work, and must not keep the others waiting.
		err := d.db.Do(ctx, pg.Transaction{LockTimeout: "5ms"}, func(tx pgx.Tx) error {
			found, err := catalog.Idle(ctx, tx, batch)
			for _, id := range found {
				idle[id] = true
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return idle, nil
}

func (e *entry) move(from *time.Time, to time.Time) catalog.Move {
	return catalog.Move{ID: e.ID, From: from, To: to.UTC(), Schedule: e.Schedule}
}

// covers are what a turn that began at some time does for the MQTs beneath. Idle is set if it found nothing to do.
func (e *entry) covers(began time.Time, idle *time.Time) (covers []catalog.Cover) {
	for id, lower := range e.beneath {
		cover := catalog.Cover{ID: id, Idle: idle}
		if lower != nil {
			cover.Next = new(lower.schedule.Next(began).UTC())
		}
		if lower != nil || idle != nil {
			covers = append(covers, cover)
		}
	}
	return covers
}

// firstDue returns the due time for an MQT that has none for its present schedule.
func firstDue(s schedule.Schedule, d catalog.Due, now time.Time) time.Time {
	switch {
	case s.Lag() > 0:
		return now
	case d.Schedule != s.String() && d.Schedule != "" && !s.FromEnd():
		return s.Next(now)
	}
	return s.Next(d.Last)
}

// SetDueTimes gives new schedules their first due time, as a daemon would, so that they show as late if none runs.
func SetDueTimes(ctx context.Context, db *pg.DB) error {
	p, err := catalog.PollSchedules(ctx, db)
	if err != nil || len(p.Open) == 0 {
		return err
	}
	all, err := catalog.Load(ctx, db)
	if err != nil {
		return err
	}
	var moves []catalog.Move
	for _, d := range p.Open {
		if m := all.ByID(d.ID); m != nil && m.Published && (d.Schedule != m.Schedule || d.At == nil) {
			if parsed, err := schedule.Parse(m.Schedule); err == nil {
				moves = append(moves, (&entry{MQT: m}).move(d.At, firstDue(parsed, d, p.Now)))
			}
		}
	}
	_, err = catalog.MakeMoves(ctx, db, moves...)
	return err
}
