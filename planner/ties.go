package planner

import (
	"context"

	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// Untied returns a query for the rows of a result in which no sorted aggregate meets a tie: those that are
// the same whether ties are broken upwards or downwards. Every right answer has them as they are.
func Untied(ctx context.Context, catalog schema.Catalog, request Request) (string, error) {
	var both []string
	for _, direction := range []parse.Ties{parse.Upwards, parse.Downwards} {
		query, err := parse.TranslateBreakingTies(ctx, catalog, request.Query, direction)
		if err != nil {
			return "", err
		}
		query.Root = rel.Arrange(query.Root)
		rel.Prune(query.Root, query.Columns)
		p := &rel.Printer{Read: readTable}
		both = append(both, parens(result(p, p.Select(query.Root), query.Columns, outputColumns(request))))
	}
	return "SELECT * FROM " + both[0] + " AS upwards\nWHERE (upwards.*)::text IN (SELECT (downwards.*)::text FROM " + both[1] + " AS downwards)", nil
}
