package feed

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/planner/schema"
	"github.com/mqtd/mqtd/staging"
)

// hold is the setting under which a feed's trigger only sets the rows aside.
const hold config.OnError = "hold"

// Draft resolves a definition's names. Its Source is empty if the query is to tell.
func Draft(ctx context.Context, db *pg.DB, definition config.Feed) (f *catalog.Feed, err error) {
	f = &catalog.Feed{OnError: definition.OnError}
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
func Create(ctx context.Context, db *pg.DB, f *catalog.Feed, backfills bool) (err error) {
	if err := install.Shared(ctx, db, install.Options{}); err != nil {
		return err
	}
	var release func()
	if f.ID, err = newID(ctx, db, f); err == nil {
		ctx, release, err = catalog.Claim(ctx, db, f.ID)
	}
	if err != nil {
		return err
	}
	defer release()
	f.Published = !backfills
	if err := db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error { return Install(ctx, tx, f) }); err != nil || !backfills {
		return err
	}
	db.Step("backfilling " + f.Target)
	if err = db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently}, func(tx pgx.Tx) error { return backfill(ctx, tx, f) }); err != nil {
		undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		if discard(undoing, db, f.ID) != nil {
			db.Notice("the next mqtd command will clear away what is left of " + f.Name)
		}
	}
	return err
}

// newID finds a new feed's source in a trial, and draws its ID.
func newID(ctx context.Context, db *pg.DB, f *catalog.Feed) (catalog.ID, error) {
	trial := *f
	if err := install.Trial(ctx, db, 0, func(tx pgx.Tx, id catalog.ID) error {
		trial.ID = id
		_, _, err := resolve(ctx, tx, &trial, trial.Query)
		return err
	}); err != nil {
		return 0, err
	}
	return catalog.NewFeedID(ctx, db, &trial)
}

// backfill delivers the rows that one snapshot sees, and forgets those among them that were set
// aside. The rest were inserted later, and go once writers are held up for the switch.
func backfill(ctx context.Context, tx pgx.Tx, f *catalog.Feed) error {
	var delivery string
	if err := tx.QueryRow(ctx, "SELECT mqtd_internal.delivery($1, mqtd_internal.feed_rows($1, $2, $3))",
		int(f.ID), f.Source, f.OnError == config.OnErrorKeep).Scan(&delivery); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, "WITH seen AS ("+catalog.TakingKept(f.ID, "true")+")"+delivery); err != nil {
		return err
	}
	// A lock timeout must not cost the backfill, so only the switch is tried again.
	for {
		if err := redeliver(ctx, tx, f, "error IS NULL", f.OnError); err != nil {
			return err
		}
		err := pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
			f.Published = true
			if err := pg.Run(ctx, tx, "SET LOCAL lock_timeout = '"+pg.Briefly+"'"); err != nil {
				return err
			}
			if err := attach(ctx, tx, f); err != nil {
				return err
			}
			if err := redeliver(ctx, tx, f, "error IS NULL", f.OnError); err != nil {
				return err
			}
			return catalog.PublishFeed(ctx, tx, f.ID)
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
func redeliver(ctx context.Context, tx pgx.Tx, f *catalog.Feed, condition string, onError config.OnError) error {
	whole := "NULL::json"
	if onError == config.OnErrorKeep {
		whole = "whole"
	}
	row := f.RowType()
	var delivery string
	if err := tx.QueryRow(ctx, "SELECT mqtd_internal.delivery($1, $2)", int(f.ID), fmt.Sprintf(
		"SELECT coalesce(used::%s, json_populate_record(NULL::%[1]s, whole)) AS used, %s AS whole FROM taken ORDER BY id", row, whole)).Scan(&delivery); err != nil {
		return err
	}
	return pg.Run(ctx, tx, "WITH taken AS ("+catalog.TakingKept(f.ID, condition)+") "+delivery)
}

// Retry delivers the rows that a feed has failed on, and keeps those that fail again.
func Retry(ctx context.Context, db *pg.DB, f *catalog.Feed) (delivered, kept int64, err error) {
	// A row that was kept before a column in use was added or renamed has no value for it, and stays.
	complete := `CASE WHEN used IS NULL THEN ARRAY(SELECT json_object_keys(whole)) @> ARRAY(
		SELECT attname::text FROM pg_attribute WHERE attrelid = '` + f.RowType() + `'::regclass AND attnum > 1) ELSE true END`
	err = db.Do(ctx, pg.Transaction{Isolation: pgx.RepeatableRead, LockTimeout: pg.Patiently}, func(tx pgx.Tx) (err error) {
		if delivered, err = catalog.CountKept(ctx, tx, f.ID); err != nil {
			return err
		}
		if err := redeliver(ctx, tx, f, complete, config.OnErrorKeep); err != nil {
			return err
		}
		kept, err = catalog.CountKept(ctx, tx, f.ID)
		return err
	})
	return delivered - kept, kept, err
}

// Alter replaces a feed's definition between two statements of its writers. An empty query stays as it is.
func Alter(ctx context.Context, db *pg.DB, f *catalog.Feed) error {
	return db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) (err error) {
		altered := *f
		if altered.Query == "" {
			if altered.Query, err = presentQuery(ctx, tx, f); err != nil {
				return err
			} else if altered.Query == "" {
				return fmt.Errorf("the feed %s is broken, and needs a new query", f.Name)
			}
		}
		return Install(ctx, tx, &altered)
	})
}

// presentQuery is a feed's query with the names that its tables have now. It is empty if something that the feed needs was dropped.
func presentQuery(ctx context.Context, tx pgx.Tx, f *catalog.Feed) (query string, err error) {
	if err := pg.Run(ctx, tx, catalog.PortableConstants); err != nil {
		return "", err
	}
	err = tx.QueryRow(ctx, "SELECT coalesce(rtrim(pg_get_viewdef(to_regclass($1)), ';'), '')", f.QueryView()).Scan(&query)
	return query, err
}

// Upgrade gives a feed today's code between two statements of its writers. It keeps its query's text, and the rows that it has failed on.
func Upgrade(ctx context.Context, db *pg.DB, id catalog.ID, patience time.Duration) error {
	return db.Do(ctx, pg.Transaction{Patience: patience}, func(tx pgx.Tx) error {
		if err := catalog.LockFeeds(ctx, tx); err != nil {
			return err
		}
		all, err := catalog.Feeds(ctx, tx)
		i := slices.IndexFunc(all, func(f catalog.Feed) bool { return f.ID == id && f.HasOldCode })
		if err != nil || i < 0 {
			return err
		}
		f := &all[i]
		var whole bool
		if err := tx.QueryRow(ctx, "SELECT to_regclass($1) IS NOT NULL AND to_regproc($2) IS NOT NULL", f.QueryView(), f.RunFunction()).Scan(&whole); err != nil {
			return err
		} else if !whole {
			return catalog.PassOverFeed(ctx, tx, id)
		}
		if f.Settings, err = f.Settings.Completed(ctx, tx); err != nil {
			return err
		}
		if err := followTarget(ctx, tx, f); err != nil {
			return err
		}
		query, err := presentQuery(ctx, tx, f)
		if err != nil {
			return err
		}
		return installFrom(ctx, tx, f, query)
	})
}

// followTarget gives the columns of a feed's query the names that their targets have now.
func followTarget(ctx context.Context, tx pgx.Tx, f *catalog.Feed) error {
	var body string
	if err := tx.QueryRow(ctx, "SELECT pg_get_functiondef($1::regproc)", f.RunFunction()).Scan(&body); err != nil {
		return err
	}
	targets, err := planner.InsertedColumns(body)
	if err != nil {
		return err
	}
	var columns []schema.Column
	for _, name := range targets {
		columns = append(columns, schema.Column{Name: sqltext.Ident(name), Type: schema.Type{Name: "text"}})
	}
	model := f.ID.Scratch()
	if err := pg.Run(ctx, tx, staging.CreateTable(model, columns, "fillfactor = 100")); err != nil {
		return err
	}
	if err := install.CopyColumnNames(ctx, tx, model, f.QueryView()); err != nil {
		return err
	}
	return pg.Run(ctx, tx, "DROP TABLE "+model)
}
