package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/lifecycle"
)

func (a *app) loadTable() *cobra.Command {
	var from string
	command := &cobra.Command{
		Use: "table NAME --from TABLE", Short: "Add old rows of your own to a table's frozen or appended ones", Args: cobra.ExactArgs(1),
		Example: "  mqtd load table daily --from old_daily_totals",
		RunE: a.withTable(func(ctx context.Context, _ catalog.MQTs, m *catalog.MQT) error {
			loaded, err := lifecycle.Load(ctx, a.db, m, from)
			if err != nil {
				return err
			}
			return show(a, loaded, loadedText)
		}),
	}
	command.Flags().StringVar(&from, "from", "", "the table or view that has the rows, under the same column names")
	command.MarkFlagsOneRequired("from")
	return a.withJSON(command)
}

func loadedText(loaded lifecycle.Loaded) string {
	text := fmt.Sprintf("Loaded %s into %s.\n", plural(loaded.Added, "row"), loaded.Name)
	for _, left := range []struct {
		count int64
		why   string
	}{{loaded.Present, "it has the key already"}, {loaded.Live, "not frozen yet"}, {loaded.Expired, "expired"}} {
		if left.count > 0 {
			text += fmt.Sprintf("Left out %s: %s.\n", plural(left.count, "row"), left.why)
		}
	}
	return text
}
