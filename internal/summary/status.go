package summary

import (
	"context"
	"slices"
	"time"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/staging"
	"github.com/mqtd/mqtd/staging/wal"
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
	WALBytes       *int64     `json:"wal_bytes"`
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
func Statuses(ctx context.Context, db *pg.DB, some catalog.MQTs) ([]Status, error) {
	if len(some) == 0 {
		return []Status{}, nil
	}
	return pg.Rows[Status](ctx, db, `
		SELECT name, refresh, method, realtime, capture, state, detail, pending_changes, last_success, next_refresh, last_error,
		       schedule, paused, reason, wal_bytes, id
		FROM mqtd.tables WHERE id = ANY ($1) ORDER BY id`, idsOf(some))
}

// CountLogged stages the changes that are still in the WAL, if that is quickly done, so that a status counts them.
func CountLogged(ctx context.Context, db *pg.DB, some catalog.MQTs) {
	if i := slices.IndexFunc(some, func(m *catalog.MQT) bool { return m.Capture == config.CaptureLogical }); i >= 0 {
		_ = chore(ctx, db, some[i], func(ctx context.Context) error { return wal.Pump(ctx, db) }) // It fails only if ctx has ended.
	}
}

// History returns the last refreshes of some MQTs, newest first.
func History(ctx context.Context, db *pg.DB, some catalog.MQTs, limit int) ([]deferred.Run, error) {
	if len(some) == 0 {
		return []deferred.Run{}, nil
	}
	return pg.Rows[deferred.Run](ctx, db, `
		SELECT name, started_at, finished_at, method, reason, changes, updated, deleted, inserted, error
		FROM mqtd.refreshes WHERE table_id = ANY ($1) ORDER BY started_at DESC LIMIT $2`, idsOf(some), limit)
}

// Source is a table that an MQT reads, with how its changes are captured.
type Source struct {
	Table   string `json:"table"`
	Capture string `json:"capture"`
	Staging string `json:"staging_table"`
	// Obstacle says why it has triggers although the WAL was asked for.
	Obstacle string `json:"obstacle,omitempty"`
}

// Shown is an MQT's definition and its parts.
type Shown struct {
	Table   config.Table
	Stored  string
	Sources []Source
}

// Show describes an MQT.
func Show(ctx context.Context, db *pg.DB, all catalog.MQTs, m *catalog.MQT) (Shown, error) {
	shown := Shown{Table: m.Table, Stored: m.Stored}
	for _, id := range m.WaitsFor {
		if other := all.ByID(id); other != nil {
			shown.Table.DependsOn = append(shown.Table.DependsOn, other.Name)
		}
	}
	var err error
	shown.Sources, err = sourcesOf(ctx, db, m.ID)
	return shown, err
}

func sourcesOf(ctx context.Context, db *pg.DB, id catalog.ID) ([]Source, error) {
	sources, err := pg.Rows[Source](ctx, db, `
		SELECT relation::text, CASE capture WHEN 'rows' THEN 'row triggers' WHEN 'wal' THEN 'the WAL' ELSE 'statement triggers' END, '', coalesce(obstacle, '')
		FROM mqtd_internal.sources WHERE mqt = $1 ORDER BY number`, int(id))
	for i := range sources {
		sources[i].Staging = staging.Table(id, i+1)
	}
	return sources, err
}
