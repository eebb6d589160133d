package e2e

import (
	"cmp"
	"fmt"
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

// TestCrashes breaks commands, upgrades among them, at random points under load, MQTD_TEST_FAULTS times.
func TestCrashes(t *testing.T) {
	t.Parallel()
	faults, err := strconv.Atoi(cmp.Or(os.Getenv("MQTD_TEST_FAULTS"), strconv.Itoa(len(crashFaults))))
	if err != nil {
		t.Fatal("MQTD_TEST_FAULTS:", err)
	}
	server := pgtest.NewServer(t, pgtemp.Options{Settings: map[string]string{"deadlock_timeout": "200ms"}})
	s := shopOpen(t, pgtest.NewOn(t, server), shopSchema)
	s.createEach(t, "regions", shopRegions, casefile.AllModes...)
	s.create(t, "overall", "SELECT sum(total) FROM regions_deferred", casefile.Deferred)
	run := crashRun{shopDB: s.at(s.Warm(t)), proxy: s.NewProxy(t), otherProgram: laterRelease(t), reach: map[string]time.Duration{}}
	run.excuseRecomputations(t)
	load := shopStartLoad(t, s.DB, shopReadCommitted(2)...)

	started := time.Now()
	for done := 0; done < faults; {
		load.await(t, 2)
		if run.strike(t, crashFaults[done%len(crashFaults)]) {
			done++
			run.checkAftermath(t)
		}
	}
	t.Logf("%d faults in %s", faults, time.Since(started).Round(time.Second))
	load.stop(t, "", pgerrcode.CrashShutdown, pgerrcode.AdminShutdown, pgerrcode.CannotConnectNow, pgerrcode.DeadlockDetected)
	run.compareFresh(t)
	run.Mqtd(t, "refresh", "table", "--all", "--incremental")
	run.compare(t, casefile.AllModes...)
	run.Mqtd(t, "verify", "table", "--all")
}

type crashFault struct {
	name   string
	inject func(*crashRun, *testing.T, *pgtest.Process)
	// survivable is set if the fault counts although the command succeeds.
	survivable bool
}

var crashFaults = []crashFault{
	{name: "kill -9", inject: func(_ *crashRun, _ *testing.T, command *pgtest.Process) { command.Kill() }},
	{name: "terminated backend", inject: func(r *crashRun, t *testing.T, _ *pgtest.Process) {
		r.Exec(t, "SELECT pg_terminate_backend(pid) FROM (SELECT pid "+shopCommands+" ORDER BY random() LIMIT 1 + floor(random() * 2)) AS chosen")
	}},
	{name: "network cut", inject: func(r *crashRun, _ *testing.T, _ *pgtest.Process) {
		r.proxy.Cut()
		time.Sleep(rand.N(50 * time.Millisecond))
		r.proxy.Expire(rand.N(2) == 0, rand.N(50*time.Millisecond))
	}},
	{name: "DDL", inject: (*crashRun).changeSchema, survivable: true},
	{name: "immediate shutdown", inject: func(r *crashRun, t *testing.T, _ *pgtest.Process) {
		if err := r.Server.Crash(t.Context()); err != nil {
			t.Fatal(err)
		}
		r.DB = r.Warm(t)
	}},
}

// crashMigrations each run as one transaction, and leave the names that the writers use.
var crashMigrations = []string{
	"ALTER TABLE sales ADD COLUMN extra int DEFAULT 1; UPDATE sales SET extra = 2, amount = amount + 1; ALTER TABLE sales DROP COLUMN extra",
	"ALTER TABLE sales RENAME amount TO price; UPDATE sales SET price = price + 1; ALTER TABLE sales RENAME price TO amount",
	"ALTER TABLE stores RENAME TO shops; UPDATE shops SET region = 'r' || id % 2; ALTER TABLE shops RENAME TO stores",
	"ALTER TABLE sales ALTER note TYPE text USING note || ''",
	"TRUNCATE sales; INSERT INTO sales (store, amount) VALUES (1, 1), (2, 2)",
	"ALTER TABLE sales DISABLE TRIGGER USER; UPDATE sales SET amount = amount + 1; ALTER TABLE sales ENABLE TRIGGER USER",
}

// crashRun creates, alters and drops a table named victim, beside those that stay.
type crashRun struct {
	// shopDB keeps its connection, as a new one for each check would take most of the time.
	*shopDB
	proxy *pgtest.Proxy
	// otherProgram is the mqtd that the next upgrade goes to.
	otherProgram string
	// reach is how far into each kind of command a fault may come. It follows how long they take.
	reach map[string]time.Duration
	// repairs are the commands that must follow the last fault before the tables are incremental again.
	repairs [][]string
	// excusedUntil is the time before which a table may have had to be recomputed.
	excusedUntil string
}

func (r *crashRun) nextCommand(t *testing.T) []string {
	query, mode := []string{shopTotals, shopRegions}[rand.N(2)], casefile.AllModes[rand.N(len(casefile.AllModes))]
	switch choice := rand.N(13); {
	case choice == 0:
		r.Program, r.otherProgram = r.otherProgram, r.Program
		r.repairs = [][]string{{"install"}, {"refresh", "table", "--all"}}
		return []string{"install"}
	case choice < 4:
		return []string{"refresh", "table", "--all"}
	case choice < 5:
		return []string{"refresh", "table", "--all", "--complete"}
	case r.Value(t, "SELECT to_regclass('victim')") == "":
		if choice < 9 {
			return shopCreation("victim", query, mode)
		}
		// A create that is always broken would leave nothing to alter or drop.
		r.Mqtd(t, shopCreation("victim", query, mode)...)
		return r.nextCommand(t)
	case choice < 11:
		return append([]string{"alter", "table", "victim", "--as", query, "--refresh", "deferred", "--realtime=false"}, mode.Flags()...)
	default:
		return []string{"drop", "table", "victim"}
	}
}

// strike tells whether the fault hit the command.
func (r *crashRun) strike(t *testing.T, fault crashFault) (hit bool) {
	args := r.nextCommand(t)
	reach := cmp.Or(r.reach[args[0]], 200*time.Millisecond)
	started, delay := time.Now(), rand.N(reach)
	r.proxy.DB.Program = r.Program
	command := r.proxy.DB.Start(t, args...)
	select {
	case <-command.Exited():
		if result := command.Wait(t); result.ExitCode != 0 {
			t.Fatalf("mqtd %s failed by itself: %s", strings.Join(args, " "), result.Stderr)
		}
		r.reach[args[0]] = time.Since(started)
	case <-time.After(delay):
		r.reach[args[0]] = reach + reach/4
		fault.inject(r, t, command)
		result := command.Wait(t)
		t.Logf("%s, %s into %s: exit %d", fault.name, delay.Round(time.Millisecond), strings.Join(args[:min(3, len(args))], " "), result.ExitCode)
		if strings.Contains(result.Stderr, "panic") || fault.survivable && result.ExitCode != 0 {
			t.Fatal(result.Stderr)
		}
		hit = result.ExitCode != 0 || fault.survivable
	}
	if !hit {
		r.repair(t)
	}
	return hit
}

func (r *crashRun) changeSchema(t *testing.T, _ *pgtest.Process) {
	migration := crashMigrations[rand.N(len(crashMigrations))]
	t.Log(migration)
	for err := r.Try(migration); err != nil; err = r.Try(migration) {
		if pgtest.Code(err) != pgerrcode.DeadlockDetected {
			t.Fatal(err)
		}
	}
	if r.repairs == nil {
		r.repairs = [][]string{{"refresh", "table", "--all"}}
	}
}

// repair recomputes only the tables that mqtd knows to need it, so one whose gap went unseen stays wrong.
func (r *crashRun) repair(t *testing.T) {
	if r.repairs == nil {
		return
	}
	for _, args := range r.repairs {
		r.Mqtd(t, args...)
	}
	r.repairs = nil
	r.excuseRecomputations(t)
}

func (r *crashRun) excuseRecomputations(t *testing.T) {
	r.excusedUntil = r.Value(t, "SELECT clock_timestamp()")
}

// checkAftermath runs while the writers go on: each comparison has one snapshot.
func (r *crashRun) checkAftermath(t *testing.T) {
	r.WaitUntil(t, "NOT EXISTS (SELECT "+shopCommands+")")
	if r.repairs != nil {
		r.compare(t, casefile.Realtime)
		r.repair(t)
	} else {
		r.Mqtd(t, "refresh", "table", "--all", "--incremental")
	}
	for _, table := range r.tables {
		r.checkRows(t, table.name, "TABLE oracle."+table.name)
	}
	switch r.Value(t, "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass('victim') AND attnum = 1") {
	case "store":
		r.checkRows(t, "victim", shopTotals)
	case "region":
		r.checkRows(t, "victim", shopRegions)
	}
	r.checkNoLeftovers(t)
	r.expect(t, "SELECT name, state, detail FROM mqtd.tables WHERE state NOT IN ('fresh', 'pending')", "")
	r.expect(t, `
		SELECT name, reason FROM mqtd.refreshes
		WHERE started_at > '`+r.excusedUntil+`' AND method = 'complete' AND reason !~ 'first load|was asked'`, "")
	r.expect(t, "SELECT (to_regclass('victim') IS NULL) = NOT EXISTS (SELECT FROM mqtd.tables WHERE name = 'victim')", "t")
}

// checkRows compares a table with a query. A deferred one is first refreshed under the same snapshot.
func (r *crashRun) checkRows(t *testing.T, name, query string) {
	r.Exec(t, fmt.Sprintf(`
		BEGIN ISOLATION LEVEL REPEATABLE READ;
		SELECT mqtd.refresh('%[1]s', 'incremental') FROM mqtd.tables WHERE name = '%[1]s' AND refresh = 'deferred' AND NOT realtime;
		DO $$
		DECLARE
		  wrong text := string_agg(d::text, ' ') FROM ((TABLE %[1]s EXCEPT ALL %[2]s) UNION ALL (%[2]s EXCEPT ALL TABLE %[1]s)) AS d;
		BEGIN
		  ASSERT wrong IS NULL, 'wrong rows in %[1]s: ' || wrong;
		END $$;
		COMMIT`, name, query))
}
