package daemon

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
)

// mostConnections is never reached: they are opened as needed, and max_parallel, which a reload
// may raise, is what bounds the work.
const mostConnections = 1000

// connect waits for the server, which may well start after its sidecar, and installs mqtd's schemas.
func (d *daemon) connect(ctx context.Context, url string) error {
	return d.whenReachable(ctx, func() error {
		db, err := pg.Connect(ctx, url, mostConnections, d.log)
		if err != nil {
			return err
		}
		if err := install.Shared(ctx, db, install.Options{}); err != nil {
			db.Close()
			return err
		}
		d.db = db
		return nil
	})
}

// whenReachable tries work again for as long as it fails for want of a server.
func (d *daemon) whenReachable(ctx context.Context, work func() error) error {
	for {
		err := work()
		if err == nil || ctx.Err() != nil || !unreachable(err) {
			return err
		}
		d.log.trouble("waiting for the database", err)
		if !sleep(ctx, time.Second) {
			return err
		}
	}
}

// unreachable tells whether an error comes from a server that is down or restarting.
func unreachable(err error) bool {
	switch pg.Code(err) {
	case pgerrcode.AdminShutdown, pgerrcode.CrashShutdown, pgerrcode.CannotConnectNow, pgerrcode.TooManyConnections:
		return true
	case "":
		return errors.As(err, new(net.Error)) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
	}
	return pgerrcode.IsConnectionException(pg.Code(err))
}
