// Package daemon is mqtd run: it refreshes MQTs on their schedules, and looks after them in between.
//
//	poll ─ due ─ those before it done? ─ anything to do? ─┬─ no:  move its due time, with all the other idle ones
//	                                                      └─ yes: BEGIN, claim, refresh, move its due time, COMMIT
//
// A due time is a column in the database, compared with the server's clock. Daemons share nothing
// else and keep nothing in their sessions that they cannot do without, so any number may run, and any may die at any moment.
package daemon

import (
	"context"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/staging/wal"
)

// Options say how to run a daemon.
type Options struct {
	// URL is the database's, or empty for libpq's PG* variables.
	URL string
	// Listen overrides the address in Config.
	Listen string
	// Console overrides the web page's address in Config, and ConsoleListener overrides both.
	Console, ConsoleToken string
	ConsoleListener       net.Listener
	Config                config.Config
	// Reread reads the config file again, whenever a signal arrives on Reload.
	Reread func() (config.Config, error)
	Reload <-chan os.Signal
	Log    *slog.Logger
}

type daemon struct {
	db      *pg.DB
	stream  *wal.Stream
	log     *journal
	metrics *metrics
	// maxParallel bounds scheduled refreshes, and apart from them repairs.
	maxParallel atomic.Int64
	// applied is set once the config file has been applied, and polling while the scheduler reaches the database.
	applied, polling atomic.Bool
	// work counts the goroutines that use the database.
	work sync.WaitGroup
}

// Run works until the context ends, and then rolls back what is under way. It returns an error
// only if it cannot start.
func Run(ctx context.Context, options Options) error {
	d := &daemon{log: newJournal(options.Log), metrics: newMetrics()}
	d.metrics.registry.MustRegister(statusCollector{d})
	listener, err := d.listen(options)
	if err != nil {
		return err
	}
	if listener != nil {
		defer d.serve(listener, d.monitoring()).Close()
	}
	if listener, err = d.listenForConsole(options); err != nil {
		return err
	} else if listener != nil {
		defer d.serve(listener, d.console(options.ConsoleToken)).Close()
	}
	if err := d.run(ctx, options); ctx.Err() == nil {
		return err
	}
	d.log.Info("stopped")
	return nil
}

func (d *daemon) run(outer context.Context, options Options) error {
	// With this cause, a refresh that is cut short is not recorded as a failure.
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(outer))
	stop := func() { cancel(deferred.ErrPostponed) }
	defer stop()
	context.AfterFunc(outer, stop)

	if err := d.connect(ctx, options.URL); err != nil {
		return err
	}
	defer d.db.Close()
	ctx, d.stream = wal.WithStream(ctx, d.db)
	defer d.stream.Wait()
	defer d.work.Wait()
	defer stop()

	d.setLimit(options.Config)
	d.work.Go(func() { newScheduler(d).run(ctx) })
	for _, c := range d.chores() {
		d.metrics.registry.MustRegister(c.metrics...)
		d.work.Go(func() { d.repeat(ctx, c) })
	}
	return d.followConfig(ctx, options)
}
