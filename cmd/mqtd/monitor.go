package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// orAsMonitor runs a command for a role that is no member of mqtd's owner too, from the views in the schema mqtd alone.
func (a *app) orAsMonitor(command *cobra.Command, run func(ctx context.Context, shown catalog.MQTs, feeds []catalog.FeedStatus) error) *cobra.Command {
	asOwner := command.RunE
	command.RunE = func(command *cobra.Command, names []string) error {
		err := asOwner(command, names)
		if !errors.Is(err, pg.ErrNotOwner) {
			return err
		}
		if err = a.monitor(command.Context(), names, run); pg.Code(err) == pgerrcode.InsufficientPrivilege {
			return fmt.Errorf("%w; this role needs USAGE on the schema mqtd, and SELECT on mqtd.tables, mqtd.refreshes and mqtd.feeds", err)
		}
		return err
	}
	return command
}

func (a *app) monitor(ctx context.Context, names []string, run func(context.Context, catalog.MQTs, []catalog.FeedStatus) error) error {
	url, err := a.url()
	if err != nil {
		return err
	}
	if a.db, err = pg.ConnectToMonitor(ctx, url, a.progress); err != nil {
		return err
	}
	shown, err := catalog.Listed(ctx, a.db)
	if err != nil {
		return err
	}
	feeds, err := catalog.FeedStatuses(ctx, a.db)
	if err != nil {
		return err
	}
	if len(names) > 0 {
		shown = shown.Where(func(m *catalog.MQT) bool { return slices.Contains(names, m.Name) })
		feeds = slices.DeleteFunc(feeds, func(s catalog.FeedStatus) bool { return !slices.Contains(names, s.Name) })
	}
	for _, name := range names {
		if !slices.Contains(shown.Names(), name) && !slices.ContainsFunc(feeds, func(s catalog.FeedStatus) bool { return s.Name == name }) {
			return fmt.Errorf("there is no materialized query table %s; spell it as mqtd status does", name)
		}
	}
	return run(ctx, shown, feeds)
}
