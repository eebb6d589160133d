package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"

	"github.com/mqtd/mqtd/internal/console"
	"github.com/mqtd/mqtd/internal/pg"
)

// listenForConsole returns no listener if the web page is off, or if its default address is taken.
func (d *daemon) listenForConsole(options Options) (net.Listener, error) {
	address := cmp.Or(options.Console, options.Config.Console, console.DefaultAddress)
	if options.ConsoleListener != nil || address == "off" {
		return options.ConsoleListener, nil
	}
	if err := console.CheckAddress(address, options.ConsoleToken); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE) && address == console.DefaultAddress:
		d.log.Warn("going on without the web page, as the address is taken; --console names another", "address", address)
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("cannot serve the web page; give --console a free address such as %s, or off: %w", console.DefaultAddress, err)
	}
	d.log.Info("serving the web page", "url", "http://"+listener.Addr().String()+"/")
	return listener, nil
}

func (d *daemon) console(token string) http.Handler {
	return console.New(func() *pg.DB {
		if !d.polling.Load() {
			return nil
		}
		return d.db
	}, token)
}
