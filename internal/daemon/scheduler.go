package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/mqtd/mqtd/internal/catalog"
)

const (
	// pollEvery is how soon a change made by another process is noticed. Due times are met exactly.
	pollEvery = 500 * time.Millisecond
	// reloadEvery is how soon a rename is noticed, which leaves mqtd's own catalog as it is.
	reloadEvery = 15 * time.Second
	// passTime bounds a pass, in case the server vanishes without closing its connections.
	passTime = 30 * time.Second
)

// scheduler decides which refreshes to start. One goroutine runs it.
type scheduler struct {
	*daemon
	timetable *timetable
	turns     map[catalog.ID]*turn
	// running holds every MQT in the group of an active refresh.
	running  map[catalog.ID]bool
	active   int64
	finished chan *turn
}

func newScheduler(d *daemon) *scheduler {
	return &scheduler{daemon: d, running: map[catalog.ID]bool{}, finished: make(chan *turn)}
}

func (s *scheduler) run(ctx context.Context) {
	for failing := false; ; {
		rest, err := s.pass(ctx)
		if s.polling.Store(err == nil); err != nil && ctx.Err() == nil {
			s.log.trouble("cannot run schedules", err)
		} else if err == nil && failing {
			s.log.Info("running schedules again")
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case t := <-s.finished:
			s.finish(t)
		case <-time.After(rest):
		}
	}
}

// pass deals with all that is due, and says how long to rest.
func (s *scheduler) pass(outer context.Context) (rest time.Duration, err error) {
	ctx, cancel := context.WithTimeout(outer, passTime)
	defer cancel()
	started := time.Now()
	p, err := catalog.PollSchedules(ctx, s.db)
	if err != nil {
		return pollEvery, err
	}
	table, err := s.currentTimetable(ctx, p.Version)
	if err != nil {
		return pollEvery, err
	}
	moves := s.noteTurns(table, p)
	ready := s.ready(p)
	skips, err := s.skipIdle(ctx, ready, p.Now)
	if err != nil {
		return pollEvery, err
	}
	for _, t := range ready {
		if t.hasWork && s.active < s.maxParallel.Load() && !s.overlaps(t) {
			s.start(outer, t)
		}
	}
	moved, err := catalog.MakeMoves(ctx, s.db, append(moves, skips...)...)
	switch {
	case err != nil:
		return pollEvery, err
	case moved > 0:
		return 0, nil // Others may have been waiting for these.
	case p.Next != nil:
		return min(pollEvery, p.Next.Sub(p.Now)-time.Since(started)), nil
	}
	return pollEvery, nil
}

func (s *scheduler) currentTimetable(ctx context.Context, version string) (*timetable, error) {
	if table := s.timetable; table != nil && table.version == version && time.Since(table.loaded) < reloadEvery {
		return table, nil
	}
	table, err := s.loadTimetable(ctx, version)
	if err == nil {
		s.timetable = table
		s.metrics.follow(table.all)
	}
	return table, err
}

func (s *scheduler) overlaps(t *turn) bool {
	return slices.ContainsFunc(t.group, func(m *catalog.MQT) bool { return s.running[m.ID] })
}

func (s *scheduler) start(ctx context.Context, t *turn) {
	s.active++
	for _, m := range t.group {
		s.running[m.ID] = true
	}
	c := &claim{entry: t.entry, due: t.due}
	s.work.Go(func() {
		s.meet(ctx, c)
		select {
		case s.finished <- t:
		case <-ctx.Done():
		}
	})
}

func (s *scheduler) finish(t *turn) {
	s.active--
	for _, m := range t.group {
		delete(s.running, m.ID)
	}
	// If its due time has moved, the turn is over and this holds nothing back.
	t.notBefore = time.Now().Add(pollEvery)
}
