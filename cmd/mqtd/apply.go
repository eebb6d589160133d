package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/apply"
	"github.com/mqtd/mqtd/internal/config"
)

func (a *app) apply() *cobra.Command {
	var options apply.Options
	command := &cobra.Command{
		Use: "apply", Short: "Make the database match the config file", Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			// A missing file must not pass for an empty one, which --prune would act on.
			wanted, err := config.Load(cmp.Or(a.configPath, defaultConfig))
			if errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%w; name the config file with --config", err)
			} else if err != nil {
				return err
			}
			if file, err := os.Stat(cmp.Or(a.configPath, defaultConfig)); err == nil && file.Size() == 0 && options.Prune {
				return errors.New("the config file is empty, as after a failed copy; to prune everything, write tables: [] in it")
			}
			if err := a.connect(ctx); err != nil {
				return err
			}
			var printing error
			options.Planned = func(plan []apply.Change) { printing = show(a, append([]apply.Change{}, plan...), planText) }
			changes, err := apply.Apply(ctx, a.db, wanted, options)
			if err != nil || printing != nil || len(changes) == 0 || a.asJSON {
				return errors.Join(err, printing)
			} else if options.DryRun {
				return a.printf("Would make %s.\n", plural(int64(len(changes)), "change"))
			}
			return a.printf("Made %s.\n", plural(int64(len(changes)), "change"))
		}),
	}
	a.setsSchedules(command)
	flags := command.Flags()
	flags.BoolVar(&options.DryRun, "dry-run", false, "check and print the plan, and change nothing")
	flags.BoolVar(&options.Prune, "prune", false, "drop what apply created and the file no longer has")
	flags.BoolVar(&options.Force, "force", false, "prune tables that hold history, and let a rebuild lose the history that it cannot keep")
	return a.withJSON(command)
}

func planText(plan []apply.Change) string {
	if len(plan) == 0 {
		return "Nothing to change.\n"
	}
	var text strings.Builder
	for _, change := range plan {
		text.WriteString(printable(change.String()) + "\n")
	}
	return text.String()
}
