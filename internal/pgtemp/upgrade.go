package pgtemp

import (
	"context"
	"errors"
	"regexp"
	"strconv"
)

// Upgrade halts the server, and starts what pg_upgrade makes of it with the programs in bin.
// The new server has the default settings. The caller stops both.
func (s *Server) Upgrade(ctx context.Context, bin string) (*Server, error) {
	upgraded, err := newServer(Options{Bin: bin, Detach: s.detach})
	if err != nil {
		return nil, err
	}
	if err := upgraded.takeOver(ctx, s); err != nil {
		return nil, errors.Join(err, upgraded.Stop())
	}
	return upgraded, nil
}

func (s *Server) takeOver(ctx context.Context, old *Server) error {
	if err := old.Halt(); err != nil {
		return err
	}
	// The clusters must agree on checksums, whose default differs between versions.
	if err := errors.Join(old.enableChecksums(ctx), s.initdb(ctx, "--data-checksums")); err != nil {
		return err
	}
	if err := s.configure(map[string]string{"fsync": "off"}); err != nil {
		return err
	}
	// It talks to both servers through sockets in the new one's folder.
	port := strconv.Itoa(old.port)
	if err := s.run(ctx, "pg_upgrade", "--old-bindir", old.bin, "--new-bindir", s.bin, "--old-datadir", old.DataDir(), "--new-datadir", s.DataDir(),
		"--old-port", port, "--new-port", port, "--socketdir", s.folder, "--username", Superuser, "--no-sync"); err != nil {
		return err
	}
	return s.launchOnFreePort(ctx)
}

var checksumsOff = regexp.MustCompile(`Data page checksum version: +0`)

func (s *Server) enableChecksums(ctx context.Context) error {
	control, err := s.Command(ctx, "pg_controldata", "-D", s.DataDir()).Output()
	if err != nil || !checksumsOff.Match(control) {
		return err
	}
	return s.run(ctx, "pg_checksums", "--enable", "--no-sync", "-D", s.DataDir())
}
