package main

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// progress shows on a terminal what has been going on for a while, and for how long.
type progress struct {
	out      *os.File
	terminal bool

	mu    sync.Mutex
	timer *time.Timer
	shown bool
}

func newProgress(out *os.File) *progress {
	return &progress{out: out, terminal: term.IsTerminal(int(out.Fd()))}
}

// Step implements pg.Reporter.
func (p *progress) Step(what string) {
	if p.clear(); !p.terminal {
		return
	}
	const tick = 500 * time.Millisecond
	started := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	var timer *time.Timer
	timer = time.AfterFunc(tick, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.timer == timer {
			_, _ = fmt.Fprintf(p.out, "\r\x1b[K%s… %s (Ctrl-C cancels)", what, time.Since(started).Round(time.Second))
			p.shown = true
			timer.Reset(tick)
		}
	})
	p.timer = timer
}

// Notice implements pg.Reporter.
func (p *progress) Notice(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	_, _ = fmt.Fprintln(p.out, "mqtd:", text)
}

// clear ends the step under way.
func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = nil
	p.erase()
}

func (p *progress) erase() {
	if p.shown {
		_, _ = fmt.Fprint(p.out, "\r\x1b[K")
		p.shown = false
	}
}
