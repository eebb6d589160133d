package planner

import (
	"cmp"
	"slices"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// lastOperator is the node from whose rows the query's follow one by one.
type lastOperator struct {
	node rel.Node
	// above are the filters and expressions over it, from the bottom up, and columns are the query's.
	above   []rel.Node
	columns []*rel.Column
}

func findLast(query *parse.Query) lastOperator {
	node, above := beneathRowWise(query.Root)
	return lastOperator{node: node, above: above, columns: query.Columns}
}

// beneathRowWise returns the first node from one downwards that is no filter or expression, and those that are, from the bottom up.
func beneathRowWise(n rel.Node) (origin rel.Node, above []rel.Node) {
	for isRowWise(n) {
		n, above = *rel.Operands(n)[0], slices.Insert(above, 0, n)
	}
	return n, above
}

func isRowWise(n rel.Node) bool {
	switch n.(type) {
	case *rel.Map, *rel.Filter:
		return true
	}
	return false
}

func (l lastOperator) isFiltered() bool {
	return slices.ContainsFunc(l.above, func(n rel.Node) bool {
		_, filters := n.(*rel.Filter)
		return filters
	})
}

// shown adds the query's columns to some of the node's rows.
func (l lastOperator) shown(p *rel.Printer, rows rel.Select) rel.Select {
	for _, n := range l.above {
		rows = p.RowWise(n, rows)
	}
	return rows
}

// mirrored returns the store, if there is one, whose changes mirror can carry over.
func (b *builder) mirrored() *store {
	if s := b.stores[b.last.node]; s != nil && s.onePerKey && b.canMirror(b.last.node, s.keys) {
		return s
	}
	return nil
}

// canMirror tells whether the output shows the keys of an operator that stores one row for each, and is indexed by them.
func (b *builder) canMirror(n rel.Node, keys []*rel.Column) bool {
	return n == b.last.node && rel.Within(keys, b.last.columns) && sortable(keys) && b.isFoundBy(keys)
}

// isFoundBy tells whether the index of the table that stores the result is on no other columns than these.
func (b *builder) isFoundBy(columns []*rel.Column) bool {
	output := b.plan.Output.store
	return rel.Within(rel.Each(output.keys, func(key *rel.Column) *rel.Column { return b.last.columns[slices.Index(output.columns, key)] }), columns)
}

// mirror carries a store's changes over to the output. Their keys find the table's rows, so
// nothing has to be netted or paired, or evaluated for the rows that go.
func (b *builder) mirror(from *store) {
	s, columns := b.plan.Output.store, b.last.columns
	fresh := b.last.shown(b.printer, rel.Select{Items: rel.Pass(rel.NamesOf(from.columns)...), Where: []string{"mqtd_weight > 0"}})
	fresh = result(b.printer, fresh, columns, s.columns)
	fresh.Items = append(fresh.Items, rel.Item{Name: "mqtd_stays", SQL: "true"})
	fresh.Tail = "OFFSET 0"

	own := func(key *rel.Column) string { return "mqtd_change." + columns[slices.Index(s.columns, key)].Name }
	shown := func(key *rel.Column) string { return shownKey(s, columns, key) }
	stored := s.rows()
	stored.Where = append([]string{"(mqtd_weight < 0 OR mqtd_paired)"}, sameHash(s.keys, qualify("mqtd_stored", s.keys), rel.Each(s.keys, own))...)
	stored.Tail = "OFFSET 0"
	if len(from.keys) > 0 {
		stored.Where = append(stored.Where, sameValues(from.keys, rel.Each(from.keys, shown), qualify("mqtd_change", from.keys)))
	}

	b.step(Step{About: findingRows, When: from.changes.guard().String(), Into: s.changes.Name, SQL: sqltext.Fill(`
		SELECT unnest(CASE
		  WHEN mqtd_stays IS NULL THEN CASE WHEN mqtd_old.mqtd_tid IS NOT NULL THEN
		    ARRAY[ROW(-1, mqtd_old.mqtd_tid, false, {old_values})::{type}] END
		  WHEN mqtd_old.mqtd_tid IS NOT NULL AND record_image_eq(
		    ROW(0, NULL, false, {old_values})::{type},
		    ROW(0, NULL, false, {new_values})::{type}
		  ) THEN NULL
		  WHEN mqtd_old.mqtd_tid IS NULL OR {updatable} THEN
		    ARRAY[ROW(1, mqtd_old.mqtd_tid, mqtd_old.mqtd_tid IS NOT NULL, {new_values})::{type}]
		  ELSE ARRAY[
		    ROW(-1, mqtd_old.mqtd_tid, false, {old_values})::{type},
		    ROW(1, NULL, false, {new_values})::{type}]
		END)
		FROM {changes}
		LEFT JOIN LATERAL {new} AS mqtd_new ON true
		LEFT JOIN LATERAL {old} AS mqtd_old ON true
		WHERE mqtd_weight > 0 OR NOT mqtd_paired`, sqltext.Holes{
		"type": s.changes.Type, "updatable": cmp.Or(s.updatable, "false"), "changes": from.changes.as("mqtd_change").From, "new": parens(fresh), "old": parens(stored),
		"old_values": sqltext.List(qualify("mqtd_old", s.columns)), "new_values": sqltext.List(qualify("mqtd_new", s.columns)),
	})})
}

// shownKey reads a key of the query from the row mqtd_stored of the table, with the type that the query gives it.
func shownKey(s *store, columns []*rel.Column, key *rel.Column) string {
	i := slices.Index(columns, key)
	if s.columns[i].Type != key.Type || s.domains[i] != "" {
		return key.Type.Cast("mqtd_stored." + s.columns[i].Name)
	}
	return "mqtd_stored." + s.columns[i].Name
}
