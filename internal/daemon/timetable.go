package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/schedule"
)

// timetable is the catalog as the scheduler needs it. It does not change once it is made.
type timetable struct {
	all     catalog.MQTs
	entries map[catalog.ID]*entry
	// version changes with any MQT's definition.
	version string
	loaded  time.Time
}

// entry is an MQT that has a schedule.
type entry struct {
	*catalog.MQT
	schedule schedule.Schedule
	// group is what its refresh covers, in order: the MQTs beneath it that nothing else would refresh, then itself.
	// With a target lag it is all beneath it, since their own schedules may be too slow for that.
	group catalog.MQTs
	// beneath are the others in the group, with their own entries if they have a target lag, which this turn meets too.
	beneath map[catalog.ID]*entry
	// after are the scheduled MQTs that go first.
	after []catalog.ID
	// worksUnprompted is set if it can have work while nothing is staged.
	worksUnprompted bool
}

func (d *daemon) loadTimetable(ctx context.Context, version string) (*timetable, error) {
	// This refuses a schema that a newer mqtd has upgraded meanwhile.
	if _, err := install.Open(ctx, d.db); err != nil {
		return nil, err
	}
	all, err := catalog.Load(ctx, d.db)
	if err != nil {
		return nil, err
	}
	t := &timetable{all: all, entries: map[catalog.ID]*entry{}, version: version, loaded: time.Now()}
	for _, m := range all {
		if m.Schedule == "" || !m.Published || m.Relation == "" {
			continue
		}
		if parsed, err := schedule.Parse(m.Schedule); err != nil {
			d.log.trouble("cannot schedule "+m.Name, err)
		} else {
			t.entries[m.ID] = &entry{MQT: m, schedule: parsed}
		}
	}
	t.arrange()
	return t, nil
}

// arrange works out what each entry covers and waits for.
func (t *timetable) arrange() {
	for _, e := range t.entries {
		t.gather(e, e.MQT, map[catalog.ID]bool{e.ID: true})
		e.beneath = map[catalog.ID]*entry{}
		for _, m := range e.group[:len(e.group)-1] {
			e.beneath[m.ID] = nil
			// An inline MQT settles its turn before those beneath it are refreshed.
			if lower := t.entries[m.ID]; lower != nil && lower.schedule.Lag() > 0 && !e.Inline() {
				e.beneath[m.ID] = lower
			}
		}
		e.worksUnprompted = slices.ContainsFunc(e.group, func(m *catalog.MQT) bool {
			return !m.HasPlan() || m.Capture == config.CaptureLogical || m.ReadsClock || len(m.Horizons) > 0 || m.HasOldCode || t.readsRealtime(m)
		})
	}
	t.breakCycles()
}

// gather adds to an entry what an MQT of its group waits for and reads, and then that MQT.
func (t *timetable) gather(e *entry, m *catalog.MQT, seen map[catalog.ID]bool) {
	for _, id := range m.WaitsFor {
		if t.entries[id] != nil {
			e.after = append(e.after, id)
		}
	}
	for _, id := range m.Reads {
		switch lower := t.all.ByID(id); {
		case lower == nil || lower.Paused || seen[id]:
		case t.entries[id] != nil && e.schedule.Lag() == 0:
			e.after = append(e.after, id)
		case lower.Method != config.MethodAppend: // A snapshot is taken only when it is asked for.
			seen[id] = true
			t.gather(e, lower, seen)
		}
	}
	if m == e.MQT || !m.Inline() {
		e.group = append(e.group, m)
	}
}

func (t *timetable) readsRealtime(m *catalog.MQT) bool {
	return slices.ContainsFunc(m.Reads, func(id catalog.ID) bool {
		lower := t.all.ByID(id)
		return lower != nil && lower.Realtime
	})
}

// breakCycles drops each wait that closes a circle, in which every MQT would wait for ever.
func (t *timetable) breakCycles() {
	ordered, _ := catalog.Walk(t.all.IDs(), func(id catalog.ID) []catalog.ID {
		if e := t.entries[id]; e != nil {
			return e.after
		}
		return nil
	})
	for i, id := range ordered {
		if e := t.entries[id]; e != nil {
			e.after = slices.DeleteFunc(e.after, func(other catalog.ID) bool { return !slices.Contains(ordered[:i], other) })
		}
	}
}
