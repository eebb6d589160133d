// Package subscriber hands the changes of an MQT to those who keep a copy of it.
//
// The work is done in SQL: logged.sql gives the MQT a log, positions.sql keeps each subscriber's place in it, and changes.sql has what users call.
package subscriber

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// Move hands an MQT's subscribers to the one that replaces it, within the swap.
func Move(ctx context.Context, tx pgx.Tx, old, successor catalog.ID) error {
	_, err := tx.Exec(ctx, "SELECT mqtd_internal.move_subscribers($1, $2)", int(old), int(successor))
	return err
}

// Tidy stops the logging of MQTs whose last subscriber could not, as their table was in use.
func Tidy(ctx context.Context, db *pg.DB) error {
	ids, err := pg.Column[int](ctx, db, `
		SELECT mqt FROM mqtd_internal.subscribed_tables WHERE mqt NOT IN (SELECT mqt FROM mqtd_internal.subscribers) AND NOT pg_catalog.pg_is_in_recovery()`)
	for i := 0; i < len(ids) && err == nil; i++ {
		err = db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "SELECT mqtd_internal.stop_logging($1)", ids[i])
			return err
		})
	}
	return err
}

// Status is a row of the view mqtd.subscribers.
type Status struct {
	Kind           string     `json:"kind"`
	Name           string     `json:"name"`
	Table          string     `json:"table"`
	Role           string     `json:"role"`
	State          string     `json:"state"`
	PendingChanges *int64     `json:"pending_changes"`
	Detail         *string    `json:"detail"`
	LastTaken      *time.Time `json:"last_taken"`
}

// Statuses reports on the subscribers of some MQTs. A monitor that may not read the view gets none.
func Statuses(ctx context.Context, db *pg.DB, some catalog.MQTs) ([]Status, error) {
	var mayRead bool
	err := db.QueryRow(ctx, "SELECT pg_catalog.has_table_privilege(pg_catalog.to_regclass('mqtd.subscribers'), 'SELECT') IS TRUE").Scan(&mayRead)
	if err != nil || !mayRead {
		return nil, err
	}
	return pg.Rows[Status](ctx, db, `
		SELECT 'subscriber', name, table_name, role, state, pending_changes, detail, last_taken
		FROM mqtd.subscribers WHERE table_id = ANY ($1) ORDER BY table_id, name`, catalog.Numbers(some.IDs()))
}
