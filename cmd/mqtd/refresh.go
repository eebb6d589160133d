package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/report"
)

func (a *app) refreshTable() *cobra.Command {
	options := lifecycle.RefreshOptions{Method: deferred.Auto}
	var incremental, complete bool
	var where string
	command := &cobra.Command{
		Use: "table NAME...", Short: "Refresh tables, after those that they read",
		RunE: a.withTables(func(ctx context.Context, all catalog.MQTs, names []string) error {
			named, err := a.pick(ctx, all, names)
			if err != nil {
				return err
			}
			if where != "" {
				return a.reload(ctx, named, where, options.Force)
			} else if incremental {
				options.Method = deferred.Incremental
			} else if complete {
				options.Method = deferred.Complete
			}
			runs, err := lifecycle.Refresh(ctx, a.db, all, named, options)
			return errors.Join(err, show(a, append([]catalog.Run{}, runs...), runsText))
		}),
	}
	namesOrAll(command, "refresh every table")
	flags := command.Flags()
	flags.BoolVar(&incremental, "incremental", false, "work from the captured changes, or fail")
	flags.BoolVar(&complete, "complete", false, "recompute, and apply the difference")
	flags.BoolVar(&options.Only, "only", false, "leave out the tables that it reads")
	flags.BoolVar(&options.Cascade, "cascade", false, "also refresh the tables that read it")
	flags.StringVar(&where, "where", "", "for an inserts-only table: recompute just the groups that meet this `condition`")
	flags.BoolVar(&options.Force, "force", false, "for an inserts-only table: leave out the rows that its query fails on or, with --complete or --where, lose its history")
	command.MarkFlagsMutuallyExclusive("incremental", "complete", "where")
	command.MarkFlagsMutuallyExclusive("where", "all")
	command.MarkFlagsMutuallyExclusive("where", "cascade")
	return a.withJSON(command)
}

func (a *app) reload(ctx context.Context, named catalog.MQTs, condition string, force bool) error {
	if len(named) > 1 {
		return usagef("--where takes one table")
	}
	run, err := lifecycle.Reload(ctx, a.db, named[0], condition, force)
	if err != nil {
		return err
	}
	return show(a, []catalog.Run{run}, runsText)
}

func runsText(runs []catalog.Run) string {
	var text strings.Builder
	for _, run := range runs {
		why := ""
		if run.Reason != nil {
			why = " (" + *run.Reason + ")"
		}
		fmt.Fprintf(&text, "%s: %s refresh in %s: %d updated, %d deleted, %d inserted%s\n",
			run.Name, run.Method, elapsed(run), *run.Updated, *run.Deleted, *run.Inserted, why)
	}
	return text.String()
}

func (a *app) verifyTable() *cobra.Command {
	command := &cobra.Command{
		Use: "table NAME...", Short: "Compare tables, with their pending changes, to their queries",
		RunE: a.withTables(func(ctx context.Context, all catalog.MQTs, names []string) error {
			named, err := a.pick(ctx, all, names)
			if err != nil {
				return err
			}
			verdicts := []report.Verdict{}
			var failures []error
			for _, m := range named {
				verdict, err := report.Verify(ctx, a.db, m)
				if err != nil {
					failures = append(failures, fmt.Errorf("verify %s: %w", m.Name, err))
					continue
				}
				if verdicts = append(verdicts, verdict); !verdict.Equal {
					failures = append(failures, fmt.Errorf("%s differs from its query; mqtd refresh table %[1]s --complete recomputes it", m.Name))
				}
			}
			return errors.Join(append(failures, show(a, verdicts, verdictsText))...)
		}),
	}
	namesOrAll(command, "verify every table")
	return a.withJSON(command)
}

func verdictsText(verdicts []report.Verdict) string {
	var text strings.Builder
	for _, verdict := range verdicts {
		result := "ok"
		if !verdict.Equal {
			result = fmt.Sprintf("DIFFERS: %s missing, %d extra", plural(verdict.Missing, "row"), verdict.Extra)
		}
		if verdict.Note != "" {
			result += " (" + verdict.Note + ")"
		}
		fmt.Fprintf(&text, "%s: %s\n", verdict.Name, result)
		for _, row := range verdict.MissingRows {
			fmt.Fprintf(&text, "  missing %s\n", printable(row))
		}
		for _, row := range verdict.ExtraRows {
			fmt.Fprintf(&text, "  extra   %s\n", printable(row))
		}
	}
	return text.String()
}
