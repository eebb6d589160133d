package catalog

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
)

// ClaimLock and an ID are the advisory lock that the creator of an MQT or a feed holds: "mqtd" in ASCII.
const ClaimLock = 0x6d717464

// With ClaimLock, these name advisory locks. No MQT has such an ID.
const (
	// applyLock is held throughout an apply or an uninstall, and upgradeLock while MQTs are upgraded.
	applyLock, upgradeLock = 0, -2
	// wiringLock is held by a transaction that changes what an MQT reads or waits for.
	wiringLock = -1
	// SlotWantedLock asks a daemon to let go of the replication slot, and ReadWantedLock to read it now.
	SlotWantedLock, ReadWantedLock = -10, -11
)

// HoldApplyLock waits for its turn. The context that it returns ends if the lock is lost.
func HoldApplyLock(ctx context.Context, db *pg.DB) (held context.Context, release func(), err error) {
	return db.Hold(ctx, pg.AdvisoryLock{Class: ClaimLock, ID: applyLock}, "another apply or uninstall to end")
}

// HoldUpgradeLock is like HoldApplyLock.
func HoldUpgradeLock(ctx context.Context, db *pg.DB) (held context.Context, release func(), err error) {
	return db.Hold(ctx, pg.AdvisoryLock{Class: ClaimLock, ID: upgradeLock}, "another upgrade to end")
}

// MayUpgrade tells whether the server takes writes, and no one else is upgrading.
func MayUpgrade(ctx context.Context, q pg.Querier) (may bool, err error) {
	err = q.QueryRow(ctx, "SELECT NOT pg_catalog.pg_is_in_recovery() AND pg_catalog.pg_try_advisory_xact_lock($1::int, $2::int)", ClaimLock, upgradeLock).Scan(&may)
	return may, err
}

// LoadForRewiring reads the catalog under wiringLock, and checks that an MQT is still what it was.
func LoadForRewiring(ctx context.Context, tx pgx.Tx, m *MQT) (MQTs, error) {
	if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1::int, $2::int)", ClaimLock, wiringLock); err != nil {
		return nil, err
	}
	all, err := Load(ctx, tx)
	if err != nil {
		return nil, err
	}
	if now := all.ByID(m.ID); now == nil || !now.Published || now.Relation != m.Relation {
		return nil, fmt.Errorf("another command has altered, renamed or dropped %s meanwhile; look at it and try again", m.Name)
	}
	return all, nil
}

// Claim holds a lock that shows others that the creator of an MQT or a feed is alive.
// The context that it returns ends if the lock is lost.
func Claim(ctx context.Context, db *pg.DB, id ID) (held context.Context, release func(), err error) {
	return db.Hold(ctx, pg.AdvisoryLock{Class: ClaimLock, ID: int32(id)}, "the lock on a new id")
}

// NewID draws the ID of a new MQT from its name and from what its query reads.
func NewID(ctx context.Context, tx pgx.Tx, name pg.Name, m *MQT) (id ID, err error) {
	trial, err := NextID(ctx, tx)
	if err != nil {
		return 0, err
	}
	if err := CreateQueryView(ctx, tx, trial.QueryView(), m.Query, m.Settings); err != nil {
		return 0, err
	}
	if err := tx.QueryRow(ctx, "SELECT mqtd_internal.id_for_mqt($1, $2)", name.Schema+"."+name.Relation, trial.QueryView()).Scan(&id); err != nil {
		return 0, err
	}
	return id, pg.Run(ctx, tx, "DROP VIEW "+trial.QueryView())
}

// NewFeedID draws the ID of a new feed from its name and its source.
func NewFeedID(ctx context.Context, q pg.Querier, f *Feed) (id ID, err error) {
	err = q.QueryRow(ctx, "SELECT mqtd_internal.id_for_feed($1, $2)", f.Name, f.Source).Scan(&id)
	return id, err
}

// NextID counts out an ID for work that is rolled back.
func NextID(ctx context.Context, q pg.Querier) (id ID, err error) {
	err = q.QueryRow(ctx, "SELECT pg_catalog.nextval('mqtd_internal.mqts_id_seq')").Scan(&id)
	return id, err
}
