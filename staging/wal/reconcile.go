package wal

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
)

//go:embed publish.sql
var publishSQL string

// task is a statement that brings the publication in line with the sources.
type task struct {
	SQL string
	// Notice is for the user, if the statement changes one of their tables.
	Notice string
}

// Prepare publishes the sources that are to be read from the WAL, and makes sure of a slot. A new
// slot starts from now, so the MQTs that read the WAL are then recomputed.
func Prepare(ctx context.Context, db *pg.DB) error {
	if used, err := inUse(ctx, db); err != nil || !used {
		return err
	}
	if err := publish(ctx, db, false); err != nil {
		return err
	}
	// The old position goes first, so that no crash can pair it with a new slot.
	const slotless = "NOT EXISTS (SELECT FROM mqtd_internal.slot) AND EXISTS (SELECT FROM mqtd_internal.sources WHERE capture = 'wal')"
	if err := lockedIf(ctx, db, slotless, func(tx pgx.Tx) error {
		return pg.Run(ctx, tx, "UPDATE mqtd_internal.wal SET position = NULL WHERE true")
	}); err != nil {
		return err
	}
	return lockedIf(ctx, db, slotless, func(tx pgx.Tx) error { return createSlot(ctx, db, tx) })
}

// Release gives a source that is no longer read from the WAL, or no longer safely, its replica
// identity back. After the last one it drops the slot and the publication.
func Release(ctx context.Context, db *pg.DB) error {
	if used, err := inUse(ctx, db); err != nil || !used {
		return err
	}
	// The slot goes first: unlike the rest it can fill a disk, and it waits for no lock of the application's.
	const unused = "NOT EXISTS (SELECT FROM mqtd_internal.sources WHERE capture = 'wal') AND "
	if err := lockedIf(ctx, db, unused+"EXISTS (SELECT FROM pg_catalog.pg_replication_slots WHERE slot_name = mqtd_internal.slot_name())",
		func(pgx.Tx) error { return dropSlot(ctx, db, "no table uses it") }); err != nil {
		return err
	}
	return publish(ctx, db, true)
}

// inUse is a quick look, for the many databases that never read the WAL.
func inUse(ctx context.Context, db *pg.DB) (used bool, err error) {
	err = db.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM mqtd_internal.sources WHERE capture = 'wal') OR EXISTS (SELECT FROM mqtd_internal.identities)
		    OR EXISTS (SELECT FROM pg_catalog.pg_replication_slots WHERE slot_name = mqtd_internal.slot_name())`).Scan(&used)
	return used, err
}

// lockedIf does work under the readers' lock if a condition holds. If it does not, it takes no lock.
func lockedIf(ctx context.Context, db *pg.DB, condition string, work func(pgx.Tx) error) error {
	holds := func(q pg.Querier) (yes bool, err error) {
		err = q.QueryRow(ctx, "SELECT NOT pg_catalog.pg_is_in_recovery() AND "+condition).Scan(&yes)
		return yes, err
	}
	if yes, err := holds(db); err != nil || !yes {
		return err
	}
	return db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error {
		if err := Lock(ctx, tx); err != nil {
			return err
		}
		if yes, err := holds(tx); err != nil || !yes {
			return err
		}
		return retryIfSlotInUse(work(tx))
	})
}

// publish runs the tasks that publish sources, or those that release them.
func publish(ctx context.Context, db *pg.DB, releasing bool) error {
	pending := fmt.Sprintf("FROM (%s) AS tasks WHERE releases = %t AND NOT pg_catalog.pg_is_in_recovery()", publishSQL, releasing)
	batches, err := pg.Column[string](ctx, db, `SELECT DISTINCT batch COLLATE "C" `+pending+" ORDER BY 1")
	for _, batch := range batches {
		var tasks []task
		failure := db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) (err error) {
			// A release must not wait for a refresh: until it is done, the source's updates may be failing.
			if !releasing {
				if err := Lock(ctx, tx); err != nil {
					return err
				}
			}
			if _, err := tx.Exec(ctx, "LOCK mqtd_internal.identities IN EXCLUSIVE MODE"); err != nil {
				return err
			}
			tasks, err = pg.Rows[task](ctx, tx, "SELECT sql, notice "+pending+" AND batch = $1 ORDER BY step", batch)
			for i := 0; i < len(tasks) && err == nil; i++ {
				_, err = tx.Exec(ctx, tasks[i].SQL)
			}
			return err
		})
		if releasing && pg.Code(failure) == pgerrcode.InsufficientPrivilege {
			db.Notice(fmt.Sprintf("%s; have that role run: %s", pg.Message(failure), tasks[0].SQL))
			continue
		} else if failure != nil {
			return failure
		}
		for _, t := range tasks {
			if t.Notice != "" {
				db.Notice(t.Notice)
			}
		}
	}
	return err
}
