package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// restoredOnNewServer is the shop as a plain dump leaves it on a server that has done nothing else.
func (s *shopDB) restoredOnNewServer(t *testing.T, flags ...string) *shopDB {
	t.Helper()
	restored := s.at(pgtest.NewOn(t, pgtest.NewServer(t, pgtemp.Options{})))
	backupTool(t, s.Server, backupTool(t, s.Server, nil, "pg_dump", append(flags, s.URL)...), "psql", "-Xq", "-v", "ON_ERROR_STOP=1", restored.URL)
	return restored
}

// useUpTransactions puts a server well ahead of any new one.
const useUpTransactions = "DO $$ BEGIN FOR n IN 1..300 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$"

// Both restores give every object the same OID and version, and only the first server has got as far as the table's position.
func TestRestoreOfARestoredDatabase(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.create(t, "totals", shopTotals, casefile.Deferred)
	first := s.restoredOnNewServer(t)
	first.Exec(t, useUpTransactions)
	first.Exec(t, "SELECT mqtd.refresh('totals')")

	second := first.restoredOnNewServer(t)
	second.Exec(t, shopWrites)
	second.Exec(t, "SELECT mqtd.refresh('totals')")
	second.compare(t, casefile.Deferred)
}

func TestLogWaitsForATableThatHasNoPositionYet(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.create(t, "totals", shopTotals, casefile.Deferred)
	s = s.restoredOnNewServer(t, "--schema-only")
	planned := s.at(s.Copy(t))
	s.Exec(t, "SELECT mqtd.query_of('totals')")
	s.trimDuringRefresh(t)
	planned.Mqtd(t, "install")
	planned.trimDuringRefresh(t)
}

// trimDuringRefresh trims the log once it has a row that a refresh under way does not see.
func (s *shopDB) trimDuringRefresh(t *testing.T) {
	t.Helper()
	writer := s.Session(t, "BEGIN; INSERT INTO sales (store, amount) VALUES (1, 5)")
	refresher := s.Session(t, "BEGIN; SELECT mqtd.refresh('totals')")
	writer.Exec(t, "COMMIT")
	s.Exec(t, "SELECT mqtd_internal.trim_log(id) FROM mqtd_internal.logs")
	refresher.Exec(t, "COMMIT")
	s.Exec(t, "SELECT mqtd.refresh('totals', 'incremental')")
	s.compare(t, casefile.Deferred)
}
