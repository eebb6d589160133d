// Command mqtd keeps materialized query tables in PostgreSQL.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/pg"
)

// version is set when a release is built.
var version = ""

const (
	exitFailed = 1
	exitUsage  = 2
)

// usageError is a command line that makes no sense.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	a := &app{progress: newProgress(os.Stderr)}
	command, err := a.root().ExecuteContextC(ctx)
	a.close()
	if err == nil {
		return
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted; the work under way was cancelled on the server")
	}
	fmt.Fprintln(os.Stderr, "mqtd:", pg.Message(err))
	if !a.started || errors.As(err, &usageError{}) {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", command.CommandPath())
		os.Exit(exitUsage)
	}
	os.Exit(exitFailed)
}

func (a *app) root() *cobra.Command {
	root := group("mqtd", "Keep tables equal to queries, at a cost that follows the change",
		group("create", "Create a table, a feed or an inlet", a.createTable(), a.createFeed(), a.createInlet()),
		group("refresh", "Bring tables up to date", a.refreshTable()),
		group("drop", "Drop a table, a feed or an inlet", a.dropTable(), a.dropFeed(), a.dropInlet()),
		group("load", "Load old history", a.loadTable()),
		group("retry", "Deliver kept rows again", a.retryFeed()),
		group("show", "Show a definition", a.showTable(), a.showFeed(), a.showInlet()),
		group("explain", "Explain how something is maintained", a.explainTable(), a.explainQuery(), a.explainWrites()),
		group("verify", "Compare tables with their queries", a.verifyTable()),
		group("subscribe", "Follow a table's changes", a.subscribeTable()),
		a.status(), a.history(), a.advise(), a.demo(),
		&cobra.Command{
			Use: "version", Short: "Print the version", Args: cobra.NoArgs,
			RunE: a.action(func(context.Context, []string) error { return a.printf("mqtd %s\n", buildVersion()) }),
		},
	)
	root.AddCommand(slices.Concat(a.changeCommands(), a.daemonCommands())...)
	root.SilenceErrors, root.SilenceUsage, root.Version = true, true, buildVersion()
	root.PersistentFlags().StringVar(&a.databaseURL, "database-url", "", "where to connect (default: MQTD_DATABASE_URL, the config file, then PG* variables)")
	root.PersistentFlags().StringVar(&a.configPath, "config", "", "the config file (default: ./config.yaml, if there is one)")
	return root
}

// group is a command that only has subcommands.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{Use: use, Short: short, SuggestionsMinimumDistance: 2}
	command.FParseErrWhitelist.UnknownFlags = true
	command.RunE = func(command *cobra.Command, args []string) error {
		var names []string
		for _, sub := range command.Commands() {
			names = append(names, sub.Name())
		}
		if len(args) > 0 {
			return usagef("%s has no command %q; it has %v", command.CommandPath(), args[0], names)
		}
		return usagef("%s needs one of the commands %v", command.CommandPath(), names)
	}
	command.AddCommand(commands...)
	return command
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
