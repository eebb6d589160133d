// Package feed runs a query over each batch of rows inserted into a table, in the inserting
// transaction, and appends the result to another. It also has inlets, which keep no rows.
package feed

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
)

// PlainName reads a feed's name as SQL spells it, and returns the one spelling that mqtd shows.
func PlainName(ctx context.Context, db *pg.DB, name string) (plain string, err error) {
	err = db.QueryRow(ctx, "SELECT pg_catalog.string_agg(pg_catalog.quote_ident(part), '.') FROM pg_catalog.unnest(pg_catalog.parse_ident($1)) AS part", name).Scan(&plain)
	if pg.Code(err) == pgerrcode.InvalidParameterValue {
		return "", fmt.Errorf(`%q is not a name; write it as in SQL: parse_logs or '"Parse logs"'`, name)
	}
	return plain, err
}

// Find returns the feed of a name.
func Find(ctx context.Context, db *pg.DB, name string) (*catalog.Feed, error) {
	plain, err := PlainName(ctx, db, name)
	if err != nil {
		return nil, err
	}
	var all []catalog.Feed
	installed, err := install.Open(ctx, db)
	if installed {
		all, err = catalog.Feeds(ctx, db)
	}
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(all, func(f catalog.Feed) bool { return f.Name == plain && f.Published }); i >= 0 {
		return &all[i], nil
	}
	return nil, fmt.Errorf("there is no feed %s; mqtd status lists those that there are", name)
}

// Drop removes a feed. Its target keeps its rows. The rows that it failed on are lost only by force.
func Drop(ctx context.Context, db *pg.DB, f *catalog.Feed, force bool) error {
	return db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error { return remove(ctx, tx, f, force) })
}

func remove(ctx context.Context, tx pgx.Tx, f *catalog.Feed, force bool) error {
	if err := install.DropHidden(ctx, tx, f.Prefix()); err != nil {
		return err
	}
	kept, err := catalog.ForgetFeed(ctx, tx, f.ID)
	if err == nil && kept > 0 && !force {
		return fmt.Errorf("the feed %s keeps %d rows that it failed on; deliver them with mqtd retry feed, or lose them with mqtd drop feed %[1]s --force", f.Name, kept)
	}
	return err
}

// Tidy clears away feeds whose creator died before their backfill was done, and inlets that were dropped with DROP TABLE.
func Tidy(ctx context.Context, db *pg.DB) error {
	inlets, err := catalog.DroppedInlets(ctx, db)
	if err == nil && len(inlets) > 0 {
		err = db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error { return catalog.ForgetInlets(ctx, tx, inlets...) })
	}
	if err != nil {
		return err
	}
	abandoned, err := catalog.AbandonedFeeds(ctx, db)
	for i := 0; i < len(abandoned) && err == nil; i++ {
		err = discard(ctx, db, abandoned[i])
	}
	return err
}

func discard(ctx context.Context, db *pg.DB, id catalog.ID) error {
	return db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error {
		if unfinished, err := catalog.LockUnfinishedFeed(ctx, tx, id); err != nil || !unfinished {
			return err
		}
		return remove(ctx, tx, &catalog.Feed{ID: id}, true)
	})
}

// Uninstall drops all feeds, and leaves inlets as plain tables.
func Uninstall(ctx context.Context, db *pg.DB, force bool) error {
	return db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error {
		all, err := catalog.Feeds(ctx, tx)
		for i := 0; i < len(all) && err == nil; i++ {
			err = remove(ctx, tx, &all[i], force)
		}
		return err
	})
}

func names(feeds []catalog.Feed) string {
	var all []string
	for _, f := range feeds {
		all = append(all, f.Name)
	}
	return strings.Join(all, " and ")
}

// Statuses reports on all inlets, and then on the feeds in the order in which they run.
func Statuses(ctx context.Context, db *pg.DB) ([]catalog.FeedStatus, error) {
	if installed, err := install.Open(ctx, db); err != nil || !installed {
		return nil, err
	}
	return catalog.FeedStatuses(ctx, db)
}
