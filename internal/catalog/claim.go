package catalog

import (
	"context"

	"github.com/mqtd/mqtd/internal/pg"
)

// ClaimLock and an ID are the advisory lock that the creator of an MQT or a feed holds: "mqtd" in ASCII.
const ClaimLock = 0x6d717464

// Claim hands out an ID, and holds a lock that shows others that its creator is alive.
// The context that it returns ends if the lock is lost.
func Claim(ctx context.Context, db *pg.DB) (held context.Context, id ID, release func(), err error) {
	// Drawing a number can count as a write, and a replication slot waits for open transactions that wrote.
	if err := db.QueryRow(ctx, "SELECT pg_catalog.nextval('mqtd_internal.mqts_id_seq')").Scan(&id); err != nil {
		return nil, 0, nil, err
	}
	held, release, err = db.Hold(ctx, pg.AdvisoryLock{Class: ClaimLock, ID: int32(id)}, "the lock on a new id")
	return held, id, release, err
}
