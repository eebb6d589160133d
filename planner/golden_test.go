package planner_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/pgtest"
	"github.com/mqtd/mqtd/planner"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func TestMain(m *testing.M) { pgtest.Main(m) }

const tables = `
	CREATE TABLE stores (id int PRIMARY KEY, region text);
	CREATE TABLE sales (id int PRIMARY KEY, store int, amount numeric(10,2), weight float8, at timestamptz);
	CREATE INDEX ON sales (store);
	CREATE TABLE visits AS SELECT n % 4 AS store, n / 2 AS visitor, n AS seconds FROM generate_series(1, 1000) AS n;
	CREATE INDEX ON visits (visitor);
	ANALYZE visits;
	CREATE MATERIALIZED VIEW native AS TABLE stores;
	CREATE FUNCTION rate() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT max(id) FROM public.stores); END'`

func openTables(t *testing.T) pgx.Tx {
	t.Helper()
	db := pgtest.New(t)
	db.Exec(t, tables)
	tx, err := db.Connect(t).Begin(t.Context())
	if err == nil {
		err = install.Borrow(t.Context(), tx)
	}
	if err != nil {
		t.Fatal(err)
	}
	return tx
}

// TestGolden compares plans with testdata/*.golden: a query, a line of dashes, and its plan.
// After a change that is meant, run it with -update and read the difference.
func TestGolden(t *testing.T) {
	tx := openTables(t)
	files, err := filepath.Glob("testdata/*.golden")
	if err != nil || len(files) == 0 {
		t.Fatalf("no golden files: %v", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			content, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			query, want, _ := strings.Cut(string(content), "----\n")
			got := describe(t, tx, query)
			if *update {
				if err := os.WriteFile(file, []byte(query+"----\n"+got), 0o600); err != nil {
					t.Fatal(err)
				}
			} else if got != want {
				t.Errorf("the plan has changed to:\n%s", got)
			}
		})
	}
}

// An inserts-only table's stores hold history. Each paragraph of the file is a query and the stores that
// the first release gave it, and must stay as it is.
func TestInsertsOnlyStoresKeepTheirShape(t *testing.T) {
	tx := openTables(t)
	content, err := os.ReadFile("testdata/inserts_only.txt")
	if err != nil {
		t.Fatal(err)
	}
	for paragraph := range strings.SplitSeq(strings.TrimSpace(string(content)), "\n\n") {
		query, _, _ := strings.Cut(paragraph, "\n")
		plan, err := build(t, tx, query, true)
		if err != nil {
			t.Fatal(err)
		}
		got := query
		for _, store := range plan.Stores {
			var columns []string
			for _, column := range store.Columns {
				columns = append(columns, column.Name+" "+column.Type.Declaration())
			}
			got += "\n" + strings.TrimPrefix(store.Table, planner.Schema+".m1_") + ": " + strings.Join(columns, ", ")
		}
		if got != paragraph {
			t.Errorf("the stores have changed to:\n%s", got)
		}
	}
}

func TestTableThatShowsItsStateHasNoStore(t *testing.T) {
	tx := openTables(t)
	for query, stores := range map[string]int{
		"SELECT count(*), store FROM sales GROUP BY store":                                                        0,
		"SELECT store, array_agg(id ORDER BY id) FROM sales GROUP BY store":                                       0,
		"SELECT id, at, rank() OVER w, row_number() OVER w, count(*) OVER w FROM sales WINDOW w AS (ORDER BY at)": 0,
		"SELECT DISTINCT ON (visitor) * FROM visits ORDER BY visitor, seconds":                                    0,
		"SELECT id, (SELECT count(*) FROM sales WHERE store < s.id) FROM stores AS s":                             0,
		// Each of these hides something, or shows only some rows.
		"SELECT store, sum(amount) FROM sales GROUP BY store":                               1,
		"SELECT store, count(*) + 1 FROM sales GROUP BY store":                              1,
		"SELECT store, count(*) FROM sales GROUP BY store HAVING count(*) > 1":              1,
		"SELECT DISTINCT ON (visitor) visitor, store FROM visits ORDER BY visitor, seconds": 1,
	} {
		if plan, err := build(t, tx, query, false); err != nil {
			t.Fatal(err)
		} else if len(plan.Stores) != stores {
			t.Errorf("%s has %d stores, not %d", query, len(plan.Stores), stores)
		}
	}
}

func build(t *testing.T, tx pgx.Tx, query string, insertsOnly bool) (*planner.Plan, error) {
	t.Helper()
	if err := pg.Run(t.Context(), tx, "SET search_path = public", "DROP VIEW IF EXISTS query", "CREATE VIEW query AS "+query, "SET search_path = pg_catalog"); err != nil {
		t.Fatal(err)
	}
	reader := catalog.NewReader(tx, 1)
	request, err := reader.Request(t.Context(), "public.query")
	if err != nil {
		t.Fatal(err)
	}
	request.Prefix, request.Table, request.InsertsOnly = "m1", "result", insertsOnly
	return planner.Build(t.Context(), reader, request)
}

func describe(t *testing.T, tx pgx.Tx, query string) string {
	t.Helper()
	plan, err := build(t, tx, query, false)
	if unsupported := (*planner.Unsupported)(nil); errors.As(err, &unsupported) {
		return "no plan: " + unsupported.Reason + "\n"
	} else if err != nil {
		t.Fatal(err)
	}

	var text strings.Builder
	for _, part := range plan.Parts {
		fmt.Fprintf(&text, "%s: %s\n", part.What, part.Rule)
	}
	for _, source := range plan.Sources {
		if source.Relevant != "" {
			fmt.Fprintf(&text, "%s is captured where %s\n", source.Relation.Name, source.Relevant)
		}
	}
	for _, advice := range plan.Advice {
		fmt.Fprintf(&text, "%s\n", advice)
	}
	for _, index := range plan.Indexes {
		fmt.Fprintf(&text, "%s\n", index.Create("result"))
	}
	for _, step := range plan.Program.Steps {
		fmt.Fprintf(&text, "\n-- %s, into %s, if %s\n%s\n", step.About, step.Into, step.When, step.SQL)
	}
	for _, write := range plan.Program.Writes {
		fmt.Fprintf(&text, "\n-- %s\n%s\n", write.About, write.SQL)
	}
	return text.String()
}
