package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/schedule"
)

// choice is a flag with a few values, of which the first is the default.
type choice[T ~string] struct {
	value   *T
	allowed []T
}

func choose[T ~string](command *cobra.Command, value *T, name, usage string, allowed ...T) {
	*value = allowed[0]
	command.Flags().Var(choice[T]{value, allowed}, name, usage)
}

func (c choice[T]) String() string { return string(*c.value) }

func (c choice[T]) Type() string {
	var words []string
	for _, value := range c.allowed {
		words = append(words, string(value))
	}
	return strings.Join(words, "|")
}

func (c choice[T]) Set(text string) error {
	if *c.value = T(strings.ToLower(text)); !slices.Contains(c.allowed, *c.value) {
		return fmt.Errorf("use one of %s", c.Type())
	}
	return nil
}

// queryFlags are the two ways to give a query.
type queryFlags struct{ text, file string }

func (q *queryFlags) add(command *cobra.Command) {
	command.Flags().StringVar(&q.text, "as", "", "the query")
	command.Flags().StringVar(&q.file, "file", "", "a file that holds the query")
	command.MarkFlagsMutuallyExclusive("as", "file")
}

func (q *queryFlags) read() (string, error) {
	if q.file == "" {
		return q.text, nil
	}
	return config.ReadQueryFile(q.file)
}

// tableFlags adds the options of a table to a command.
func tableFlags(command *cobra.Command, table *config.Table) {
	choose(command, &table.Refresh, "refresh", "when it is brought up to date: on demand, in each writing statement, or as each writer commits",
		config.RefreshDeferred, config.RefreshImmediate, config.RefreshCommit)
	choose(command, &table.Method, "method", "how: from the changes where that is cheaper, only from them, by recomputing, or by adding the query's rows",
		config.MethodAuto, config.MethodIncremental, config.MethodComplete, config.MethodAppend)
	choose(command, &table.Capture, "capture", "how changes are noticed: by triggers, or in the WAL", config.CaptureTrigger, config.CaptureLogical)
	flags := command.Flags()
	flags.BoolVar(&table.Realtime, "realtime", false, "have reads include pending changes")
	flags.StringVar(&table.Schedule, "schedule", "", "when mqtd run refreshes it: a cron line, 'every 5s' or 'after 10 minutes'")
	flags.Func("lag", "in place of a schedule: the longest `time` that mqtd run lets it be behind the base tables", func(text string) (err error) {
		if table.Schedule = ""; !isNone(text) {
			table.Schedule, err = schedule.ForLag(text)
		}
		return err
	})
	command.MarkFlagsMutuallyExclusive("schedule", "lag")
	flags.StringArrayVar(&table.DependsOn, "depends-on", nil, "wait for this table's scheduled refresh (may be repeated)")
	flags.Func("timeout", "the longest `time` that one refresh may take", func(text string) (err error) {
		if table.Timeout = 0; text != "" && !strings.EqualFold(text, "none") {
			table.Timeout, err = schedule.ParseDuration(text)
		}
		return err
	})
	flags.StringVar(&table.Timezone, "timezone", "", "the zone in which the query is evaluated (default: this connection's)")
	flags.BoolVar(&table.InsertsOnly, "inserts-only", false, "count the inserts into its first source and nothing else, so that it outlives the rows")
	flags.Func("freeze", "make the rows that meet this `condition` on its keys final, so that they outlive their source rows", func(text string) error {
		table.Freeze = config.Condition(text)
		return nil
	})
	flags.Func("expire", "delete the rows that meet this `condition`, frozen ones too", func(text string) error {
		table.Expire = config.Condition(text)
		return nil
	})
	flags.BoolVar(&table.CreateIndexes, "create-indexes", false, "build the advised indexes on its sources, concurrently")
	flags.BoolVar(&table.NoData, "no-data", false, "create it empty; the first refresh fills it")
}
