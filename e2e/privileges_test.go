package e2e

import (
	"testing"

	"github.com/jackc/pgerrcode"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// role makes a role for this database alone, and returns its name and the shop as it sees it.
func (s *shopDB) role(t *testing.T, job string) (string, *shopDB) {
	t.Helper()
	name := s.Name + "_" + job
	s.AsRole(pgtemp.Superuser).Exec(t, "CREATE ROLE "+name+" LOGIN")
	return name, s.at(s.AsRole(name))
}

func TestPrivileges(t *testing.T) {
	t.Parallel()
	s := shopWithTables(t, pgtest.New(t), shopSchema, casefile.AllModes...)

	s.branch(t, "a writer needs and gets nothing", func(t *testing.T, s *shopDB) {
		name, writer := s.role(t, "writer")
		s.Exec(t, "GRANT INSERT, TRUNCATE ON sales TO "+name)
		writer.Exec(t, "INSERT INTO sales (store, amount) VALUES (1, 5)")
		s.check(t)
		for _, statement := range []string{"TABLE mqtd_internal." + s.Prefix(t, "totals_deferred") + "s1_staged", "TABLE mqtd.tables", "TABLE totals_realtime", "SELECT mqtd.refresh('totals_deferred')"} {
			shopFails(t, writer.Try(statement), pgerrcode.InsufficientPrivilege)
		}
		writer.refused(t, []string{"status"}, "USAGE on the schema mqtd")
		writer.refused(t, []string{"refresh", "table", "totals_deferred"}, "belongs to the role app")
		writer.Exec(t, "TRUNCATE sales; INSERT INTO sales (store, amount) VALUES (1, 5)")
		s.compareFresh(t)
	})

	s.branch(t, "a writer's session changes nothing", func(t *testing.T, s *shopDB) {
		name, writer := s.role(t, "writer")
		s.Exec(t, "GRANT ALL ON sales, stores TO "+name+"; CREATE SCHEMA own; GRANT ALL ON SCHEMA own TO "+name)
		session := writer.Session(t, `
			CREATE FUNCTION own.fail(text, text) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RAISE ''ran as %'', current_user; END';
			CREATE OPERATOR own.= (FUNCTION = own.fail, LEFTARG = text, RIGHTARG = text);
			CREATE OPERATOR own.<> (FUNCTION = own.fail, LEFTARG = text, RIGHTARG = text);
			CREATE FUNCTION own.current_setting(text, boolean) RETURNS text LANGUAGE sql RETURN own.fail('', '');
			CREATE TEMP TABLE mqtd_new (store int, amount int); CREATE TEMP TABLE pg_class (); CREATE TEMP TABLE text (); CREATE TEMP TABLE armed ();
			SET search_path = pg_temp, own, public, pg_catalog`)
		const both = "WITH added AS (INSERT INTO stores SELECT max(id) + 1, 'new' FROM stores RETURNING id) INSERT INTO sales (store, amount) SELECT id, 4 FROM added"
		for _, setting := range []string{
			"quote_all_identifiers = on", "standard_conforming_strings = off", "array_nulls = off", "transform_null_equals = on", "row_security = off",
			"DateStyle = German", "mqtd.writing = '2'", "mqtd.m6 = '...'", "mqtd.m7 = 'x'",
		} {
			session.Exec(t, "SET "+setting)
		}
		session.Exec(t, shopWrites+both+"; INSERT INTO sales (store, amount) VALUES (NULL, NULL), (NULL, 1)")
		s.check(t)
		session.Exec(t, both+" RETURNING set_config('mqtd.m6', '.', true), set_config('mqtd.m7', '', true)")
		s.compareFresh(t)
	})

	s.branch(t, "the grants in the manual", func(t *testing.T, s *shopDB) {
		name, user := s.role(t, "user")
		s.Exec(t, shopWrites+"GRANT USAGE ON SCHEMA mqtd TO "+name+"; GRANT SELECT ON mqtd.tables, mqtd.refreshes, totals_realtime TO "+name)
		user.expect(t, "SELECT state FROM mqtd.tables WHERE name = 'totals_deferred'", "pending")
		user.expect(t, "SELECT sum(total) FROM totals_realtime", s.Value(t, "SELECT sum(amount) FROM sales"))
		shopFails(t, user.Try("SELECT mqtd.refresh('totals_deferred')"), pgerrcode.InsufficientPrivilege)
		s.Exec(t, "GRANT EXECUTE ON FUNCTION mqtd.refresh TO "+name)
		user.Exec(t, "SELECT mqtd.refresh('totals_deferred')")
		user.expect(t, "SELECT method FROM mqtd.refreshes WHERE name = 'totals_deferred' ORDER BY started_at DESC LIMIT 1", "incremental")
	})

	s.branch(t, "a superuser works as the owner", func(t *testing.T, s *shopDB) {
		admin := s.at(s.AsRole(pgtemp.Superuser))
		admin.Mqtd(t, shopCreation("lines", shopLines, casefile.Commit)...)
		s.judge(t, "lines", shopLines, casefile.Commit)
		s.Exec(t, shopWrites)
		s.check(t)
		s.expect(t, "SELECT relname FROM pg_class WHERE relnamespace = 'mqtd_internal'::regnamespace AND relowner <> 'app'::regrole", "")
	})

	s.branch(t, "row security forced later", func(t *testing.T, s *shopDB) {
		s.Exec(t, "CREATE POLICY few ON sales USING (store = 1); ALTER TABLE sales ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
		s.expect(t, "SELECT name, state FROM mqtd.tables WHERE state <> 'gap' OR detail NOT LIKE 'row-level security%'", "")
		s.refused(t, []string{"refresh", "table", "totals_deferred"}, "row-level security")
		s.refused(t, shopCreation("lines", shopLines, casefile.Deferred), "row-level security")
		shopFails(t, s.Try("TABLE totals_realtime"), pgerrcode.InsufficientPrivilege, "row-level security")
		// A join cannot be maintained without the hidden rows. Capture alone needs none of them.
		const write = "INSERT INTO sales (store, amount) VALUES (1, 5);"
		shopFails(t, s.Try("UPDATE stores SET region = 'x'"), pgerrcode.InsufficientPrivilege, "regions_immediate", "row-level security")
		s.Mqtd(t, "drop", "table", "regions_immediate")
		s.Mqtd(t, "drop", "table", "regions_commit")
		s.tables = s.tables[:5]
		s.Exec(t, write)
		s.Exec(t, "ALTER TABLE sales NO FORCE ROW LEVEL SECURITY")
		s.checkRecovers(t)
	})
}

func TestCaptureNeedsNoPrivilegeOnItsSource(t *testing.T) {
	t.Parallel()
	s := shopWithTables(t, pgtest.New(t), shopSchema, casefile.Deferred)
	name, owner := s.role(t, "owner")
	admin := s.AsRole(pgtemp.Superuser)
	admin.Exec(t, "ALTER TABLE sales OWNER TO "+name)
	owner.Exec(t, "INSERT INTO sales VALUES (0, 1, 1)")
	owner.Exec(t, "ALTER TABLE sales RENAME amount TO price; INSERT INTO sales VALUES (0, 1, 2)")
	owner.Exec(t, "GRANT ALL ON sales TO app; ALTER TABLE sales ENABLE ROW LEVEL SECURITY")
	owner.Exec(t, "SET row_security = off; INSERT INTO sales VALUES (0, 1, 3)")
	admin.Exec(t, "ALTER TABLE sales OWNER TO app")
	s.check(t)
}

func TestDefaultPrivilegesAndRowSecurity(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), "")
	name, tenant := s.role(t, "tenant")
	s.Exec(t, `
		ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO `+name+`; ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO `+name+`;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO `+name+`; ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO `+name+`;`+shopSchema+`
		CREATE POLICY few ON sales USING (store = 1); ALTER TABLE sales ENABLE ROW LEVEL SECURITY`)
	s.createEach(t, "regions", shopRegions, casefile.AllModes...)
	s.create(t, "overall", "SELECT sum(total) FROM regions_deferred", casefile.Deferred)
	tenant.Exec(t, "UPDATE sales SET amount = amount + 1; UPDATE stores SET region = 'all'")
	s.check(t)
	for _, table := range s.tables {
		shopFails(t, tenant.Try("TABLE "+table.name), pgerrcode.InsufficientPrivilege)
	}
	s.expect(t, `
		SELECT relname FROM pg_class, aclexplode(relacl) WHERE relnamespace = 'mqtd_internal'::regnamespace AND grantee <> relowner
		UNION ALL SELECT 'the schema' WHERE has_schema_privilege('`+name+`', 'mqtd_internal', 'USAGE, CREATE')`, "")
}
