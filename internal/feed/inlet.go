package feed

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// Inlet is a table that keeps no rows.
type Inlet struct {
	ID catalog.ID
	// Relation is quoted and qualified.
	Relation string
	config.Inlet
	Applied bool
}

// Inlets reads all inlets, oldest first.
func Inlets(ctx context.Context, q pg.Querier) ([]Inlet, error) {
	return pg.Rows[Inlet](ctx, q, `
		SELECT id, (pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, relation, 0)).identity, relation::text, columns, applied
		FROM mqtd_internal.inlets JOIN pg_catalog.pg_class ON oid = relation ORDER BY id`)
}

// FindInlet returns the inlet of a name.
func FindInlet(ctx context.Context, db *pg.DB, name string) (*Inlet, error) {
	relation, err := db.Resolve(ctx, name)
	if err != nil {
		return nil, err
	}
	var all []Inlet
	installed, err := catalog.Installed(ctx, db)
	if installed {
		all, err = Inlets(ctx, db)
	}
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(all, func(inlet Inlet) bool { return inlet.Relation == relation }); i >= 0 {
		return &all[i], nil
	}
	return nil, fmt.Errorf("there is no inlet %s; mqtd status lists those that there are", name)
}

// InletMaker checks a definition, and returns what creates the inlet within a transaction.
func InletMaker(ctx context.Context, db *pg.DB, definition config.Inlet, applied bool) (func(pgx.Tx) error, error) {
	name, err := db.ParseName(ctx, definition.Name)
	if err != nil {
		return nil, err
	}
	columns, err := planner.CleanQuery(definition.Columns)
	if err != nil {
		return nil, fmt.Errorf("the columns are written as in CREATE TABLE, like 'line text, at timestamptz': %w", err)
	}
	settings, err := catalog.CurrentSettings(ctx, db, "")
	if err != nil {
		return nil, err
	}
	return func(tx pgx.Tx) error {
		if err := pg.Run(ctx, tx, settings.Statements(),
			"CREATE TABLE "+name.String()+" ("+columns+") WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000)",
			"SET LOCAL search_path = "+catalog.SafePath,
			"ALTER TABLE "+name.String()+" REPLICA IDENTITY FULL",
			"CREATE TRIGGER mqtd_inlet AFTER INSERT ON "+name.String()+" FOR EACH ROW EXECUTE FUNCTION mqtd_internal.empty_inlet()",
		); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "INSERT INTO mqtd_internal.inlets (relation, columns, applied) VALUES ($1, $2, $3)", name.String(), columns, applied)
		return err
	}, nil
}

// CreateInlet makes a table that hands its rows to its feeds and MQTs, and keeps none.
func CreateInlet(ctx context.Context, db *pg.DB, definition config.Inlet, applied bool) error {
	create, err := InletMaker(ctx, db, definition, applied)
	if err != nil {
		return err
	}
	if err := catalog.Install(ctx, db); err != nil {
		return err
	}
	return db.Do(ctx, pg.Transaction{}, create)
}

// DropInlet drops an inlet that nothing reads or feeds.
func DropInlet(ctx context.Context, db *pg.DB, inlet *Inlet) error {
	return db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error {
		feeds, err := Load(ctx, tx)
		if err != nil {
			return err
		}
		if feeds = slices.DeleteFunc(feeds, func(f Feed) bool { return f.Source != inlet.Relation && f.Target != inlet.Relation }); len(feeds) > 0 {
			return fmt.Errorf("cannot drop %s: the feed %s uses it; drop that first", inlet.Name, names(feeds))
		}
		readers, err := pg.Column[string](ctx, tx,
			"SELECT name FROM mqtd_internal.sources JOIN mqtd_internal.names ON id = mqt WHERE relation = $1::regclass", inlet.Relation)
		if err != nil {
			return err
		} else if len(readers) > 0 {
			return fmt.Errorf("cannot drop %s: the table %s reads it; drop that first", inlet.Name, readers[0])
		}
		return pg.Run(ctx, tx, "DROP TABLE "+inlet.Relation, "DELETE FROM mqtd_internal.inlets WHERE id = "+inlet.ID.String())
	})
}
