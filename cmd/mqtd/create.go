package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/report"
)

func (a *app) createTable() *cobra.Command {
	var table config.Table
	var query queryFlags
	command := &cobra.Command{
		Use: "table NAME --as QUERY", Short: "Create and fill a materialized query table", Args: cobra.ExactArgs(1),
		Example: `  mqtd create table by_store --as 'SELECT store, sum(amount) FROM sales GROUP BY store'`,
		RunE: a.withTables(func(ctx context.Context, _ catalog.MQTs, args []string) (err error) {
			table.Name = args[0]
			if table.Query, err = query.read(); err != nil {
				return err
			}
			created, err := lifecycle.Create(ctx, a.db, table)
			if err != nil {
				return err
			}
			return a.finishCreation(ctx, "Created", created, table)
		}),
	}
	query.add(command)
	command.MarkFlagsOneRequired("as", "file")
	a.setsSchedules(command)
	tableFlags(command, &table)
	return command
}

// finishCreation reports on a new or rebuilt table, and then builds the advised indexes if that was asked for.
func (a *app) finishCreation(ctx context.Context, verb string, created lifecycle.Created, table config.Table) error {
	if !table.CreateIndexes {
		return a.printf("%s", createdText(verb, created))
	}
	created.Plan.Advice = nil
	if err := a.printf("%s", createdText(verb, created)); err != nil {
		return err
	}
	return a.createIndexes(ctx, table.Name)
}

func (a *app) createIndexes(ctx context.Context, name string) error {
	built, err := lifecycle.CreateAdvisedIndexes(ctx, a.db, name)
	if err == nil && len(built) == 0 {
		return a.printf("Its sources lack no index.\n")
	}
	return errors.Join(err, a.printf("%s", statementsText("Built these indexes, concurrently:", built)))
}

func createdText(verb string, created lifecycle.Created) string {
	m := created.MQT
	text := fmt.Sprintf("%s %s, empty until its first refresh.\n", verb, m.Name)
	if created.KeptHistory && len(created.Lost) > 0 {
		text = fmt.Sprintf("%s %s.\n", verb, m.Name)
	} else if created.KeptHistory {
		text = fmt.Sprintf("%s %s, and kept its history.\n", verb, m.Name)
	} else if load := created.Load; load != nil {
		text = fmt.Sprintf("%s %s with %s in %s.\n", verb, m.Name, plural(*load.Inserted, "row"), elapsed(*load))
		if _, failure, failed := strings.Cut(*load.Reason, "; "); failed && m.HasPlan() {
			text += "For now each refresh runs the whole query, since " + failure + ".\n"
		}
	}
	for _, loss := range created.Lost {
		text += "It lost " + loss + ".\n"
	}
	for _, source := range created.Sources {
		if source.Obstacle != "" {
			text += fmt.Sprintf("%s keeps its triggers: %s.\n", source.Table, source.Obstacle)
		}
	}
	return text + explanationText(report.Explanation{Reason: m.FullRefreshReason, Parts: created.Plan.Parts, Advice: created.Plan.Advice}, false)
}

func (a *app) dropTable() *cobra.Command {
	var cascade, force bool
	command := &cobra.Command{
		Use: "table NAME", Short: "Drop a table and all that was installed for it", Args: cobra.ExactArgs(1),
		RunE: a.withTable(func(ctx context.Context, all catalog.MQTs, m *catalog.MQT) error {
			dropped, err := lifecycle.Drop(ctx, a.db, all, m, cascade, force)
			for i := 0; i < len(dropped) && err == nil; i++ {
				err = a.printf("Dropped %s.\n", dropped[i].Name)
			}
			return err
		}),
	}
	command.Flags().BoolVar(&cascade, "cascade", false, "also drop the tables and views that read it")
	command.Flags().BoolVar(&force, "force", false, "drop tables that hold history, and lose it")
	return command
}
