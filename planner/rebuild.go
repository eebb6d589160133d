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
	for _, n := range b.lowestStored(query.Root) {
		s, p := b.stores[n], &rel.Printer{Read: b.readSource}
		rows := b.storeRows(p, n).Only(rel.NamesOf(s.columns)...)
		if s.inResult != nil {
			rows = selecting(p, rows, nil, append([]rel.Item{item(Tid, "NULL::tid")}, rel.Pass(rows.Names()...)...)...)
		}
		s.computed = b.defineRows(s.name+"_rows", s.table, rows.String())
	}
	b.plan.Output.store.followsSources = len(b.stored) == 0
	b.plan.Load = b.afresh(query, nil, func(_ *rel.Printer, s *store, fresh rel.Select, prefix string) Statement {
		return s.fill(fresh, prefix)
	})
	b.plan.Rebuild = b.afresh(query, nil, func(p *rel.Printer, s *store, fresh rel.Select, prefix string) Statement {
		return s.replaceOrOverwrite(p, fresh, prefix)
	})
	if b.request.InsertsOnly {
		b.defineReload(query)
		b.defineRestore(query)
		b.finishLineage(query)
	}
}

// lowestStored finds the operators that read only sources and have no join above them.
// Nothing there depends on the server's guess of how many rows they have.
func (b *builder) lowestStored(n rel.Node) (found []rel.Node) {
	switch n.(type) {
	case *rel.Apply, *rel.Join:
		return nil
	}
	hasStore := func(other rel.Node) bool { return other != n && b.stores[other] != nil }
	if b.stores[n] != nil && !contains(n, hasStore) && len(n.Columns()) > 0 {
		return []rel.Node{n}
	}
	for _, operand := range rel.Operands(n) {
		for _, lowest := range b.lowestStored(*operand) {
			if !slices.Contains(found, lowest) {
				found = append(found, lowest)
			}
		}
	}
	return found
}

// defineRows puts a query into a function, and returns the call. A statement that writes never gets
// parallel workers, but a function's query does. A STABLE one shares its caller's snapshot, which a
// plan needs; a query that has no plan may lock rows, which only a VOLATILE one allows. A shared
// hash table could outgrow a container's shared memory, and fail the refresh.
func (b *builder) defineRows(name, rowType, query string) string {
	call, volatility := b.object(name)+"()", "STABLE"
	if len(b.plan.Sources) == 0 {
		volatility = "VOLATILE"
	}
	b.addCode(sqltext.Fill(`
		CREATE FUNCTION {call} RETURNS SETOF {type}
		LANGUAGE sql {volatility} SET enable_parallel_hash = off AS {body}`,
		sqltext.Holes{"call": call, "type": rowType, "volatility": volatility, "body": sqltext.Dollar(query)}))
	return call
}

// defineReload is a rebuild of the groups that pass a test on the keys that all stores share.
func (b *builder) defineReload(query *parse.Query) {
	output, reload := b.plan.Output, &b.plan.Reload
	var own, shown []string
	for i, column := range query.Columns {
		if len(own) < maxArguments && !slices.ContainsFunc(b.stored, func(n rel.Node) bool { return !slices.Contains(b.stores[n].keys, column) }) {
			reload.Keys, own, shown = append(reload.Keys, i), append(own, column.Name), append(shown, output.Columns[i].Name)
		}
	}
	reload.Test = b.object("wanted")
	test := func(keys []string) string { return reload.Test + "(" + strings.Join(keys, ", ") + ")" }
	reload.Statement = b.afresh(query, []string{test(own)}, func(p *rel.Printer, s *store, fresh rel.Select, prefix string) Statement {
		keys, stored := own, s.rows()
		if s == output.store {
			keys = shown
		}
		stored.Where = []string{test(keys)}
		return s.replace(p, stored, p.Where(fresh, stored.Where...), prefix)
	})
}

func (b *builder) defineRestore(query *parse.Query) {
	p, readsSource := &rel.Printer{}, false
	p.Read = func(n rel.Node) (rel.Select, bool) {
		if s := b.stores[n]; s != nil {
			return s.visible(p, s.rows().Only(rel.NamesOf(s.columns)...)), true
		}
		rows, isSource := b.readSource(n)
		readsSource = readsSource || isSource
		return rows, isSource
	}
	output := b.plan.Output.store
	if statement := output.replace(p, output.rows(), result(p, p.Select(query.Root), query.Columns, output.columns), ""); !readsSource {
		b.plan.Restore = &statement
	}
}

// afresh computes every store, as far as its rows meet some conditions, and the output, and has each
// written. A store's rows are a CTE that the operators above it read, so all agree on every tie.
func (b *builder) afresh(query *parse.Query, only []string, write func(p *rel.Printer, s *store, fresh rel.Select, prefix string) Statement) Statement {
	p := &rel.Printer{}
	computed := func(s *store) rel.Select {
		return rel.FromItem("mqtd_"+s.name+"_rows AS "+p.Alias(), rel.NamesOf(s.columns)...)
	}
	p.Read = func(n rel.Node) (rel.Select, bool) {
		if s := b.stores[n]; s != nil {
			return s.visible(p, computed(s)), true
		}
		return b.readSource(n)
	}
	var queries []string
	for _, n := range b.stored {
		s := b.stores[n]
		prefix := "mqtd_" + s.name + "_"
		rows := rel.FromItem(s.computed, rel.NamesOf(s.columns)...)
		if s.computed == "" || only != nil {
			rows = p.Where(b.storeRows(p, n), only...)
		}
		if s.inResult != nil {
			queries = append(queries, prefix+"rows AS NOT MATERIALIZED "+parens(rows))
			continue
		}
		queries = append(queries, prefix+"rows AS MATERIALIZED "+parens(rows), write(p, s, computed(s), prefix).With)
	}
	output := b.plan.Output.store
	statement := write(p, output, result(p, p.Select(query.Root), query.Columns, output.columns), "")
	statement.With = strings.Join(append(queries, statement.With), ", ")
	return statement
}

// storeRows computes all that an operator stores.
func (b *builder) storeRows(p *rel.Printer, n rel.Node) rel.Select {
	if first, ok := b.operator(n).(*firstRows); ok && first.hasCutoffs() {
		return first.compute(p, first.upToCutoffs(p))
	}
	apply, ok := n.(*rel.Apply)
	if !ok {
		return b.operator(n).compute(p, p.Select(*rel.Operands(n)[0]))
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
