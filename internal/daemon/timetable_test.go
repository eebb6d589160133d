package daemon

import (
	"fmt"
	"testing"
	"time"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/schedule"
)

// timetableOf numbers MQTs from 1, and arranges those that have a schedule.
func timetableOf(t *testing.T, all ...catalog.MQT) *timetable {
	t.Helper()
	table := &timetable{entries: map[catalog.ID]*entry{}}
	for i, m := range all {
		m.ID = catalog.ID(i + 1)
		if m.Refresh == "" {
			m.Refresh = config.RefreshDeferred
		}
		table.all = append(table.all, &m)
		if m.Schedule == "" {
			continue
		}
		parsed, err := schedule.Parse(m.Schedule)
		if err != nil {
			t.Fatal(err)
		}
		table.entries[m.ID] = &entry{MQT: &m, schedule: parsed}
	}
	table.arrange()
	return table
}

func TestTimetableArrangesTheLastTable(t *testing.T) {
	type ids = []catalog.ID
	timed := config.Table{Schedule: "every 1m"}
	top := func(reads ...catalog.ID) catalog.MQT { return catalog.MQT{Table: timed, Reads: reads} }
	for _, c := range []struct {
		name, group, after string
		worksUnprompted    bool
		all                []catalog.MQT
	}{
		{"an unscheduled table beneath is refreshed first", "[1 2 3]", "[]", false, []catalog.MQT{{}, {Reads: ids{1}}, top(2)}},
		{"a table that is read twice is refreshed once", "[1 2 3]", "[]", false, []catalog.MQT{{}, {Reads: ids{1}}, top(2, 1)}},
		{"a scheduled one is waited for", "[2 3]", "[1]", false, []catalog.MQT{top(), {Reads: ids{1}}, top(2)}},
		{"a target lag does not wait for a schedule", "[1 2 3]", "[]", false,
			[]catalog.MQT{top(), {Reads: ids{1}}, {Table: config.Table{Schedule: "lag 2s"}, Reads: ids{2}}}},
		{"a paused one is left alone", "[2]", "[]", false, []catalog.MQT{{Table: timed, Paused: true}, top(1)}},
		{"a snapshot is not taken unasked", "[2]", "[]", false, []catalog.MQT{{Table: config.Table{Method: config.MethodAppend}}, top(1)}},
		{"an immediate table is looked through", "[1 3]", "[]", false,
			[]catalog.MQT{{}, {Table: config.Table{Refresh: config.RefreshImmediate}, Reads: ids{1}}, top(2)}},
		{"only a scheduled dependency is waited for", "[3]", "[1]", false, []catalog.MQT{top(), {}, {Table: timed, WaitsFor: ids{1, 2}}}},
		{"a cycle is broken", "[2]", "[]", false, []catalog.MQT{{Table: timed, WaitsFor: ids{2}}, {Table: timed, WaitsFor: ids{1}}}},
		{"a table with no plan always has work", "[1 2]", "[]", true, []catalog.MQT{{FullRefreshReason: "it is random"}, top(1)}},
		{"so has one over a real-time table", "[1 2]", "[]", true, []catalog.MQT{{Table: config.Table{Realtime: true}}, top(1)}},
	} {
		e := timetableOf(t, c.all...).entries[catalog.ID(len(c.all))]
		var group ids
		for _, m := range e.group {
			group = append(group, m.ID)
		}
		if fmt.Sprint(group) != c.group || fmt.Sprint(e.after) != c.after || e.worksUnprompted != c.worksUnprompted {
			t.Errorf("%s: it covers %v, waits for %v and works unprompted: %t; want %s, %s and %t", c.name, group, e.after, e.worksUnprompted, c.group, c.after, c.worksUnprompted)
		}
	}
}

func TestDueTimesBecomeTurnsOrMove(t *testing.T) {
	const delayed, hourly = "after 10m", "0 * * * *"
	noon := time.Date(2026, 5, 1, 12, 0, 0, 0, time.UTC)
	at := func(minutes int) *time.Time {
		moment := noon.Add(time.Duration(minutes) * time.Minute)
		return &moment
	}
	for _, c := range []struct {
		name, schedule string
		paused         bool
		due            catalog.Due
		want           string
	}{
		{"due", delayed, false, catalog.Due{At: at(0), Schedule: delayed, Last: *at(-10)}, "a turn"},
		{"not yet due", delayed, false, catalog.Due{At: at(40), Schedule: delayed, Last: *at(-10), Failures: 1}, ""},
		{"paused", delayed, true, catalog.Due{At: at(0), Schedule: delayed, Last: *at(-10)}, ""},
		{"new", delayed, false, catalog.Due{Last: *at(15)}, "12:25"},
		{"refreshed by hand since", delayed, false, catalog.Due{At: at(0), Schedule: delayed, Last: *at(25)}, "12:35"},
		{"a cron time is kept all the same", hourly, false, catalog.Due{At: at(0), Schedule: hourly, Last: *at(25)}, "a turn"},
		{"a new cron schedule starts now", hourly, false, catalog.Due{At: at(0), Schedule: delayed, Last: *at(-200)}, "13:00"},
	} {
		table := timetableOf(t, catalog.MQT{Table: config.Table{Schedule: c.schedule}, Paused: c.paused})
		c.due.ID = 1
		s, got := &scheduler{}, ""
		for _, m := range s.noteTurns(table, catalog.Poll{Now: *at(30), Open: []catalog.Due{c.due}}) {
			got += m.To.Format("15:04")
		}
		if s.turns[1] != nil {
			got += "a turn"
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
