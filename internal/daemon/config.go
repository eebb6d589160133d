package daemon

import (
	"cmp"
	"context"

	"github.com/mqtd/mqtd/internal/apply"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
)

const defaultParallel = 4

func (d *daemon) setLimit(c config.Config) {
	d.maxParallel.Store(int64(cmp.Or(c.MaxParallel, defaultParallel)))
}

// followConfig applies the config file now and on every reload. Schedules run meanwhile, since
// filling a new table may take long.
func (d *daemon) followConfig(ctx context.Context, options Options) error {
	if err := d.whenReachable(ctx, func() error { return d.apply(ctx, options.Config) }); err != nil {
		return err
	}
	d.applied.Store(true)
	d.log.Info("running", "max_parallel", d.maxParallel.Load())
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-options.Reload:
		}
		if err := d.reload(ctx, options); err != nil && ctx.Err() == nil {
			d.log.Error("could not reload the config", "error", pg.Message(err))
		}
	}
}

func (d *daemon) reload(ctx context.Context, options Options) error {
	c, err := options.Reread()
	if err != nil {
		return err
	}
	if err := d.apply(ctx, c); err != nil {
		return err
	}
	d.setLimit(c)
	if c.DatabaseURL != options.Config.DatabaseURL || c.Listen != options.Config.Listen || c.Console != options.Config.Console {
		d.log.Warn("a new database_url, listen or console takes effect only after a restart")
	}
	d.log.Info("reloaded the config", "max_parallel", d.maxParallel.Load())
	return nil
}

func (d *daemon) apply(ctx context.Context, c config.Config) error {
	changes, err := apply.Apply(ctx, d.db, c, apply.Options{})
	for _, change := range changes {
		d.log.Info("applied", "change", change.String())
	}
	return err
}
