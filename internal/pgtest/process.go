package pgtest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/mqtd/mqtd/internal/pgtemp"
)

// Result is what a finished run of mqtd left.
type Result struct {
	Stdout, Stderr string
	// ExitCode is -1 if a signal ended the process.
	ExitCode int
}

// Mqtd runs mqtd against the database, fails the test unless it succeeds, and returns its standard output.
func (db *DB) Mqtd(t testing.TB, args ...string) string {
	t.Helper()
	result := db.Run(t, args...)
	if result.ExitCode != 0 {
		t.Fatalf("mqtd %s: exit %d\n%s%s", strings.Join(args, " "), result.ExitCode, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// Run runs mqtd against the database, whatever its exit code.
func (db *DB) Run(t testing.TB, args ...string) Result {
	t.Helper()
	return db.Start(t, args...).Wait(t)
}

// Process is mqtd running in the background.
type Process struct {
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

// Start runs mqtd in the background. If it still runs when the test ends, it is killed.
func (db *DB) Start(t testing.TB, args ...string) *Process {
	t.Helper()
	ctx, kill := context.WithCancel(context.Background())
	p := &Process{cmd: exec.CommandContext(ctx, cmp.Or(db.Program, Binary(t)), args...), exited: make(chan struct{})}
	p.cmd.Dir = db.Dir
	p.cmd.Env = slices.Concat(pgtemp.Environ(),
		[]string{"MQTD_DATABASE_URL=" + db.URL, "PG_BIN=" + db.Server.Program("")}, db.Env)
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{}
	pgtemp.DieWithParent(p.cmd.SysProcAttr, syscall.SIGKILL)
	t.Cleanup(kill)
	must(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // Process.Wait reports the exit code
		close(p.exited)
	}()
	t.Cleanup(func() {
		select {
		case <-p.exited:
		default:
			p.Kill()
			if t.Failed() {
				t.Logf("%s had logged:\n%s", p.cmd, p.Stderr())
			}
		}
	})
	return p
}

// Wait returns when the process has ended.
func (p *Process) Wait(t testing.TB) Result {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(stepTimeout):
		t.Fatalf("%s still runs after %s", p.cmd, stepTimeout)
	}
	return Result{Stdout: p.Stdout(), Stderr: p.Stderr(), ExitCode: p.cmd.ProcessState.ExitCode()}
}

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Signal sends a signal to the process, which must still run.
func (p *Process) Signal(t testing.TB, signal os.Signal) {
	t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		t.Fatalf("%s: %v\n%s", p.cmd, err, p.Stderr())
	}
}

// Kill ends the process as kill -9 does, and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.exited
}

// Stdout is the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// WaitForLog returns once standard error holds the text.
func (p *Process) WaitForLog(t testing.TB, text string) {
	t.Helper()
	eventually(t, func() error {
		if log := p.Stderr(); !strings.Contains(log, text) {
			return fmt.Errorf("mqtd has not logged %q:\n%s", text, log)
		}
		return nil
	})
}

// output may be read while the process writes it.
type output struct {
	mutex sync.Mutex
	text  strings.Builder
}

func (o *output) Write(data []byte) (int, error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.text.String()
}
