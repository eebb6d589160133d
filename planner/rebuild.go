package planner

import (
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// defineRebuild writes the statements that fill the stores and the output under one snapshot.
// Each store's rows are a CTE that the operators above it read, so all agree on every tie.
func (b *builder) defineRebuild(query *parse.Query) {
	p := &rel.Printer{}
	read := func(n rel.Node) (rel.Select, bool) {
		if s := b.stores[n]; s != nil {
			return s.visible(p, rel.FromItem("mqtd_"+s.name+"_rows AS "+p.Alias(), rel.NamesOf(s.columns)...)), true
		}
		return b.readSource(n)
	}
	p.Read = read

	var queries []string
	for _, n := range b.stored {
		s := b.stores[n]
		var rows rel.Select
		if apply, ok := n.(*rel.Apply); !ok {
			rows = p.Keyed(n, p.Select(*rel.Operands(n)[0]))
		} else if rel.IsOne(apply.Input) {
			rows = p.Select(apply.Body)
		} else {
			// A CTE has no index to look a row up in, so the body reads the sources, as the plain query would.
			input := p.Select(apply.Input)
			p.Read = func(n rel.Node) (rel.Select, bool) {
				if rel.SingleRow(n) {
					return read(n)
				}
				return b.readSource(n)
			}
			body := b.numbered(p, apply)
			p.Read = read
			rows = p.Lateral(rel.Left, input, p.Nest(body.String()).From, body.Names()...)
		}
		queries = append(queries, sqltext.Fill(`
			mqtd_{name}_rows AS MATERIALIZED {rows}, mqtd_{name}_filled AS (
			  {insert}
			  FROM mqtd_{name}_rows
			), `, sqltext.Holes{"name": s.name, "rows": sqltext.Parens(rows.String()), "insert": s.insert()})+" ")
	}

	output := b.plan.Output
	fresh := result(p, p.Select(query.Root), query.Columns, output.store.columns)
	b.plan.Load, b.plan.Rebuild = output.append(fresh), output.replace(p, fresh)
	b.plan.Load.With = strings.Join(queries, "") + b.plan.Load.With
	b.plan.Rebuild.With = strings.Join(queries, "") + b.plan.Rebuild.With
}
