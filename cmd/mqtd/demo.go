package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/report"
)

const demoData = `
	CREATE TABLE stores AS SELECT n AS id, 'region ' || n %% 20 AS region FROM generate_series(0, 999) AS n;
	CREATE TABLE sales AS
	SELECT n AS id, abs(hashint4(n)) %% 1000 AS store, abs(hashint4(-n)) %% 50000 AS buyer, (n %% 9973 / 100.0)::numeric(10,2) AS amount
	FROM generate_series(1, %d) AS n;
	ALTER TABLE stores ADD PRIMARY KEY (id);
	ALTER TABLE sales ADD PRIMARY KEY (id);
	CREATE INDEX ON sales (buyer)`

const demoWrites = `
	UPDATE sales SET amount = amount + 1 WHERE id <= 100;
	DELETE FROM sales WHERE id BETWEEN 101 AND 200;
	INSERT INTO sales SELECT -id, store, buyer, amount FROM sales WHERE id BETWEEN 201 AND 300`

var demoTables = []config.Table{
	{Name: "by_store", Query: "SELECT store, count(*) AS sales, sum(amount) AS total FROM sales GROUP BY store"},
	{Name: "by_region", Query: "SELECT region, avg(amount) AS mean FROM sales JOIN stores ON stores.id = store GROUP BY region"},
	{Name: "last_sale", Query: "SELECT DISTINCT ON (buyer) buyer, id, amount FROM sales ORDER BY buyer, id DESC"},
}

func (a *app) demo() *cobra.Command {
	var keep bool
	var rows uint32
	command := &cobra.Command{
		Use: "demo", Short: "Try mqtd beside REFRESH MATERIALIZED VIEW on a throwaway server", Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) (err error) {
			a.progress.Step("starting a throwaway PostgreSQL")
			server, err := pgtemp.Start(ctx, pgtemp.Options{Detach: keep, Settings: map[string]string{"shared_buffers": "256MB"}})
			if err != nil {
				return err
			}
			defer func() {
				if err != nil || !keep {
					a.close()
					err = errors.Join(err, server.Stop())
				}
			}()
			if err := server.CreateDatabase(ctx, "demo"); err != nil {
				return err
			}
			a.databaseURL = server.URL(pgtemp.AppRole, "demo")
			if err := a.connect(ctx); err != nil {
				return err
			}
			if err := a.runDemo(ctx, rows); err != nil || !keep {
				return err
			}
			page, err := a.startLiveDemo(ctx, rows)
			if err != nil {
				return err
			}
			return a.printf("\nThe server is still running, with a daemon and a trickle of writes. Watch them at\n  %s\nTo go on:\n  export MQTD_DATABASE_URL='%s'\n  mqtd status\nTo end it:\n  kill -INT $(head -1 %s/postmaster.pid) && rm -r %s\n",
				page, a.databaseURL, server.DataDir(), server.Dir())
		}),
	}
	command.Flags().BoolVar(&keep, "keep", false, "leave the server running, with a daemon and its web page")
	command.PersistentFlags().Uint32Var(&rows, "rows", 1_000_000, "how many sales to load")
	command.AddCommand(a.liveDemo(&rows))
	return command
}

func (a *app) runDemo(ctx context.Context, rows uint32) error {
	a.progress.Notice(fmt.Sprintf("loading %d sales", rows))
	if err := pg.Run(ctx, a.db, fmt.Sprintf(demoData, rows), "VACUUM ANALYZE sales, stores"); err != nil {
		return err
	}
	for _, table := range demoTables {
		table.Refresh, table.Method, table.Capture = config.RefreshDeferred, config.MethodAuto, config.CaptureTrigger
		if err := a.printf("$ mqtd create table %s --as '%s'\n", table.Name, table.Query); err != nil {
			return err
		}
		if _, err := lifecycle.Create(ctx, a.db, table); err != nil {
			return err
		}
		if err := pg.Run(ctx, a.db, "CREATE MATERIALIZED VIEW native_"+table.Name+" AS "+table.Query); err != nil {
			return err
		}
	}
	if err := pg.Run(ctx, a.db, demoWrites); err != nil {
		return err
	}
	all, err := catalog.Load(ctx, a.db)
	if err != nil {
		return err
	}
	results := [][]string{{"TABLE", "mqtd refresh", "REFRESH MATERIALIZED VIEW", "FASTER", "VERIFIED"}}
	for _, m := range all {
		row, err := a.race(ctx, m)
		if err != nil {
			return err
		}
		results = append(results, row)
	}
	return a.printf("\nAfter 100 updates, 100 deletes and 100 inserts among %d sales:\n\n%s", rows, columns(results))
}

// race refreshes a table and its native twin, and verifies the table.
func (a *app) race(ctx context.Context, m *catalog.MQT) ([]string, error) {
	var took [2]time.Duration
	for i, statement := range []string{"SELECT mqtd.refresh('" + m.Name + "')", "REFRESH MATERIALIZED VIEW native_" + m.Name} {
		started := time.Now()
		if err := pg.Run(ctx, a.db, statement); err != nil {
			return nil, err
		}
		took[i] = time.Since(started)
	}
	verdict, err := report.Verify(ctx, a.db, m)
	if err == nil && !verdict.Equal {
		err = fmt.Errorf("%s differs from its query", m.Name)
	}
	return []string{m.Name, duration(took[0]), duration(took[1]), gainText(float64(took[1]) / float64(took[0])), "ok"}, err
}
