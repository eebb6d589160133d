package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/subscriber"
)

func (a *app) subscribeTable() *cobra.Command {
	var name string
	var once bool
	command := &cobra.Command{
		Use: "table NAME --as SUBSCRIBER", Short: "Print a table's rows and then its changes, as JSON lines", Args: cobra.ExactArgs(1),
		RunE: a.action(func(ctx context.Context, args []string) error {
			if name == "" {
				return usagef("give --as, the name under which this subscriber goes on after a restart")
			}
			if err := a.connectAsAnyRole(ctx); err != nil {
				return err
			}
			printer := subscriber.Printer{DB: a.db, Name: name, Out: os.Stdout}
			if err := printer.Subscribe(ctx, args[0]); err != nil {
				return err
			}
			if a.progress.clear(); once {
				return printer.CatchUp(ctx)
			}
			return printer.Follow(ctx)
		}),
	}
	command.Flags().StringVar(&name, "as", "", "the subscriber's name")
	command.Flags().BoolVar(&once, "once", false, "print what has changed so far, and exit")
	return command
}

// connectAsAnyRole readies the database if the role may.
func (a *app) connectAsAnyRole(ctx context.Context) error {
	if _, err := a.tables(ctx); !errors.Is(err, pg.ErrNotOwner) {
		return err
	}
	url, err := a.url()
	if err == nil {
		a.db, err = pg.ConnectToMonitor(ctx, url, a.progress)
	}
	return err
}

func subscribersText(statuses []subscriber.Status) string {
	if len(statuses) == 0 {
		return ""
	}
	rows := [][]string{{"SUBSCRIBER", "TABLE", "ROLE", "STATE", "PENDING", "LAST TAKEN", "NOTE"}}
	for _, s := range statuses {
		rows = append(rows, []string{s.Name, s.Table, s.Role, s.State, orDash(s.PendingChanges), moment(s.LastTaken), orDash(s.Detail)})
	}
	return "\n" + columns(rows)
}
