package catalog

import (
	"context"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
)

// Feed is a row of mqtd's catalog.
type Feed struct {
	ID          ID
	Name, Query string
	// Source and Target are quoted and qualified, and empty if they were dropped.
	Source, Target     string
	OnError            config.OnError
	Settings           Settings
	Applied, Published bool
	// HasOldCode is set until it has been upgraded to the generator that is installed.
	HasOldCode bool
	// InHiddenSchema is set while its objects are where an older mqtd put them.
	InHiddenSchema bool
}

// Definition is the feed as a config entry.
func (f *Feed) Definition() config.Feed {
	return config.Feed{Name: f.Name, Query: f.Query, To: f.Target, From: f.Source, OnError: f.OnError}
}

// Feeds reads all feeds, in the order in which they run.
func Feeds(ctx context.Context, q pg.Querier) ([]Feed, error) {
	return pg.Rows[Feed](ctx, q, `
		SELECT id, name, query,
		       coalesce((pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, source, 0)).identity, ''),
		       coalesce((pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, target, 0)).identity, ''),
		       on_error, settings, applied, published, generator <> (TABLE mqtd_internal.generator),
		       starts_with(mqtd_internal.feed_object(id, 'run'), 'mqtd_internal.')
		FROM mqtd_internal.feeds ORDER BY id`)
}

// LockFeeds has feeds added one at a time, or two could close a cycle unseen.
func LockFeeds(ctx context.Context, tx pgx.Tx) error {
	return pg.Run(ctx, tx, "LOCK mqtd_internal.feeds IN SHARE ROW EXCLUSIVE MODE")
}

// ClosesCycle tells whether rows that a feed delivers would come back to its source.
func ClosesCycle(ctx context.Context, tx pgx.Tx, f *Feed) (cyclic bool, err error) {
	err = tx.QueryRow(ctx, `
		WITH RECURSIVE reached (relation) AS (
		  SELECT coalesce(pg_partition_root($1::regclass), $1::regclass)
		  UNION
		  SELECT coalesce(pg_partition_root(target), target)
		  FROM reached JOIN mqtd_internal.feeds ON coalesce(pg_partition_root(source), source) = relation AND id <> $3
		)
		SELECT coalesce(pg_partition_root($2::regclass), $2::regclass) IN (TABLE reached)`, f.Target, f.Source, int(f.ID)).Scan(&cyclic)
	return cyclic, err
}

// SaveFeed stores a feed. Fields identifies the source's columns that make up its RowType.
func SaveFeed(ctx context.Context, tx pgx.Tx, f *Feed, fields string) error {
	_, err := tx.Exec(ctx, `
		WITH reshaped AS (
		  UPDATE mqtd_internal.kept SET used = NULL WHERE feed = $1 AND $8 <> (SELECT fields FROM mqtd_internal.feeds WHERE id = $1)
		)
		INSERT INTO mqtd_internal.feeds AS feed VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, (TABLE mqtd_internal.generator))
		ON CONFLICT (id) DO UPDATE SET (query, source, target, on_error, settings, fields, generator) =
		  (excluded.query, excluded.source, excluded.target, excluded.on_error, excluded.settings, excluded.fields, excluded.generator)`,
		int(f.ID), f.Name, f.Query, f.Source, f.Target, string(f.OnError), asJSON(f.Settings), fields, f.Applied, f.Published)
	if pg.Code(err) == pgerrcode.UniqueViolation {
		return fmt.Errorf("the name %s is taken by another feed; choose another, or alter that one", f.Name)
	}
	return err
}

// PublishFeed records that a feed's backfill is done.
func PublishFeed(ctx context.Context, tx pgx.Tx, id ID) error {
	_, err := tx.Exec(ctx, "UPDATE mqtd_internal.feeds SET published = true WHERE id = $1", int(id))
	return err
}

// PassOverFeed records that a broken feed has no code to upgrade.
func PassOverFeed(ctx context.Context, tx pgx.Tx, id ID) error {
	_, err := tx.Exec(ctx, "UPDATE mqtd_internal.feeds SET generator = (TABLE mqtd_internal.generator) WHERE id = $1", int(id))
	return err
}

// ForgetFeed takes a feed out of mqtd's own tables, and returns how many kept rows went with it.
func ForgetFeed(ctx context.Context, tx pgx.Tx, id ID) (kept int64, err error) {
	err = tx.QueryRow(ctx, `
		WITH feed AS (DELETE FROM mqtd_internal.feeds WHERE id = $1), kept AS (DELETE FROM mqtd_internal.kept WHERE feed = $1 RETURNING 1)
		SELECT count(*) FROM kept`, int(id)).Scan(&kept)
	return kept, err
}

// CountKept counts the rows that a feed has failed on.
func CountKept(ctx context.Context, tx pgx.Tx, id ID) (kept int64, err error) {
	err = tx.QueryRow(ctx, "SELECT count(*) FROM mqtd_internal.kept WHERE feed = $1", int(id)).Scan(&kept)
	return kept, err
}

// TakingKept is a statement, for a WITH list, that takes a feed's kept rows which meet a condition.
func TakingKept(id ID, condition string) string {
	return "DELETE FROM mqtd_internal.kept WHERE feed = " + id.String() + " AND " + condition + " RETURNING *"
}

// AbandonedFeeds finds the feeds whose creator died before their backfill was done. On a standby it finds none.
func AbandonedFeeds(ctx context.Context, q pg.Querier) ([]ID, error) {
	return pg.Column[ID](ctx, q, `
		SELECT id FROM mqtd_internal.feeds
		WHERE CASE WHEN NOT published AND NOT pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_try_advisory_xact_lock($1, id) END`, ClaimLock)
}

// LockUnfinishedFeed tells whether a feed is still unfinished, and then keeps it so.
func LockUnfinishedFeed(ctx context.Context, tx pgx.Tx, id ID) (unfinished bool, err error) {
	tag, err := tx.Exec(ctx, "SELECT FROM mqtd_internal.feeds WHERE id = $1 AND NOT published FOR UPDATE", int(id))
	return tag.RowsAffected() > 0, err
}
