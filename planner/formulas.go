package planner

import (
	"context"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// Formulas tells how each column of a result is worked out, as in (…)::date. The dots stand for any column that
// is not, so a formula stays the same when its query gets other aliases, joins or sources.
func Formulas(ctx context.Context, catalog schema.Catalog, request Request) ([]string, error) {
	query, err := parse.TranslateOnce(ctx, catalog, request.Query)
	if err != nil {
		return nil, err
	}
	values := map[*rel.Column][]*rel.Expr{}
	rel.Walk(query.Root, func(n rel.Node) {
		switch n := n.(type) {
		case *rel.Map:
			for _, def := range n.Defs {
				values[def.Column] = append(values[def.Column], def.Expr)
			}
		case *rel.Union:
			for _, arm := range n.Arms {
				for column, value := range arm.Values {
					values[column] = append(values[column], value)
				}
			}
		}
	})
	return rel.Each(query.Columns, func(column *rel.Column) string { return formulaOf(column, values) }), nil
}

// formulaOf uses up a column's values while it follows them, as those of a recursive query can lead back to it.
func formulaOf(column *rel.Column, values map[*rel.Column][]*rel.Expr) string {
	own := values[column]
	if len(own) == 0 {
		return "…"
	}
	delete(values, column)
	defer func() { values[column] = own }()
	formulas := rel.Each(own, func(value *rel.Expr) string {
		return (&rel.Printer{}).Expr(value.Rewrite(func(part *rel.Expr) *rel.Expr {
			if part.Column != nil {
				return rel.Verbatim(formulaOf(part.Column, values))
			} else if part.Query != nil {
				return rel.Verbatim("…")
			}
			return nil
		}))
	})
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(formulas))), " or ")
}
