package catalog_test

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/pgtest"
	"github.com/mqtd/mqtd/planner"
)

const oddTypes = `
	CREATE EXTENSION citext;
	CREATE EXTENSION unaccent;
	CREATE TYPE mood AS ENUM ('low');
	CREATE TYPE shade AS ENUM ('dark');
	CREATE TYPE moods AS RANGE (subtype = mood);
	CREATE FUNCTION shade_json(shade) RETURNS json IMMUTABLE RETURN '1'::json;
	CREATE CAST (shade AS json) WITH FUNCTION shade_json;
	CREATE DOMAIN role_name AS regrole;
	CREATE TYPE "odd {type" AS (":who" role_name, n int);
	CREATE TYPE stamped AS (at timestamptz);
	CREATE TABLE other (n int);
	CREATE TABLE t (
	  n int, s text, at timestamptz, local timestamp, day date, clock time, span interval, price money, doc jsonb, x xid, name citext,
	  who regrole, whos regrole[], pair "odd {type", acl aclitem, language regconfig, mood mood, moods moods, shade shade, stamped stamped, other other);
	CREATE VIEW named AS SELECT who::text AS name FROM t;
	CREATE VIEW days AS SELECT at::date FROM t;
	CREATE FUNCTION since(start timestamptz DEFAULT now()) RETURNS timestamptz IMMUTABLE RETURN start;
	CREATE OPERATOR @@@ (FUNCTION = current_setting, RIGHTARG = text);
	CREATE AGGREGATE last_setting(boolean) (SFUNC = current_setting, STYPE = text, INITCOND = 'role')`

var inPublic = catalog.Settings{"search_path": "pg_catalog, public, pg_temp"}

// views is a transaction in which a test makes one view after another.
type views struct{ pgx.Tx }

func openViews(t *testing.T, schema string) views {
	t.Helper()
	db := pgtest.New(t)
	db.Exec(t, schema)
	tx, err := db.Connect(t).Begin(t.Context())
	if err == nil {
		err = install.Borrow(t.Context(), tx)
	}
	if err != nil {
		t.Fatal(err)
	}
	return views{tx}
}

func (v views) define(t *testing.T, query string) string {
	t.Helper()
	if err := pg.Run(t.Context(), v, "SET search_path = public", "DROP VIEW IF EXISTS query", "CREATE VIEW query AS "+query, "SET search_path = pg_catalog"); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return "public.query"
}

func (v views) request(t *testing.T, query string) (*catalog.Reader, planner.Request) {
	t.Helper()
	reader := catalog.NewReader(v.Tx, 1).Under(inPublic)
	request, err := reader.Request(t.Context(), v.define(t, query))
	if err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	request.Prefix, request.Table = "m1", "result"
	return reader, request
}

// expectReason checks that a query is refused for a reason that holds some text or, given none, that it has a plan.
func (v views) expectReason(t *testing.T, query, want string) {
	t.Helper()
	reader, request := v.request(t, query)
	_, err := planner.Build(t.Context(), reader, request)
	got := ""
	if unsupported := (*planner.Unsupported)(nil); errors.As(err, &unsupported) {
		got = unsupported.Reason
	} else if err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	if (got == "") != (want == "") || !strings.Contains(got, want) {
		t.Errorf("%s\nhas the reason %q, want %q", query, got, want)
	}
}

func TestWhatReadsTheCatalogsHasNoPlan(t *testing.T) {
	v := openViews(t, oddTypes)
	const role = "turns regrole into text"
	reasons := map[string]string{
		"who::text": role, "who::name": role, "whos::text": role, "whos::text[]": role, "pair::text": role, `(pair).":who"::varchar`: role,
		"concat(n, who)": role, "concat_ws(',', VARIADIC whos)": role, "format('%s', pair)": role, "s || who": role, "who || s": role,
		"quote_literal(who)": role, "array_to_string(whos, ',')": role, "to_jsonb(pair)": role, "json_build_object('a', ROW(n, who))": role,
		"jsonb_object_agg(s, who)": role, "json_agg(t)": "turns", "concat((SELECT max(who::oid)::regrole))": role,
		"concat(CASE WHEN n > 0 THEN ROW(who) END)": "turns", "xmlelement(name a, who)::text": role,
		"(SELECT json_agg(r) FROM (SELECT who) AS r)": role, "(SELECT min(name) FROM named)": role,
		"acl::text": "aclitem", "language::text": "regconfig", "s::regrole": "turns text into regrole", "s::regclass": "regclass()",
		"s::regtype[]": "regtype", "n = 'other'::regclass::int": "regclass", "jsonb_populate_record(pair, doc)": "turns text into regrole",
		"(SELECT r FROM jsonb_to_record(doc) AS _ (r regrole))": "turns text into regrole",
		"to_jsonb(shade)": "shade_json", "to_json(ARRAY[shade])": "shade_json", "moods::text": "enum in a range", "to_json(other)": "columns of a table",
		"age(x)": "age()", "clock::timetz": "offset", "s::timetz": "offset", "since()": "default", "@@@ s": "current_setting",
		"last_setting(true)": "current_setting", "current_setting('role')": "connection", "current_setting(s)": "connection",
		"coalesce(s, 'now')::timestamptz": "'now'", "(CASE WHEN n > 0 THEN 'Today' ELSE s END)::date": "'now'",

		"who": "", "who::oid::text": "", "mood::text": "", "shade::text": "", "to_jsonb(mood)": "", "to_json(stamped)": "", "s::date": "",
		"concat(n, at, price, name, ROW(n, s))": "", "to_tsvector(language, s)": "", "current_setting('TimeZone')": "", "unaccent(s)": "",
		"(doc ->> 'today')::date": "", "'today'::text::date": "", "age(at)": "",
		"(SELECT json_agg(r) FROM (SELECT to_tsvector('english', s)) AS r WHERE who IS NULL)": "",
	}
	for _, name := range []string{"proc", "procedure", "oper", "operator", "class", "type", "namespace", "collation", "config", "dictionary"} {
		reasons["n::reg"+name+"::text"] = "turns reg" + name + " into text"
	}
	for value, want := range reasons {
		v.expectReason(t, "SELECT "+value+" AS value FROM t", want)
	}
}

func TestOnlyWhatAQueryReadsIsPinned(t *testing.T) {
	v := openViews(t, oddTypes)
	all := catalog.Settings{"search_path": "public"}
	for _, name := range planner.PinnedSettings() {
		all[name] = "stored"
	}
	const always, abbreviations = "DateStyle IntervalStyle TimeZone bytea_output extra_float_digits search_path", "timezone_abbreviations"
	for value, want := range map[string]string{
		"n": "", "'money xml' || s": "", "date_trunc('day', at)": "", "at::text": "", "to_tsvector('english', s)": "",
		"at AT TIME ZONE 'UTC'": "", "at AT TIME ZONE 'Europe/Oslo'": "", "date_trunc('day', at, 'Asia/Tokyo')": "",
		"at AT TIME ZONE 'IST'": abbreviations, "local AT TIME ZONE s": abbreviations, "date_trunc('day', at, s)": abbreviations,
		"s::timestamptz": abbreviations, "s::stamped": abbreviations, "make_timestamptz(n, 1, 1, 1, 1, 1, 'EST')": abbreviations,
		"quote_ident(s)": "quote_all_identifiers", "format('%I', s)": "quote_all_identifiers",
		"price": "lc_monetary", "n::money": "lc_monetary", "to_char(n, 'L9')": "lc_monetary lc_numeric lc_time",
		"to_tsvector(s)": "default_text_search_config", "s::xml::text": "xmlbinary xmloption", "current_setting('LC_TIME')": "lc_time",
		"name = 'a'": "default_text_search_config lc_monetary lc_numeric lc_time quote_all_identifiers transform_null_equals xmlbinary xmloption",
	} {
		_, request := v.request(t, "SELECT "+value+" AS value FROM t")
		pinned := all.For(request)
		if got, want := slices.Sorted(maps.Keys(pinned)), slices.Sorted(strings.FieldsSeq(always+" "+want)); !slices.Equal(got, want) {
			t.Errorf("%s pins %v, want %v", value, got, want)
		}
		if own := pinned["search_path"] == "public"; own != strings.HasPrefix(value, "name") {
			t.Errorf("%s has the search_path %s", value, pinned["search_path"])
		}
	}
}

// TestTimeZoneCause has the server judge: a value must be said to depend on the zone just when two zones give different results.
func TestTimeZoneCause(t *testing.T) {
	v := openViews(t, oddTypes+`;
		INSERT INTO t (n, s, at, local, day, span, doc, name, stamped) VALUES
		  (1, '2026-03-07 20:00', '2026-03-01 02:00Z', '2026-03-01 00:00', '2026-03-01', '10 days', '{"at": "2026-03-07 20:00"}', 'a', ROW('2026-03-01 02:00Z'))`)
	for _, value := range []string{
		"at", "max(at)", "at > '2026-01-01Z'", "at - at", "at + interval '1 hour'", "extract(epoch FROM at)", "to_timestamp(n)", "at::timestamptz(0)",
		"at AT TIME ZONE 'UTC'", "local AT TIME ZONE 'Asia/Tokyo'", "date_trunc('day', at, 'Asia/Tokyo')", "date_trunc('day', local)",
		"to_char(local, 'HH24')", "local + span", "day::text", "s::date", "s::timestamp", "name = 'a'", "unaccent(s)", "at < now()",
		"date_bin('1 day', at, '2026-01-01Z')", "(SELECT json_agg(r) FROM (SELECT n) AS r WHERE at IS NOT NULL)::text", "age(local, local)",

		"at::date", "at::text", "at::timestamp", "day::timestamptz", "s::timestamptz", "at > local", "(at, n) > (local, n)", "date_trunc('day', at)",
		"date_trunc('month', day)", "extract(hour FROM at)", "to_char(at, 'HH24')", "at + span", "at + interval '10 days'", "concat(at)",
		"to_jsonb(stamped)", "(SELECT json_agg(r) FROM (SELECT at) AS r)::text", "tstzrange(at, at, '[]')::text", "localtimestamp",
		"to_timestamp(s, 'YYYY-MM-DD')", "make_timestamptz(2026, 1, 1, 0, 0, 0)", "(SELECT at FROM days)", "current_setting('timezone')",
		"(jsonb_populate_record(NULL::stamped, doc)).at", "age(at + interval '720 hours', at)", "xmlelement(name a, at)::text",
	} {
		v.expectZone(t, "SELECT "+value+" AS value FROM t")
	}
}

func (v views) expectZone(t *testing.T, query string) {
	t.Helper()
	view := v.define(t, query)
	cause, err := catalog.TimeZoneCause(t.Context(), v.Tx, view, inPublic)
	if err == nil {
		err = pg.Run(t.Context(), v, "SET TimeZone = UTC", "CREATE TEMP TABLE here AS TABLE "+view, "SET TimeZone = 'America/New_York'")
	}
	var differs bool
	if err == nil {
		err = v.QueryRow(t.Context(), "SELECT (SELECT value::text FROM here) <> (SELECT value::text FROM "+view+")", pgx.QueryExecModeExec).Scan(&differs)
	}
	if err == nil {
		_, err = v.Exec(t.Context(), "DROP TABLE here")
	}
	if err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	if differs != (cause != "") {
		t.Errorf("%s: differs between zones: %t, yet the cause is %q", query, differs, cause)
	}
}
