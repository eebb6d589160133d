package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
)

// ClaimLock and an ID are the advisory lock that the creator of an MQT or a feed holds: "mqtd" in ASCII.
const ClaimLock = 0x6d717464

// Claim hands out an ID, and holds a lock that shows others that its creator is alive.
func Claim(ctx context.Context, db *pg.DB) (id ID, release func(), err error) {
	// Drawing a number can count as a write, and a replication slot waits for open transactions that wrote.
	if err := db.QueryRow(ctx, "SELECT pg_catalog.nextval('mqtd_internal.mqts_id_seq')").Scan(&id); err != nil {
		return 0, nil, err
	}
	// The simple protocol leaves no portal open, which would hold a snapshot and keep VACUUM from working.
	tx, err := db.BeginTx(ctx, pgx.TxOptions{BeginQuery: `
		BEGIN ISOLATION LEVEL READ COMMITTED;
		SET LOCAL idle_in_transaction_session_timeout = 0;
		SELECT pg_catalog.pg_advisory_xact_lock(` + ID(ClaimLock).String() + ", " + id.String() + ")"})
	if err != nil {
		return 0, nil, err
	}
	return id, func() { _ = tx.Rollback(context.WithoutCancel(ctx)) }, nil // It wrote nothing.
}
