package pgtemp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	host              = "127.0.0.1"
	fastShutdown      = syscall.SIGINT
	immediateShutdown = syscall.SIGQUIT
	// patience bounds a start or a stop. It covers crash recovery on a busy machine.
	patience     = 2 * time.Minute
	pollInterval = 10 * time.Millisecond
	portAttempts = 5
)

var errPortTaken = errors.New("the port is taken")

// postmaster is the server's main process. It is our own child, not pg_ctl's, so that it can die with us.
type postmaster struct {
	process *os.Process
	exited  chan struct{}
}

// launchOnFreePort retries, since another process may take the port between the probe and the start.
func (s *Server) launchOnFreePort(ctx context.Context) (err error) {
	for range portAttempts {
		if s.port, err = FreePort(ctx); err != nil {
			return err
		}
		if err = s.launch(ctx); !errors.Is(err, errPortTaken) {
			break
		}
	}
	return err
}

// FreePort returns a loopback port that nothing listened on a moment ago.
func FreePort(ctx context.Context) (int, error) {
	probe, err := new(net.ListenConfig).Listen(ctx, "tcp", host+":0")
	if err != nil {
		return 0, err
	}
	port := probe.Addr().(*net.TCPAddr).Port
	return port, probe.Close()
}

func (s *Server) launch(ctx context.Context) error {
	if err := s.spawn(ctx); err != nil {
		return fmt.Errorf("start PostgreSQL: %w", err)
	}
	if err := s.awaitReady(ctx); err != nil {
		return errors.Join(fmt.Errorf("start PostgreSQL: %w", err), s.shutDown(immediateShutdown))
	}
	return nil
}

func (s *Server) spawn(ctx context.Context) error {
	log, err := os.OpenFile(s.LogFile(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := s.Command(context.WithoutCancel(ctx), "postgres", "-D", s.DataDir(), "-p", strconv.Itoa(s.port),
		"-c", "listen_addresses="+host, "-c", "unix_socket_directories=")
	cmd.Stdout, cmd.Stderr = log, log
	if s.detach {
		cmd.SysProcAttr.Setsid = true
	} else {
		DieWithParent(cmd.SysProcAttr, immediateShutdown)
	}

	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Linux signals the child when the thread that forked it ends, so hold on to that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the log says more than the exit status
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	s.running = &postmaster{process: cmd.Process, exited: exited}
	return nil
}

func (s *Server) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !s.isReady() {
		select {
		case <-s.running.exited:
			tail := s.logTail()
			if strings.Contains(tail, "could not create any TCP/IP sockets") {
				return fmt.Errorf("%w:\n%s", errPortTaken, tail)
			}
			return fmt.Errorf("the server exited:\n%s", tail)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
	return nil
}

// isReady reads postmaster.pid as pg_ctl does. A trial connection might reach another server on the port.
func (s *Server) isReady() bool {
	const pidLine, statusLine = 0, 7
	text, _ := os.ReadFile(filepath.Join(s.DataDir(), "postmaster.pid")) // absent at first
	lines := strings.Split(string(text), "\n")
	return len(lines) > statusLine &&
		lines[pidLine] == strconv.Itoa(s.running.process.Pid) &&
		strings.TrimSpace(lines[statusLine]) == "ready"
}

func (s *Server) logTail() string {
	const keep = 6
	text, err := os.ReadFile(s.LogFile())
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-keep):], "\n")
}

func (s *Server) shutDown(signal syscall.Signal) error {
	if s.running == nil {
		return nil
	}
	if err := s.running.process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("stop PostgreSQL: %w", err)
	}
	select {
	case <-s.running.exited:
		s.running = nil
		return nil
	case <-time.After(patience):
		return fmt.Errorf("PostgreSQL did not stop within %s:\n%s", patience, s.logTail())
	}
}
