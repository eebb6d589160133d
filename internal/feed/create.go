package feed

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// hold is the mode in which a feed's trigger only sets the rows aside.
const hold config.OnError = "hold"

// Draft resolves a definition's names. Its Source is empty if the query is to tell.
func Draft(ctx context.Context, db *pg.DB, definition config.Feed) (f *Feed, err error) {
	f = &Feed{OnError: definition.OnError}
	if f.Query, err = planner.CleanQuery(definition.Query); err != nil {
		return nil, err
	}
	if f.Name, err = PlainName(ctx, db, definition.Name); err != nil {
		return nil, err
	}
	if f.Settings, err = catalog.CurrentSettings(ctx, db, ""); err != nil {
		return nil, err
	}
	if f.Target, err = Qualified(ctx, db, definition.To); err != nil || definition.From == "" {
		return f, err
	}
	f.Source, err = Qualified(ctx, db, definition.From)
	return f, err
}

// Qualified is the name of a table, or the one that it will have once it is created.
func Qualified(ctx context.Context, db *pg.DB, name string) (string, error) {
	if relation, err := db.Resolve(ctx, name); err != nil || relation != "" {
		return relation, err
	}
	parsed, err := db.ParseName(ctx, name)
	return parsed.String(), err
}

// Create starts a feed. With a backfill, it delivers each row once, whenever that was inserted, or fails and delivers none.
func Create(ctx context.Context, db *pg.DB, f *Feed, backfill bool) (err error) {
	if err := catalog.Install(ctx, db); err != nil {
		return err
	}
	var release func()
	if ctx, f.ID, release, err = catalog.Claim(ctx, db); err != nil {
		return err
	}
	defer release()
	f.Published = !backfill
	if err := db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error { return f.Install(ctx, tx) }); err != nil || !backfill {
		return err
	}
	db.Step("backfilling " + f.Target)
	if err = db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently}, func(tx pgx.Tx) error { return f.backfill(ctx, tx) }); err != nil {
		undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		if discard(undoing, db, f.ID) != nil {
			db.Notice("the next mqtd command will clear away what is left of " + f.Name)
		}
	}
	return err
}

// backfill delivers the rows that one snapshot sees, and forgets those among them that were set
// aside. The rest were inserted later, and go once writers are held up for the switch.
func (f *Feed) backfill(ctx context.Context, tx pgx.Tx) error {
	var delivery string
	if err := tx.QueryRow(ctx, "SELECT mqtd_internal.delivery($1, mqtd_internal.feed_rows($1, $2, $3))",
		int(f.ID), f.Source, f.OnError == config.OnErrorKeep).Scan(&delivery); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, "WITH seen AS (DELETE FROM mqtd_internal.kept WHERE feed = "+f.ID.String()+")"+delivery); err != nil {
		return err
	}
	// A lock timeout must not cost the backfill, so only the switch is tried again.
	for {
		if err := f.redeliver(ctx, tx, "error IS NULL", f.OnError); err != nil {
			return err
		}
		err := pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
			f.Published = true
			if err := pg.Run(ctx, tx, "SET LOCAL lock_timeout = '"+pg.Briefly+"'"); err != nil {
				return err
			}
			if err := f.attach(ctx, tx); err != nil {
				return err
			}
			if err := f.redeliver(ctx, tx, "error IS NULL", f.OnError); err != nil {
				return err
			}
			return pg.Run(ctx, tx, "UPDATE mqtd_internal.feeds SET published = true WHERE id = "+f.ID.String())
		})
		if pg.Code(err) != pgerrcode.LockNotAvailable {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(time.Second):
		}
	}
}

// redeliver takes some of a feed's kept rows and delivers them.
func (f *Feed) redeliver(ctx context.Context, tx pgx.Tx, condition string, onError config.OnError) error {
	whole := "NULL::json"
	if onError == config.OnErrorKeep {
		whole = "whole"
	}
	row := f.object("row")
	var delivery string
	if err := tx.QueryRow(ctx, "SELECT mqtd_internal.delivery($1, $2)", int(f.ID), fmt.Sprintf(
		"SELECT coalesce(used::%s, json_populate_record(NULL::%[1]s, whole)) AS used, %s AS whole FROM taken ORDER BY id", row, whole)).Scan(&delivery); err != nil {
		return err
	}
	return pg.Run(ctx, tx, fmt.Sprintf("WITH taken AS (DELETE FROM mqtd_internal.kept WHERE feed = %s AND %s RETURNING *) %s", f.ID, condition, delivery))
}

// Retry delivers the rows that a feed has failed on, and keeps those that fail again.
func Retry(ctx context.Context, db *pg.DB, f *Feed) (delivered, kept int64, err error) {
	// A row that was kept before a column in use was added or renamed has no value for it, and stays.
	complete := `CASE WHEN used IS NULL THEN ARRAY(SELECT json_object_keys(whole)) @> ARRAY(
		SELECT attname::text FROM pg_attribute WHERE attrelid = '` + f.object("row") + `'::regclass AND attnum > 1) ELSE true END`
	err = db.Do(ctx, pg.Transaction{Isolation: pgx.RepeatableRead, LockTimeout: pg.Patiently}, func(tx pgx.Tx) error {
		const count = "SELECT count(*) FROM mqtd_internal.kept WHERE feed = $1"
		if err := tx.QueryRow(ctx, count, int(f.ID)).Scan(&delivered); err != nil {
			return err
		}
		if err := f.redeliver(ctx, tx, complete, config.OnErrorKeep); err != nil {
			return err
		}
		return tx.QueryRow(ctx, count, int(f.ID)).Scan(&kept)
	})
	return delivered - kept, kept, err
}

// Alter replaces a feed's definition between two statements of its writers. An empty query stays as it is.
func Alter(ctx context.Context, db *pg.DB, f *Feed) error {
	return db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error {
		altered := *f
		if altered.Query == "" {
			if err := pg.Run(ctx, tx, catalog.PortableConstants); err != nil {
				return err
			}
			if err := tx.QueryRow(ctx, "SELECT rtrim(pg_get_viewdef($1::regclass), ';')", f.object("query")).Scan(&altered.Query); err != nil {
				return fmt.Errorf("the feed %s is broken, and needs a new query: %w", f.Name, err)
			}
		}
		return altered.Install(ctx, tx)
	})
}
