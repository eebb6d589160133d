package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/lifecycle"
)

func (a *app) adopt() *cobra.Command {
	var options config.Table
	var dryRun bool
	var picked lifecycle.Selection
	command := &cobra.Command{
		Use: "adopt MATVIEW...", Short: "Turn materialized views into tables of the same names",
		Example: "  mqtd adopt --all --dry-run\n  mqtd adopt by_store --schedule 'every 5s'",
		RunE: a.withTables(func(ctx context.Context, all catalog.MQTs, names []string) error {
			picked.Names = names
			adoptions, err := lifecycle.Adopt(ctx, a.db, all, picked, options, dryRun)
			if adoptions == nil {
				return err
			}
			results := make([]adopted, len(adoptions))
			var refusals error
			for i, adoption := range adoptions {
				results[i].Adoption = adoption
				if err == nil && options.CreateIndexes && !dryRun {
					results[i].Built, err = lifecycle.CreateAdvisedIndexes(ctx, a.db, adoption.Name)
					if errors.Is(err, lifecycle.ErrHypertable) {
						// The other views still get their indexes.
						refusals, err = errors.Join(refusals, err), nil
						_, results[i].Advice = install.SplitAdvice(adoption.Advice)
					} else if err == nil {
						results[i].Advice = nil
					}
				}
			}
			return errors.Join(err, refusals, show(a, results, func(results []adopted) string { return adoptionsText(results, dryRun) }))
		}),
	}
	namesOrAll(command, "adopt every materialized view")
	command.Args = cobra.MatchAll(command.Args, withoutNoData)
	a.setsSchedules(command)
	tableFlags(command, &options)
	command.Flags().Lookup("no-data").Hidden = true
	command.Flags().StringSliceVar(&picked.Schemas, "schema", nil, "take only the views in this schema (may be repeated)")
	command.Flags().StringArrayVar(&picked.Excluded, "exclude", nil, "leave out the views of this `name`, in which * stands for any text (may be repeated)")
	command.Flags().BoolVar(&dryRun, "dry-run", false, "say which would be incremental, and change nothing")
	return a.withJSON(command)
}

// adopted is an adoption, with the advice that --create-indexes has followed.
type adopted struct {
	lifecycle.Adoption
	Built []string `json:"built,omitempty"`
}

func adoptionsText(adoptions []adopted, dryRun bool) string {
	if len(adoptions) == 0 {
		return "There is no materialized view to adopt.\n"
	}
	verb := "Adopted "
	if dryRun {
		verb = "Would adopt "
	}
	var text strings.Builder
	var advice, built []string
	for _, adoption := range adoptions {
		line := verb + adoption.Name + ": " + methodText(adoption.Reason, adoption.RecomputedWhole)
		if adoption.Refusal != "" {
			line = "Cannot adopt " + adoption.Name
		} else if adoption.Empty {
			line += ", empty until its first refresh"
		}
		text.WriteString(printable(line) + ".\n")
		for _, statement := range adoption.Advice {
			if !slices.Contains(advice, statement) {
				advice = append(advice, statement)
			}
		}
		built = append(built, adoption.Built...)
	}
	return text.String() + statementsText("Built these indexes, concurrently:", built) + adviceText(advice)
}

func methodText(fullRefreshReason string, recomputedWhole []string) string {
	switch {
	case fullRefreshReason != "":
		return "complete refresh (" + fullRefreshReason + ")"
	case len(recomputedWhole) > 0:
		return "mixed (recomputed whole: " + strings.Join(recomputedWhole, "; ") + ")"
	}
	return "incremental"
}
