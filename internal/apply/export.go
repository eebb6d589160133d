package apply

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
)

// Export returns a config from which Apply makes the database's MQTs, feeds and inlets. The MQTs are in the order of their names, so that the file's history stays quiet.
func Export(ctx context.Context, db *pg.DB, all catalog.MQTs) (exported config.Config, err error) {
	if installed, err := install.Open(ctx, db); err != nil || !installed {
		return exported, err
	}
	for _, m := range slices.SortedFunc(slices.Values(all), func(a, b *catalog.MQT) int { return strings.Compare(a.Name, b.Name) }) {
		if !m.Published || m.Relation == "" {
			continue
		}
		table, err := exportTable(ctx, db, all, m)
		if err != nil {
			return exported, entryError(m.Name, err)
		}
		exported.Tables = append(exported.Tables, table)
	}
	inlets, err := catalog.Inlets(ctx, db)
	if err != nil {
		return exported, err
	}
	for _, inlet := range inlets {
		exported.Inlets = append(exported.Inlets, inlet.Inlet)
	}
	feeds, err := catalog.Feeds(ctx, db)
	for _, f := range feeds {
		if f.Published && f.Source != "" && f.Target != "" {
			exported.Feeds = append(exported.Feeds, f.Definition())
		} else if f.Published {
			db.Notice("the feed " + f.Name + " is broken, and is left out")
		}
	}
	return exported, err
}

// exportTable keeps the query as it was written, unless a rename has made that text mean something else.
func exportTable(ctx context.Context, db *pg.DB, all catalog.MQTs, m *catalog.MQT) (config.Table, error) {
	table := m.Table
	table.Freeze, table.Expire = m.PresentFreeze, m.PresentExpire
	table.DependsOn = all.WithIDs(m.WaitsFor).Names()
	settings, err := catalog.CurrentSettings(ctx, db, m.Timezone)
	if err != nil {
		return table, err
	}
	err = install.Trial(ctx, db, m.ID, func(tx pgx.Tx, id catalog.ID) (err error) {
		if table.Indexes, err = catalog.UserIndexes(ctx, tx, m.Stored); err != nil || m.Broken {
			return err
		}
		if table.Query, err = lifecycle.PresentQuery(ctx, tx, m); err != nil {
			return err
		}
		var written string
		if stillResolves := install.CreateQueryView(ctx, tx, &catalog.MQT{ID: id, Table: m.Table, Settings: settings}) == nil; !stillResolves {
			return nil
		}
		if err := pg.Run(ctx, tx, catalog.PortableConstants); err != nil {
			return err
		}
		if err = tx.QueryRow(ctx, "SELECT mqtd_internal.query_text($1)", id.QueryView()).Scan(&written); written == table.Query {
			table.Query = m.Query
		}
		return err
	})
	return table, err
}
