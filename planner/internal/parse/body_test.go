package parse_test

import (
	"strings"
	"testing"

	"github.com/mqtd/mqtd/planner/internal/parse"
)

func readBody(language, source string) (parse.Body, error) {
	return parse.ReadBody(parse.Routine{Language: language, Source: source, Parameters: []parse.Variable{{Name: "a", Type: "text"}}, Result: "date"})
}

func TestReadBodyFindsEachExpressionAndItsType(t *testing.T) {
	for _, c := range []struct{ language, source, want string }{
		{"sql", "SELECT a; -- done", "(a)::date"},
		{"plpgsql", "BEGIN RETURN a; END", "(a)::date"},
		{"plpgsql", "DECLARE n bigint := 1; BEGIN n := n + 2; RETURN NULL; END", "(1)::bigint (n + 2)::bigint"},
		{"plpgsql", "BEGIN IF a = 'x' THEN RETURN one(); ELSE RETURN two(); END IF; END", "(a = 'x')::boolean (one())::date (two())::date"},
		{"plpgsql", "BEGIN RETURN a; EXCEPTION WHEN OTHERS THEN RETURN two(); END", "(a)::date (two())::date"},
	} {
		body, err := readBody(c.language, c.source)
		if got := strings.NewReplacer("SELECT  ", "", "SELECT ", "", "\n", "").Replace(strings.Join(body.Queries, " ")); err != nil || got != c.want {
			t.Errorf("%s gives %q (%v), want %q", c.source, got, err, c.want)
		}
	}
}

func TestReadBodyRefuses(t *testing.T) {
	for source, want := range map[string]string{
		"BEGIN EXECUTE a; END":                      "EXECUTE",
		"BEGIN DELETE FROM t; END":                  "DELETE",
		"DECLARE b t.c%TYPE; BEGIN RETURN b; END":   "TYPE",
		"DECLARE b int[]; BEGIN b[1] := 2; END":     "a part of a value",
		"BEGIN LOCK t; END":                         "does not select into one variable",
		"BEGIN FOR a IN TABLE t LOOP END LOOP; END": "kind of statement",
		"BEGIN IF THEN":                             "syntax",
	} {
		_, err := readBody("plpgsql", source)
		expectUnsupported(t, source, err, want)
	}
}
