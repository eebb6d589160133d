package console

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/report"
)

// snapshot is one reading of the database. It does not change once it is made.
type snapshot struct {
	database string
	readAt   time.Time
	// tables and feeds have those that need attention first.
	tables []*table
	feeds  []catalog.FeedStatus
}

// table is an MQT as the page shows it.
type table struct {
	catalog.Status
	mqt *catalog.MQT
	// inputs names the relations that it reads, MQTs among them.
	inputs []string
	// Ago is the time since its last success.
	Ago string
}

func readSnapshot(ctx context.Context, db *pg.DB) (*snapshot, error) {
	s := &snapshot{}
	if err := db.QueryRow(ctx, "SELECT pg_catalog.current_database(), pg_catalog.now()").Scan(&s.database, &s.readAt); err != nil {
		return nil, err
	}
	all, err := catalog.Load(ctx, db)
	if err != nil {
		return nil, err
	}
	statuses, err := catalog.Statuses(ctx, db, all)
	if err != nil {
		return nil, err
	}
	inputs, err := catalog.Inputs(ctx, db, all)
	if err != nil {
		return nil, err
	}
	for _, status := range statuses {
		t := &table{Status: status, mqt: all.ByID(status.ID), inputs: inputs[status.ID], Ago: "never"}
		if status.LastSuccess != nil {
			t.Ago = report.SecondsText(max(s.readAt.Sub(*status.LastSuccess).Seconds(), 0)) + " ago"
		}
		s.tables = append(s.tables, t)
	}
	slices.SortFunc(s.tables, func(a, b *table) int {
		return cmp.Or(cmp.Compare(urgency(b.State), urgency(a.State)), cmp.Compare(a.Name, b.Name))
	})
	s.feeds, err = catalog.FeedStatuses(ctx, db)
	slices.SortStableFunc(s.feeds, func(a, b catalog.FeedStatus) int { return cmp.Compare(urgency(b.State), urgency(a.State)) })
	return s, err
}

// tone is the CSS class that colours a state.
func tone(state string) string {
	switch state {
	case "failed", "broken":
		return "bad"
	case "late", "gap", "old code":
		return "warning"
	case "paused", "empty", "creating":
		return "still"
	case "pending", "untracked":
		return "waiting"
	}
	return "good"
}

// urgency is the same for fresh and pending, so that a busy table keeps its place on the page.
func urgency(state string) int {
	return slices.Index([]string{"still", "warning", "bad"}, tone(state)) + 1
}

// Tone is the CSS class that colours its state.
func (t *table) Tone() string { return tone(t.State) }

// LagText is its lag, and its target if it has one.
func (t *table) LagText() string { return report.LagText(t.Status) }

// LagShare is how much of its target lag it has used up, from 0 to 1.
func (t *table) LagShare() float64 {
	if t.Lag == nil || t.TargetLag == nil {
		return 0
	}
	return min(*t.Lag / *t.TargetLag, 1)
}

// Timing says when it is brought up to date.
func (t *table) Timing() string {
	switch {
	case t.Realtime:
		return "real-time"
	case t.mqt.Inline():
		return t.Refresh
	case t.TargetLag != nil:
		return "within " + report.SecondsText(*t.TargetLag)
	case t.Schedule != nil:
		return *t.Schedule
	}
	return "on demand"
}
