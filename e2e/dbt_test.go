package e2e

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
	"github.com/mqtd/mqtd/internal/sqltext"
)

// dbtModels are a table that dbt builds again on every run, and two MQTs and a view above it.
type dbtModels struct{ totals, refresh string }

const (
	dbtOverall = "SELECT sum(total) FROM totals"
	dbtOIDs    = "SELECT 'totals'::regclass::oid, 'overall'::regclass::oid"
)

// followDBT checks that a second run refreshes, and that a changed model is replaced.
func followDBT(t *testing.T, run func(*shopDB, dbtModels)) {
	t.Helper()
	s := shopOpen(t, pgtest.New(t), shopSchema)
	s.Mqtd(t, "install")
	runAndCompare := func(models dbtModels) (oids []string) {
		t.Helper()
		s.Exec(t, shopWrites)
		run(s, models)
		s.AssertEqual(t, "totals", strings.ReplaceAll(models.totals, "cleaned", "sales"))
		s.AssertEqual(t, "overall", dbtOverall)
		s.AssertEqual(t, "shown", "TABLE totals")
		s.expect(t, "SELECT refresh, (SELECT count(*) FROM pg_index WHERE indrelid = 'totals'::regclass AND indisunique) FROM mqtd.tables WHERE name = 'totals'", models.refresh+"|1")
		return strings.Split(s.Value(t, dbtOIDs), "|")
	}
	models := dbtModels{"SELECT store, sum(amount) AS total, 'it''s' AS quoted FROM cleaned GROUP BY store", "deferred"}
	first := runAndCompare(models)
	s.Mqtd(t, "status")
	second := runAndCompare(models)
	models.refresh = "immediate"
	third := runAndCompare(models)
	models.totals = "SELECT store, sum(amount)::float8 AS total FROM cleaned GROUP BY store"
	fourth := runAndCompare(models)
	if first[0] != second[0] || second[0] == third[0] || first[1] != third[1] || third[1] == fourth[1] {
		t.Fatal("the wrong tables were replaced:", first, second, third, fourth)
	}
}

func TestDBTStatement(t *testing.T) {
	t.Parallel()
	macro, err := os.ReadFile(filepath.Join(pgtest.Root(t), "dbt", "macros", "mqt_statement.sql"))
	if err != nil {
		t.Fatal(err)
	}
	statement := func(name, query, options, indexes string) string {
		return strings.NewReplacer("{{ name }}", sqltext.Literal(name), "{{ query }}", sqltext.Literal(query), "{{ options }}", options,
			"{{ full_refresh }}", "False", "{{ indexes }}", indexes).Replace(regexp.MustCompile(`(?m)^\{[#%].*$`).ReplaceAllString(string(macro), ""))
	}
	followDBT(t, func(s *shopDB, models dbtModels) {
		s.Exec(t, "DROP TABLE IF EXISTS cleaned CASCADE; CREATE TABLE cleaned AS TABLE sales")
		s.Exec(t, statement("totals", models.totals, ", refresh => '"+models.refresh+"'", "CREATE UNIQUE INDEX ON totals (store);"))
		s.Exec(t, statement("overall", dbtOverall, "", "")+"CREATE OR REPLACE VIEW shown AS TABLE totals")
	})
}

func TestDBT(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("dbt"); err != nil {
		t.Skip("dbt is not installed; TestDBTStatement runs the SQL that it would send")
	}
	followDBT(t, func(s *shopDB, models dbtModels) {
		address, err := url.Parse(s.URL)
		if err != nil {
			t.Fatal(err)
		}
		for name, text := range map[string]string{
			"dbt_project.yml": "{name: shop, profile: shop, flags: {send_anonymous_usage_stats: false}}",
			"profiles.yml": fmt.Sprintf("shop: {target: test, outputs: {test: {type: postgres, host: %s, port: %s, user: %s, password: '', dbname: %s, schema: public}}}",
				address.Hostname(), address.Port(), address.User.Username(), s.Name),
			"packages.yml":       "packages: [{local: " + filepath.Join(pgtest.Root(t), "dbt") + "}]",
			"models/cleaned.sql": "{{ config(materialized='table') }} SELECT * FROM sales",
			"models/totals.sql": "{{ config(materialized='mqt', meta={'mqtd': {'refresh': '" + models.refresh + "'}}, indexes=[{'columns': ['store'], 'unique': true}]) }}" +
				strings.ReplaceAll(models.totals, "cleaned", "{{ ref('cleaned') }}"),
			"models/overall.sql": "{{ config(materialized='mqt') }} SELECT sum(total) FROM {{ ref('totals') }}",
			"models/shown.sql":   "SELECT * FROM {{ ref('totals') }}",
		} {
			path := filepath.Join(s.Dir, name)
			if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		verbs := []string{"run"}
		if _, err := os.Stat(filepath.Join(s.Dir, "dbt_packages")); err != nil {
			verbs = []string{"deps", "run"}
		}
		for _, verb := range verbs {
			command := exec.CommandContext(t.Context(), "dbt", verb, "--profiles-dir", ".")
			command.Dir, command.Env = s.Dir, append(os.Environ(), "DO_NOT_TRACK=1")
			if output, err := command.CombinedOutput(); err != nil {
				t.Fatalf("dbt %s: %v\n%s", verb, err, output)
			}
		}
	})
}
