package pg

import (
	"context"
	"time"

	"github.com/mqtd/mqtd/internal/sqltext"
)

// Listen signals the notifications on a channel, from a connection of its own, until the context ends. Some may be
// missed, so the caller must also poll. Behind a pooler there are none, as a session there is not mqtd's to change.
func (db *DB) Listen(ctx context.Context, channel string) <-chan struct{} {
	const pause = 5 * time.Second
	wakes := make(chan struct{}, 1)
	go func() {
		for db.relay(ctx, channel, wakes) != nil {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
		}
	}()
	return wakes
}

func (db *DB) relay(ctx context.Context, channel string, wakes chan<- struct{}) error {
	pooled, err := db.Acquire(ctx)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	defer conn.Close(context.WithoutCancel(ctx))
	if watchOf(conn).serverStart == "" {
		return nil
	}
	_, err = conn.Exec(ctx, "LISTEN "+sqltext.Ident(channel))
	for err == nil {
		select {
		case wakes <- struct{}{}:
		default:
		}
		_, err = conn.WaitForNotification(ctx)
	}
	return err
}
