package pgtest

import (
	"strings"
	"testing"
)

func TestCompare(t *testing.T) {
	db := New(t)
	for _, c := range []struct {
		name, stored, query string
		exact               bool
		fault               string
	}{
		{name: "order", stored: "VALUES (1), (2)", query: "VALUES (2), (1);"},
		{name: "comment", stored: "VALUES (1)", query: "VALUES (1) -- one"},
		{name: "no columns", stored: "SELECT", query: "SELECT"},
		{name: "no equality", stored: "VALUES ('{}'::json)", query: "VALUES ('{}'::json)"},
		{name: "scale", stored: "VALUES (10.0)", query: "VALUES (10.00)"},
		{name: "float noise", stored: "VALUES (0.1::float8 + 0.2), ('-0')", query: "VALUES (0.3::float8), (0)"},
		{name: "exact scale", stored: "VALUES (1.0)", query: "VALUES (1.00)", exact: true, fault: "wrong rows"},
		{name: "tens", stored: "VALUES (10::numeric)", query: "VALUES (100::numeric)", fault: "wrong rows"},
		{name: "floats", stored: "VALUES (1.00001::float8)", query: "VALUES (1::float8)", fault: "wrong rows"},
		{name: "duplicate", stored: "VALUES (1), (1)", query: "VALUES (1)", fault: `extra: 1 × ("1")`},
		{name: "null", stored: "VALUES ('')", query: "VALUES (NULL::text)", fault: "missing: 1 × (NULL)"},
		{name: "type", stored: "VALUES (1)", query: "VALUES (1::bigint)", fault: "wrong columns"},
		{name: "column name", stored: "SELECT 1 AS a", query: "SELECT 1 AS b", fault: "wrong columns"},
	} {
		t.Run(c.name, func(t *testing.T) {
			db.Exec(t, "DROP TABLE IF EXISTS stored; CREATE TABLE stored AS "+c.stored)
			err := db.compare("stored", c.query, c.exact)
			if c.fault == "" {
				must(t, err)
			} else if err == nil || !strings.Contains(err.Error(), c.fault) {
				t.Errorf("got %v, want %q", err, c.fault)
			}
		})
	}
}
