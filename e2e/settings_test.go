package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestDatabaseWithAnotherDateStyle(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "CREATE TABLE days (day date)")
	s.Exec(t, "ALTER DATABASE "+s.Name+" SET DateStyle = 'SQL, DMY'")
	s.create(t, "shown", "SELECT day::text FROM days WHERE day > '02/01/2026'", casefile.Deferred)
	s.Exec(t, "INSERT INTO days VALUES ('2026-01-03')")
	s.check(t)
	s.expect(t, "TABLE shown", "03/01/2026")
	s.Mqtd(t, "status")
}

func TestRestoreLeavesNothingOpen(t *testing.T) {
	t.Parallel()
	s := shopWithTables(t, pgtest.New(t), shopSchema, casefile.Deferred)
	restore := func(flag string) *shopDB {
		dump, err := s.Server.Command(t.Context(), "pg_dump", flag, "-d", s.URL).Output()
		if err != nil {
			t.Fatal(err)
		}
		restored := s.at(pgtest.New(t))
		restored.Script(t, "ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO PUBLIC;\n"+string(dump))
		return restored
	}
	restored := restore("--no-privileges")
	restored.Exec(t, "SELECT mqtd.refresh('totals_deferred')")
	restored.expect(t, "SELECT has_schema_privilege('public', 'mqtd_internal', 'USAGE'), has_function_privilege('public', 'mqtd.refresh'::regproc, 'EXECUTE')", "f|f")
	shopMentions(t, restore("--schema-only").Mqtd(t, "status"), "totals_deferred", "empty")
}
