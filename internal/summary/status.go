package summary

import (
	"context"
	"time"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/staging"
)

// Status is a row of the view mqtd.tables.
type Status struct {
	Name           string     `json:"name"`
	Refresh        string     `json:"refresh"`
	Method         string     `json:"method"`
	Realtime       bool       `json:"realtime"`
	Capture        string     `json:"capture"`
	State          string     `json:"state"`
	Detail         *string    `json:"detail"`
	PendingChanges *int64     `json:"pending_changes"`
	LastSuccess    *time.Time `json:"last_success"`
	NextRefresh    *time.Time `json:"next_refresh"`
	LastError      *string    `json:"last_error"`
	Schedule       *string    `json:"schedule"`
	Paused         bool       `json:"paused"`
	Reason         *string    `json:"reason"`
	ID             catalog.ID `json:"id"`
}

func idsOf(some catalog.MQTs) []int {
	ids := make([]int, len(some))
	for i, m := range some {
		ids[i] = int(m.ID)
	}
	return ids
}

// Statuses reports on some MQTs, oldest first.
func Statuses(ctx context.Context, db *catalog.DB, some catalog.MQTs) ([]Status, error) {
	if len(some) == 0 {
		return []Status{}, nil
	}
	return catalog.Rows[Status](ctx, db, `
		SELECT name, refresh, method, realtime, capture, state, detail, pending_changes, last_success, next_refresh, last_error,
		       schedule, paused, reason, id
		FROM mqtd.tables WHERE id = ANY ($1) ORDER BY id`, idsOf(some))
}

// History returns the last refreshes of some MQTs, newest first.
func History(ctx context.Context, db *catalog.DB, some catalog.MQTs, limit int) ([]deferred.Run, error) {
	if len(some) == 0 {
		return []deferred.Run{}, nil
	}
	return catalog.Rows[deferred.Run](ctx, db, `
		SELECT name, started_at, finished_at, method, reason, changes, updated, deleted, inserted, error
		FROM mqtd.refreshes WHERE table_id = ANY ($1) ORDER BY started_at DESC LIMIT $2`, idsOf(some), limit)
}

// Source is a table that an MQT reads, with how its changes are captured.
type Source struct {
	Table   string `json:"table"`
	Capture string `json:"capture"`
	Staging string `json:"staging_table"`
}

// Shown is an MQT's definition and its parts.
type Shown struct {
	Table   config.Table
	Stored  string
	Sources []Source
}

// Show describes an MQT.
func Show(ctx context.Context, db *catalog.DB, all catalog.MQTs, m *catalog.MQT) (Shown, error) {
	shown := Shown{Table: m.Table, Stored: m.Stored}
	for _, id := range m.WaitsFor {
		if other := all.ByID(id); other != nil {
			shown.Table.DependsOn = append(shown.Table.DependsOn, other.Name)
		}
	}
	var err error
	shown.Sources, err = catalog.Rows[Source](ctx, db, `
		SELECT relation::text, CASE capture WHEN 'rows' THEN 'row triggers' ELSE 'statement triggers' END, ''
		FROM mqtd_internal.sources WHERE mqt = $1 ORDER BY number`, int(m.ID))
	for i := range shown.Sources {
		shown.Sources[i].Staging = staging.Table(m.ID, i+1)
	}
	return shown, err
}
