package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/mqtd/mqtd/internal/catalog"
)

// turn is a due time that has come.
type turn struct {
	*entry
	due catalog.Due
	// seen is when this daemon first found it due.
	seen time.Time
	// hasWork is set once it is known not to be idle.
	hasWork bool
	// notBefore holds back one that could not be refreshed a moment ago.
	notBefore time.Time
}

// noteTurns brings the turns up to date, and returns the moves for due times that are missing or no longer right.
func (s *scheduler) noteTurns(table *timetable, p catalog.Poll) (moves []catalog.Move) {
	turns := map[catalog.ID]*turn{}
	for _, d := range p.Open {
		e := table.entries[d.ID]
		switch {
		case e == nil:
		case d.Schedule != e.Schedule || d.At == nil:
			moves = append(moves, e.move(d.At, firstDue(e.schedule, d, p.Now)))
		case d.At.After(p.Now) || e.Paused:
		case e.schedule.FromEnd() && d.Failures == 0 && e.schedule.Next(d.Last).After(p.Now):
			// It has been refreshed by hand since.
			moves = append(moves, e.move(d.At, e.schedule.Next(d.Last)))
		default:
			t := s.turns[d.ID]
			if t == nil || !t.due.At.Equal(*d.At) {
				t = &turn{entry: e, due: d, seen: p.Now}
			} else if !s.running[d.ID] {
				t.entry = e
			}
			turns[d.ID] = t
		}
	}
	s.turns = turns
	return moves
}

// ready returns the turns that wait for no other, those that have waited longest first. A turn
// waits only for due times up to when it was seen, so that a busy MQT cannot hold it up for ever.
func (s *scheduler) ready(p catalog.Poll) (ready []*turn) {
	open := map[catalog.ID]catalog.Due{}
	for _, d := range p.Open {
		open[d.ID] = d
	}
	for _, t := range s.turns {
		waits := slices.ContainsFunc(t.after, func(id catalog.ID) bool {
			before, isOpen := open[id]
			return isOpen && (before.Failures > 0 || before.At == nil || !before.At.After(t.seen))
		})
		if !waits && !s.overlaps(t) && time.Now().After(t.notBefore) {
			ready = append(ready, t)
		}
	}
	// A turn gives way to one that does its work too, unless that one has been failing or postponed.
	covered := map[catalog.ID]bool{}
	for _, t := range ready {
		for id, lower := range t.beneath {
			covered[id] = covered[id] || lower != nil && t.due.Failures == 0 && t.notBefore.IsZero()
		}
	}
	ready = slices.DeleteFunc(ready, func(t *turn) bool { return covered[t.ID] })
	slices.SortFunc(ready, func(a, b *turn) int { return a.waitingSince().Compare(b.waitingSince()) })
	return ready
}

// waitingSince sends a turn that was postponed to the back of the queue.
func (t *turn) waitingSince() time.Time {
	if t.notBefore.IsZero() {
		return *t.due.At
	}
	return t.notBefore
}

// skipIdle returns the moves for the turns that have nothing to do, and marks the others.
func (s *scheduler) skipIdle(ctx context.Context, ready []*turn, now time.Time) (moves []catalog.Move, err error) {
	var ids []catalog.ID
	for _, t := range ready {
		if t.hasWork = t.hasWork || t.worksUnprompted; !t.hasWork {
			for _, m := range t.group {
				ids = append(ids, m.ID)
			}
		}
	}
	idle, err := s.idle(ctx, ids)
	if err != nil {
		return nil, err
	}
	var covers []catalog.Cover
	for _, t := range ready {
		if t.hasWork = t.hasWork || slices.ContainsFunc(t.group, func(m *catalog.MQT) bool { return !idle[m.ID] }); !t.hasWork {
			skip := t.move(t.due.At, t.schedule.Next(now))
			skip.Idle, t.notBefore = &now, time.Now().Add(pollEvery)
			moves, covers = append(moves, skip), append(covers, t.covers(now, &now)...)
			s.metrics.lateness.Observe(now.Sub(*t.due.At).Seconds())
		}
	}
	return moves, catalog.NoteCovers(ctx, s.db, covers)
}
