package apply

import (
	"context"
	"slices"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
)

// planIndexes returns a change for each entry with create_indexes that lacks an index, or that the plan builds and so may.
func planIndexes(ctx context.Context, db *pg.DB, all catalog.MQTs, tables []config.Table, planned []Change) (changes []Change, err error) {
	for _, table := range tables {
		if !table.CreateIndexes {
			continue
		}
		isBuilt := func(c Change) bool {
			return c.Name == table.Name && (c.Action == ActionCreate || c.Action == ActionRebuild)
		}
		if !slices.ContainsFunc(planned, isBuilt) {
			m, err := all.Find(ctx, db, table.Name)
			if err != nil {
				return nil, entryError(table.Name, err)
			}
			if missing, err := install.MissingIndexes(ctx, db, m); err != nil {
				return nil, entryError(table.Name, err)
			} else if len(missing) == 0 {
				continue
			}
		}
		changes = append(changes, Change{Action: ActionIndex, Kind: "table", Name: table.Name, run: func(ctx context.Context) error {
			_, err := lifecycle.CreateAdvisedIndexes(ctx, db, table.Name)
			return err
		}})
	}
	return changes, nil
}
