package wal

import (
	"context"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// The right to use a slot is the connecting role's, which pg.DB.Do may set aside. So slots are used
// on another connection than the transaction that holds the readers' lock.

// Slot is mqtd's replication slot in a database.
type Slot struct {
	Name string
	// HeldBytes is how much WAL the server keeps for it.
	HeldBytes int64
}

// FindSlot returns nil if there is none. It needs none of mqtd's schemas, which a slot can outlive.
func FindSlot(ctx context.Context, q pg.Querier) (*Slot, error) {
	slots, err := pg.Rows[Slot](ctx, q, `
		SELECT slot_name::text, coalesce(pg_catalog.pg_current_wal_lsn() - restart_lsn, 0)::bigint
		FROM pg_catalog.pg_replication_slots JOIN pg_catalog.pg_database ON pg_database.oid = datoid
		WHERE datname = pg_catalog.current_database() AND slot_name = 'mqtd_' || datoid::text AND NOT pg_catalog.pg_is_in_recovery()`)
	if err != nil || len(slots) == 0 {
		return nil, err
	}
	return &slots[0], nil
}

// ReportUnusedSlot tells the user of a slot, if there is one. It is for a database in which no MQT reads the WAL.
func ReportUnusedSlot(ctx context.Context, db *pg.DB) error {
	slot, err := FindSlot(ctx, db)
	if slot != nil {
		db.Notice(fmt.Sprintf("no table uses the replication slot %s, which holds back %.1f MB of WAL and will keep all that follows; "+
			"drop it with SELECT pg_drop_replication_slot('%[1]s')", slot.Name, float64(slot.HeldBytes)/1e6))
	}
	return err
}

// dropSlot drops the slot, if there is one, and says why.
func dropSlot(ctx context.Context, db *pg.DB, reason string) error {
	slot, err := FindSlot(ctx, db)
	if slot == nil {
		return err
	}
	if err := vacate(ctx, db); err != nil {
		return err
	}
	_, err = db.Exec(ctx, "SELECT pg_catalog.pg_drop_replication_slot(slot_name) FROM pg_catalog.pg_replication_slots WHERE slot_name = $1", slot.Name)
	if pg.Code(err) == pgerrcode.InsufficientPrivilege {
		return fmt.Errorf("the replication slot %s still holds back WAL; have an administrator drop it with pg_drop_replication_slot: %w", slot.Name, err)
	} else if err == nil {
		db.Notice(fmt.Sprintf("dropped the replication slot %s, as %s", slot.Name, reason))
	}
	return err
}

// createSlot runs beside a transaction that has not written yet, since it waits for all that have.
func createSlot(ctx context.Context, db *pg.DB, tx pgx.Tx) error {
	db.Step("creating a replication slot, which waits for the server's open transactions")
	if err := dropSlot(ctx, db, "it can no longer give every change"); err != nil {
		return err
	}
	var name, position string
	if err := pgx.BeginFunc(ctx, db, func(creating pgx.Tx) error {
		return creating.QueryRow(ctx, `
			SELECT slot_name::text, lsn::text FROM pg_catalog.pg_create_logical_replication_slot(mqtd_internal.slot_name(), 'pgoutput')`).Scan(&name, &position)
	}); err != nil {
		return fmt.Errorf("create a replication slot: %w", err)
	}
	db.Notice(fmt.Sprintf("created the replication slot %s; the server keeps all WAL until mqtd has read it, so keep mqtd run going, and set max_slot_wal_keep_size", name))
	sources, err := pg.Rows[catalog.SourceID](ctx, tx, `
		WITH moved AS (UPDATE mqtd_internal.wal SET position = $1 WHERE true),
		lost AS (
		  UPDATE mqtd_internal.states SET needs_recompute = coalesce(needs_recompute, 'its replication slot was lost')
		  WHERE mqt IN (SELECT mqt FROM mqtd_internal.sources WHERE capture = 'wal')
		)
		SELECT mqt, number FROM mqtd_internal.sources WHERE capture = 'wal'`, position)
	// After a restore, the staged rows carry another server's transaction ids.
	for i := 0; i < len(sources) && err == nil; i++ {
		_, err = tx.Exec(ctx, "DELETE FROM "+sources[i].StagingTable()+" WHERE true")
	}
	return err
}

// advanceSlot moves the slot to the stored position, unless a stream holds it. A slot that cannot get there
// is dropped, or it would keep WAL for ever; Prepare then makes a new one.
func advanceSlot(ctx context.Context, db *pg.DB) error {
	err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		return pg.Run(ctx, tx, `
			SELECT pg_catalog.pg_replication_slot_advance(mqtd_internal.slot_name(), position)
			FROM mqtd_internal.slot WHERE confirmed < position AND NOT EXISTS (`+slotUser+")")
	})
	if wouldRecur(err) {
		return dropSlot(ctx, db, "it cannot be moved on: "+pg.Message(err))
	}
	return err
}
