package daemon

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/staging/wal"
)

// chore is background work in a goroutine of its own. Other daemons do it too, so it must be safe
// to do twice at once.
type chore struct {
	// what completes "could not …" in the log.
	what  string
	every time.Duration
	// wake, if set, cuts its rest short.
	wake <-chan struct{}
	pass func(context.Context) error
	// metrics are any that it keeps, for /metrics.
	metrics []prometheus.Collector
}

// chores lists all that the daemon does besides running schedules.
func (d *daemon) chores() []chore {
	return []chore{
		{what: "look for gaps", every: time.Second, pass: newRepairer(d).pass},
		{what: "put triggers on new partitions", every: 2 * time.Second, pass: d.ensureTriggers},
		{what: "vacuum staging tables", every: time.Second, pass: d.vacuum},
		{what: "read the WAL", every: 2 * time.Second, wake: d.stream.Asked(), pass: func(ctx context.Context) error { return wal.Pump(ctx, d.db) }},
		{what: "release sources that are no longer read from the WAL", every: 250 * time.Millisecond, pass: func(ctx context.Context) error { return wal.Release(ctx, d.db) }},
		{what: "publish the sources that are read from the WAL", every: time.Second, pass: func(ctx context.Context) error { return wal.Prepare(ctx, d.db) }},
		{what: "upgrade tables that run old code", every: 5 * time.Second, pass: func(ctx context.Context) error { return lifecycle.TryUpgrade(ctx, d.db) }},
		{what: "clear away leftovers", every: 5 * time.Second, pass: func(ctx context.Context) error { return lifecycle.Tidy(ctx, d.db) }},
	}
}

func (d *daemon) repeat(ctx context.Context, c chore) {
	// Resting longer after a long pass keeps a chore's share of the server small, however many
	// tables there are. The bound keeps one slow pass from stopping it for long.
	const restPerWork, longestRest = 10, 10 * time.Second
	for {
		started := time.Now()
		// The scheduler says so when the server is down.
		if err := c.pass(ctx); err != nil && ctx.Err() == nil && !unreachable(err) {
			d.log.trouble("could not "+c.what, err)
		}
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		case <-time.After(max(c.every, min(restPerWork*time.Since(started), longestRest))):
		}
	}
}

// sleep tells whether the time passed before the context ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

// backoff is how long to wait after a number of failures in a row.
func backoff(failures int) time.Duration {
	const longest, doublings = 5 * time.Minute, 10
	return min(time.Second<<min(failures-1, doublings), longest)
}
