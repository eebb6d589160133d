package catalog

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
)

// Insert records a new MQT, which is unfinished until it is published.
func Insert(ctx context.Context, tx pgx.Tx, m *MQT) error {
	_, err := tx.Exec(ctx, `
		WITH added AS (
		  INSERT INTO mqtd_internal.mqts (id, relation, stored, name, query, refresh, method, realtime, capture, schedule, depends_on, timeout, inserts_only, settings, applied, added_by)
		  OVERRIDING SYSTEM VALUE
		  VALUES ($1, $2, $2, $3, $4, $5, $6, $7, $8, $9, coalesce($10::int[], '{}'), $11 * interval '1 microsecond', $12, $13, $14, $15::int[])
		)
		INSERT INTO mqtd_internal.states (mqt, needs_recompute) VALUES ($1, 'it has not been loaded yet')`,
		int(m.ID), m.Stored, m.Name, m.Query, string(m.Refresh), string(m.Method), m.Realtime, string(m.Capture), m.Schedule,
		Numbers(m.WaitsFor), m.Timeout.Microseconds(), m.InsertsOnly, asJSON(m.Settings), m.Applied, m.AddedBy)
	return err
}

// Publish records that a finished MQT has got its name. The record of its code follows, so that it reads as it would be generated now.
func Publish(ctx context.Context, tx pgx.Tx, m *MQT, name pg.Name) error {
	_, err := tx.Exec(ctx, `
		WITH published AS (UPDATE mqtd_internal.mqts SET relation = $2, published = true WHERE id = $1 RETURNING stored)
		UPDATE mqtd_internal.plans SET code = replace(code, $3, stored::text) FROM published WHERE mqt = $1`, int(m.ID), name.String(), m.Stored)
	if err == nil {
		_, err = tx.Exec(ctx, "SELECT mqtd_internal.restamp($1)", int(m.ID))
	}
	return err
}

// MarkAsSuccessor shows in an unfinished MQT's name that it will replace another.
func MarkAsSuccessor(ctx context.Context, tx pgx.Tx, id ID) error {
	_, err := tx.Exec(ctx, "UPDATE mqtd_internal.mqts SET name = name || ' (new)' WHERE id = $1", int(id))
	return err
}

// Succeed moves an old MQT's records to the one that replaces it, and leaves the old one as unfinished. Old is 0
// for a materialized view. A query, if given, is kept on record in place of the one that the new MQT was built from.
func Succeed(ctx context.Context, tx pgx.Tx, m *MQT, old ID, query string) error {
	_, err := tx.Exec(ctx, `
		WITH old AS (
		  UPDATE mqtd_internal.mqts SET published = false, name = $3 || ' (old)' WHERE id = $2 RETURNING paused, applied, created_at
		), runs AS (
		  UPDATE mqtd_internal.runs SET mqt = $1 WHERE mqt = $2
		), others AS (
		  UPDATE mqtd_internal.mqts SET depends_on = array_replace(depends_on, $2, $1), reads = array_replace(reads, $2, $1)
		  WHERE $2 = ANY (depends_on || reads) AND id NOT IN ($1, $2)
		), due AS (
		  UPDATE mqtd_internal.states AS new SET next_refresh = was.next_refresh, scheduled = was.scheduled
		  FROM mqtd_internal.states AS was WHERE new.mqt = $1 AND was.mqt = $2 AND was.scheduled = $5
		)
		UPDATE mqtd_internal.mqts
		SET name = $3, query = coalesce(nullif($4, ''), query), created_at = coalesce((SELECT created_at FROM old), created_at),
		    paused = EXISTS (SELECT FROM old WHERE paused), applied = EXISTS (SELECT FROM old WHERE applied)
		WHERE id = $1`, int(m.ID), int(old), m.Name, query, m.Schedule)
	return err
}

// SetTiming stores an MQT's schedule, what that waits for, and its timeout.
func SetTiming(ctx context.Context, tx pgx.Tx, id ID, table config.Table, waitsFor []ID) error {
	_, err := tx.Exec(ctx, `
		UPDATE mqtd_internal.mqts SET schedule = $2, depends_on = coalesce($3::int[], '{}'), timeout = $4 * interval '1 microsecond' WHERE id = $1`,
		int(id), table.Schedule, Numbers(waitsFor), table.Timeout.Microseconds())
	return err
}

// SetPaused stops or restarts an MQT's scheduled refreshes.
func SetPaused(ctx context.Context, tx pgx.Tx, id ID, paused bool) error {
	_, err := tx.Exec(ctx, "UPDATE mqtd_internal.mqts SET paused = $2 WHERE id = $1 AND paused <> $2", int(id), paused)
	return err
}

// Forget takes an MQT out of mqtd's own tables.
func Forget(ctx context.Context, tx pgx.Tx, id ID) error {
	_, err := tx.Exec(ctx, `
		WITH runs AS (DELETE FROM mqtd_internal.runs WHERE mqt = $1),
		waiting AS (UPDATE mqtd_internal.mqts SET depends_on = array_remove(depends_on, $1) WHERE $1 = ANY (depends_on) AND id <> $1)
		DELETE FROM mqtd_internal.mqts WHERE id = $1`, int(id))
	return err
}

// Named is the relation that users name, as DROP takes it. It is empty if that is gone.
type Named struct {
	Relation string
	IsView   bool
}

// LockDefinition keeps others from changing an MQT, and returns its relation. Published is false for one that is unfinished or forgotten.
func LockDefinition(ctx context.Context, tx pgx.Tx, id ID) (named Named, published bool, err error) {
	err = tx.QueryRow(ctx, `
		SELECT coalesce(oid::regclass::text, ''), relkind IS NOT DISTINCT FROM 'v', published
		FROM mqtd_internal.mqts LEFT JOIN pg_class ON oid = relation WHERE id = $1 FOR UPDATE OF mqts`, int(id)).Scan(&named.Relation, &named.IsView, &published)
	if errors.Is(err, pgx.ErrNoRows) {
		err = nil
	}
	return named, published, err
}

// LockAll keeps MQTs from being created, and returns the names of those that there are.
func LockAll(ctx context.Context, tx pgx.Tx) ([]string, error) {
	if _, err := tx.Exec(ctx, "LOCK mqtd_internal.mqts"); err != nil {
		return nil, err
	}
	return pg.Column[string](ctx, tx, "SELECT name FROM mqtd_internal.mqts")
}

// LockStates waits for the refreshes of some MQTs that are under way, and keeps others from starting.
func LockStates(ctx context.Context, tx pgx.Tx, ids ...ID) error {
	_, err := tx.Exec(ctx, "SELECT FROM mqtd_internal.states WHERE mqt = ANY ($1) ORDER BY mqt FOR NO KEY UPDATE", Numbers(ids))
	return err
}

// NeedsReplan says why an MQT's plan must be made anew, if it must.
func NeedsReplan(ctx context.Context, q pg.Querier, id ID) (reason string, err error) {
	err = q.QueryRow(ctx, "SELECT coalesce(needs_replan, '') FROM mqtd_internal.states WHERE mqt = $1", int(id)).Scan(&reason)
	return reason, err
}

// AwaitRefresh returns once no refresh of an MQT is under way.
func AwaitRefresh(ctx context.Context, tx pgx.Tx, id ID) error {
	_, err := tx.Exec(ctx, "SELECT FROM mqtd_internal.states WHERE mqt = $1 FOR SHARE", int(id))
	return err
}

// Leftover is an MQT whose creator died, that was dropped with DROP TABLE, or that is Broken and still has its code.
type Leftover struct {
	ID     ID
	Broken bool
}

// Leftovers finds them. On a standby it finds none.
func Leftovers(ctx context.Context, q pg.Querier) ([]Leftover, error) {
	return pg.Rows[Leftover](ctx, q, `
		SELECT id, published AND present
		FROM mqtd_internal.mqts JOIN mqtd_internal.plans ON mqt = id,
		LATERAL (SELECT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = relation)) AS _ (present)
		WHERE NOT pg_catalog.pg_is_in_recovery() AND CASE
		  WHEN NOT published THEN pg_catalog.pg_try_advisory_xact_lock($1, id)
		  WHEN NOT present THEN true
		  ELSE mqtd_internal.is_broken(id) AND generator <> 'none' AND (code <> '' OR generator <> (TABLE mqtd_internal.generator))
		END`, ClaimLock)
}

// SetRelation records that users know an MQT by another relation now.
func SetRelation(ctx context.Context, tx pgx.Tx, m *MQT) error {
	_, err := tx.Exec(ctx, "UPDATE mqtd_internal.mqts SET relation = $2 WHERE id = $1", int(m.ID), m.Relation)
	return err
}

// TieQuery has an MQT's query view, and with it all that names a source, go when its relation does.
func TieQuery(ctx context.Context, tx pgx.Tx, id ID) error {
	_, err := tx.Exec(ctx, "SELECT mqtd_internal.tie_query($1)", int(id))
	return err
}

// Untie lets an MQT's relation be dropped without CASCADE.
func Untie(ctx context.Context, tx pgx.Tx, id ID) error {
	_, err := tx.Exec(ctx, "SELECT mqtd_internal.untie($1)", int(id))
	return err
}

// SetDefaultComment gives a relation that has no comment the one of an MQT, or else takes that one away.
func SetDefaultComment(ctx context.Context, tx pgx.Tx, relation string, wanted bool) error {
	_, err := tx.Exec(ctx, "SELECT mqtd_internal.set_default_comment($1, $2)", relation, wanted)
	return err
}

// Rebind binds a broken MQT's query to what has its names now, which leaves it bare.
func Rebind(ctx context.Context, tx pgx.Tx, id ID) error {
	_, err := tx.Exec(ctx, "SELECT mqtd_internal.rebind($1)", int(id))
	return err
}

// UsesOtherDefinitions tells whether a view or a function in an MQT's query has changed since it was planned.
func UsesOtherDefinitions(ctx context.Context, tx pgx.Tx, id ID) (other bool, err error) {
	err = tx.QueryRow(ctx, `
		SELECT definitions <> '' AND definitions <> (mqtd_internal.watch(states)).definitions FROM mqtd_internal.states WHERE mqt = $1`, int(id)).Scan(&other)
	return other, err
}

// RestoreDefinitions gives mqtd's own tables their rows, if the database was loaded from a dump of the schema alone.
func RestoreDefinitions(ctx context.Context, db *pg.DB) error {
	var awaits bool
	err := db.QueryRow(ctx, "SELECT pg_catalog.to_regproc('mqtd_internal.awaits_restore') IS NOT NULL").Scan(&awaits)
	if err == nil && awaits {
		err = db.QueryRow(ctx, "SELECT mqtd_internal.awaits_restore()").Scan(&awaits)
	}
	if err != nil || !awaits {
		return err
	}
	return db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently}, func(tx pgx.Tx) error { return pg.Run(ctx, tx, "SELECT mqtd_internal.restore_definitions()") })
}

// Unpublish leaves an MQT whose name another relation has taken to be dropped.
func Unpublish(ctx context.Context, tx pgx.Tx, id ID) error {
	_, err := tx.Exec(ctx, "UPDATE mqtd_internal.mqts SET published = false, name = name || ' (old)' WHERE id = $1", int(id))
	return err
}

// PutCopyFirst sees to it that an error which an MQT's new code causes on a source's column has the MQT's name.
func PutCopyFirst(ctx context.Context, tx pgx.Tx, id ID) error {
	_, err := tx.Exec(ctx, "SELECT mqtd_internal.put_copy_first($1)", int(id))
	return err
}
