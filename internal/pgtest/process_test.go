package pgtest

import (
	"syscall"
	"testing"
)

// A shell stands in for mqtd, so that the test decides what is printed and when it ends.
func TestProcess(t *testing.T) {
	t.Setenv("MQTD", "/bin/sh")
	t.Setenv("PGAPPNAME", "not inherited")
	db := New(t)
	db.Env = []string{"EXTRA=set"}
	expect(t, db.Mqtd(t, "-c", `printf %s "$MQTD_DATABASE_URL,$PGAPPNAME,$EXTRA"`), db.URL+",,set")

	if got := db.Run(t, "-c", "echo out; echo err >&2; exit 2"); got != (Result{"out\n", "err\n", 2}) {
		t.Errorf("got %+v", got)
	}

	background := db.Start(t, "-c", "echo ready >&2; exec sleep 600")
	background.WaitForLog(t, "ready")
	background.Signal(t, syscall.SIGTERM)
	if got := background.Wait(t); got.ExitCode != -1 {
		t.Errorf("got %+v, want an end by signal", got)
	}
}
