package pgtemp

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Program returns the path of one of PostgreSQL's programs, such as psql or pg_dump.
func (s *Server) Program(name string) string { return filepath.Join(s.bin, name) }

// Command prepares one of PostgreSQL's programs to run in Dir as the owner of the data.
func (s *Server) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.Program(program), args...)
	cmd.Dir = s.folder
	// Without a valid locale the postmaster refuses to start on macOS.
	cmd.Env = append(Environ(), "LC_ALL=C", "PGCLIENTENCODING=UTF8")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.owner}
	return cmd
}

// Environ is this process's environment without the variables that could steer a child to another server.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "PG") || strings.HasPrefix(entry, "MQTD_")
	})
}

func (s *Server) run(ctx context.Context, program string, args ...string) error {
	if output, err := s.Command(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(output))
	}
	return nil
}

// unprivilegedOwner picks the user "nobody" for root, as whom PostgreSQL refuses to run.
func unprivilegedOwner() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, fmt.Errorf("PostgreSQL cannot run as root, and there is no other user for it: %w", err)
	}
	uid, err := strconv.ParseInt(nobody.Uid, 10, 64)
	if err != nil {
		return nil, err
	}
	gid, err := strconv.ParseInt(nobody.Gid, 10, 64)
	if err != nil {
		return nil, err
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, nil
}
