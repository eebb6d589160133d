package e2e

import (
	"cmp"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// TestCrashes breaks commands at random points under load, MQTD_TEST_FAULTS times.
func TestCrashes(t *testing.T) {
	t.Parallel()
	faults, err := strconv.Atoi(cmp.Or(os.Getenv("MQTD_TEST_FAULTS"), "6"))
	if err != nil {
		t.Fatal("MQTD_TEST_FAULTS:", err)
	}
	server := pgtest.NewServer(t, pgtemp.Options{Settings: map[string]string{"deadlock_timeout": "200ms"}})
	s := shopOpen(t, pgtest.NewOn(t, server), shopSchema)
	s.createEach(t, "regions", shopRegions, casefile.AllModes...)
	s.create(t, "overall", "SELECT sum(total) FROM regions_deferred", casefile.Deferred)
	load := shopStartLoad(t, s.DB, shopReadCommitted(2)...)

	run := crashRun{shopDB: s, reach: map[string]time.Duration{}}
	for done := 0; done < faults; {
		load.await(t, 3)
		if run.strike(t, crashFaults[done%len(crashFaults)]) {
			done++
		}
		run.checkAftermath(t)
	}
	load.stop(t, "", pgerrcode.CrashShutdown, pgerrcode.AdminShutdown, pgerrcode.CannotConnectNow, pgerrcode.DeadlockDetected)
	s.compareFresh(t)
	s.Mqtd(t, "refresh", "table", "--all", "--incremental")
	s.compare(t, casefile.AllModes...)
}

type crashFault struct {
	name   string
	inject func(*testing.T, *shopDB, *pgtest.Process)
}

var crashFaults = []crashFault{
	{"kill -9", func(_ *testing.T, _ *shopDB, command *pgtest.Process) { command.Kill() }},
	{"terminated backend", func(t *testing.T, s *shopDB, _ *pgtest.Process) {
		s.Exec(t, "SELECT pg_terminate_backend(pid) FROM (SELECT pid "+shopCommands+" ORDER BY random() LIMIT 1 + floor(random() * 2)) AS chosen")
	}},
	{"immediate shutdown", func(t *testing.T, s *shopDB, _ *pgtest.Process) {
		if err := s.Server.Crash(t.Context()); err != nil {
			t.Fatal(err)
		}
	}},
}

// crashRun creates, alters and drops a table named victim, beside those that stay.
type crashRun struct {
	*shopDB
	// reach is how far into each kind of command a fault may come. It follows how long they take.
	reach map[string]time.Duration
}

func (r *crashRun) nextCommand(t *testing.T) []string {
	query, mode := []string{shopTotals, shopRegions}[rand.N(2)], casefile.AllModes[rand.N(len(casefile.AllModes))]
	switch choice := rand.N(6); {
	case choice == 0:
		return []string{"refresh", "table", "--all"}
	case choice == 1:
		return []string{"refresh", "table", "--all", "--complete"}
	case r.Value(t, "SELECT to_regclass('victim')") == "":
		if choice < 4 {
			return shopCreation("victim", query, mode)
		}
		// A create that is always broken would leave nothing to alter or drop.
		r.Mqtd(t, shopCreation("victim", query, mode)...)
		return r.nextCommand(t)
	case choice < 5:
		return append([]string{"alter", "table", "victim", "--as", query, "--refresh", "deferred", "--realtime=false"}, mode.Flags()...)
	default:
		return []string{"drop", "table", "victim"}
	}
}

// strike tells whether the fault broke the command.
func (r *crashRun) strike(t *testing.T, fault crashFault) bool {
	args := r.nextCommand(t)
	reach := cmp.Or(r.reach[args[0]], 200*time.Millisecond)
	started, delay := time.Now(), rand.N(reach)
	command := r.Start(t, args...)
	select {
	case <-command.Exited():
		if result := command.Wait(t); result.ExitCode != 0 {
			t.Fatalf("mqtd %s failed by itself: %s", strings.Join(args, " "), result.Stderr)
		}
		r.reach[args[0]] = time.Since(started)
		return false
	case <-time.After(delay):
	}
	r.reach[args[0]] = reach + reach/4
	fault.inject(t, r.shopDB, command)
	result := command.Wait(t)
	t.Logf("%s, %s into %s: exit %d", fault.name, delay.Round(time.Millisecond), strings.Join(args[:3], " "), result.ExitCode)
	if strings.Contains(result.Stderr, "panic") {
		t.Fatal(result.Stderr)
	}
	return result.ExitCode != 0
}

// checkAftermath runs while the writers go on: each comparison has one snapshot.
func (r *crashRun) checkAftermath(t *testing.T) {
	r.WaitUntil(t, "NOT EXISTS (SELECT "+shopCommands+")")
	r.Mqtd(t, "verify", "table", "--all")
	r.compareFresh(t)
	r.Mqtd(t, "refresh", "table", "--all", "--incremental")
	r.checkNoLeftovers(t)
	r.expect(t, "SELECT name, state, detail FROM mqtd.tables WHERE state NOT IN ('fresh', 'pending')", "")
	r.expect(t, "SELECT name, reason FROM mqtd.refreshes WHERE method = 'complete' AND reason NOT IN ('it is the first load', 'it was asked for')", "")
	r.expect(t, "SELECT (to_regclass('victim') IS NULL) = NOT EXISTS (SELECT FROM mqtd.tables WHERE name = 'victim')", "t")
}
