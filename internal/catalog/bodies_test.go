package catalog_test

import (
	"testing"

	"github.com/mqtd/mqtd/internal/pg"
)

func (v views) defineFunction(t *testing.T, definition string) {
	t.Helper()
	if err := pg.Run(t.Context(), v, "SET search_path = public", "DROP FUNCTION IF EXISTS f CASCADE", "CREATE FUNCTION f"+definition); err != nil {
		t.Fatalf("%s: %v", definition, err)
	}
}

func TestFunctionsAreJudgedByTheirBodies(t *testing.T) {
	v := openViews(t, oddTypes+`;
		CREATE FUNCTION tidy(text) RETURNS text LANGUAGE sql AS 'SELECT btrim($1); -- done';
		CREATE FUNCTION looked_up(text) RETURNS text LANGUAGE sql STABLE AS 'SELECT min(s) FROM t';
		CREATE OPERATOR @@@@ (FUNCTION = tidy, RIGHTARG = text);
		CREATE DOMAIN short AS text CHECK (length(VALUE) < 9);
		CREATE FUNCTION longer(a text, b text) RETURNS text RETURN greatest(a, b);
		CREATE AGGREGATE longest(text) (SFUNC = longer, STYPE = text);
		CREATE FUNCTION padded(a text, b text DEFAULT longer('a', 'b')) RETURNS text RETURN a || b;
		CREATE TYPE stretch AS RANGE (SUBTYPE = int);
		CREATE SCHEMA elsewhere;
		CREATE FUNCTION elsewhere.tidy(text) RETURNS text RETURN random()::text`)
	procedural := func(body string) string { return "(a text) RETURNS text LANGUAGE plpgsql AS $$" + body + "$$" }
	for definition, want := range map[string]string{
		"(a text) RETURNS text RETURN lower(a)":                                    "",
		"(a text) RETURNS text STABLE BEGIN ATOMIC SELECT tidy(a); END":            "",
		"(varchar) RETURNS int LANGUAGE sql AS 'SELECT length($1)'":                "",
		procedural("BEGIN RETURN regexp_replace(unaccent(tidy(a)), 'x', ''); END"): "",
		procedural(`DECLARE b varchar(9) := a; n int; BEGIN
			FOR i IN 1..3 LOOP b = b || i; EXIT WHEN i > 1; END LOOP;
			FOREACH n IN ARRAY ARRAY[1] LOOP a := a || n; END LOOP;
			CASE a WHEN 'x' THEN RETURN NULL; ELSE SELECT max(w) INTO b FROM unnest(ARRAY[a]) AS w; END CASE;
			IF b = '' THEN RAISE 'empty %', a; ELSIF b = 'y' THEN RETURN a::int; END IF;
			RETURN b;
			EXCEPTION WHEN invalid_text_representation THEN RETURN 'bad'; END`): "",

		"(a text) RETURNS text RETURN (SELECT min(s) FROM t)":                                      "",
		"(a text, b date DEFAULT 'today'::text::date) RETURNS date RETURN b":                       "clock",
		"(a text) RETURNS text RETURN current_user":                                                "calls",
		"(a text) RETURNS text RETURN length(a)::regrole":                                          "cast",
		"(a text) RETURNS text LANGUAGE sql AS 'SELECT length(a)::regrole'":                        "regroleout",
		"(a text) RETURNS text LANGUAGE sql AS 'DELETE FROM other; SELECT a'":                      "DELETE",
		"(a text) RETURNS text LANGUAGE sql AS 'SELECT setseed(0); SELECT a'":                      "single SELECT",
		"(a text) RETURNS text LANGUAGE sql SET search_path = elsewhere AS 'SELECT tidy(a)'":       "elsewhere.tidy",
		"(a text) RETURNS SETOF text LANGUAGE sql AS 'SELECT a'":                                   "outside FROM",
		procedural("BEGIN RETURN looked_up(a); END"):                                               "only in LANGUAGE sql",
		procedural("BEGIN RETURN f(a); END"):                                                       "public.f",
		procedural("BEGIN RETURN @@@@ a; END"):                                                     "operator",
		procedural("BEGIN RETURN a::short; END"):                                                   "domain",
		procedural("BEGIN RETURN (SELECT longest(a)); END"):                                        "longer",
		procedural("BEGIN RETURN padded(a); END"):                                                  "longer",
		procedural("BEGIN RETURN a::mood; END"):                                                    "enum",
		procedural("BEGIN RETURN lower('[1,2]'::stretch); END"):                                    "range type",
		procedural("BEGIN RETURN lower(int4range(1, length(a))); END"):                             "",
		procedural("BEGIN RETURN 'today'::date; END"):                                              "clock",
		procedural("BEGIN RETURN '1/2/2026'::date; END"):                                           "literal",
		procedural("BEGIN RETURN (btrim(a) || '-01')::date; END"):                                  "",
		procedural("BEGIN RETURN substr(a, 2)::date; END"):                                         "computes a text",
		procedural("BEGIN RETURN current_date; END"):                                               "calls",
		procedural("BEGIN RETURN current_setting('TimeZone'); END"):                                "current_setting",
		procedural("BEGIN EXECUTE 'SELECT 1' INTO a; RETURN a; END"):                               "EXECUTE",
		procedural("BEGIN SELECT s INTO a FROM t; RETURN a; END"):                                  "table",
		procedural("DECLARE r regrole; BEGIN r := a; RETURN r::oid; END"):                          "regrolein",
		procedural("DECLARE r float8 := random(); BEGIN RETURN r; END"):                            "random",
		procedural("BEGIN IF a = '' THEN RETURN a; ELSIF random() > 0 THEN RETURN a; END IF; END"): "random",
		procedural("BEGIN RETURN a::int; EXCEPTION WHEN OTHERS THEN RETURN random(); END"):         "random",
		procedural("BEGIN RETURN a::int; EXCEPTION WHEN OTHERS THEN RETURN sqlerrm; END"):          "cannot resolve",
		procedural("BEGIN FOR a IN SELECT s FROM t LOOP RETURN a; END LOOP; END"):                  "kind of statement",
	} {
		v.defineFunction(t, definition)
		v.expectReason(t, "SELECT f(s) FROM t", want)
	}
}

func TestTimeZoneInBodies(t *testing.T) {
	v := openViews(t, "CREATE TABLE t (at timestamptz); INSERT INTO t VALUES ('2026-03-01 02:00Z')")
	for _, definition := range []string{
		"(at timestamptz) RETURNS date IMMUTABLE RETURN at::date",
		"(at timestamptz) RETURNS date LANGUAGE plpgsql AS 'BEGIN RETURN at; END'",
		"(at timestamptz) RETURNS date LANGUAGE sql IMMUTABLE AS $$SELECT (at AT TIME ZONE 'UTC')::date$$",
		"(at timestamptz) RETURNS timestamptz LANGUAGE plpgsql AS 'BEGIN RETURN at; END'",
	} {
		v.defineFunction(t, definition)
		v.expectZone(t, "SELECT f(at) AS value FROM t")
	}
}

func TestWhatCannotBeInlined(t *testing.T) {
	v := openViews(t, `
		CREATE TABLE t (n int, s text, c text COLLATE "C");
		CREATE VIEW shown AS TABLE t;
		CREATE TABLE guarded (n int); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
		CREATE TABLE f (a int);
		CREATE FUNCTION g(a int) RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM t WHERE n = a';
		CREATE FUNCTION g(a text) RETURNS bigint RETURN length(a)`)
	const counts, call = "(a int DEFAULT 1) RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM t WHERE n = a'", "SELECT f(n) FROM t"
	reads := func(query string) string { return "(a int) RETURNS text LANGUAGE sql AS '" + query + "'" }
	for _, c := range []struct{ definition, query, want string }{
		{counts, call, ""},
		{reads("SELECT g(a)"), call, ""},
		{"(a int) RETURNS bigint RETURN g(a)", call, ""},
		{"(a int) RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN g(a); END'", call, "only in LANGUAGE sql"},
		{"(a int, b bigint DEFAULT g(1)) RETURNS bigint RETURN b", call, "default"},
		{reads("SELECT g(s) FROM t"), "SELECT g(n), f(n) FROM t", "overload"},
		{counts, "SELECT f()", "every argument"},
		{counts, "SELECT f(a => n) FROM t", "every argument"},
		{counts, "SELECT * FROM f(1)", "in FROM"},
		{counts, "SELECT f(generate_series(1, n)) FROM t", "a set"},
		{counts + " SECURITY DEFINER", call, "role or settings"},
		{counts + " SET TimeZone = UTC", call, "role or settings"},
		{reads("SELECT s FROM shown"), call, "no plain table"},
		{reads("SELECT n FROM guarded"), call, "row-level security"},
		{reads("SELECT relname FROM pg_class"), call, "another role"},
		{reads("SELECT c FROM t"), call, "collation"},
		{reads("SELECT s FROM t FOR UPDATE"), call, "UPDATE"},
		{reads("SELECT s FROM t FOR SHARE"), call, "locks rows"},
		{reads("SELECT s FROM t ORDER BY random()"), call, "random"},
		{reads("SELECT sum(a) FROM t"), call, "enclosing"},
		{"(a int) RETURNS bigint RETURN (SELECT count(*) FROM f WHERE a = $1)", call, "ambiguously"},
		{"(a int) RETURNS SETOF t LANGUAGE sql AS 'SELECT * FROM t'", "SELECT * FROM f(1)", "body"},
		{"(a int) RETURNS SETOF int LANGUAGE sql AS 'SELECT n FROM t'", "SELECT * FROM f(1) WITH ORDINALITY", "ORDINALITY"},
	} {
		v.defineFunction(t, c.definition)
		v.expectReason(t, c.query, c.want)
	}
}
