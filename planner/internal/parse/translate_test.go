package parse_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// twoTables lists relations and nothing else. A query that needs the server to tell a type has no place here.
type twoTables struct{ schema.Catalog }

func (twoTables) Relation(_ context.Context, schemaName, name string) (*schema.Relation, error) {
	integer := schema.Type{Name: "integer", Base: "int4", Equals: "=", Sortable: true, Hashable: true, EqualMeansIdentical: true, Short: true}
	relation := &schema.Relation{Schema: schemaName, Name: name, Columns: []schema.Column{{Name: "id", Type: integer}, {Name: "n", Type: integer}}}
	switch name {
	case "positive":
		relation.Definition = "SELECT a.id, a.n FROM public.a WHERE (a.n > 0)"
	case "remote":
		relation.Uncapturable = "a foreign table"
	}
	return relation, nil
}

// outline shows the scans, filters and joins of a tree.
func outline(n rel.Node) string {
	p := &rel.Printer{}
	switch n := n.(type) {
	case *rel.Scan:
		if n.Only {
			return "ONLY " + n.Relation.Name
		}
		return n.Relation.Name
	case *rel.Filter:
		return fmt.Sprintf("%s%v", outline(n.Input), p.Exprs(n.Conditions))
	case *rel.Join:
		return fmt.Sprintf("(%s %s %s %v)", outline(n.Left), n.Kind, outline(n.Right), p.Exprs(n.Conditions))
	}
	return fmt.Sprintf("%T", n)
}

func TestTranslate(t *testing.T) {
	const pair = " FROM (public.a %s public.b ON ((a.id = b.n)))"
	for _, c := range []struct{ query, tree, columns string }{
		{"SELECT a.n, a.id, a.n AS again FROM ONLY public.a", "ONLY a", "n id n"},
		{"SELECT id FROM public.a WHERE ((n > 1) AND ((id = 2) OR (id = 3)))", "a[(n > 1) ((id = 2) OR (id = 3))]", "id"},
		{"SELECT p.n FROM public.positive p", "a[(n > 0)]", "n"},
		{"SELECT s.y FROM (SELECT a.id, a.n FROM public.a) s(x, y)", "a", "n"},
		{"WITH a AS (SELECT b.n FROM public.b) SELECT a.n FROM a", "b", "n"},
		{"SELECT b.id" + fmt.Sprintf(pair, "JOIN"), "(a JOIN b [])[(id = n_2)]", "id_2"},
		{"SELECT b.id" + fmt.Sprintf(pair, "LEFT JOIN"), "(a LEFT JOIN b [(id = n_2)])", "id_2"},
		{"SELECT b.id" + fmt.Sprintf(pair, "RIGHT JOIN"), "(b LEFT JOIN a [(id = n_2)])", "id_2"},
		{"SELECT a.id FROM public.a WHERE (EXISTS (SELECT FROM public.b WHERE (b.n = a.id)))", "(a EXISTS b [(n_2 = id)])", "id"},
		{"SELECT a.id FROM public.a WHERE (NOT (EXISTS (SELECT FROM public.b WHERE (b.n = a.id))))", "(a NOT EXISTS b [(n_2 = id)])", "id"},
	} {
		query, err := parse.Translate(t.Context(), twoTables{}, c.query)
		if err != nil {
			t.Errorf("%s: %v", c.query, err)
		} else if tree, columns := outline(query.Root), strings.Join(rel.NamesOf(query.Columns), " "); tree != c.tree || columns != c.columns {
			t.Errorf("%s\ngives %s of %s\nwant  %s of %s", c.query, columns, tree, c.columns, c.tree)
		}
	}
}

func TestTranslateRefuses(t *testing.T) {
	for query, want := range map[string]string{
		"SELECT a.id FROM public.a FOR UPDATE OF a":                           "locks rows",
		"SELECT a.xmin FROM public.a":                                         "system column xmin",
		"SELECT a.id FROM public.a TABLESAMPLE system (1)":                    "TABLESAMPLE",
		"SELECT r.id FROM public.remote r":                                    "public.remote is a foreign table",
		"SELECT CURRENT_USER":                                                 "depends on the connection",
		"SELECT FROM WHERE":                                                   "syntax",
		"SELECT " + strings.Repeat("(", 600) + "1" + strings.Repeat(")", 600): "deep",
	} {
		_, err := parse.Translate(t.Context(), twoTables{}, query)
		expectUnsupported(t, query, err, want)
	}
}

func expectUnsupported(t *testing.T, input string, err error, want string) {
	t.Helper()
	if unsupported := (*parse.Unsupported)(nil); !errors.As(err, &unsupported) || !strings.Contains(unsupported.Reason, want) {
		t.Errorf("%.80s: got %v, want a refusal that says %q", input, err, want)
	}
}
