package e2e

import (
	"os"
	"slices"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// timescale returns an empty database with the extension, on a server of its own. It starts no background
// worker, as one would keep the database from being copied, so a test runs a policy itself.
func timescale(t *testing.T) *pgtest.DB {
	t.Helper()
	bin := os.Getenv("TIMESCALE_BIN")
	if bin == "" {
		t.Skip("this test did not run: set TIMESCALE_BIN to the bin folder of a PostgreSQL that has TimescaleDB")
	}
	db := pgtest.NewOn(t, pgtest.NewServer(t, pgtemp.Options{Bin: bin, Settings: map[string]string{
		"shared_preload_libraries": "timescaledb", "timescaledb.telemetry_level": "off", "timescaledb.max_background_workers": "0",
		"timescaledb.enable_compression_ratio_warnings": "off",
	}}))
	db.AsRole(pgtemp.Superuser).Exec(t, "CREATE EXTENSION timescaledb")
	return db
}

const (
	// datedShop spreads its sales over the days 0 to 29.
	datedShop   = "CREATE SEQUENCE days;" + shopSales + "; ALTER TABLE sales ADD day int NOT NULL DEFAULT nextval('days') * 7 % 30;"
	chunkShop   = "SELECT create_hypertable('sales', by_range('day', 10), migrate_data => true);"
	compressing = "ALTER TABLE sales SET (timescaledb.compress, timescaledb.compress_segmentby = 'store');"
	compressAll = "SELECT compress_chunk(chunk) FROM show_chunks('sales') AS chunk;"
	hyperShop   = datedShop + chunkShop + compressing + shopStores
)

// chunkOf names the chunk of sales that starts on a day.
func (s *shopDB) chunkOf(t *testing.T, day string) string {
	t.Helper()
	return s.Value(t, "SELECT show_chunks('sales', newer_than => "+day+", older_than => "+day+" + 10)")
}

// compareMerged compares the stored rows of an inline table whose reads pass them by only because a chunk's triggers sleep.
// It tells whether that is so.
func compareMerged(t *testing.T, db *pgtest.DB, table, oracle string) bool {
	t.Helper()
	stored := db.Value(t, `
		SELECT stored FROM mqtd_internal.mqts
		WHERE relation = '`+table+`'::regclass AND refresh <> 'deferred' AND (mqtd_internal.condition(id)).detail ~ '^reads run the whole query'`)
	if stored != "" {
		db.AssertEqual(t, stored, "TABLE "+oracle)
	}
	return stored != ""
}

// compareFreshAndMerged is compareFresh where a chunk may be new.
func (s *shopDB) compareFreshAndMerged(t *testing.T) {
	t.Helper()
	s.compareFresh(t)
	for _, table := range s.tables {
		if slices.Contains(shopInlineModes, table.mode) {
			compareMerged(t, s.DB, table.name, "oracle."+table.name)
		}
	}
}

// checkDoubting is check, but lets a table be recomputed for one cause.
func (s *shopDB) checkDoubting(t *testing.T, cause string) {
	t.Helper()
	s.compareFreshAndMerged(t)
	s.Mqtd(t, "refresh", "table", "--all", "--incremental")
	s.compare(t, casefile.AllModes...)
	s.Exec(t, "DELETE FROM mqtd_internal.runs WHERE reason ~ '"+cause+"'")
	s.check(t)
}

// checkRecoversWithNewChunk is checkRecovers where its writes may need a new chunk.
func (s *shopDB) checkRecoversWithNewChunk(t *testing.T) {
	t.Helper()
	s.repair(t)
	s.Exec(t, shopWrites)
	s.checkDoubting(t, slept)
}

// These are causes for which a chunk is in doubt.
const (
	compressed = "was compressed"
	slept      = "triggers slept"
)
