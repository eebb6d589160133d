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
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// Feed is a row of mqtd's catalog.
type Feed struct {
	ID          catalog.ID
	Name, Query string
	// Source and Target are quoted and qualified, and empty if they were dropped.
	Source, Target     string
	OnError            config.OnError
	Settings           catalog.Settings
	Applied, Published bool
}

// Definition is the feed as a config entry.
func (f *Feed) Definition() config.Feed {
	return config.Feed{Name: f.Name, Query: f.Query, To: f.Target, From: f.Source, OnError: f.OnError}
}

func (f *Feed) prefix() string { return "f" + f.ID.String() + "_" }

func (f *Feed) object(name string) string { return planner.Schema + "." + f.prefix() + name }

// Load reads all feeds, oldest first.
func Load(ctx context.Context, q pg.Querier) ([]Feed, error) {
	return pg.Rows[Feed](ctx, q, `
		SELECT id, name, query,
		       coalesce((pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, source, 0)).identity, ''),
		       coalesce((pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, target, 0)).identity, ''),
		       on_error, settings, applied, published
		FROM mqtd_internal.feeds ORDER BY id`)
}

// PlainName reads a feed's name as SQL spells it, and returns the one spelling that mqtd shows.
func PlainName(ctx context.Context, db *pg.DB, name string) (plain string, err error) {
	err = db.QueryRow(ctx, "SELECT pg_catalog.string_agg(pg_catalog.quote_ident(part), '.') FROM pg_catalog.unnest(pg_catalog.parse_ident($1)) AS part", name).Scan(&plain)
	if pg.Code(err) == pgerrcode.InvalidParameterValue {
		return "", fmt.Errorf(`%q is not a name; write it as in SQL: parse_logs or '"Parse logs"'`, name)
	}
	return plain, err
}

// Find returns the feed of a name.
func Find(ctx context.Context, db *pg.DB, name string) (*Feed, error) {
	plain, err := PlainName(ctx, db, name)
	if err != nil {
		return nil, err
	}
	var all []Feed
	installed, err := catalog.Installed(ctx, db)
	if installed {
		all, err = Load(ctx, db)
	}
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(all, func(f Feed) bool { return f.Name == plain && f.Published }); i >= 0 {
		return &all[i], nil
	}
	return nil, fmt.Errorf("there is no feed %s; mqtd status lists those that there are", name)
}

// Status is a row of the view mqtd.feeds.
type Status struct {
	Kind      string  `json:"kind"`
	Name      string  `json:"name"`
	Source    *string `json:"source"`
	Target    *string `json:"target"`
	OnError   *string `json:"on_error"`
	State     string  `json:"state"`
	KeptRows  int64   `json:"kept_rows"`
	LastError *string `json:"last_error"`
}

// Statuses reports on all feeds and inlets, oldest first.
func Statuses(ctx context.Context, db *pg.DB) ([]Status, error) {
	if installed, err := catalog.Installed(ctx, db); err != nil || !installed {
		return nil, err
	}
	return pg.Rows[Status](ctx, db, "SELECT kind, name, source, target, on_error, state, kept_rows, last_error FROM mqtd.feeds ORDER BY id")
}

// Drop removes a feed. Its target keeps its rows. The rows that it failed on are lost only by force.
func Drop(ctx context.Context, db *pg.DB, f *Feed, force bool) error {
	return db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error { return f.remove(ctx, tx, force) })
}

func (f *Feed) remove(ctx context.Context, tx pgx.Tx, force bool) error {
	if err := f.dismantle(ctx, tx); err != nil {
		return err
	}
	var kept int64
	err := tx.QueryRow(ctx, `
		WITH feed AS (DELETE FROM mqtd_internal.feeds WHERE id = $1), kept AS (DELETE FROM mqtd_internal.kept WHERE feed = $1 RETURNING 1)
		SELECT count(*) FROM kept`, int(f.ID)).Scan(&kept)
	if err == nil && kept > 0 && !force {
		return fmt.Errorf("the feed %s keeps %d rows that it failed on; deliver them with mqtd retry feed, or lose them with mqtd drop feed %[1]s --force", f.Name, kept)
	}
	return err
}

// dismantle drops the hidden objects, and with them the triggers.
func (f *Feed) dismantle(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, "CALL mqtd_internal.dismantle($1, '{}')", f.prefix())
	return err
}

// Tidy clears away feeds whose creator died before their backfill was done, and inlets that were dropped with DROP TABLE.
func Tidy(ctx context.Context, db *pg.DB) error {
	abandoned, err := pg.Column[catalog.ID](ctx, db, `
		SELECT id FROM mqtd_internal.feeds WHERE CASE WHEN NOT published AND NOT pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_try_advisory_xact_lock($1, id) END
		UNION ALL
		SELECT id FROM mqtd_internal.inlets WHERE NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = relation) AND NOT pg_catalog.pg_is_in_recovery()`,
		catalog.ClaimLock)
	for i := 0; i < len(abandoned) && err == nil; i++ {
		err = discard(ctx, db, abandoned[i])
	}
	return err
}

func discard(ctx context.Context, db *pg.DB, id catalog.ID) error {
	return db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error {
		finished, err := pg.Column[bool](ctx, tx, `
			WITH inlet AS (DELETE FROM mqtd_internal.inlets WHERE id = $1)
			SELECT published FROM mqtd_internal.feeds WHERE id = $1 FOR UPDATE`, int(id))
		if err != nil || len(finished) == 0 || finished[0] {
			return err
		}
		return (&Feed{ID: id}).remove(ctx, tx, true)
	})
}

// Uninstall drops all feeds, and leaves inlets as plain tables.
func Uninstall(ctx context.Context, db *pg.DB) error {
	return db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error {
		all, err := Load(ctx, tx)
		for i := 0; i < len(all) && err == nil; i++ {
			err = all[i].remove(ctx, tx, false)
		}
		return err
	})
}

func names(feeds []Feed) string {
	var all []string
	for _, f := range feeds {
		all = append(all, f.Name)
	}
	return strings.Join(all, " and ")
}
