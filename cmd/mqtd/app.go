package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
)

const (
	defaultConfig = "config.yaml"
	// commandConnections is what one command uses at most: one to work, one to read the WAL, and three that hold locks.
	commandConnections = 5
)

// app is what the commands share.
type app struct {
	databaseURL, configPath string
	asJSON                  bool
	progress                *progress
	// started is set once the command line has been accepted.
	started bool
	db      *pg.DB
}

func (a *app) action(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		a.started = true
		return run(command.Context(), args)
	}
}

// withTables is an action that needs the database and its MQTs.
func (a *app) withTables(run func(ctx context.Context, all catalog.MQTs, args []string) error) func(*cobra.Command, []string) error {
	return a.action(func(ctx context.Context, args []string) error {
		all, err := a.tables(ctx)
		if err != nil {
			return err
		}
		return run(ctx, all, args)
	})
}

// withTable is an action on the MQT that its one argument names.
func (a *app) withTable(run func(ctx context.Context, all catalog.MQTs, m *catalog.MQT) error) func(*cobra.Command, []string) error {
	return a.withTables(func(ctx context.Context, all catalog.MQTs, args []string) error {
		m, err := all.Find(ctx, a.db, args[0])
		if err != nil {
			return err
		}
		return run(ctx, all, m)
	})
}

// config reads the config file. The default one need not exist.
func (a *app) config() (config.Config, error) {
	if _, err := os.Stat(defaultConfig); a.configPath == "" && errors.Is(err, fs.ErrNotExist) {
		return config.Config{}, nil
	}
	return config.Load(cmp.Or(a.configPath, defaultConfig))
}

func (a *app) url() (string, error) {
	if url := cmp.Or(a.databaseURL, os.Getenv("MQTD_DATABASE_URL")); url != "" && a.configPath == "" {
		return url, nil
	}
	loaded, err := a.config()
	return cmp.Or(a.databaseURL, os.Getenv("MQTD_DATABASE_URL"), loaded.DatabaseURL), err
}

func (a *app) connect(ctx context.Context) error {
	url, err := a.url()
	if err == nil {
		a.db, err = pg.Connect(ctx, url, commandConnections, a.progress)
	}
	return err
}

// tables connects, readies the database, and reads the catalog.
func (a *app) tables(ctx context.Context) (catalog.MQTs, error) {
	if err := a.connect(ctx); err != nil {
		return nil, err
	}
	return lifecycle.Open(ctx, a.db)
}

// pick returns the named MQTs, or with no names all that are finished.
func (a *app) pick(ctx context.Context, all catalog.MQTs, names []string) (catalog.MQTs, error) {
	if len(names) == 0 {
		return slices.DeleteFunc(slices.Clone(all), func(m *catalog.MQT) bool { return !m.Published }), nil
	}
	var picked catalog.MQTs
	for _, name := range names {
		m, err := all.Find(ctx, a.db, name)
		if err != nil {
			return nil, err
		}
		picked = append(picked, m)
	}
	return picked, nil
}

// namesOrAll adds --all to a command that takes names.
func namesOrAll(command *cobra.Command, usage string) {
	everything := command.Flags().Bool("all", false, usage)
	command.Args = func(_ *cobra.Command, args []string) error {
		if *everything == (len(args) > 0) {
			return errors.New("give either names or --all")
		}
		return nil
	}
}

func (a *app) withJSON(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVar(&a.asJSON, "json", false, "print JSON")
	return command
}

func (a *app) printf(format string, args ...any) error {
	a.progress.clear()
	_, err := fmt.Printf(format, args...)
	return err
}

// show prints a result as JSON if that was asked for, else as text.
func show[T any](a *app, result T, text func(T) string) error {
	if !a.asJSON {
		return a.printf("%s", text(result))
	}
	a.progress.clear()
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

func (a *app) close() {
	a.progress.clear()
	if a.db != nil {
		a.db.Close()
	}
}
