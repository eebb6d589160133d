package lifecycle

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/feed"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/subscriber"
	"github.com/mqtd/mqtd/staging"
	"github.com/mqtd/mqtd/staging/wal"
)

// chorePatience is how long a command waits for locks for work on the side, which a later one can do just as well.
const chorePatience = 3 * time.Second

// Tidy clears away what is left of MQTs whose creator died, that were dropped with DROP TABLE,
// or that lost a source. What a lock keeps it from, it leaves for next time.
func Tidy(ctx context.Context, db *pg.DB) error {
	leftovers, err := catalog.Leftovers(ctx, db)
	if err != nil {
		return err
	}
	unprotected, err := install.Unprotected(ctx, db)
	if err == nil && len(unprotected) > 0 {
		err = chore(ctx, db, "protect the hidden tables", func(ctx context.Context) error {
			return db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error { return install.Protect(ctx, tx) })
		})
	}
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, chorePatience)
	defer cancel()
	for _, left := range leftovers {
		if left.Broken {
			err = retire(limited, db, left.ID)
		} else {
			err = discard(limited, db, left.ID)
		}
		if err != nil && limited.Err() == nil {
			return err
		}
	}
	if err := errors.Join(feed.Tidy(limited, db), subscriber.Tidy(limited, db), staging.TrimLarge(limited, db)); err != nil && limited.Err() == nil {
		return err
	}
	releaseWAL(ctx, db)
	return ctx.Err()
}

// releaseWAL gives up what no MQT needs any more of logical capture, even after an interrupt:
// a forgotten slot can fill the server's disk.
func releaseWAL(ctx context.Context, db *pg.DB) {
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), chorePatience)
	defer cancel()
	if err := wal.Release(limited, db); pg.Code(err) != "" || limited.Err() != nil {
		db.Notice("the next mqtd command will finish undoing logical capture: " + pg.Message(errors.Join(err, limited.Err())))
	}
}

func retire(ctx context.Context, db *pg.DB, id catalog.ID) error {
	return db.Do(ctx, pg.Transaction{Concerns: id}, func(tx pgx.Tx) error {
		all, err := catalog.Load(ctx, tx)
		if m := all.ByID(id); m != nil && m.Broken && m.Stored != "" {
			return install.Retire(ctx, tx, m)
		}
		return err
	})
}

// chore does work that can wait. It reports a failure without returning it.
func chore(ctx context.Context, db *pg.DB, what string, work func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, chorePatience)
	defer cancel()
	return mention(ctx, db, what, work(limited))
}

// mention reports that work on the side has failed, and returns an error only if the context has ended.
func mention(ctx context.Context, db *pg.DB, what string, err error) error {
	switch {
	case err == nil || ctx.Err() != nil:
	case errors.Is(err, context.DeadlineExceeded) || pg.Code(err) == pgerrcode.QueryCanceled || pg.Code(err) == pgerrcode.LockNotAvailable:
		db.Notice("could not " + what + " in time; a later command will")
	default:
		db.Notice("could not " + what + ": " + pg.Message(err))
	}
	return context.Cause(ctx)
}

// Statuses reports on some MQTs. It first stages the changes that are still in the WAL, if that is quickly done, so as to count them.
func Statuses(ctx context.Context, db *pg.DB, some catalog.MQTs) (statuses []catalog.Status, err error) {
	caughtUp := false
	if slices.ContainsFunc(some, func(m *catalog.MQT) bool { return m.Capture == config.CaptureLogical }) {
		if err := chore(ctx, db, "read the WAL", func(ctx context.Context) (err error) {
			caughtUp, err = wal.CatchUp(ctx, db)
			return err
		}); err != nil {
			return nil, err
		}
	}
	if !caughtUp {
		return catalog.Statuses(ctx, db, some)
	}
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) (err error) {
		if err = wal.AssumeRead(ctx, tx); err == nil {
			statuses, err = catalog.Statuses(ctx, tx, some)
		}
		return err
	})
	return statuses, err
}
