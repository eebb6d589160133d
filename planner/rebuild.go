package planner

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// defineRebuild writes the statements that fill the stores and the output under one snapshot.
func (b *builder) defineRebuild(query *parse.Query) {
	output := b.plan.Output
	p, filling, fresh := b.afresh(query, "")
	b.plan.Load, b.plan.Rebuild = output.append(fresh), output.replace(p, output.store.rows(), fresh)
	b.plan.Load.With, b.plan.Rebuild.With = filling+b.plan.Load.With, filling+b.plan.Rebuild.With
	if b.request.InsertsOnly {
		b.defineReload(query)
	}
}

// defineReload is a rebuild of the groups that pass a test on the keys that all stores share.
func (b *builder) defineReload(query *parse.Query) {
	output, reload := b.plan.Output, &b.plan.Reload
	var own, shown []string
	for i, column := range query.Columns {
		if !slices.ContainsFunc(b.stored, func(n rel.Node) bool { return !slices.Contains(b.stores[n].keys, column) }) {
			reload.Keys, own, shown = append(reload.Keys, i), append(own, column.Name), append(shown, output.Columns[i].Name)
		}
	}
	reload.Test = b.object("wanted")
	test := func(keys []string) string { return reload.Test + "(" + strings.Join(keys, ", ") + ")" }
	p, filling, fresh := b.afresh(query, test(own))
	stored := output.store.rows()
	stored.Where = []string{test(shown)}
	reload.Statement = output.replace(p, stored, p.Where(fresh, test(shown)))
	reload.With = filling + reload.With
}

// afresh returns the start of a WITH list that fills the stores, and the query's rows. Each store's
// rows are a CTE that the operators above it read, so all agree on every tie. Given a condition,
// it replaces the stored rows that meet it.
func (b *builder) afresh(query *parse.Query, condition string) (p *rel.Printer, filling string, fresh rel.Select) {
	p = &rel.Printer{}
	p.Read = func(n rel.Node) (rel.Select, bool) {
		if s := b.stores[n]; s != nil {
			return s.visible(p, rel.FromItem("mqtd_"+s.name+"_rows AS "+p.Alias(), rel.NamesOf(s.columns)...)), true
		}
		return b.readSource(n)
	}
	for _, n := range b.stored {
		s, rows := b.stores[n], b.storeRows(p, n)
		if condition != "" {
			rows = p.Where(rows, condition)
			filling += "mqtd_" + s.name + "_emptied AS (DELETE FROM " + s.table + " WHERE " + condition + "), "
		}
		filling += sqltext.Fill(`
			mqtd_{name}_rows AS MATERIALIZED {rows}, mqtd_{name}_filled AS (
			  {insert}
			  FROM mqtd_{name}_rows
			),`, sqltext.Holes{"name": s.name, "rows": parens(rows), "insert": s.insert()}) + " "
	}
	return p, filling, result(p, p.Select(query.Root), query.Columns, b.plan.Output.store.columns)
}

// storeRows computes all that an operator stores.
func (b *builder) storeRows(p *rel.Printer, n rel.Node) rel.Select {
	apply, ok := n.(*rel.Apply)
	if !ok {
		return p.Keyed(n, p.Select(*rel.Operands(n)[0]))
	} else if rel.IsOne(apply.Input) {
		return p.Select(apply.Body)
	}
	// A CTE has no index to look a row up in, so the body reads the sources, as the plain query would.
	input, read := p.Select(apply.Input), p.Read
	defer func() { p.Read = read }()
	p.Read = func(n rel.Node) (rel.Select, bool) {
		if rel.SingleRow(n) {
			return read(n)
		}
		return b.readSource(n)
	}
	body := b.numbered(p, apply)
	return p.Lateral(rel.Left, input, p.Nest(body.String()).From, body.Names()...)
}
