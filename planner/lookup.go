package planner

import (
	"slices"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// lookUp is the rule for subqueries and LATERAL. It stores each input row with what the body gave
// for it, and evaluates the body again for new rows and for those that a change may concern.
func (b *builder) lookUp(apply *rel.Apply) {
	inputs := apply.Input.Columns()
	changed := b.held(apply.Input)
	reaches := b.reaches(apply.Body, nil, inputs)
	if rel.IsOne(apply.Input) {
		b.evaluateWhole(apply, reaches)
		return
	}

	columns := rel.Merge(inputs, apply.Body.Columns())
	var nth *rel.Column
	if !rel.SingleRow(apply.Body) {
		nth = b.names.Column("nth", integer)
		columns = append(columns, nth)
	}
	s := b.newStore(apply, "lookups", columns, likelyKey(apply.Input))
	if s.nth = nth; nth != nil {
		s.shown = nth.Name + " IS NOT NULL"
	}

	concerned := b.concerned(apply, changed, reaches)
	stored := s.rows()
	stored.Where = []string{s.tid + " = ANY (" + concerned.Name + ")"}
	again := stored
	if nth != nil {
		again.Where = append(slices.Clone(stored.Where), "coalesce("+nth.Name+", 1) = 1")
	}
	arms, when := []rel.Select{weighted(b.printer, again, "1", inputs)}, concerned.guard()
	if changed != nil {
		arms, when = append(arms, b.read(changed).Only(withWeight(inputs)...)), either(when, changed.guard())
	}
	pending := b.declareRows(s.name+"_inputs", []*rel.Column{weightColumn}, inputs)
	b.assign(pending, when.String(), "List the rows to look up", net(b.printer, b.printer.UnionAll(arms), inputs))
	const about = "Evaluate the subqueries for those rows"
	b.assign(s.changes, when.String(), about, s.difference(b.printer, stored, b.metered(b.lookedUp(apply, pending), about)))
}

// concerned finds the stored rows whose input went, or whose result may have changed.
func (b *builder) concerned(apply *rel.Apply, changed *variable, reaches []reach) *variable {
	s := b.stores[apply]
	tids := b.declare(s.name+"_concerned", "tid")
	if changed != nil {
		went := b.printer.Where(b.read(changed), "mqtd_weight < 0").Only(rel.NamesOf(s.keys)...)
		went.Tail = rel.GroupBy(rel.NamesOf(s.keys))
		b.step(Step{About: "Find the stored subquery results of rows that went", When: changed.guard().String(), Into: tids.Name, SQL: sqltext.Fill(`
			SELECT mqtd_tid
			FROM {went} AS mqtd_change
			CROSS JOIN LATERAL {probe} AS mqtd_old`,
			sqltext.Holes{"went": parens(went), "probe": s.probe(qualify("mqtd_change", s.keys))})})
	}
	for _, r := range reaches {
		what := "a subquery on " + b.words.sources(r.node) + " for each row of " + b.words.sources(apply.Input)
		if len(r.conditions) > 0 {
			b.describe(what, ByKey, "it is evaluated for new rows, and for those that a change meets its conditions for")
		} else {
			b.describe(what, Whole, "no condition ties a change to particular rows, so it is evaluated for all")
		}
		b.indexColumns(s.onDisk(), s.spelledOnDisk(rel.Equated(apply.Input, r.conditions)...))
		rows := b.printer.Join(rel.Semi, rel.FromItem(s.rows().From, s.tid), b.read(r.delta), b.printer.Exprs(r.conditions))
		b.step(Step{
			About: "Find the stored subquery results that changes of " + b.words.sources(r.node) + " may concern", When: r.delta.guard().String(),
			Into: tids.Name, Appends: true, Whole: len(r.conditions) == 0, SQL: rows.String(),
		})
	}
	return tids
}

// lookedUp evaluates the body for pending rows, once for all that give it the same values.
func (b *builder) lookedUp(apply *rel.Apply, pending *variable) rel.Select {
	alike := byImage(b.printer, pending.as("mqtd_input"),
		rel.Free(apply.Body), "count(*) > 0", rel.Item{Name: "mqtd_inputs", SQL: "array_agg(" + row(pending.fields) + "::" + pending.Type + ")"})
	body := b.numbered(b.printer, apply)
	return b.printer.Nest(sqltext.Fill(`
		SELECT {columns}
		FROM {alike} AS mqtd_alike
		LEFT JOIN LATERAL {body} AS mqtd_result ON true
		CROSS JOIN LATERAL {input}
		CROSS JOIN LATERAL generate_series(1, mqtd_weight)`, sqltext.Holes{
		"columns": sqltext.List(slices.Concat(qualify("mqtd_input", apply.Input.Columns()), body.Names())),
		"alike":   parens(alike), "body": sqltext.Parens(body.String() + "\nOFFSET 0"),
		"input": rel.Aliased("unnest(mqtd_inputs)", "mqtd_input", pending.fields),
	}), rel.NamesOf(b.stores[apply].columns)...)
}

// numbered selects an Apply's body, with its store's nth if it has one.
func (b *builder) numbered(p *rel.Printer, apply *rel.Apply) rel.Select {
	body := p.Select(apply.Body)
	if nth := b.stores[apply].nth; nth != nil {
		return p.Extend(body, rel.Item{Name: nth.Name, SQL: "(row_number() OVER ())::integer"})
	}
	return body
}

// evaluateWhole is lookUp for a body that uses no outer row: recursion, the clock, a subquery that stands alone.
func (b *builder) evaluateWhole(apply *rel.Apply, reaches []reach) {
	s := b.newStore(apply, "value", apply.Body.Columns(), nil)
	var when guard
	whole := false
	for _, r := range reaches {
		when, whole = either(when, r.delta.guard()), whole || !rel.SingleRow(r.node)
	}
	if slices.ContainsFunc(rel.Exprs(apply.Body), (*rel.Expr).HasClock) {
		when = guard{always}
		b.describe("the clock", Linear, "it is read at each refresh, and counts as a change when its value moves")
	}
	if _, recursive := apply.Body.(*rel.Recursive); recursive {
		b.describe("recursion over "+b.words.sources(apply), Whole, "it has no key, so any change to its inputs makes it run again")
	} else if whole {
		b.describe("a subquery on "+b.words.sources(apply), Whole, "it has no key, so any change to the rows that it selects makes it run again")
	}
	about, fresh := "Evaluate what depends on "+b.words.sources(apply.Body)+" alone", b.printer.Select(apply.Body)
	if !rel.SingleRow(apply.Body) {
		fresh = b.metered(fresh, about)
	}
	b.assign(s.changes, when.String(), about, s.difference(b.printer, s.rows(), fresh)).Whole = whole
}
