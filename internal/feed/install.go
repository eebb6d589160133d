package feed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// column is one of the source's that the query uses.
type column struct {
	Name, Declaration string
	// Identity stays the same when it is renamed.
	Identity string
	Virtual  bool
}

// Install creates a feed's objects, in place of any that it has.
//
// The function that delivers a batch has a parsed body, so it follows renames of the target and the
// lookups, and the triggers go with it if something that it needs is dropped.
func (f *Feed) Install(ctx context.Context, tx pgx.Tx) error {
	// Feeds are added one at a time, or two could close a cycle unseen.
	if err := pg.Run(ctx, tx, "LOCK mqtd_internal.feeds IN SHARE ROW EXCLUSIVE MODE"); err != nil {
		return err
	}
	if err := f.dismantle(ctx, tx); err != nil {
		return err
	}
	if err := catalog.CreateQueryView(ctx, tx, f.object("query"), f.Query, f.Settings); err != nil {
		return err
	}
	var query string
	if err := pg.Run(ctx, tx, catalog.PortableConstants); err != nil {
		return err
	}
	if err := tx.QueryRow(ctx, "SELECT pg_get_viewdef($1::regclass)", f.object("query")).Scan(&query); err != nil {
		return err
	}
	source, err := f.findSource(ctx, tx, query)
	if err != nil {
		return err
	}
	outputs, err := f.checkTarget(ctx, tx)
	if err != nil {
		return err
	}
	used, err := f.usedColumns(ctx, tx)
	if err != nil {
		return err
	}

	fields, names, quoted := []string{"mqtd_row boolean"}, []string{}, []string{}
	var identities []string
	for _, c := range used {
		identities = append(identities, c.Identity)
		fields, names, quoted = append(fields, c.Declaration), append(names, c.Name), append(quoted, sqltext.Ident(c.Name))
	}
	if query, err = planner.OverBatch(query, source, "SELECT "+strings.Join(quoted, ", ")+" FROM unnest($1)"); err != nil {
		return err
	}
	if err := pg.Run(ctx, tx,
		"CREATE TYPE "+f.object("row")+" AS ("+strings.Join(fields, ", ")+")",
		staging.ColumnsFunction(f.object("columns"), f.Source, names),
		sqltext.Fill(`
			CREATE FUNCTION {name}({row}[]) RETURNS void LANGUAGE sql
			{settings}
			BEGIN ATOMIC
			  INSERT INTO {target} ({columns})
			  {query};
			END`, sqltext.Holes{
			"name": f.object("run"), "row": f.object("row"), "settings": f.Settings.OfServer().Clauses(),
			"target": f.Target, "columns": strings.Join(outputs, ", "), "query": sqltext.Parens(query),
		}),
		"CALL mqtd_internal.seal('"+f.prefix()+"')",
	); err != nil {
		return err
	}
	if err := f.record(ctx, tx, strings.Join(identities, " ")); err != nil {
		return err
	}
	return f.attach(ctx, tx)
}

// findSource sets Source to the first table in FROM, unless it is given, and checks it.
func (f *Feed) findSource(ctx context.Context, tx pgx.Tx, query string) (planner.Table, error) {
	tables, err := planner.Tables(query)
	if err != nil {
		return planner.Table{}, err
	}
	for _, table := range tables {
		var name, problem string
		var wanted bool
		if err := tx.QueryRow(ctx, `
			SELECT oid::regclass::text, $2 = '' OR oid = coalesce(to_regclass(nullif($2, '')), 0), CASE
			  WHEN EXISTS (SELECT FROM mqtd_internal.mqts WHERE oid IN (relation, stored))
			    THEN 'a materialized query table, whose rows are rewritten and not inserted; build another one on it instead'
			  WHEN relkind NOT IN ('r', 'p') THEN 'not a table that rows are inserted into; name one with --from'
			  WHEN relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = oid)
			    THEN 'an inheritance parent, whose triggers do not see the inserts into its children; feed from each of those'
			  WHEN NOT pg_has_role(relowner, 'USAGE') THEN 'another role''s, and only its owner may put a trigger on it'
			  ELSE '' END
			FROM pg_class WHERE oid = $1::regclass`, sqltext.Ident(table.Schema, table.Name), f.Source).Scan(&name, &wanted, &problem); err != nil {
			return table, err
		}
		if wanted && problem != "" {
			return table, fmt.Errorf("the feed's source %s is %s", name, problem)
		} else if wanted {
			f.Source = name
			return table, nil
		}
	}
	if f.Source == "" {
		return planner.Table{}, errors.New("the query reads no table, so nothing could feed it")
	}
	return planner.Table{}, fmt.Errorf("the query does not name %s, which is the feed's source; it must do so itself, not through a view", f.Source)
}

// checkTarget returns the query's columns, quoted, all of which the target must have.
func (f *Feed) checkTarget(ctx context.Context, tx pgx.Tx) (outputs []string, err error) {
	var plain, cyclic bool
	var missing []string
	err = tx.QueryRow(ctx, `
		WITH RECURSIVE reached (relation) AS (
		  SELECT coalesce(pg_partition_root($1::regclass), $1::regclass)
		  UNION
		  SELECT coalesce(pg_partition_root(target), target)
		  FROM reached JOIN mqtd_internal.feeds ON coalesce(pg_partition_root(source), source) = relation AND id <> $4
		), outputs AS (
		  SELECT attname, attnum FROM pg_attribute WHERE attrelid = $2::regclass AND attnum > 0
		)
		SELECT relkind IN ('r', 'p', 'f') AND NOT EXISTS (SELECT FROM mqtd_internal.mqts WHERE stored = pg_class.oid),
		       coalesce(pg_partition_root($3::regclass), $3::regclass) IN (TABLE reached),
		       ARRAY(SELECT quote_ident(attname) FROM outputs ORDER BY attnum),
		       ARRAY(SELECT quote_ident(attname) FROM outputs
		             WHERE attname NOT IN (SELECT attname FROM pg_attribute WHERE attrelid = pg_class.oid AND attnum > 0) ORDER BY attnum)
		FROM pg_class WHERE oid = $1::regclass`, f.Target, f.object("query"), f.Source, int(f.ID)).Scan(&plain, &cyclic, &outputs, &missing)
	switch {
	case pg.Code(err) == pgerrcode.UndefinedTable:
		return nil, fmt.Errorf("there is no table %s to feed; create it first", f.Target)
	case err != nil:
		return nil, err
	case !plain:
		return nil, fmt.Errorf("%s is not a table that takes inserts; a feed appends to a table of your own", f.Target)
	case cyclic:
		return nil, fmt.Errorf("feeding %s from %s would make a cycle, in which rows go round for ever", f.Target, f.Source)
	case len(missing) > 0:
		return nil, fmt.Errorf("%s has no column %s; a feed matches columns by name, so rename it with AS or add it to the table", f.Target, strings.Join(missing, " or "))
	}
	return outputs, pg.Run(ctx, tx, "EXPLAIN INSERT INTO "+f.Target+" ("+strings.Join(outputs, ", ")+") TABLE "+f.object("query"))
}

// usedColumns are all of the source's if the query uses a whole row of anything.
func (f *Feed) usedColumns(ctx context.Context, tx pgx.Tx) ([]column, error) {
	used, err := pg.Rows[column](ctx, tx, `
		SELECT attname, concat(quote_ident(attname), ' ', format_type(atttypid, atttypmod), ' COLLATE ' || nullif(attcollation, 0)::regcollation),
		       concat(attnum, ':', atttypid), attgenerated = 'v'
		FROM pg_attribute, pg_rewrite
		WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped AND ev_class = $2::regclass AND (ev_action::text LIKE '% :varattno 0 %'
		  OR attnum IN (SELECT refobjsubid FROM pg_depend WHERE classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid AND refobjid = attrelid))
		ORDER BY attnum`, f.Source, f.object("query"))
	if i := slices.IndexFunc(used, func(c column) bool { return c.Virtual }); i >= 0 {
		return nil, fmt.Errorf("%s is a virtual generated column, which a trigger cannot read; write its expression in the query", used[i].Name)
	}
	return used, err
}

func (f *Feed) record(ctx context.Context, tx pgx.Tx, fields string) error {
	_, err := tx.Exec(ctx, `
		WITH reshaped AS (
		  UPDATE mqtd_internal.kept SET used = NULL WHERE feed = $1 AND $8 <> (SELECT fields FROM mqtd_internal.feeds WHERE id = $1)
		)
		INSERT INTO mqtd_internal.feeds AS feed VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
		ON CONFLICT (id) DO UPDATE SET (query, source, target, on_error, settings, fields) =
		  (excluded.query, excluded.source, excluded.target, excluded.on_error, excluded.settings, excluded.fields)`,
		int(f.ID), f.Name, f.Query, f.Source, f.Target, string(f.OnError), catalog.JSON(f.Settings), fields, f.Applied, f.Published)
	if pg.Code(err) == pgerrcode.UniqueViolation {
		return fmt.Errorf("the name %s is taken by another feed; choose another, or alter that one", f.Name)
	}
	return err
}

// attach creates or replaces the triggers. A partitioned source needs row triggers, since an insert
// straight into a partition fires no statement trigger of its parent's.
func (f *Feed) attach(ctx context.Context, tx pgx.Tx) error {
	var byRow bool
	if err := tx.QueryRow(ctx, "SELECT relkind = 'p' OR relispartition FROM pg_class WHERE oid = $1::regclass", f.Source).Scan(&byRow); err != nil {
		return err
	}
	mode := f.OnError
	if !f.Published {
		mode = hold
	}
	trigger := func(job, when, level, condition string) string {
		return sqltext.Fill(`
			CREATE OR REPLACE TRIGGER {name} {when} ON {source} {level}
			WHEN ({run}::regproc IS NOT NULL AND {columns}::regproc IS NOT NULL AND {condition})
			EXECUTE FUNCTION mqtd_internal.feed('{id}', '{mode}')`, sqltext.Holes{
			"name": fmt.Sprintf("mqtd_%07d_%s", f.ID, job), "when": when, "source": f.Source, "level": level, "condition": condition,
			"run": sqltext.Literal(f.object("run")), "columns": sqltext.Literal(f.object("columns")), "id": f.ID.String(), "mode": string(mode),
		})
	}
	if !byRow {
		return pg.Run(ctx, tx,
			trigger("feed", "AFTER INSERT", "REFERENCING NEW TABLE AS mqtd_new FOR EACH STATEMENT", "NOT "+staging.Partition(f.Source)),
			trigger("feed_attached", "AFTER INSERT", "FOR EACH ROW", staging.Partition(f.Source)))
	}
	movement := staging.MovementFor(f.ID)
	return pg.Run(ctx, tx,
		trigger("feed", "AFTER INSERT", "FOR EACH ROW", movement.Inserted),
		trigger("updating", "BEFORE UPDATE", "FOR EACH ROW", movement.Updating),
		trigger("leaving", "AFTER DELETE", "FOR EACH ROW", movement.Leaving))
}
