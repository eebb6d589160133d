package e2e

import (
	"strconv"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

// A word such as 'now' gives another time whenever it is cast, wherever that cast is hidden.
func TestClockWordsInHiddenCasts(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), `
		CREATE TABLE raw (text text, doc jsonb, list text[], page xml);
		CREATE TYPE stamped AS (at timestamptz);
		CREATE DOMAIN moment AS timestamptz;
		CREATE FUNCTION parsed(t text) RETURNS timestamptz LANGUAGE plpgsql AS 'BEGIN RETURN t; END';
		CREATE FUNCTION picked(d jsonb) RETURNS timestamptz LANGUAGE sql AS $$SELECT parsed(d ->> 'at')$$`)
	queries := []string{
		"parsed(text) AS at FROM raw", "picked(doc) AS at FROM raw", "at FROM raw, parsed(text) AS at", "text::moment AS at FROM raw",
		"(jsonb_populate_record(NULL::stamped, doc)).at FROM raw", "at FROM raw, jsonb_to_record(doc) AS _ (at timestamptz)",
		"(list::timestamptz[])[1] AS at FROM raw", "at FROM raw, XMLTABLE('/at' PASSING page COLUMNS at timestamptz PATH '.')",
	}
	if s.Value(t, "SELECT current_setting('server_version_num')::int >= 170000") == "t" {
		queries = append(queries, "JSON_VALUE(doc, '$.at' RETURNING timestamptz) AS at FROM raw", "at FROM raw, JSON_TABLE(doc, '$' COLUMNS (at timestamptz))")
	}
	var creations, counts []string
	for i, query := range queries {
		name := "m" + strconv.Itoa(i)
		creations = append(creations, "SELECT mqtd.create_table('"+name+"', $$SELECT "+query+"$$, method => 'incremental')")
		counts = append(counts, "SELECT '"+name+"' FROM "+name+" HAVING count(*) FILTER (WHERE at = now()) <> 1")
	}
	s.Mqtd(t, "install")
	s.Exec(t, strings.Join(creations, ";"))
	s.Mqtd(t, "refresh", "table", "--all")
	insert := func(time string) string {
		return "INSERT INTO raw SELECT t, jsonb_build_object('at', t, 'today', 'buy now'), ARRAY[t], xmlelement(name at, t) FROM text('" + time + "') AS t;"
	}
	s.Exec(t, insert("2001-01-01")+"SELECT mqtd.refresh_all()")
	s.expect(t, "SELECT method, reason, count(*) FROM mqtd.refreshes WHERE inserted = 1 GROUP BY 1, 2", "incremental||"+strconv.Itoa(len(queries)))
	s.Exec(t, insert("Now")+"SELECT mqtd.refresh_all()")
	s.expect(t, "SELECT mqtd.refresh_all(); "+strings.Join(counts, " UNION ALL "), "")
}
