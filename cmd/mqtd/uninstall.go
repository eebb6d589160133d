package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/summary"
)

func (a *app) uninstall() *cobra.Command {
	return &cobra.Command{
		Use: "uninstall", Short: "Remove mqtd from the database, and leave its tables as plain ones", Args: cobra.NoArgs,
		RunE: a.withTables(func(ctx context.Context, _ catalog.MQTs, _ []string) error {
			kept, err := summary.Uninstall(ctx, a.db)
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
}
