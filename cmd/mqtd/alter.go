package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/schedule"
	"github.com/mqtd/mqtd/planner"
)

// changeCommands are alter, adopt, revert, apply, export, install and uninstall.
func (a *app) changeCommands() []*cobra.Command {
	return []*cobra.Command{
		group("alter", "Change a table or a feed", a.alterTable(), a.alterFeed()), a.adopt(),
		group("revert", "Go back to native materialized views", a.revertTable()), a.apply(), a.export(), a.install(), a.uninstall(),
	}
}

func (a *app) alterTable() *cobra.Command {
	var given config.Table
	var query queryFlags
	var force bool
	command := &cobra.Command{
		Use: "table NAME", Short: "Change a table's query or options while readers and writers go on",
		Example: "  mqtd alter table by_store --schedule 'every 5s'\n  mqtd alter table by_store --realtime=false --refresh immediate",
	}
	changed := command.Flags().Changed
	command.Args = cobra.MatchAll(cobra.ExactArgs(1), withoutNoData, func(*cobra.Command, []string) error {
		if _, some := overlay(config.Table{}, given, changed); !some && !given.CreateIndexes && !changed("as") && !changed("file") {
			return usagef("give a new query or an option to change")
		}
		return nil
	})
	command.RunE = a.withTable(func(ctx context.Context, all catalog.MQTs, m *catalog.MQT) (err error) {
		table, _ := overlay(lifecycle.Definition(all, m), given, changed)
		table.CreateIndexes = given.CreateIndexes
		if changed("as") || changed("file") {
			if table.Query, err = query.read(); err != nil {
				return err
			}
			// To Alter, an empty query means no change.
			if _, err := planner.CleanQuery(table.Query); err != nil {
				return err
			}
		}
		altered, err := lifecycle.Alter(ctx, a.db, all, m, table, force)
		switch {
		case err != nil:
			return err
		case altered.Rebuilt != nil:
			return a.finishCreation(ctx, "Rebuilt", *altered.Rebuilt, table)
		case len(altered.Changed) > 0:
			err = a.printf("Altered %s: %s.\n", m.Name, strings.Join(altered.Changed, ", "))
		case !table.CreateIndexes:
			err = a.printf("%s has those options already.\n", m.Name)
		}
		if err != nil || !table.CreateIndexes {
			return err
		}
		return a.createIndexes(ctx, m.Name)
	})
	query.add(command)
	a.setsSchedules(command)
	tableFlags(command, &given)
	command.Flags().Lookup("no-data").Hidden = true
	command.Flags().BoolVar(&force, "force", false, "let it lose the history that the change cannot keep, or rebuild it although it is published")
	return command
}

func withoutNoData(command *cobra.Command, _ []string) error {
	if command.Flags().Changed("no-data") {
		return usagef("--no-data would empty a table that is in use; leave it out")
	}
	return nil
}

// overlay replaces the options whose flags were given, and tells whether any was.
func overlay(table, given config.Table, changed func(flag string) bool) (_ config.Table, some bool) {
	for flag, take := range map[string]func(){
		"refresh":      func() { table.Refresh = given.Refresh },
		"method":       func() { table.Method = given.Method },
		"realtime":     func() { table.Realtime = given.Realtime },
		"capture":      func() { table.Capture = given.Capture },
		"inserts-only": func() { table.InsertsOnly = given.InsertsOnly },
		"freeze":       func() { table.Freeze = given.Freeze },
		"expire":       func() { table.Expire = given.Expire },
		"timezone":     func() { table.Timezone = given.Timezone },
		"timeout":      func() { table.Timeout = given.Timeout },
		"depends-on":   func() { table.DependsOn = slices.DeleteFunc(slices.Clone(given.DependsOn), isNone) },
		"lag": func() {
			if given.Schedule != "" || schedule.LagOf(table.Schedule) > 0 {
				table.Schedule = given.Schedule
			}
		},
		"schedule": func() {
			if table.Schedule = given.Schedule; isNone(given.Schedule) {
				table.Schedule = ""
			}
		},
	} {
		if changed(flag) {
			take()
			some = true
		}
	}
	return table, some
}

func isNone(value string) bool { return value == "" || strings.EqualFold(value, "none") }
