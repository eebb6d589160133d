package main

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/console"
	"github.com/mqtd/mqtd/internal/daemon"
	"github.com/mqtd/mqtd/internal/pg"
)

// daemonCommands are run, pause and resume.
func (a *app) daemonCommands() []*cobra.Command {
	return []*cobra.Command{
		a.run(),
		group("pause", "Stop scheduled refreshes", a.switchTable("Stop a table's scheduled refreshes; capture goes on", "Paused", daemon.Pause)),
		group("resume", "Restart scheduled refreshes", a.switchTable("Restart a table's scheduled refreshes", "Resumed", daemon.Resume)),
	}
}

func (a *app) run() *cobra.Command {
	var listen, page, format, level string
	command := &cobra.Command{
		Use: "run", Short: "Apply the config file, run schedules, vacuum staging tables and repair gaps", Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			if _, _, err := net.SplitHostPort(cmp.Or(listen, daemon.DefaultListen)); err != nil {
				return usagef("--listen needs a host and port, such as %s", daemon.DefaultListen)
			}
			token := os.Getenv(console.TokenVariable)
			if page != "" && page != "off" {
				if err := console.CheckAddress(page, token); err != nil {
					return usageError{err}
				}
			}
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			loaded, err := a.config()
			if err != nil {
				return err
			}
			url, err := a.url()
			if err != nil {
				return err
			}
			return daemon.Run(ctx, daemon.Options{
				URL: url, Listen: listen, Console: page, ConsoleToken: token, Config: loaded, Reread: a.config, Reload: reload, Log: newLogger(format, level),
			})
		}),
	}
	command.Flags().StringVar(&listen, "listen", "", "where to serve /metrics, /healthz and /readyz (default: the config file's, else "+daemon.DefaultListen+")")
	command.Flags().StringVar(&page, "console", "", "where to serve the web page, or off (default: the config file's, else "+console.DefaultAddress+")")
	choose(command, &format, "log-format", "how to write the log", "text", "json")
	choose(command, &level, "log-level", "the least that is logged", "info", "debug", "warn", "error")
	return command
}

// setsSchedules has a command end by giving new schedules their first due time.
func (a *app) setsSchedules(command *cobra.Command) {
	command.PostRun = func(command *cobra.Command, _ []string) {
		if dryRun, _ := command.Flags().GetBool("dry-run"); !dryRun {
			_ = daemon.SetDueTimes(command.Context(), a.db) // The work is done, and the first daemon sets them otherwise.
		}
	}
}

func newLogger(format, level string) *slog.Logger {
	levels := map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}
	options := &slog.HandlerOptions{Level: levels[level]}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

func (a *app) switchTable(short, done string, change func(context.Context, *pg.DB, *catalog.MQT) error) *cobra.Command {
	return &cobra.Command{
		Use: "table NAME", Short: short, Args: cobra.ExactArgs(1),
		RunE: a.withTable(func(ctx context.Context, _ catalog.MQTs, m *catalog.MQT) error {
			if err := change(ctx, a.db, m); err != nil {
				return err
			}
			return a.printf("%s %s.\n", done, m.Name)
		}),
	}
}
