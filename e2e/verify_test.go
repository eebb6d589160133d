package e2e

import (
	"strconv"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

const verifiedSource = `
	CREATE EXTENSION citext;
	CREATE TABLE t (id int, k text, v int, rank int, price numeric, weight float8, name citext, doc json);
	INSERT INTO t VALUES (1, 'ab', 12, 1, 1.0, 0.1, 'Ola', '{"a": 1}'), (2, 'ab', 3, 1, 1.00, 0.2, 'Ola', '{"a": 2}'),
	                     (3, 'cd', 4, 1, 2, 0.3, 'Per', NULL), (4, 'cd', 5, 2, 2, 0.4, 'Per', NULL)`

// edits are changes to the rows that a query's table stores: those that make it wrong, and those that leave it one of the right answers.
// One that is no statement is the end of an UPDATE.
var edits = []struct {
	name, query  string
	wrong, right []string
}{
	{"plain", "SELECT id, k, price, weight, name, doc FROM t", []string{
		"DELETE FROM {} WHERE id = 1", "DELETE FROM {} WHERE true", "INSERT INTO {} (id) VALUES (9)", "INSERT INTO {} SELECT * FROM {} WHERE id = 1",
		"k = 'ba' WHERE id = 1", "k = NULL WHERE id = 1", "id = 5 - id", "price = 1.000 WHERE id = 1", "name = 'OLA' WHERE id = 1",
		"weight = weight + 1e-13", `doc = '{"a":1}' WHERE id = 1`,
	}, nil},
	{"summed", "SELECT price, sum(weight) AS total, max(weight) AS most, count(*) AS n FROM t GROUP BY price", []string{
		"total = total + 1e-6", "total = 'NaN'", "total = 'Infinity'", "total = NULL", "most = most + 1e-13", "n = n + 1",
	}, []string{"total = total + 1e-15", "price = 1.00 WHERE price = 1"}},
	{"collected", `
		SELECT k, array_agg(v) AS vs, string_agg(v::text, ', ') AS list, array_agg(v ORDER BY v) AS sorted, array_agg(v ORDER BY rank) AS ranked,
		       json_build_object('all', json_agg(json_build_array(id, v))) AS nested
		FROM t GROUP BY k`, []string{
		"k = 'ba' WHERE k = 'ab'", "vs = '{13,2}' WHERE k = 'ab'", "vs = '{12,3,3}' WHERE k = 'ab'", "list = '13, 2' WHERE k = 'ab'",
		"sorted = '{12,3}' WHERE k = 'ab'", "ranked = '{5,4}' WHERE k = 'cd'", `nested = '{"all": [[12, 1], [2, 3]]}' WHERE k = 'ab'`,
	}, []string{
		"vs = ARRAY[vs[2], vs[1]], list = '3, 12', ranked = ARRAY[ranked[2], ranked[1]] WHERE k = 'ab'", `nested = '{"all": [[2, 3], [1, 12]]}' WHERE k = 'ab'`,
	}},
	{"tied", "SELECT DISTINCT ON (k) k, v FROM t ORDER BY k, rank", []string{"v = 5 WHERE k = 'cd'", "v = 7 WHERE k = 'ab'"}, nil},
	{"numbered", "SELECT row_number() OVER () AS n, v FROM t", []string{"v = 0 WHERE n = 1", "n = 1 WHERE n = 2"}, []string{"n = 5 - n"}},
	{"limited", "SELECT id, v FROM t LIMIT 2", []string{"v = 0", "id = 4, v = 5"}, []string{"id = id + 2, v = id + 3"}},
}

func TestVerifyTellsWrongRowsFromRightOnes(t *testing.T) {
	t.Parallel()
	for _, mode := range append([]casefile.Mode{casefile.Logical, "complete"}, casefile.AllModes...) {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			db, flags := pgtest.New(t), mode.Flags()
			switch mode {
			case "complete":
				flags = []string{"--method", "complete"}
			case casefile.Logical:
				db = pgtest.NewOn(t, pgtest.NewServer(t, pgtemp.Options{}))
			}
			db.Exec(t, verifiedSource)
			admin := db.AsRole("postgres").Warm(t)
			for _, e := range edits {
				db.Mqtd(t, append([]string{"create", "table", e.name, "--as", e.query}, flags...)...)
				db.Mqtd(t, "verify", "table", e.name)
				stored := admin.Value(t, "SELECT stored FROM mqtd_internal.mqts WHERE relation = '"+e.name+"'::regclass")
				admin.Exec(t, "CREATE TEMP TABLE "+e.name+"_before AS TABLE "+stored)
				// mqtd mends any edit that it notices, so these pass for its own.
				unseen := "SELECT mqtd_internal.set_note('writing', id, 'yes') FROM mqtd_internal.mqts; "
				for i, edit := range append(e.wrong, e.right...) {
					if !strings.Contains(edit, "{}") {
						edit = "UPDATE {} SET " + edit
					}
					admin.Exec(t, unseen+strings.ReplaceAll("DELETE FROM {} WHERE true; INSERT INTO {} TABLE "+e.name+"_before; "+edit, "{}", stored))
					result := db.Run(t, "verify", "table", e.name, "--json")
					if want := `"equal": ` + strconv.FormatBool(i >= len(e.wrong)); !strings.Contains(result.Stdout, want) || (result.ExitCode == 0) != (i >= len(e.wrong)) {
						t.Errorf("%s after %s: want %s, got exit %d\n%s%s", e.name, edit, want, result.ExitCode, result.Stdout, result.Stderr)
					}
				}
			}
		})
	}
}
