package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// releasedSchema has more than the shop: partitions, a function, a source that is read from the WAL, and the tables around a feed.
const releasedSchema = shopSchema + `
	CREATE TABLE visits (day int, n int) PARTITION BY LIST (day);
	CREATE TABLE visits_1 PARTITION OF visits FOR VALUES IN (1);
	CREATE TABLE visits_2 PARTITION OF visits FOR VALUES IN (2);
	INSERT INTO visits VALUES (1, 10), (2, 1);
	CREATE FUNCTION doubled(n int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT n * 2';
	CREATE TABLE logged (n int);
	CREATE TABLE numbers (n int);
	CREATE TABLE doomed (n int);`

// releasedTraits is what users have hung on the tables. An upgrade adds a comment where there is none.
const releasedTraits = `
	SELECT name, refresh, schedule, paused, has_table_privilege('pg_monitor', name, 'SELECT'),
	       CASE WHEN obj_description(name::regclass) NOT LIKE 'A materialized query table:%' THEN obj_description(name::regclass) END
	FROM mqtd.tables WHERE state <> 'broken'
	UNION ALL SELECT indexname, NULL, NULL, NULL, NULL, NULL FROM pg_indexes WHERE indexname LIKE 'own%'
	ORDER BY 1`

// released is a database that the release has filled, with changes pending.
type released struct {
	*shopDB
	traits string
}

func withProgram(s *shopDB, program string) *shopDB {
	db := *s.DB
	db.Program = program
	return &shopDB{&db, s.tables}
}

func openReleased(t *testing.T) released {
	t.Helper()
	today := shopOpen(t, pgtest.NewOn(t, pgtest.NewServer(t, pgtemp.Options{})), releasedSchema)
	s := withProgram(today, pgtest.Release(t, pgtest.Format1))
	s.createEach(t, "regions", shopRegions, casefile.AllModes...)
	s.createEach(t, "totals", shopTotals, casefile.Deferred, casefile.Immediate)
	s.createEach(t, "best", "SELECT store, amount FROM sales ORDER BY amount DESC NULLS LAST, store LIMIT 3", casefile.Realtime, casefile.Immediate)
	s.create(t, "twice", "SELECT store, sum(doubled(amount)) FROM sales GROUP BY store", casefile.Deferred)
	s.create(t, "quartiles", "SELECT store, percentile_disc(ARRAY[0.25, 0.75]) WITHIN GROUP (ORDER BY amount) FROM sales GROUP BY store", casefile.Realtime)
	s.create(t, "over_realtime", "SELECT sum(total) FROM regions_realtime", casefile.Deferred)
	s.create(t, "over_best", "SELECT sum(amount) FROM best_immediate", casefile.Commit)
	s.create(t, "daily", "SELECT day, sum(n) FROM visits GROUP BY day", casefile.Immediate)
	s.create(t, "over_daily", "SELECT sum(sum) FROM daily", casefile.Immediate)
	s.create(t, "from_wal", "SELECT sum(n) FROM logged", casefile.Logical)
	s.Mqtd(t, "create", "inlet", "raw", "--columns", "line text")
	s.Mqtd(t, "create", "feed", "parse", "--as", "SELECT line::int AS n FROM raw", "--to", "numbers", "--on-error", "keep")
	for name, options := range map[string][]string{
		"lines":     {"SELECT count(*), max(line) FROM raw"},
		"parsed":    {"SELECT sum(n) FROM numbers", "--inserts-only", "--refresh", "immediate"},
		"snapshots": {"SELECT count(*) FROM stores", "--method", "append", "--schedule", "0 0 1 1 *"},
		"random":    {"SELECT count(*) FROM stores WHERE random() < 2"},
		"unfilled":  {"SELECT count(*) FROM stores", "--no-data"},
		"broken":    {"SELECT count(*) FROM doomed"},
	} {
		s.Mqtd(t, append([]string{"create", "table", name, "--as"}, options...)...)
	}
	s.Mqtd(t, "pause", "table", "snapshots")
	s.Exec(t, "INSERT INTO raw VALUES ('1'), ('20'), ('x')")
	s.Mqtd(t, "refresh", "table", "lines", "snapshots")
	s.Exec(t, shopWrites+`
		INSERT INTO raw VALUES ('300'); DELETE FROM numbers; INSERT INTO logged VALUES (4), (5); DROP TABLE doomed CASCADE;
		ALTER TABLE raw RENAME line TO text; ALTER TABLE numbers RENAME n TO number;
		GRANT SELECT ON regions_realtime, best_immediate, daily TO pg_monitor; COMMENT ON TABLE daily IS 'Per day';
		CREATE UNIQUE INDEX own_totals ON totals_deferred (store); CREATE INDEX own_best ON best_immediate (store); CREATE INDEX own_daily ON daily (sum)`)
	today.tables = s.tables
	return released{today, s.Value(t, releasedTraits)}
}

func (r released) checkUpgraded(t *testing.T) {
	t.Helper()
	r.expect(t, "SELECT name, state, detail FROM mqtd.tables WHERE state IN ('old code', 'gap', 'failed', 'creating') UNION ALL SELECT name, state, '' FROM mqtd.feeds WHERE state = 'old code'", "")
	r.expect(t, releasedTraits, r.traits)
	r.expect(t, `
		SELECT relname FROM pg_class WHERE relnamespace = 'mqtd_internal'::regnamespace AND (relowner <> 'app'::regrole OR relname IN ('history', 'modes'))
		UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'mqtd_internal'::regnamespace AND (proowner <> 'app'::regrole OR proname = 'inspect')`, "")
	r.checkNoLeftovers(t)
	r.expect(t, "SELECT name FROM mqtd_internal.plans JOIN mqtd_internal.mqts ON id = mqt WHERE NOT indexed AND name NOT IN ('unfilled', 'broken')", "")
	r.compareFresh(t)
	r.AsRole(pgtemp.Superuser).Exec(t, "SET ROLE pg_monitor; TABLE regions_realtime; TABLE daily")
	r.expect(t, "SELECT count(*) FROM mqtd.refreshes WHERE name = 'snapshots'", "2")

	r.Exec(t, shopWrites+"INSERT INTO raw VALUES ('4000'); INSERT INTO logged VALUES (6); DROP TABLE visits_1")
	r.compareFresh(t)
	r.Mqtd(t, "refresh", "table", "regions_deferred", "totals_deferred", "twice", "over_realtime", "from_wal", "lines", "--incremental")
	r.compare(t, append(slices.Clone(casefile.AllModes), casefile.Logical)...)
	r.expect(t, "SELECT name, reason FROM mqtd.refreshes WHERE name IN ('totals_deferred', 'twice', 'from_wal', 'lines') AND reason <> 'it is the first load'", "")
	r.expect(t, `
		SELECT mqtd_internal.stamp_of(states, (observed).relations, (observed).names) = (observed).stamp
		FROM mqtd_internal.states JOIN mqtd_internal.mqts ON id = mqt WHERE name = 'twice'`, "t")
	r.Mqtd(t, "refresh", "table", "random", "unfilled")
	r.expect(t, "SELECT lines.*, (TABLE parsed), (SELECT count(*) FROM snapshots), (TABLE random), (TABLE unfilled), (TABLE broken) FROM lines", "5|x|4321|2|8|8|0")
	r.expect(t, "SELECT row FROM mqtd.kept_rows", `{"line":"x"}`)
	shopFails(t, r.Try("DELETE FROM broken"), pgerrcode.WrongObjectType)
	r.refused(t, []string{"refresh", "table", "lines", "--complete"}, "history", "--force")
}

func TestUpgradeFromTheRelease(t *testing.T) {
	t.Parallel()
	t.Run("as a superuser, by the first command", func(t *testing.T) {
		t.Parallel()
		r := openReleased(t)
		r.AsRole(pgtemp.Superuser).Mqtd(t, "status")
		r.checkUpgraded(t)
	})

	t.Run("as the owner, under load", func(t *testing.T) {
		t.Parallel()
		r := openReleased(t)
		// These writers deadlock each other all the time. If each deadlock lasted a second, mqtd would politely wait for ever.
		r.AsRole(pgtemp.Superuser).Exec(t, "ALTER DATABASE "+r.Name+" SET deadlock_timeout = '50ms'")
		load := shopStartLoad(t, r.DB, "READ COMMITTED", "READ COMMITTED", "REPEATABLE READ")
		load.await(t, 3)
		shopMentions(t, r.Mqtd(t, "install"), "Upgraded regions_deferred", "Upgraded parse.")
		load.await(t, 3)
		load.stop(t, pgerrcode.DeadlockDetected, pgerrcode.SerializationFailure)
		r.checkUpgraded(t)
	})

	t.Run("killed again and again", func(t *testing.T) {
		t.Parallel()
		r := openReleased(t)
		for delay := 20 * time.Millisecond; ; delay += delay / 2 {
			command := r.Start(t, "install")
			select {
			case <-command.Exited():
				if result := command.Wait(t); result.ExitCode != 0 {
					t.Fatal(result.Stderr)
				}
				r.checkUpgraded(t)
				return
			case <-time.After(delay):
				command.Kill()
			}
			r.WaitUntil(t, "NOT EXISTS (SELECT "+shopCommands+")")
			r.Exec(t, shopWrites)
			r.Exec(t, "SELECT mqtd.refresh('totals_deferred', 'incremental')")
			r.AssertEqual(t, "totals_deferred", shopTotals)
			r.compareFresh(t)
		}
	})
}

// laterRelease differs from today's mqtd in a template, a routine and the shape of a store.
func laterRelease(t *testing.T) string {
	t.Helper()
	return pgtest.Edited(t, "later",
		pgtest.Edit{File: "deferred/functions.go", Old: "RETURN mqtd_result;", New: "RETURN mqtd_result; -- later template"},
		pgtest.Edit{File: "deferred/refresh.sql", Old: "it was asked for", New: "a later routine was asked"},
		pgtest.Edit{File: "planner/store.go", Old: `"_state"`, New: `"_later_state"`})
}

func TestLaterCodeReachesOldTables(t *testing.T) {
	t.Parallel()
	today := shopOpen(t, pgtest.New(t), shopSchema+"CREATE TABLE other (n int)")
	old := withProgram(today, pgtest.Release(t, pgtest.Format1))
	old.createEach(t, "regions", shopRegions, casefile.AllModes...)
	old.create(t, "others", "SELECT count(*) FROM other", casefile.Deferred)
	today.tables = old.tables

	// An open transaction keeps one table on its old code, which goes on working.
	writer := today.Session(t, "BEGIN; INSERT INTO other VALUES (1)")
	shopMentions(t, today.Mqtd(t, "status", "others"), "old code")
	today.expect(t, "SELECT name FROM mqtd.tables WHERE state = 'old code'", "others")
	writer.Exec(t, "COMMIT; SELECT mqtd.refresh('others', 'incremental')")
	today.expect(t, "TABLE others", "1")
	today.Mqtd(t, "install")
	old.refused(t, []string{"status"}, "newer mqtd")

	later := withProgram(today, laterRelease(t))
	const reached = "SELECT count(*) FROM pg_proc WHERE proname ~ '_merge$' AND prosrc ~ 'later template'"
	today.Exec(t, shopWrites)
	shopMentions(t, later.Mqtd(t, "refresh", "table", "others", "--complete"), "a later routine was asked")
	today.expect(t, reached, "5")
	today.expect(t, "SELECT count(*) FROM pg_tables WHERE tablename ~ '_state$' AND tablename !~ '_later_'", "0")
	today.compareFresh(t)
	later.Mqtd(t, "refresh", "table", "--all", "--incremental")
	today.compare(t, casefile.AllModes...)

	today.refused(t, []string{"status"}, "another mqtd", "mqtd install")
	today.Mqtd(t, "install")
	today.expect(t, reached, "0")
	today.Exec(t, shopWrites)
	today.repair(t)
}

// An inline table over partitions must become a view, which no foreign key can refer to.
func TestUpgradeThatIsRefusedTakesNoLock(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE TABLE visits (day int) PARTITION BY LIST (day); CREATE TABLE all_visits PARTITION OF visits DEFAULT")
	old := withProgram(s, pgtest.Release(t, pgtest.Format1))
	old.create(t, "daily", "SELECT day, count(*) FROM visits GROUP BY day", casefile.Immediate)
	s.Exec(t, "CREATE UNIQUE INDEX ON daily (day); CREATE TABLE remarks (day int REFERENCES daily (day))")
	// The migration of mqtd's own tables has to wait for a writer, and says for which.
	writer := s.Session(t, "BEGIN; INSERT INTO visits VALUES (1)")
	first := s.Start(t, "status")
	first.WaitForLog(t, fmt.Sprint("waiting for a lock held by pid ", writer.PID()))
	writer.Exec(t, "COMMIT")
	shopMentions(t, first.Wait(t).Stdout, "old code")

	writer.Exec(t, "BEGIN; INSERT INTO visits VALUES (1)")
	s.refused(t, []string{"install"}, "upgrade daily", "remarks_day_fkey")
	writer.Exec(t, "COMMIT")
	s.expect(t, "SELECT state FROM mqtd.tables", "old code")
	old.compareFresh(t)
	s.Exec(t, "DROP TABLE remarks")
	s.Mqtd(t, "install")
	s.Exec(t, "DROP TABLE all_visits")
	old.compareFresh(t)
}

// An upgrade gives an MQT its new plan in one transaction, and indexes it in another.
func TestNextCommandIndexesWhatAnUpgradeLeft(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.create(t, "regions", shopRegions, casefile.Deferred)
	const indexes = "FROM pg_indexes WHERE indexname ~ '^mqtd_m\\d+_'"
	built := s.Value(t, "SELECT string_agg(indexdef, '; ' ORDER BY indexname) "+indexes)
	s.Exec(t, s.Value(t, "SELECT string_agg(format('DROP INDEX %I.%I;', schemaname, indexname), '') "+indexes)+"UPDATE mqtd_internal.plans SET indexed = false")
	s.expect(t, "SELECT count(*) "+indexes, "0")

	// A command that has planned it anew is in the same state while it refreshes, and others must not wait for that.
	refresher := s.Session(t, "BEGIN; SELECT mqtd.refresh('regions', 'complete')")
	if said := s.Start(t, "status").Wait(t).Stderr; said != "" {
		t.Errorf("beside a refresh, status said:\n%s", said)
	}
	s.expect(t, "SELECT count(*) "+indexes, "0")
	refresher.Exec(t, "COMMIT")

	s.Mqtd(t, "status")
	s.expect(t, "SELECT string_agg(indexdef, '; ' ORDER BY indexname) "+indexes, built)
}
