package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

const leakSecret = "SECRET"

// shown is all that a statement tells its caller: its rows, or each field of its error.
func shown(t *testing.T, db *shopDB, statement string) string {
	t.Helper()
	if failure := (*pgconn.PgError)(nil); errors.As(db.Try(statement), &failure) {
		return fmt.Sprintf("%#v", *failure)
	}
	return db.Value(t, statement)
}

func TestPoliciesHoldAgainstReadAllData(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), `
		CREATE TABLE pay (who text, amount text); CREATE TABLE late (LIKE pay); CREATE TABLE amounts (n int);
		INSERT INTO pay VALUES ('SECRET', '9'); INSERT INTO late TABLE pay; ALTER TABLE pay ENABLE ROW LEVEL SECURITY`)
	name, analyst := s.role(t, "analyst")
	s.AsRole(pgtemp.Superuser).Exec(t, "GRANT pg_read_all_data TO "+name)
	s.createEach(t, "people", "SELECT count(DISTINCT who), sum(amount::int) FROM pay", casefile.Deferred, casefile.Realtime)
	s.create(t, "people_late", "SELECT count(DISTINCT who) FROM late", casefile.Immediate)
	s.Mqtd(t, "create", "feed", "parse", "--to", "amounts", "--on-error", "keep", "--as", "SELECT amount::int AS n FROM pay")
	s.Exec(t, "ALTER TABLE late ENABLE ROW LEVEL SECURITY; INSERT INTO pay VALUES ('SECRET', 'SECRET')")
	s.refused(t, []string{"refresh", "table", "people_deferred"}, leakSecret)
	s.Exec(t, "ANALYZE")

	analyst = analyst.at(analyst.Warm(t))
	relations := s.Value(t, "SELECT oid::regclass FROM pg_class WHERE relnamespace::regnamespace::text ~ '^(mqtd|public)' AND relkind IN ('r', 'v', 'p')")
	for _, relation := range append(strings.Split(relations, "\n"), "pg_stats WHERE schemaname !~ '^pg_'") {
		if seen := shown(t, analyst, "SELECT * FROM "+relation); strings.Contains(seen, leakSecret) {
			t.Errorf("%s shows %.300s", relation, seen)
		}
	}
}

func TestAlterOpensNoProtectedSource(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), `
		CREATE TABLE pay (who text); CREATE TABLE open (LIKE pay); ALTER TABLE pay ENABLE ROW LEVEL SECURITY;
		CREATE VIEW through AS TABLE pay; CREATE FUNCTION paid() RETURNS TABLE (who text) LANGUAGE sql STABLE AS 'SELECT who FROM public.pay'`)
	name, _ := s.role(t, "clerk")
	s.create(t, "payees", "TABLE pay", casefile.Deferred)
	s.Mqtd(t, "create", "table", "people", "--as", "TABLE open")
	s.Exec(t, "GRANT SELECT (who) ON people TO "+name)
	for _, query := range []string{"TABLE pay", "TABLE through", "TABLE payees", "SELECT who FROM paid()"} {
		s.refused(t, []string{"alter", "table", "people", "--as", query}, "pay", name)
	}

	// The grants on a table above count too.
	s.Mqtd(t, "create", "table", "above", "--as", "TABLE people")
	s.Exec(t, "REVOKE ALL ON people FROM "+name+"; GRANT SELECT ON above TO "+name)
	s.refused(t, []string{"alter", "table", "people", "--as", "TABLE pay"}, "pay", name)
	s.Exec(t, "REVOKE ALL ON above FROM "+name+"; CREATE VIEW listed AS TABLE above; GRANT SELECT ON listed TO "+name)
	s.refused(t, []string{"alter", "table", "people", "--as", "TABLE pay"}, "pay", name)
	s.Exec(t, "REVOKE ALL ON listed FROM "+name)
	s.Mqtd(t, "alter", "table", "people", "--as", "TABLE pay")
}

func TestErrorsQuoteNoValueToOutsiders(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), `
		CREATE TABLE people (id int, pin text); CREATE TABLE visits (id int); CREATE TABLE calls (id int); CREATE TABLE rings (id int);
		CREATE TABLE knocks (id int); CREATE TABLE pins (pin int);
		CREATE FUNCTION pin_of(int) RETURNS int LANGUAGE plpgsql STABLE AS 'BEGIN RETURN (SELECT pin::int FROM public.people WHERE id = $1); END';
		CREATE FUNCTION checked(pin text) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RAISE feature_not_supported USING MESSAGE = pin; END'`)
	s.createEach(t, "total", "SELECT sum(pin::int) FROM people", casefile.Deferred, casefile.Realtime)
	s.create(t, "checks", "SELECT checked(pin) FROM people", casefile.Deferred)
	s.create(t, "visited", "SELECT sum(pin::int) FROM visits JOIN people USING (id)", casefile.Immediate)
	s.create(t, "called", "SELECT pin::numeric FROM calls JOIN people USING (id)", casefile.Commit)
	s.create(t, "rung", "SELECT pin FROM rings JOIN people USING (id)", casefile.Immediate)
	s.Mqtd(t, "create", "table", "looked_up", "--as", "SELECT pin_of(2)")
	s.Mqtd(t, "create", "feed", "knocked", "--to", "pins", "--as", "SELECT pin::int FROM knocks JOIN people USING (id)")
	name, clerk := s.role(t, "clerk")
	s.Exec(t, `
		CREATE UNIQUE INDEX ON rung (pin); INSERT INTO people VALUES (2, 'SECRET');
		GRANT ALL ON visits, calls, rings, knocks, total_realtime TO `+name+`; GRANT USAGE ON SCHEMA mqtd TO `+name+`;
		GRANT SELECT ON ALL TABLES IN SCHEMA mqtd TO `+name+`; GRANT EXECUTE ON FUNCTION mqtd.refresh TO `+name)
	s.refused(t, []string{"refresh", "table", "total_deferred", "checks", "looked_up"}, leakSecret)
	for _, statement := range []string{
		"TABLE mqtd.tables", "TABLE mqtd.refreshes", "TABLE total_realtime",
		"SELECT mqtd.refresh('total_deferred')", "SELECT mqtd.refresh('checks')", "SELECT mqtd.refresh('looked_up')",
		"INSERT INTO visits VALUES (2)", "INSERT INTO calls VALUES (2)", "INSERT INTO rings VALUES (2), (2)", "INSERT INTO knocks VALUES (2)",
	} {
		if seen := shown(t, clerk, statement); strings.Contains(seen, leakSecret) {
			t.Errorf("%s shows %.300s", statement, seen)
		}
	}
	shopMentions(t, shown(t, s, "TABLE mqtd.tables"), leakSecret)
	s.Exec(t, "GRANT SELECT ON people TO "+name)
	shopMentions(t, shown(t, clerk, "INSERT INTO visits VALUES (2)"), leakSecret)
}
