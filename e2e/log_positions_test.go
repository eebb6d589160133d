package e2e

import (
	"fmt"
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

func TestLogWaitsOnlyForOpenTransactionsThatWroteIt(t *testing.T) {
	t.Parallel()
	// Other tests' open transactions would hold the log's rows back.
	db := pgtest.NewOn(t, pgtest.NewServer(t, pgtemp.Options{}))
	const query = "SELECT store, count(*) FROM sales GROUP BY store"
	db.Exec(t, "CREATE TABLE sales (store int)")
	db.Mqtd(t, "create", "table", "totals", "--method", "incremental", "--as", query)
	log := db.Log(t, "sales")
	bystander := db.Session(t, "BEGIN; SELECT pg_current_xact_id()")
	db.Exec(t, "INSERT INTO sales VALUES (1)")
	writer := db.Session(t, "BEGIN; DO 'BEGIN FOR n IN 1..2000 LOOP INSERT INTO sales VALUES (2); END LOOP; END'")
	db.Exec(t, "SELECT mqtd.refresh('totals')")
	bystander.Exec(t, "COMMIT")
	writer.Exec(t, "COMMIT")
	db.WaitUntil(t, "SELECT concat(mqtd_internal.trim_log(id)) = '' AND NOT EXISTS (SELECT FROM "+log+" OFFSET 2000) FROM mqtd_internal.logs")

	// With all rows from one transaction, the server expects to meet any transaction's at the start of the log.
	db.Exec(t, "ANALYZE "+log)
	const scans = "SELECT pg_stat_get_xact_numscans('%s'::regclass)"
	trimmer := db.Session(t, "BEGIN")
	before := trimmer.Value(t, fmt.Sprintf(scans, log))
	trimmer.Exec(t, "SELECT mqtd_internal.trim_log(id) FROM mqtd_internal.logs")
	if after := trimmer.Value(t, fmt.Sprintf(scans, log)); after != before {
		t.Errorf("trimming took the scans of the whole log from %s to %s", before, after)
	}
	trimmer.Exec(t, "COMMIT")
	db.Exec(t, "SELECT mqtd.refresh('totals')")
	db.AssertEqual(t, "totals", query)
}
