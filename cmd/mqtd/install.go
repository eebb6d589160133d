package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/lifecycle"
)

func (a *app) install() *cobra.Command {
	options := install.Options{MayGoBack: true}
	var asSQL bool
	command := &cobra.Command{
		Use: "install", Short: "Install or upgrade mqtd in the database, with every table's generated code", Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			if asSQL {
				return a.printf("%s", install.Script())
			}
			if err := a.connect(ctx); err != nil {
				return err
			}
			if err := install.Shared(ctx, a.db, options); err != nil {
				return err
			}
			if err := lifecycle.Tidy(ctx, a.db); err != nil {
				return err
			}
			upgraded, err := lifecycle.Upgrade(ctx, a.db)
			for _, name := range upgraded {
				if err := a.printf("Upgraded %s.\n", printable(name)); err != nil {
					return err
				}
			}
			if err != nil {
				return err
			}
			return a.printf("mqtd is installed and up to date.\n")
		}),
	}
	command.Flags().BoolVar(&options.Force, "force", false, "go on although a publication takes in every new table, now and later")
	command.Flags().BoolVar(&asSQL, "sql", false, "print a script for a migration to run, and connect to nothing")
	command.MarkFlagsMutuallyExclusive("force", "sql")
	return command
}

func (a *app) uninstall() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use: "uninstall", Short: "Remove mqtd from the database, and leave its tables as plain ones", Args: cobra.NoArgs,
		RunE: a.withTables(func(ctx context.Context, _ catalog.MQTs, _ []string) error {
			kept, err := lifecycle.Uninstall(ctx, a.db, force)
			for _, m := range kept {
				if err := a.printf("%s is a plain table now.\n", m.Name); err != nil {
					return err
				}
			}
			if err != nil {
				return err
			}
			return a.printf("Nothing of mqtd is left in this database.\n")
		}),
	}
	command.Flags().BoolVar(&force, "force", false, "lose the rows that feeds have kept, and those that inserts-only tables have yet to merge")
	return command
}
