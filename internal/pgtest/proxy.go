package pgtest

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Proxy stands between mqtd and a test's server, and can go silent as a cut network does: it drops
// what either end sends, and tells neither when the other closes. Unlike a cut, it still answers TCP keepalives.
type Proxy struct {
	// DB is the database as reached through the proxy.
	DB *DB

	mu sync.Mutex
	// down cuts new connections too.
	down  bool
	links []*link
}

// link is one connection through a proxy.
type link struct {
	client, server net.Conn
	cut            bool
}

// NewProxy starts a proxy on loopback, which closes with all its connections when the test ends.
func (db *DB) NewProxy(t testing.TB) *Proxy {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	address := fmt.Sprintf("127.0.0.1:%d", db.Server.Port())
	through := *db
	through.URL, through.kept = strings.Replace(db.URL, address, listener.Addr().String(), 1), nil
	p := &Proxy{DB: &through}
	var accepting sync.WaitGroup
	accepting.Go(func() { p.accept(t.Context(), listener, address) })
	t.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
		for _, l := range p.links {
			l.close()
		}
	})
	return p
}

// Cut silences the open connections for good, and new ones until Mend.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = true
	for _, l := range p.links {
		l.cut = true
	}
}

// Mend lets new connections through again.
func (p *Proxy) Mend() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = false
}

// Expire mends the network and closes the connections that were cut, as their two ends would after a long wait.
// One end gives up first, and the other a pause later.
func (p *Proxy) Expire(serverFirst bool, pause time.Duration) {
	p.mu.Lock()
	cut := slices.DeleteFunc(slices.Clone(p.links), func(l *link) bool { return !l.cut })
	p.links, p.down = slices.DeleteFunc(p.links, func(l *link) bool { return l.cut }), false
	p.mu.Unlock()
	for _, l := range cut {
		first := l.client
		if serverFirst {
			first = l.server
		}
		_ = first.Close() // It may be closed already.
	}
	time.Sleep(pause)
	for _, l := range cut {
		l.close()
	}
}

func (p *Proxy) accept(ctx context.Context, listener net.Listener, address string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			_ = client.Close() // The server is down, which the client now learns.
			continue
		}
		p.mu.Lock()
		l := &link{client: client, server: server, cut: p.down}
		p.links = append(p.links, l)
		p.mu.Unlock()
		go p.forward(l, client, server)
		go p.forward(l, server, client)
	}
}

func (p *Proxy) forward(l *link, from, to net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		size, err := from.Read(buffer)
		p.mu.Lock()
		cut := l.cut
		p.mu.Unlock()
		switch {
		case err != nil && cut:
			_ = from.Close()
			return
		case err != nil:
			l.close()
			return
		case !cut:
			_, _ = to.Write(buffer[:size]) // If that end has closed, its own reader finds out.
		}
	}
}

func (l *link) close() {
	_, _ = l.client.Close(), l.server.Close() // Either may be closed already.
}
