package pgtemp

import (
	"context"
	"errors"
)

// StartStandby copies the server and starts the copy as a streaming hot standby. The caller stops it.
func (s *Server) StartStandby(ctx context.Context) (*Server, error) {
	standby, err := newServer(Options{Bin: s.bin, Detach: s.detach})
	if err != nil {
		return nil, err
	}
	err = standby.run(ctx, "pg_basebackup", "-d", s.URL(Superuser, "postgres"), "-D", standby.DataDir(),
		"--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	if err == nil {
		err = standby.launchOnFreePort(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, standby.Stop())
	}
	return standby, nil
}

// Promote makes a standby a primary, and returns when it takes writes.
// What the standby has not yet received is lost, as in a real failover.
func (s *Server) Promote(ctx context.Context) error {
	return s.run(ctx, "pg_ctl", "promote", "-D", s.DataDir(), "--wait")
}
