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
	"github.com/mqtd/mqtd/internal/install"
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
func Install(ctx context.Context, tx pgx.Tx, f *catalog.Feed) error {
	return installFrom(ctx, tx, f, f.Query)
}

// installFrom builds the feed from a text that may differ from the one on record.
func installFrom(ctx context.Context, tx pgx.Tx, f *catalog.Feed, text string) error {
	if err := catalog.LockFeeds(ctx, tx); err != nil {
		return err
	}
	if err := install.DropHidden(ctx, tx, f.Prefix()); err != nil {
		return err
	}
	f.InHiddenSchema = false
	query, source, err := resolve(ctx, tx, f, text)
	if err != nil {
		return err
	}
	outputs, err := checkTarget(ctx, tx, f)
	if err != nil {
		return err
	}
	used, err := usedColumns(ctx, tx, f)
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
		"CREATE TYPE "+f.RowType()+" AS ("+strings.Join(fields, ", ")+")",
		staging.ColumnsFunction(f.ColumnsFunction(), f.Source, names),
		sqltext.Fill(`
			CREATE FUNCTION {name}({row}[]) RETURNS void LANGUAGE sql
			{settings}
			BEGIN ATOMIC
			  INSERT INTO {target} ({columns})
			  {query};
			END`, sqltext.Holes{
			"name": f.RunFunction(), "row": f.RowType(), "settings": f.Settings.OfServer().Clauses(),
			"target": f.Target, "columns": strings.Join(outputs, ", "), "query": sqltext.Parens(query),
		}),
		"CREATE FUNCTION "+f.SourceFunction()+"() RETURNS regclass LANGUAGE sql IMMUTABLE RETURN "+sqltext.Literal(f.Source)+"::regclass",
		install.MakePrivate(f.Prefix()),
	); err != nil {
		return err
	}
	if err := catalog.SaveFeed(ctx, tx, f, strings.Join(identities, " ")); err != nil {
		return err
	}
	if err := install.Protect(ctx, tx); err != nil {
		return err
	}
	return attach(ctx, tx, f)
}

// resolve creates a feed's query view, and returns the server's text of it and the source in that.
func resolve(ctx context.Context, tx pgx.Tx, f *catalog.Feed, text string) (query string, source planner.Table, err error) {
	if err := catalog.CreateQueryView(ctx, tx, f.QueryView(), text, f.Settings); err != nil {
		return "", source, err
	}
	if err := pg.Run(ctx, tx, catalog.PortableConstants); err != nil {
		return "", source, err
	}
	if err := tx.QueryRow(ctx, "SELECT pg_get_viewdef($1::regclass)", f.QueryView()).Scan(&query); err != nil {
		return "", source, err
	}
	source, err = findSource(ctx, tx, f, query)
	return query, source, err
}

// findSource sets Source to the first table in FROM, unless it is given, and checks it.
func findSource(ctx context.Context, tx pgx.Tx, f *catalog.Feed, query string) (planner.Table, error) {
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
			  WHEN relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = oid) AND NOT mqtd_internal.is_hypertable(oid)
			    THEN 'an inheritance parent, whose triggers do not see the inserts into its children; feed from each of those'
			  WHEN mqtd_internal.is_distributed(oid) THEN 'a Citus table, whose inserts go to its shards'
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
func checkTarget(ctx context.Context, tx pgx.Tx, f *catalog.Feed) (outputs []string, err error) {
	var plain, cyclic bool
	var missing []string
	err = tx.QueryRow(ctx, `
		WITH outputs AS (
		  SELECT attname, attnum FROM pg_attribute WHERE attrelid = $2::regclass AND attnum > 0
		)
		SELECT relkind IN ('r', 'p', 'f') AND NOT EXISTS (SELECT FROM mqtd_internal.mqts WHERE stored = pg_class.oid),
		       ARRAY(SELECT quote_ident(attname) FROM outputs ORDER BY attnum),
		       ARRAY(SELECT quote_ident(attname) FROM outputs
		             WHERE attname NOT IN (SELECT attname FROM pg_attribute WHERE attrelid = pg_class.oid AND attnum > 0) ORDER BY attnum)
		FROM pg_class WHERE oid = $1::regclass`, f.Target, f.QueryView()).Scan(&plain, &outputs, &missing)
	if err == nil {
		cyclic, err = catalog.ClosesCycle(ctx, tx, f)
	}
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
	return outputs, pg.Run(ctx, tx, "EXPLAIN INSERT INTO "+f.Target+" ("+strings.Join(outputs, ", ")+") TABLE "+f.QueryView())
}

// usedColumns are all of the source's if the query uses a whole row of anything.
func usedColumns(ctx context.Context, tx pgx.Tx, f *catalog.Feed) ([]column, error) {
	used, err := pg.Rows[column](ctx, tx, `
		SELECT attname, concat(quote_ident(attname), ' ', format_type(atttypid, atttypmod), ' COLLATE ' || nullif(attcollation, 0)::regcollation),
		       concat(attnum, ':', atttypid), attgenerated = 'v'
		FROM pg_attribute, pg_rewrite
		WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped AND ev_class = $2::regclass AND (ev_action::text LIKE '% :varattno 0 %'
		  OR attnum IN (SELECT refobjsubid FROM pg_depend WHERE classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid AND refobjid = attrelid))
		ORDER BY attnum`, f.Source, f.QueryView())
	if i := slices.IndexFunc(used, func(c column) bool { return c.Virtual }); i >= 0 {
		return nil, fmt.Errorf("%s is a virtual generated column, which a trigger cannot read; write its expression in the query", used[i].Name)
	}
	return used, err
}

// attach creates or replaces the triggers. A partitioned source needs row triggers, since an insert
// straight into a partition fires no statement trigger of its parent's.
func attach(ctx context.Context, tx pgx.Tx, f *catalog.Feed) error {
	var byRow, hasLookups, hasTimescale bool
	if err := tx.QueryRow(ctx, `
		SELECT relkind = 'p' OR relispartition OR mqtd_internal.is_hypertable(oid),
		       EXISTS (SELECT FROM mqtd_internal.relations_of($2) WHERE NOT inlined AND relation <> oid),
		       EXISTS (SELECT FROM pg_available_extensions WHERE name = 'timescaledb')
		FROM pg_class WHERE oid = $1::regclass`, f.Source, f.QueryView()).Scan(&byRow, &hasLookups, &hasTimescale); err != nil {
		return err
	}
	onError := f.OnError
	if !f.Published {
		onError = hold
	}
	trigger := func(job, events, level, condition string) staging.Trigger {
		return staging.Trigger{
			Name: f.ID.Trigger(job), Events: events, Table: f.Source, Level: level, Firing: staging.Normally,
			Conditions: []string{sqltext.Literal(f.RunFunction()) + "::regproc IS NOT NULL", sqltext.Literal(f.ColumnsFunction()) + "::regproc IS NOT NULL", condition},
			Call:       fmt.Sprintf("mqtd_internal.run_feed('%s', '%s', '%t')", f.ID, onError, hasLookups),
		}
	}
	if !byRow {
		becameByRow := staging.Partition(f.Source)
		if hasTimescale {
			becameByRow = "(" + becameByRow + " OR mqtd_internal.inserts_go_to_chunks(" + sqltext.Literal(f.Source) + "))"
		}
		return pg.Run(ctx, tx, slices.Concat(
			trigger("feed", "AFTER INSERT", "REFERENCING NEW TABLE AS mqtd_new "+staging.EachStatement, "NOT "+becameByRow).Create(),
			trigger("feed_attached", "AFTER INSERT", staging.EachRow, becameByRow).Create())...)
	}
	movement := staging.MovementFor(f.ID)
	return pg.Run(ctx, tx, slices.Concat(
		// That is its name in format 1.
		[]string{"DROP TRIGGER IF EXISTS " + f.ID.Trigger("updating") + " ON " + f.Source},
		trigger("feed", "AFTER INSERT", staging.EachRow, movement.Inserted).Create(),
		trigger("updating", "BEFORE UPDATE", staging.EachRow, movement.Updating).Last().Create(),
		trigger("attempting", "BEFORE INSERT OR DELETE", staging.EachRow, movement.Attempting).First().Create(),
		trigger("leaving", "AFTER DELETE", staging.EachRow, movement.Leaving).Create())...)
}
