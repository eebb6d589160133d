package casefile

import (
	"reflect"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	got, err := parse(`-- A remark.
-- @modes deferred realtime
-- @setup
CREATE TABLE t (n int);
-- @table copy exact may-raise any-method
TABLE t;
-- @step one row
INSERT INTO t VALUES (1);
-- @step`)
	want := Case{
		Modes:  []Mode{Deferred, Realtime},
		Setup:  "CREATE TABLE t (n int);\n",
		Tables: []Table{{Name: "copy", Query: "TABLE t", Exact: true, MayRaise: true, AnyMethod: true}},
		Steps:  []Step{{Label: "one row", Script: "INSERT INTO t VALUES (1);\n"}, {}},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "needs a @table and a @step",
		"-- @table a\nTABLE t":         "needs a @table and a @step",
		"-- @table\nTABLE t":           "needs a name",
		"-- @table a exactly\nTABLE t": "unknown option",
		"-- @modes eager\n":            "unknown mode",
		"-- @modes\n":                  "names no mode",
		"-- @teardown\n":               "unknown section",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestReadAll(t *testing.T) {
	cases, err := ReadAll("../../testdata/workloads")
	if err != nil || len(cases) != 3 || cases[1].Name != "workloads/retail" || !reflect.DeepEqual(cases[1].Modes, AllModes) {
		t.Errorf("got %d cases, %v", len(cases), err)
	}
	if _, err := ReadAll("../../testdata/cases"); err != nil {
		t.Error(err)
	}
	if _, err := ReadAll(t.TempDir()); err == nil {
		t.Error("an empty folder passed")
	}
}
