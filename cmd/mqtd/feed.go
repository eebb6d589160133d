package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/feed"
	"github.com/mqtd/mqtd/planner"
)

func (a *app) withFeed(run func(ctx context.Context, f *catalog.Feed) error) func(*cobra.Command, []string) error {
	return a.withTables(func(ctx context.Context, _ catalog.MQTs, args []string) error {
		f, err := feed.Find(ctx, a.db, args[0])
		if err != nil {
			return err
		}
		return run(ctx, f)
	})
}

func (a *app) withInlet(run func(ctx context.Context, inlet *catalog.Inlet) error) func(*cobra.Command, []string) error {
	return a.withTables(func(ctx context.Context, _ catalog.MQTs, args []string) error {
		inlet, err := feed.FindInlet(ctx, a.db, args[0])
		if err != nil {
			return err
		}
		return run(ctx, inlet)
	})
}

func onErrorFlag(command *cobra.Command, value *config.OnError) {
	choose(command, value, "on-error", "whether a row that the query fails on fails the insert, or is kept for mqtd retry feed",
		config.OnErrorFail, config.OnErrorKeep)
}

func (a *app) createFeed() *cobra.Command {
	var definition config.Feed
	var query queryFlags
	command := &cobra.Command{
		Use: "feed NAME --as QUERY --to TABLE", Short: "Run a query over each batch of inserted rows, and append the result to a table", Args: cobra.ExactArgs(1),
		Example: `  mqtd create feed parse --as "SELECT split_part(line, ' ', 1) AS host FROM raw" --to hits`,
		RunE: a.withTables(func(ctx context.Context, _ catalog.MQTs, args []string) (err error) {
			definition.Name = args[0]
			if definition.Query, err = query.read(); err != nil {
				return err
			}
			f, err := feed.Draft(ctx, a.db, definition)
			if err == nil {
				err = feed.Create(ctx, a.db, f, definition.Backfill)
			}
			if err != nil {
				return err
			}
			return a.printf("Created the feed %s, from %s to %s.\n", f.Name, f.Source, f.Target)
		}),
	}
	query.add(command)
	command.Flags().StringVar(&definition.To, "to", "", "the table to append to")
	command.Flags().StringVar(&definition.From, "from", "", "the table whose inserts it takes (default: the first in FROM)")
	command.Flags().BoolVar(&definition.Backfill, "backfill", false, "also take the rows that the source has now")
	onErrorFlag(command, &definition.OnError)
	command.MarkFlagsOneRequired("as", "file")
	command.MarkFlagsOneRequired("to")
	return command
}

func (a *app) alterFeed() *cobra.Command {
	var query queryFlags
	var to string
	var onError config.OnError
	command := &cobra.Command{Use: "feed NAME", Short: "Change a feed, with no row lost or delivered twice", Args: cobra.ExactArgs(1)}
	changed := command.Flags().Changed
	command.RunE = a.withFeed(func(ctx context.Context, f *catalog.Feed) (err error) {
		if f.Query = ""; changed("as") || changed("file") {
			if f.Query, err = query.read(); err != nil {
				return err
			}
			if f.Query, err = planner.CleanQuery(f.Query); err != nil {
				return err
			}
		}
		if changed("on-error") {
			f.OnError = onError
		}
		if changed("to") {
			if f.Target, err = feed.Qualified(ctx, a.db, to); err != nil {
				return err
			}
		}
		if err := feed.Alter(ctx, a.db, f); err != nil {
			return err
		}
		return a.printf("Altered the feed %s.\n", f.Name)
	})
	query.add(command)
	command.Flags().StringVar(&to, "to", "", "the table to append to")
	onErrorFlag(command, &onError)
	command.MarkFlagsOneRequired("as", "file", "to", "on-error")
	return command
}

func (a *app) retryFeed() *cobra.Command {
	return &cobra.Command{
		Use: "feed NAME", Short: "Deliver the rows that a feed has failed on", Args: cobra.ExactArgs(1),
		RunE: a.withFeed(func(ctx context.Context, f *catalog.Feed) error {
			delivered, kept, err := feed.Retry(ctx, a.db, f)
			if err != nil {
				return err
			}
			return a.printf("%s: %s delivered, %d still kept; the view mqtd.kept_rows has those.\n", f.Name, plural(delivered, "row"), kept)
		}),
	}
}

func (a *app) dropFeed() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use: "feed NAME", Short: "Drop a feed; its target keeps its rows", Args: cobra.ExactArgs(1),
		RunE: a.withFeed(func(ctx context.Context, f *catalog.Feed) error {
			if err := feed.Drop(ctx, a.db, f, force); err != nil {
				return err
			}
			return a.printf("Dropped the feed %s.\n", f.Name)
		}),
	}
	command.Flags().BoolVar(&force, "force", false, "lose the rows that it has failed on")
	return command
}

func (a *app) showFeed() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "feed NAME", Short: "Show a feed as a config entry", Args: cobra.ExactArgs(1),
		RunE: a.withFeed(func(_ context.Context, f *catalog.Feed) error {
			entry, err := f.Definition().YAML()
			if err != nil {
				return err
			}
			keys := map[string]string{"name": f.Name, "query": f.Query, "from": f.Source, "to": f.Target, "on_error": string(f.OnError)}
			return show(a, keys, func(map[string]string) string { return entry })
		}),
	})
}

func (a *app) createInlet() *cobra.Command {
	var definition config.Inlet
	command := &cobra.Command{
		Use: "inlet NAME --columns COLUMNS", Short: "Create a table that hands its rows to its feeds and keeps none", Args: cobra.ExactArgs(1),
		Example: "  mqtd create inlet raw --columns 'line text'",
		RunE: a.withTables(func(ctx context.Context, _ catalog.MQTs, args []string) error {
			definition.Name = args[0]
			if err := feed.CreateInlet(ctx, a.db, definition, false); err != nil {
				return err
			}
			return a.printf("Created the inlet %s.\n", definition.Name)
		}),
	}
	command.Flags().StringVar(&definition.Columns, "columns", "", "its columns, as in CREATE TABLE")
	command.MarkFlagsOneRequired("columns")
	return command
}

func (a *app) dropInlet() *cobra.Command {
	return &cobra.Command{
		Use: "inlet NAME", Short: "Drop an inlet", Args: cobra.ExactArgs(1),
		RunE: a.withInlet(func(ctx context.Context, inlet *catalog.Inlet) error {
			if err := feed.DropInlet(ctx, a.db, inlet); err != nil {
				return err
			}
			return a.printf("Dropped the inlet %s.\n", inlet.Name)
		}),
	}
}

func (a *app) showInlet() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "inlet NAME", Short: "Show an inlet as a config entry", Args: cobra.ExactArgs(1),
		RunE: a.withInlet(func(_ context.Context, inlet *catalog.Inlet) error {
			entry, err := inlet.YAML()
			if err != nil {
				return err
			}
			return show(a, map[string]string{"name": inlet.Name, "columns": inlet.Columns}, func(map[string]string) string { return entry })
		}),
	})
}

func feedsText(statuses []catalog.FeedStatus) string {
	rows := [][]string{{"NAME", "KIND", "FROM", "TO", "STATE", "KEPT ROWS", "LAST ERROR"}}
	for _, s := range statuses {
		rows = append(rows, []string{s.Name, s.Kind, orDash(s.Source), orDash(s.Target), s.State, orDash(&s.KeptRows), orDash(s.LastError)})
	}
	return columns(rows)
}
