package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// DefaultListen is where metrics and health are served unless another address is given.
const DefaultListen = "127.0.0.1:9188"

// listen returns no listener if the default address is taken, as it is for a host's second daemon.
func (d *daemon) listen(options Options) (net.Listener, error) {
	address := cmp.Or(options.Listen, options.Config.Listen, DefaultListen)
	listener, err := net.Listen("tcp", address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE) && address == DefaultListen:
		d.log.Warn("going on without /metrics, /healthz and /readyz, as the address is taken; --listen names another", "address", address)
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("cannot serve metrics; give --listen a free address such as %s: %w", DefaultListen, err)
	}
	d.log.Info("listening", "address", listener.Addr().String())
	return listener, nil
}

func (d *daemon) monitoring() http.Handler {
	mux := http.NewServeMux()
	// Each scrape takes a connection to the database.
	mux.Handle("GET /metrics", promhttp.HandlerFor(d.metrics.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 3, ErrorHandling: promhttp.ContinueOnError}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch {
		case !d.polling.Load():
			http.Error(w, "cannot read the schedules from the database", http.StatusServiceUnavailable)
		case !d.applied.Load():
			http.Error(w, "applying the config file", http.StatusServiceUnavailable)
		default:
			_, _ = io.WriteString(w, "ok\n")
		}
	})
	return mux
}

func (d *daemon) serve(listener net.Listener, handler http.Handler) io.Closer {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			d.log.Error("stopped serving", "address", listener.Addr().String(), "error", err)
		}
	}()
	return server
}
