package install_test

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	tables = `
		CREATE TABLE stores (id int PRIMARY KEY, region text);
		CREATE TABLE sales (store int, amount int);
		CREATE TABLE hits (at timestamp) PARTITION BY RANGE (at);
		CREATE TABLE visits (day int, n int) PARTITION BY LIST (day)`
	rollup = "SELECT store, sum(amount) AS total FROM sales GROUP BY store"
)

// TestGolden pins all that is installed for an MQT of each mode, as explain table --sql prints it.
// After a change that is meant, run it with -update and read the difference.
func TestGolden(t *testing.T) {
	for name, options := range map[string][]string{
		"deferred":     {rollup},
		"realtime":     {rollup, "--realtime"},
		"immediate":    {rollup, "--refresh", "immediate"},
		"commit":       {"SELECT region, amount FROM sales JOIN stores ON id = store", "--refresh", "commit"},
		"partitioned":  {"SELECT day, n FROM visits", "--refresh", "immediate"},
		"inserts_only": {"SELECT count(*) FROM visits", "--inserts-only"},
		"frozen":       {rollup, "--freeze", "store < 10", "--expire", "store < 5"},
		"ranges":       {"SELECT at::date, count(*) FROM hits GROUP BY 1"},
		"logical":      {rollup, "--capture", "logical"},
		"complete":     {rollup, "--method", "complete"},
	} {
		t.Run(name, func(t *testing.T) {
			db := pgtest.New(t)
			// The code pins the settings that it was made under.
			db.Exec(t, tables+"; ALTER DATABASE "+db.Name+" SET default_text_search_config = 'pg_catalog.simple'")
			db.Mqtd(t, append([]string{"create", "table", "result", "--timezone", "UTC", "--as"}, options...)...)
			// The files read better with ids that count from 1.
			counted := strings.NewReplacer(strings.Fields(db.Value(t, `
				SELECT lpad(id::text, 7, '0') || ' 0000001 ' || id || ' 1' FROM mqtd_internal.mqts
				UNION ALL SELECT log || ' ' || row_number() OVER (ORDER BY number) FROM mqtd_internal.sources WHERE log IS NOT NULL`))...)
			replace := "SELECT 'mqtd_internal." + db.Prefix(t, "result") + "replace'::regproc::oid"
			var explanation struct{ SQL []string }
			if err := json.Unmarshal([]byte(db.Mqtd(t, "explain", "table", "result", "--sql", "--json")), &explanation); err != nil {
				t.Fatal(err)
			}
			got, path := counted.Replace(strings.Join(explanation.SQL, "\n"))+"\n", filepath.Join("testdata", name+".golden")
			if *update {
				if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if want, err := os.ReadFile(path); err != nil || got != string(want) {
				t.Errorf("%s differs (%v); run the test with -update, and read git diff", path, err)
			}

			installed := db.Value(t, `
				SELECT proname FROM pg_proc WHERE proname ~ '^m\d+_' UNION ALL SELECT tgname FROM pg_trigger WHERE tgname ~ '^mqtd_'
				UNION ALL SELECT relname FROM pg_class WHERE relname ~ '^(mqtd_)?m\d+_' AND relname !~ '_(pkey|idx)$'
				  AND oid NOT IN (SELECT conindid FROM pg_constraint)`)
			for name := range strings.FieldsSeq(counted.Replace(installed)) {
				if name != "m1_query" && name != "m1_stored" && !regexp.MustCompile(`CREATE [A-Z ]+ (mqtd_internal\.)?`+name+`\b`).MatchString(got) {
					t.Errorf("%s is installed, but not printed", name)
				}
			}
			// Planning it again must give the same text, or every upgrade would replace it.
			before := db.Value(t, "UPDATE mqtd_internal.plans SET generator = 'another';"+replace)
			db.Mqtd(t, "install")
			if after := db.Value(t, replace); after != before {
				t.Error("an upgrade replaced code that had not changed")
			}
			db.Mqtd(t, "drop", "table", "result", "--force")
		})
	}
}
