package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/apply"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/lifecycle"
)

func (a *app) revertTable() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use: "table NAME...", Short: "Turn tables into native materialized views of the same names",
		RunE: a.withTables(func(ctx context.Context, all catalog.MQTs, names []string) error {
			named, err := a.pick(ctx, all, names)
			if err != nil {
				return err
			}
			reverted, err := lifecycle.Revert(ctx, a.db, all, named, force)
			return errors.Join(err, show(a, reverted.Names(), func([]string) string { return revertedText(reverted) }))
		}),
	}
	namesOrAll(command, "revert every table")
	command.Flags().BoolVar(&force, "force", false, "revert tables that hold history, and lose it")
	return a.withJSON(command)
}

func revertedText(reverted catalog.MQTs) string {
	var text strings.Builder
	for _, m := range reverted {
		text.WriteString(printable(m.Name) + " is a materialized view now")
		if m.Inline() || m.Realtime || m.Schedule != "" {
			text.WriteString(", and changes only when you refresh it")
		}
		text.WriteString(".\n")
	}
	return text.String()
}

func (a *app) export() *cobra.Command {
	return &cobra.Command{
		Use: "export", Short: "Print a config file from which apply makes the same tables, feeds and inlets", Args: cobra.NoArgs,
		RunE: a.withTables(func(ctx context.Context, all catalog.MQTs, _ []string) error {
			exported, err := apply.Export(ctx, a.db, all)
			if err != nil {
				return err
			}
			text, err := exported.YAML()
			if err != nil {
				return err
			}
			return a.printf("%s", text)
		}),
	}
}
