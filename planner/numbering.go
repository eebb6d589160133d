package planner

import (
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// numbering is the rule for row_number() OVER (), which may number its rows in any way from 1 up.
// A row keeps its number. Those that come take the numbers of those that went, and then new ones;
// if more went than came, the highest rows move down into the gaps.
//
//	a1 b2 c3 d4   -a -b +e   gives   e1 d2 c3
type numbering struct{ *rel.Window }

func (numbering) sumsUp() bool { return false }

func (n numbering) compute(p *rel.Printer, input rel.Select) rel.Select {
	return p.Keyed(n.Window, input)
}

func (n numbering) maintain(b *builder) {
	p, inputs, number := b.printer, n.Input.Columns(), n.Calls[0].Column
	changed := b.held(n.Input)
	s := b.newStore(n.Window, "numbers", n.Columns(), likelyKey(n.Input))
	s.updatable = ""
	b.indexColumns(s.onDisk(), s.spelledOnDisk(number))
	b.describe("row_number() over "+b.words.sources(n.Input), InOrder, "rows keep their numbers, except the last ones, which fill any gaps")

	counts := named{"mqtd_counts", p.Nest(sqltext.Fill(`
		SELECT mqtd_before, mqtd_before + (SELECT sum(mqtd_weight) FROM {changes}) AS mqtd_after
		FROM (SELECT coalesce(max({number}), 0) FROM {store}) AS mqtd_highest (mqtd_before)`,
		sqltext.Holes{"changes": b.read(changed).From, "number": number.Name, "store": s.table}), "mqtd_before", "mqtd_after")}
	const before, after = "(SELECT mqtd_before FROM mqtd_counts)", "(SELECT mqtd_after FROM mqtd_counts)"

	changes := named{"mqtd_changes", net(p, b.read(changed), inputs)}
	went := s.rows()
	went.Where, went.Tail = s.holding("mqtd_change", inputs), "LIMIT greatest(-mqtd_weight, 0)"
	highest := s.rows()
	highest.Where = []string{number.Name + " BETWEEN " + after + " + 1 AND " + before}
	leaving := named{"mqtd_leaving", p.UnionAll([]rel.Select{
		p.Nest(sqltext.Fill(`
			SELECT mqtd_went.*
			FROM mqtd_changes AS mqtd_change
			CROSS JOIN LATERAL {went} AS mqtd_went
			WHERE mqtd_went.{number} <= {after}`, sqltext.Holes{"went": parens(went), "number": number.Name, "after": after}), went.Names()...),
		highest,
	})}

	// With both in the same order, a row that is updated tends to get its own number back.
	gaps := p.Where(leaving.read(p), number.Name+" <= "+after).Only(number.Name)
	gaps.Tail = rel.OrderBy(nil, inputs)
	free := "(SELECT ARRAY" + parens(gaps) + " || ARRAY(SELECT generate_series(" + before + " + 1, " + after + ")))"
	placed := copied(p, net(p, p.UnionAll([]rel.Select{weighted(p, leaving.read(p), "1", inputs), changes.read(p)}), inputs))
	fresh := selecting(p, placed, inputs, item(number.Name, free+"[row_number() OVER ("+rel.OrderBy(nil, inputs)+")]"))
	b.step(Step{About: "Number the rows that came", When: changed.guard().String(), Into: s.changes.Name,
		SQL: with(s.changes.packed(p, s.difference(p, leaving.read(p), fresh)), counts, changes, leaving)})
}

// likelyKey returns the columns by whose hash a node's rows are best found.
func likelyKey(n rel.Node) []*rel.Column {
	keys, known := rel.Key(n)
	if !known || !rel.Within(keys, n.Columns()) {
		keys = n.Columns()
	}
	return hashable(keys)
}
