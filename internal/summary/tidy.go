package summary

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/feed"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/staging/wal"
)

// choreTime bounds work that a command does on the side, and that a later one can do just as well.
const choreTime = 3 * time.Second

// Tidy clears away what is left of MQTs whose creator died, that were dropped with DROP TABLE,
// or that lost a source. What a lock keeps it from, it leaves for next time.
func Tidy(ctx context.Context, db *pg.DB) error {
	type leftover struct {
		ID               catalog.ID
		Broken, Realtime bool
	}
	leftovers, err := pg.Rows[leftover](ctx, db, `
		SELECT id, published AND present, realtime
		FROM mqtd_internal.mqts, LATERAL (SELECT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = relation)) AS _ (present)
		WHERE NOT pg_catalog.pg_is_in_recovery() AND CASE
		  WHEN NOT published THEN pg_catalog.pg_try_advisory_xact_lock($1, id)
		  WHEN NOT present THEN true
		  ELSE pg_catalog.to_regclass('mqtd_internal.m' || id || '_anchor') IS NULL AND pg_catalog.to_regproc('mqtd_internal.m' || id || '_replace') IS NOT NULL
		END`, catalog.ClaimLock)
	if err != nil {
		return err
	}
	leaks, err := pg.Column[string](ctx, db, "SELECT mqtd_internal.leaks() WHERE NOT pg_catalog.pg_is_in_recovery()")
	if err == nil && len(leaks) > 0 {
		err = db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error { return pg.Run(ctx, tx, leaks...) })
	}
	if err != nil {
		return err
	}
	chore, cancel := context.WithTimeout(ctx, choreTime)
	defer cancel()
	for _, left := range leftovers {
		if left.Broken {
			err = db.Do(chore, pg.Transaction{Concerns: left.ID}, func(tx pgx.Tx) error { return retire(chore, tx, left.ID, left.Realtime) })
		} else {
			err = discard(chore, db, left.ID)
		}
		if err != nil && chore.Err() == nil {
			return err
		}
	}
	if err := feed.Tidy(chore, db); err != nil && chore.Err() == nil {
		return err
	}
	releaseWAL(ctx, db)
	return ctx.Err()
}

// releaseWAL gives up what no MQT needs any more of logical capture, even after an interrupt:
// a forgotten slot can fill the server's disk.
func releaseWAL(ctx context.Context, db *pg.DB) {
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), choreTime)
	defer cancel()
	if err := wal.Release(limited, db); pg.Code(err) != "" || limited.Err() != nil {
		db.Notice("the next mqtd command will finish undoing logical capture: " + pg.Message(errors.Join(err, limited.Err())))
	}
}

// retire drops the plan of an MQT that can no longer be refreshed, and leaves it its rows.
func retire(ctx context.Context, tx pgx.Tx, id catalog.ID, realtime bool) error {
	if !realtime {
		return dismantle(ctx, tx, id)
	}
	if err := dismantle(ctx, tx, id, "stored", "table", "pending", "output_row", "as_%"); err != nil {
		return err
	}
	return pg.Run(ctx, tx, sqltext.Fill(`
		CREATE OR REPLACE FUNCTION {name}(mqtd_verifying boolean DEFAULT false) RETURNS SETOF {type} LANGUAGE plpgsql STABLE AS $$
		BEGIN
		  RAISE object_not_in_prerequisite_state USING MESSAGE = 'this real-time table is broken: something that its query reads was dropped';
		END $$`, sqltext.Holes{"name": id.Object("pending"), "type": id.Object("output_row")}))
}
