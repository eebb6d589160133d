// Package pgtemp runs a throwaway PostgreSQL server from local binaries, for
// tests, benchmarks and the demo. The server trusts every connection, so it
// listens on loopback only and must hold nothing of value.
package pgtemp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// The roles that every server has.
const (
	Superuser = "postgres"
	// AppRole has no superuser rights, as on a managed service.
	AppRole = "app"
)

// Options says how to start a server. The zero value works.
type Options struct {
	// Bin is the folder of PostgreSQL's programs. Default: FindBin.
	Bin string
	// Settings go into postgresql.conf. With wal_level=logical, AppRole may replicate.
	Settings map[string]string
	// Detach lets the server outlive this process.
	Detach bool
}

// Server is a throwaway cluster. The methods that stop and start it must not run concurrently.
type Server struct {
	bin     string
	folder  string
	detach  bool
	owner   *syscall.Credential // nil unless this process is root
	port    int
	running *postmaster // nil while halted
}

// Start creates a cluster in a temporary folder and starts it on a free port.
func Start(ctx context.Context, options Options) (*Server, error) {
	s, err := newServer(options)
	if err != nil {
		return nil, err
	}
	if err := s.initialize(ctx, options.Settings); err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

func newServer(options Options) (s *Server, err error) {
	s = &Server{bin: options.Bin, detach: options.Detach}
	if s.bin == "" {
		if s.bin, err = FindBin(); err != nil {
			return nil, err
		}
	} else if !holdsServer(s.bin) {
		return nil, fmt.Errorf("%w in %s", ErrNoBinaries, s.bin)
	}
	if s.owner, err = unprivilegedOwner(); err != nil {
		return nil, err
	}
	if s.folder, err = os.MkdirTemp("", "mqtd-pg-"); err != nil {
		return nil, err
	}
	if s.owner != nil {
		if err := os.Chown(s.folder, int(s.owner.Uid), int(s.owner.Gid)); err != nil {
			return nil, errors.Join(err, s.Stop())
		}
	}
	return s, nil
}

func (s *Server) initdb(ctx context.Context, flags ...string) error {
	locale := "C.UTF-8"
	if runtime.GOOS == "darwin" {
		locale = "C" // macOS before 15 has no C.UTF-8
	}
	return s.run(ctx, "initdb", append(flags, "-D", s.DataDir(), "-U", Superuser, "-A", "trust", "-E", "UTF8", "--locale="+locale, "--no-sync")...)
}

func (s *Server) initialize(ctx context.Context, settings map[string]string) error {
	if err := s.initdb(ctx); err != nil {
		return err
	}
	if err := s.configure(settings); err != nil {
		return err
	}
	if err := s.launchOnFreePort(ctx); err != nil {
		return err
	}
	createRole := "CREATE ROLE " + AppRole + " LOGIN"
	if settings["wal_level"] == "logical" {
		createRole += " REPLICATION"
	}
	return s.admin(ctx, createRole)
}

// configure uses the file, not flags, so that ALTER SYSTEM can override a setting and a standby inherits it.
func (s *Server) configure(settings map[string]string) error {
	file, err := os.OpenFile(filepath.Join(s.DataDir(), "postgresql.conf"), os.O_APPEND|os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	escape := strings.NewReplacer(`\`, `\\`, `'`, `''`, "\n", `\n`)
	lines := []string{"timezone = 'UTC'", "lc_messages = 'C'"}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		lines = append(lines, fmt.Sprintf("%s = '%s'", name, escape.Replace(settings[name])))
	}
	_, err = fmt.Fprintln(file, strings.Join(lines, "\n"))
	return errors.Join(err, file.Close())
}

// Port is the server's TCP port on 127.0.0.1. It stays the same across restarts.
func (s *Server) Port() int { return s.port }

// Dir is the temporary folder that holds the data and the log.
func (s *Server) Dir() string { return s.folder }

// DataDir is the cluster's data directory.
func (s *Server) DataDir() string { return filepath.Join(s.folder, "data") }

// LogFile is the path of the server's log.
func (s *Server) LogFile() string { return filepath.Join(s.folder, "log") }

// Stop ends the server and deletes its data. Calling it again does nothing.
func (s *Server) Stop() error {
	return errors.Join(s.shutDown(immediateShutdown), os.RemoveAll(s.folder))
}

// Halt shuts the server down cleanly and keeps its data for Resume.
func (s *Server) Halt() error { return s.shutDown(fastShutdown) }

// Resume starts a halted server on its old port.
func (s *Server) Resume(ctx context.Context) error {
	if s.running != nil {
		return errors.New("the server is already running")
	}
	return s.launch(ctx)
}

// Restart shuts the server down cleanly and starts it again.
func (s *Server) Restart(ctx context.Context) error {
	if err := s.Halt(); err != nil {
		return err
	}
	return s.launch(ctx)
}

// Crash ends the server with no checkpoint, and returns when it has recovered.
func (s *Server) Crash(ctx context.Context) error {
	if err := s.shutDown(immediateShutdown); err != nil {
		return err
	}
	return s.launch(ctx)
}
