package lifecycle

import (
	"context"
	"fmt"
	"slices"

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
			  SELECT relation::regclass::text FROM used WHERE relation <> c.oid)
			FROM pg_class AS c
			WHERE relkind = 'm' AND CASE WHEN $1::text[] IS NOT NULL THEN c.oid::regclass::text = ANY ($1)
			  ELSE NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e') END
			ORDER BY c.oid`, relations)
		return err
	})
	return views, err
}

// findAdoptees returns the named materialized views, or all that are no extension's, each after those that it reads.
func findAdoptees(ctx context.Context, db *pg.DB, names []string, options config.Table) ([]*adoptee, error) {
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
