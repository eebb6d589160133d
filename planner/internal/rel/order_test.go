package rel_test

import (
	"strings"
	"testing"

	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// joinOf joins tables in the given order, under conditions such as "sales.store = stores.id". Each table's key is id.
func joinOf(tables []string, conditions []string) rel.Node {
	sizes := map[string]float64{"sales": 1e6, "returns": 1e5, "items": 1e4, "stores": 100, "regions": 10}
	columns := map[string]*rel.Column{}
	var joined rel.Node
	for _, table := range tables {
		scan := &rel.Scan{Relation: &schema.Relation{Name: table, Key: []string{"id"}, Rows: sizes[table]}}
		for _, name := range []string{"id", "store", "item", "region"} {
			column := &rel.Column{Name: table + "." + name}
			scan.Relation.Columns = append(scan.Relation.Columns, schema.Column{Name: name})
			scan.All, columns[column.Name] = append(scan.All, column), column
		}
		if rel.With(scan, scan.All); joined == nil {
			joined = scan
		} else {
			joined = rel.NewJoin(rel.Inner, joined, scan, nil)
		}
	}
	return rel.NewFilter(joined, rel.Each(conditions, func(condition string) *rel.Expr {
		words := strings.Fields(condition)
		right := rel.Verbatim(words[2])
		if column := columns[words[2]]; column != nil {
			right = rel.Ref(column)
		}
		comparison := rel.Format("? "+words[1]+" ?", rel.Ref(columns[words[0]]), right)
		comparison.Operator = words[1]
		return comparison
	}))
}

// orderOf marks a filter with a star, and a join with no condition with an x.
func orderOf(n rel.Node) string {
	switch n := n.(type) {
	case *rel.Scan:
		return n.Relation.Name
	case *rel.Filter:
		return orderOf(n.Input) + "*"
	case *rel.Join:
		if len(n.Conditions) == 0 {
			return "(" + orderOf(n.Left) + " x " + orderOf(n.Right) + ")"
		}
		return "(" + orderOf(n.Left) + " " + orderOf(n.Right) + ")"
	}
	return "?"
}

func TestJoinOrder(t *testing.T) {
	const store, item, region = "sales.store = stores.id", "sales.item = items.id", "stores.region = regions.id"
	for _, c := range []struct {
		name, tables string
		conditions   []string
		want         string
	}{
		{"the largest table comes first", "stores sales", []string{store}, "(sales stores)"},
		{"a dimension meets its own lookups first", "regions sales stores", []string{store, region}, "(sales (stores regions))"},
		{"a filtered dimension goes before another", "sales items stores", []string{store, item, "stores.region = 1"}, "((sales stores*) items)"},
		{"one match goes before many", "sales returns items", []string{"sales.item = returns.item", item}, "((sales items) returns)"},
		{"an equality goes before another condition", "sales stores returns",
			[]string{"sales.store < stores.id", "sales.item = returns.item"}, "((sales returns) stores)"},
		{"a table with no condition comes last", "regions sales returns", []string{"sales.item < returns.item"}, "((sales returns) x regions)"},
		{"a chain has no cross join", "sales stores returns",
			[]string{"returns.region = stores.region", "sales.item = returns.item"}, "((sales returns) stores)"},
	} {
		if got := orderOf(rel.Arrange(joinOf(strings.Fields(c.tables), c.conditions))); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}
