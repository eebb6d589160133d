package catalog

import (
	"context"
	"time"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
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
	ID             ID         `json:"id"`
	// Lag is the most that it can be behind the base tables. It and TargetLag are in seconds.
	Lag        *float64 `json:"lag_seconds"`
	TargetLag  *float64 `json:"target_lag_seconds"`
	TableBytes *int64   `json:"table_bytes"`
	StateBytes *int64   `json:"state_bytes"`
	LogBytes   *int64   `json:"log_bytes"`
}

// Listed returns the MQTs with only their IDs and names, which is all that a role outside mqtd's owner can learn.
func Listed(ctx context.Context, q pg.Querier) (listed MQTs, err error) {
	rows, err := pg.Rows[struct {
		ID   ID
		Name string
	}](ctx, q, "SELECT id, name FROM mqtd.tables ORDER BY created_at, id")
	for _, row := range rows {
		listed = append(listed, &MQT{ID: row.ID, Table: config.Table{Name: row.Name}})
	}
	return listed, err
}

// Statuses reports on some MQTs, oldest first.
func Statuses(ctx context.Context, q pg.Querier, some MQTs) ([]Status, error) {
	if len(some) == 0 {
		return []Status{}, nil
	}
	return pg.Rows[Status](ctx, q, `
		SELECT name, refresh, method, realtime, capture, state, detail, pending_changes, last_success, next_refresh, last_error,
		       schedule, paused, reason, wal_bytes, id,
		       pg_catalog.date_part('epoch', lag), pg_catalog.date_part('epoch', target_lag), table_bytes, state_bytes, log_bytes
		FROM mqtd.tables WHERE id = ANY ($1) ORDER BY created_at, id`, Numbers(some.IDs()))
}

// FeedStatus is a row of the view mqtd.feeds.
type FeedStatus struct {
	Kind      string  `json:"kind"`
	Name      string  `json:"name"`
	Source    *string `json:"source"`
	Target    *string `json:"target"`
	OnError   *string `json:"on_error"`
	State     string  `json:"state"`
	KeptRows  int64   `json:"kept_rows"`
	LastError *string `json:"last_error"`
}

// FeedStatuses reports on all feeds and inlets, oldest first.
func FeedStatuses(ctx context.Context, q pg.Querier) ([]FeedStatus, error) {
	return pg.Rows[FeedStatus](ctx, q, "SELECT kind, name, source, target, on_error, state, kept_rows, last_error FROM mqtd.feeds ORDER BY id")
}
