package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
)

// TryIndexes checks some indexes against the query view that Try has made.
func (b Blueprint) TryIndexes(ctx context.Context, tx pgx.Tx, trial catalog.ID, indexes []config.Index) error {
	_, err := resolveIndexes(ctx, tx, trial, trial.QueryView(), b.settings, indexes)
	return err
}

// resolveIndexes returns some indexes as the server prints them. It builds them on an empty copy of a relation, within a trial.
func resolveIndexes(ctx context.Context, tx pgx.Tx, trial catalog.ID, model string, settings catalog.Settings, indexes []config.Index) (resolved []config.Index, err error) {
	for _, index := range indexes {
		if err := pg.Run(ctx, tx, settings.Statements(), "CREATE TABLE "+trial.Scratch()+" (LIKE "+model+")"); err != nil {
			return nil, err
		}
		if err := pg.RunOne(ctx, tx, config.Index{Unique: index.Unique, Keys: index.Keys}.Create(trial.Scratch(), "")); err != nil {
			return nil, fmt.Errorf("the index %s: %w", index.Keys, err)
		}
		if err := pg.Run(ctx, tx, "SET LOCAL search_path = "+catalog.SafePath); err != nil {
			return nil, err
		}
		built, err := catalog.UserIndexes(ctx, tx, trial.Scratch())
		if err != nil {
			return nil, err
		}
		if built[0].Name = ""; index.Name != "" {
			if err := tx.QueryRow(ctx, "SELECT quote_ident((parse_ident($1))[1]::name)", index.Name).Scan(&built[0].Name); err != nil {
				return nil, err
			}
		}
		resolved = append(resolved, built[0])
		if err := pg.Run(ctx, tx, "DROP TABLE "+trial.Scratch()); err != nil {
			return nil, err
		}
	}
	return resolved, nil
}

// LackingIndexes returns those of some indexes that an MQT does not have. It refuses one whose name the MQT has for another.
func LackingIndexes(ctx context.Context, db *pg.DB, m *catalog.MQT, indexes []config.Index) (lacking []config.Index, err error) {
	err = install.Trial(ctx, db, m.ID, func(tx pgx.Tx, id catalog.ID) error {
		wanted, err := resolveIndexes(ctx, tx, id, m.Stored, m.Settings, indexes)
		if err != nil {
			return err
		}
		present, err := catalog.UserIndexes(ctx, tx, m.Stored)
		lacking = nil
		for _, index := range wanted {
			switch {
			case slices.ContainsFunc(present, func(other config.Index) bool {
				return other.Unique == index.Unique && other.Keys == index.Keys && (index.Name == "" || other.Name == index.Name)
			}):
			case slices.ContainsFunc(present, func(other config.Index) bool { return index.Name != "" && other.Name == index.Name }):
				return fmt.Errorf("its index %s has another definition; drop that, or give the new one another name", index.Name)
			default:
				lacking, present = append(lacking, index), append(present, index)
			}
		}
		return err
	})
	return lacking, err
}

// CreateOwnIndexes builds the indexes that an MQT lacks, while its readers and writers go on.
func CreateOwnIndexes(ctx context.Context, db *pg.DB, m *catalog.MQT, indexes []config.Index) error {
	lacking, err := LackingIndexes(ctx, db, m, indexes)
	for i := 0; i < len(lacking) && err == nil; i++ {
		db.Step("indexing " + m.Name)
		if err = dropInvalidIndexes(ctx, db, m); err == nil {
			_, err = db.Exec(ctx, lacking[i].Create(m.Stored, "CONCURRENTLY"))
		}
	}
	if err != nil {
		undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		if dropInvalidIndexes(undoing, db, m) != nil {
			db.Notice("an unfinished index of " + m.Name + " is left; the next apply drops it")
		}
	}
	return err
}

// dropInvalidIndexes takes away what failed builds have left. A unique one would go on refusing rows.
func dropInvalidIndexes(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	invalid, err := pg.Rows[pg.Name](ctx, db, `
		SELECT nspname, relname
		FROM pg_catalog.pg_index JOIN pg_catalog.pg_class ON pg_class.oid = indexrelid JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace
		WHERE indrelid = $1::pg_catalog.regclass AND NOT indisvalid`, m.Stored)
	for i := 0; i < len(invalid) && err == nil; i++ {
		err = dropIfInvalid(ctx, db, invalid[i])
	}
	return err
}
