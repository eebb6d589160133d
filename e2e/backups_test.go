package e2e

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// backupShop has pending changes, and much that a new database numbers differently.
func backupShop(t *testing.T, db *pgtest.DB) *shopDB {
	t.Helper()
	s := shopOpen(t, db, partitionedShop+`
		CREATE TYPE size AS ENUM ('small', 'large');
		ALTER TABLE stores ADD size size DEFAULT 'large';
		CREATE FUNCTION doubled(n int) RETURNS int IMMUTABLE LANGUAGE sql RETURN n * 2;
		CREATE VIEW sized AS SELECT size, region, doubled(id) AS n FROM stores`)
	s.createEach(t, "regions", shopRegions, casefile.AllModes...)
	s.createEach(t, "sizes", "SELECT size, region, n FROM sized", casefile.AllModes...)
	s.create(t, "overall", "SELECT sum(total) FROM regions_realtime", casefile.Realtime)
	s.Exec(t, shopWrites+"ALTER TABLE stores RENAME size TO bulk")
	return s
}

// checkGoesOn writes before any command has run.
func (s *shopDB) checkGoesOn(t *testing.T) {
	t.Helper()
	s.compareFresh(t)
	s.Exec(t, shopWrites)
	s.compareFresh(t)
	s.checkRecovers(t)
}

func backupTool(t *testing.T, server *pgtemp.Server, input []byte, program string, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	command := server.Command(t.Context(), program, args...)
	command.Stdin, command.Stderr = bytes.NewReader(input), &stderr
	output, err := command.Output()
	if err != nil || stderr.Len() > 0 {
		t.Fatalf("%s: %v\n%s", program, err, &stderr)
	}
	return output
}

func TestDumpAndRestore(t *testing.T) {
	t.Parallel()
	s := backupShop(t, pgtest.New(t))
	t.Run("psql", func(t *testing.T) {
		t.Parallel()
		restored := s.at(pgtest.New(t))
		backupTool(t, s.Server, backupTool(t, s.Server, nil, "pg_dump", s.URL), "psql", "-Xq", "-v", "ON_ERROR_STOP=1", restored.URL)
		restored.checkGap(t, "restored")
		restored.checkGoesOn(t)
	})
	t.Run("pg_restore", func(t *testing.T) {
		t.Parallel()
		restored, archive := s.at(pgtest.New(t)), filepath.Join(s.Server.Dir(), s.Name+".dump")
		backupTool(t, s.Server, nil, "pg_dump", "-Fc", "-f", archive, s.URL)
		backupTool(t, s.Server, nil, "pg_restore", "-j4", "-d", restored.URL, archive)
		restored.checkGoesOn(t)
		// What the query depends on is still watched.
		restored.Exec(t, "CREATE OR REPLACE FUNCTION doubled(n int) RETURNS int IMMUTABLE LANGUAGE sql RETURN n * 3")
		restored.repair(t)
	})
	t.Run("migrated before the first refresh", func(t *testing.T) {
		t.Parallel()
		restored := s.at(pgtest.New(t))
		backupTool(t, s.Server, backupTool(t, s.Server, nil, "pg_dump", s.URL), "psql", "-Xq", "-v", "ON_ERROR_STOP=1", restored.URL)
		restored.Exec(t, "CREATE OR REPLACE VIEW sized AS SELECT bulk AS size, region, id AS n FROM stores")
		restored.checkRecovers(t)
	})
}

// TestUpgrade upgrades to the programs in MQTD_TEST_UPGRADE_BIN, or else to the same version.
func TestUpgrade(t *testing.T) {
	t.Parallel()
	old := pgtest.NewServer(t, pgtemp.Options{})
	s := backupShop(t, pgtest.NewOn(t, old))
	upgraded, err := old.Upgrade(t.Context(), cmp.Or(os.Getenv("MQTD_TEST_UPGRADE_BIN"), old.Program("")))
	pgtest.StopAtEnd(t, upgraded, err)
	s.at(s.On(upgraded)).checkGoesOn(t)
}
