package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/lifecycle"
)

func (a *app) adopt() *cobra.Command {
	var options config.Table
	var dryRun bool
	command := &cobra.Command{
		Use: "adopt MATVIEW...", Short: "Turn materialized views into tables of the same names",
		Example: "  mqtd adopt --all --dry-run\n  mqtd adopt by_store --schedule 'every 5s'",
		RunE: a.withTables(func(ctx context.Context, all catalog.MQTs, names []string) error {
			adoptions, err := lifecycle.Adopt(ctx, a.db, all, names, options, dryRun)
			if adoptions == nil {
				return err
			}
			return errors.Join(err, show(a, adoptions, func(adoptions []lifecycle.Adoption) string { return adoptionsText(adoptions, dryRun) }))
		}),
	}
	namesOrAll(command, "adopt every materialized view")
	command.Args = cobra.MatchAll(command.Args, withoutNoData)
	tableFlags(command, &options)
	command.Flags().Lookup("no-data").Hidden = true
	command.Flags().BoolVar(&dryRun, "dry-run", false, "say which would be incremental, and change nothing")
	return a.withJSON(command)
}

func adoptionsText(adoptions []lifecycle.Adoption, dryRun bool) string {
	if len(adoptions) == 0 {
		return "There is no materialized view to adopt.\n"
	}
	verb := "Adopted "
	if dryRun {
		verb = "Would adopt "
	}
	var text strings.Builder
	for _, adoption := range adoptions {
		line := verb + adoption.Name + ": incremental"
		if !adoption.Incremental {
			line = verb + adoption.Name + ": complete refresh (" + adoption.Reason + ")"
		}
		if adoption.Refusal != "" {
			line = "Cannot adopt " + adoption.Name
		} else if adoption.Empty {
			line += ", empty until its first refresh"
		}
		text.WriteString(printable(line) + ".\n")
	}
	return text.String()
}
