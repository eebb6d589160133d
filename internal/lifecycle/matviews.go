package lifecycle

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
)

// matview is a native materialized view.
type matview struct {
	// Relation and Reads are quoted and qualified. Reads includes what it reads through plain views.
	Relation, Query string
	Populated       bool
	Reads           []string
	// Unqualified is quoted, and Schema is not.
	Unqualified, Schema string
	// Barrier says why this role cannot take it over, if it cannot.
	Barrier string
}

// Selection picks materialized views: those that are named or else all that are no extension's.
type Selection struct {
	Names []string
	// Schemas, if there are any, are the only ones to look in. Excluded are names, which may hold the wildcard *.
	Schemas, Excluded []string
}

func (s Selection) takes(view matview) bool {
	if len(s.Schemas) > 0 && !slices.Contains(s.Schemas, view.Schema) {
		return false
	}
	return !slices.ContainsFunc(s.Excluded, func(excluded string) bool {
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(excluded), `\*`, ".*") + "$")
		return pattern.MatchString(view.Relation) || pattern.MatchString(view.Unqualified)
	})
}

// filter says which views it passes over because this role cannot take them.
func (s Selection) filter(ctx context.Context, db *pg.DB, views []matview) ([]matview, error) {
	for _, schema := range s.Schemas {
		var exists bool
		if err := db.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1)", schema).Scan(&exists); err != nil {
			return nil, err
		} else if !exists {
			return nil, fmt.Errorf("there is no schema %s; spell it as pg_namespace does, with no quotes", schema)
		}
	}
	for _, excluded := range s.Excluded {
		if !slices.ContainsFunc(views, func(view matview) bool { return !Selection{Excluded: []string{excluded}}.takes(view) }) {
			db.Notice("--exclude " + excluded + " matches no materialized view")
		}
	}
	return slices.DeleteFunc(views, func(view matview) bool {
		if s.takes(view) && view.Barrier != "" && len(s.Names) == 0 {
			db.Notice("leaving out " + view.Relation + ": " + view.Barrier)
			return true
		}
		return !s.takes(view)
	}), nil
}

func readMatviews(ctx context.Context, db *pg.DB, relations []string) (views []matview, err error) {
	err = db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently}, func(tx pgx.Tx) (err error) {
		if _, err := tx.Exec(ctx, catalog.PortableConstants); err != nil {
			return err
		}
		views, err = pg.Rows[matview](ctx, tx, `
			SELECT c.oid::regclass::text, pg_get_viewdef(c.oid), relispopulated, ARRAY(
			  WITH RECURSIVE used (relation, inlined) AS (
			    SELECT c.oid, true
			    UNION
			    SELECT pg_class.oid, relkind = 'v'
			    FROM used
			    JOIN pg_rewrite ON ev_class = relation AND inlined
			    JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid
			    JOIN pg_class ON refclassid = 'pg_class'::regclass AND pg_class.oid = refobjid
			  )
			  SELECT relation::regclass::text FROM used WHERE relation <> c.oid),
			  quote_ident(relname), nspname, coalesce(CASE
			    WHEN NOT pg_has_role(relowner, 'USAGE') THEN 'it belongs to ' || relowner::regrole
			    WHEN NOT has_schema_privilege(relnamespace, 'USAGE') THEN 'this role may not use its schema'
			    ELSE (
			      SELECT 'this role may not read ' || min(source.oid::regclass::text)
			      FROM pg_rewrite
			      JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid AND refclassid = 'pg_class'::regclass
			      JOIN pg_class AS source ON source.oid = refobjid AND source.relkind IN ('r', 'p', 'v', 'm', 'f')
			      WHERE ev_class = c.oid AND NOT (has_schema_privilege(source.relnamespace, 'USAGE') AND has_any_column_privilege(source.oid, 'SELECT')))
			  END, '')
			FROM pg_class AS c JOIN pg_namespace ON pg_namespace.oid = relnamespace
			WHERE relkind = 'm' AND CASE WHEN $1::text[] IS NOT NULL THEN c.oid::regclass::text = ANY ($1)
			  ELSE NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e') END
			ORDER BY c.oid`, relations)
		return err
	})
	return views, err
}

// findAdoptees returns some materialized views, each after those that it reads.
func findAdoptees(ctx context.Context, db *pg.DB, picked Selection, options config.Table) ([]*adoptee, error) {
	names := picked.Names
	var relations []string
	for _, name := range names {
		relation, err := db.Resolve(ctx, name)
		if err != nil {
			return nil, err
		}
		relations = append(relations, relation)
	}
	views, err := readMatviews(ctx, db, relations)
	if err != nil {
		return nil, err
	}
	for i, relation := range relations {
		if !slices.ContainsFunc(views, func(v matview) bool { return v.Relation == relation }) {
			return nil, fmt.Errorf("there is no materialized view %s; the view pg_matviews lists them", names[i])
		}
	}
	if views, err = picked.filter(ctx, db, views); err != nil {
		return nil, err
	}
	settings, err := catalog.CurrentSettings(ctx, db, options.Timezone)
	if err != nil {
		return nil, err
	}
	var adoptees []*adoptee
	for _, view := range views {
		a := &adoptee{matview: view, Adoption: Adoption{Empty: !view.Populated}}
		if err := db.QueryRow(ctx, "SELECT $1::regclass::text", view.Relation).Scan(&a.Name); err != nil {
			return nil, err
		}
		a.Blueprint = Blueprint{table: options, settings: settings, replaces: &predecessor{Place: catalog.Place{Relation: view.Relation, Stored: view.Relation}}}
		a.table.Name, a.table.Query, a.table.NoData = a.Name, view.Query, a.Empty
		if a.name, err = db.ParseName(ctx, view.Relation); err != nil {
			return nil, err
		}
		adoptees = append(adoptees, a)
	}
	ordered, cycle := catalog.Walk(adoptees, func(a *adoptee) []*adoptee {
		return slices.DeleteFunc(slices.Clone(adoptees), func(other *adoptee) bool { return !slices.Contains(a.Reads, other.Relation) })
	})
	if cycle != nil {
		return nil, fmt.Errorf("%s reads itself through other views; break that cycle first", cycle[0].Name)
	}
	return ordered, nil
}
