package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

var full = Config{
	DatabaseURL: "postgres://app@localhost/shop",
	Listen:      "127.0.0.1:9188",
	MaxParallel: 3,
	Tables: []Table{{
		Name: `"Café"."Totals"`, Query: "SELECT 'é' AS accent,\n  1 AS one",
		Refresh: RefreshDeferred, Method: MethodAppend, Realtime: true, Capture: CaptureLogical,
		Schedule: "*/5 * * * *", DependsOn: []string{"plain", "made_elsewhere"},
		Timeout: 5 * time.Minute, Timezone: "Europe/Oslo", InsertsOnly: true, NoData: true,
	}, {
		Name: "plain", Query: "SELECT 2", DependsOn: []string{"made_elsewhere"},
		Refresh: RefreshDeferred, Method: MethodAuto, Capture: CaptureTrigger,
	}},
	Feeds:  []Feed{{Name: "parse", Query: "SELECT line FROM raw", To: "lines", From: "raw", Backfill: true, OnError: OnErrorKeep}},
	Inlets: []Inlet{{Name: "raw", Columns: "line text"}},
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write saves a file in a folder that also holds queries/plain.sql.
func write(t *testing.T, text string) string {
	t.Helper()
	folder := t.TempDir()
	must(t, os.Mkdir(filepath.Join(folder, "queries"), 0o700))
	must(t, os.WriteFile(filepath.Join(folder, "queries", "plain.sql"), []byte("SELECT 2\r\n"), 0o600))
	path := filepath.Join(folder, "saved")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func expectConfig(t *testing.T, text string, want Config) {
	t.Helper()
	got, err := Load(write(t, text))
	must(t, err)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v\nfrom:\n%s", got, want, text)
	}
}

func TestLoad(t *testing.T) {
	text, err := os.ReadFile("testdata/full.yaml")
	must(t, err)
	expectConfig(t, string(text), full)
	expectConfig(t, "\uFEFF"+strings.ReplaceAll(string(text), "\n", "\r\n"), full)
	for _, empty := range []string{"", "# nothing yet\n", "---\n", "tables:\n", "tables: []\n---\n"} {
		expectConfig(t, empty, Config{})
	}
}

func TestLoadAccepts(t *testing.T) {
	for _, text := range []string{
		`tables: [{name: a, query: q}, {name: '"A"', query: q}, {name: s.a, query: q}]`,
		"tables: [{name: a, query: q, depends_on: [b, c]}, {name: b, query: q, depends_on: c}, {name: c, query: q}]",
		"tables: [&first {name: a, query: q}, {<<: *first, name: b}]",
		"Tables: [{Name: a, QUERY: q}]",
	} {
		if _, err := Load(write(t, text)); err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestLoadRefuses(t *testing.T) {
	const a = "tables:\n- name: a\n  query: q\n"
	for text, want := range map[string]string{
		"tabels:":                                     `line 1: unknown key "tabels"`,
		"tables: {a: {query: q}}":                     "tables must be a list",
		"tables: [a]":                                 "tables[0] must be an entry",
		"tables:\n-\n":                                "table number 1: name is missing",
		"tables: [{name: a b, query: q}]":             "table a b: name is not one name",
		"tables: [{name: a}, {name: b}]":              "table b: query or file is missing",
		"tables: [{name: a, file: gone}]":             "table a: open ",
		"max_parallel: 0":                             "max_parallel must be",
		"max_parallel: 1.5":                           "max_parallel must be",
		"listen: 9188":                                "listen must be",
		"feeds: [{name: f, query: q}]":                "feed f: to is missing",
		"inlets: [{name: i}]":                         "inlet i: columns is missing",
		a + "  every: 30":                             `table a: unknown key "every"`,
		a + "  file: a.sql":                           "table a: give query or file, not both",
		a + "  schedule: every 30":                    `table a: schedule "every 30": 30 needs a unit`,
		a + "  schedule: {every: 30}":                 "table a: schedule must be text",
		a + "  schedule: */5 * * * *":                 "as cron lines do",
		a + "  timeout: 30":                           "table a: timeout: 30 needs a unit",
		a + "  refresh: soon":                         `table a: refresh is "soon"`,
		a + "  realtime: maybe":                       "table a: realtime must be true or false",
		a + "  depends_on: b, c":                      "table a: depends_on is not one name",
		a + "  depends_on: [~]":                       "table a: depends_on is missing",
		a + "  depends_on: A":                         "table a: depends_on forms a cycle: a -> A",
		a + "  Query: r":                              `line 4: key "query" was already given on line 3`,
		a + "- {name: '\"a\"', query: q}":             "an earlier table has the same name",
		a + "inlets: [{name: A, columns: c}]":         "inlet A: an earlier table",
		a + "---\n" + a:                               "line 4: a second YAML document",
		"---\n---\n" + a:                              "a second YAML document",
		strings.Repeat("# filler\n", maxConfigSize/8): "larger than the limit of 8 MiB",
		a + "  depends_on: b\n- {name: b, query: q, depends_on: a}": "a -> b -> a",
	} {
		_, err := Load(write(t, text))
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%.80q: got %v, want %q", text, err, want)
		}
	}
}

func TestMissingFile(t *testing.T) {
	if _, err := Load(filepath.Join(t.TempDir(), "config.yaml")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want fs.ErrNotExist", err)
	}
}

func TestErrorsHoldNoPassword(t *testing.T) {
	const url = "postgres://app:hunter2@localhost/shop"
	for _, text := range []string{
		"database_url:" + url,
		"database_url: [" + url + "]",
		"database_url: {{" + url + "}}",
		"database_url: !!int " + url,
		"database_url: *hunter2",
		"database_url: '" + url,
		url + ": x",
		"password: hunter2",
		"listen: " + url,
		"tables: [{name: a, file: '" + url + "'}]",
		"tables: [{name: a, query: q, schedule: '" + url + "', timeout: '" + url + "'}]",
		"tables: [{name: a, query: q, method: user=app password=hunter2}]",
	} {
		if _, err := Load(write(t, text)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
