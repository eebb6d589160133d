package feed

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// FindInlet returns the inlet of a name.
func FindInlet(ctx context.Context, db *pg.DB, name string) (*catalog.Inlet, error) {
	relation, err := db.Resolve(ctx, name)
	if err != nil {
		return nil, err
	}
	var all []catalog.Inlet
	installed, err := install.Open(ctx, db)
	if installed {
		all, err = catalog.Inlets(ctx, db)
	}
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(all, func(inlet catalog.Inlet) bool { return inlet.Relation == relation }); i >= 0 {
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
		return catalog.InsertInlet(ctx, tx, name, columns, applied)
	}, nil
}

// CreateInlet makes a table that hands its rows to its feeds and MQTs, and keeps none.
func CreateInlet(ctx context.Context, db *pg.DB, definition config.Inlet, applied bool) error {
	create, err := InletMaker(ctx, db, definition, applied)
	if err != nil {
		return err
	}
	if err := install.Shared(ctx, db, install.Options{}); err != nil {
		return err
	}
	name, err := db.ParseName(ctx, definition.Name)
	if err == nil {
		err = install.RefuseOpenPublications(ctx, db, name.Schema)
	}
	if err != nil {
		return err
	}
	return db.Do(ctx, pg.Transaction{}, create)
}

// DropInlet drops an inlet that nothing reads or feeds.
func DropInlet(ctx context.Context, db *pg.DB, inlet *catalog.Inlet) error {
	return db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error {
		feeds, err := catalog.Feeds(ctx, tx)
		if err != nil {
			return err
		}
		if feeds = slices.DeleteFunc(feeds, func(f catalog.Feed) bool { return f.Source != inlet.Relation && f.Target != inlet.Relation }); len(feeds) > 0 {
			return fmt.Errorf("cannot drop %s: the feed %s uses it; drop that first", inlet.Name, names(feeds))
		}
		readers, err := catalog.ReadersOfInlet(ctx, tx, inlet)
		if err != nil {
			return err
		} else if len(readers) > 0 {
			return fmt.Errorf("cannot drop %s: the table %s reads it; drop that first", inlet.Name, readers[0])
		}
		if err := pg.Run(ctx, tx, "DROP TABLE "+inlet.Relation); err != nil {
			return err
		}
		return catalog.ForgetInlets(ctx, tx, inlet.ID)
	})
}
