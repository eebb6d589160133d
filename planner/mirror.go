package planner

import (
	"slices"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// mirrored finds the operator, if there is one, that stores one row for each of its keys and from
// whose rows the output's follow one by one, keys included. It also returns the operators between
// the two, from the bottom up.
func (b *builder) mirrored(query *parse.Query) (s *store, between []rel.Node) {
	for n := query.Root; ; n = *rel.Operands(n)[0] {
		switch n.(type) {
		case *rel.Map, *rel.Filter:
			between = slices.Insert(between, 0, n)
			continue
		}
		if s = b.stores[n]; s == nil || !s.onePerKey || !rel.Within(s.keys, query.Columns) || !sortable(s.keys) || !b.isFoundBy(query, s.keys) {
			return nil, nil
		}
		return s, between
	}
}

// isFoundBy tells whether the index of the table that stores the result is on no other columns than these.
func (b *builder) isFoundBy(query *parse.Query, keys []*rel.Column) bool {
	output := b.plan.Output.store
	return rel.Within(rel.Each(output.keys, func(key *rel.Column) *rel.Column { return query.Columns[slices.Index(output.columns, key)] }), keys)
}

// mirror carries a store's changes over to the output. Their keys find the table's rows, so
// nothing has to be netted or paired, or evaluated for the rows that go.
func (b *builder) mirror(query *parse.Query, from *store, between []rel.Node) {
	s := b.plan.Output.store
	fresh := rel.Select{Items: rel.Pass(rel.NamesOf(from.columns)...), Where: []string{"mqtd_weight > 0"}}
	for _, n := range between {
		fresh = b.printer.RowWise(n, fresh)
	}
	fresh = result(b.printer, fresh, query.Columns, s.columns)
	fresh.Items = append(fresh.Items, rel.Item{Name: "mqtd_stays", SQL: "true"}, rel.Item{Name: "mqtd_updatable", SQL: s.updatable})
	fresh.Tail = "OFFSET 0"

	own := func(key *rel.Column) string { return "mqtd_change." + query.Columns[slices.Index(s.columns, key)].Name }
	shown := func(key *rel.Column) string { return shownKey(s, query, key) }
	stored := s.rows()
	stored.Where = append([]string{"(mqtd_weight < 0 OR mqtd_paired)"}, sameHash(s.keys, qualify("mqtd_stored", s.keys), rel.Each(s.keys, own))...)
	stored.Tail = "OFFSET 0"
	if len(from.keys) > 0 {
		stored.Where = append(stored.Where, sameValues(from.keys, rel.Each(from.keys, shown), qualify("mqtd_change", from.keys)))
	}

	b.step(Step{About: "Find the rows of the table that change", When: from.changes.guard().String(), Into: s.changes.Name, SQL: sqltext.Fill(`
		SELECT unnest(CASE
		  WHEN mqtd_stays IS NULL THEN CASE WHEN mqtd_old.mqtd_tid IS NOT NULL THEN
		    ARRAY[ROW(-1, mqtd_old.mqtd_tid, false, {old_values})::{type}] END
		  WHEN mqtd_old.mqtd_tid IS NULL THEN ARRAY[ROW(1, NULL, false, {new_values})::{type}]
		  WHEN NOT record_image_eq(
		    ROW(0, NULL, false, {old_values})::{type},
		    ROW(0, NULL, false, {new_values})::{type}
		  ) THEN ARRAY[
		    ROW(-1, mqtd_old.mqtd_tid, mqtd_updatable, {old_values})::{type},
		    ROW(1, mqtd_old.mqtd_tid, mqtd_updatable, {new_values})::{type}]
		END)
		FROM {changes}
		LEFT JOIN LATERAL {new} AS mqtd_new ON true
		LEFT JOIN LATERAL {old} AS mqtd_old ON true
		WHERE mqtd_weight > 0 OR NOT mqtd_paired`, sqltext.Holes{
		"type": s.changes.Type, "changes": from.changes.as("mqtd_change").From, "new": parens(fresh), "old": parens(stored),
		"old_values": sqltext.List(qualify("mqtd_old", s.columns)), "new_values": sqltext.List(qualify("mqtd_new", s.columns)),
	})})
}

// shownKey reads a key of the query from the row mqtd_stored of the table, with the type that the query gives it.
func shownKey(s *store, query *parse.Query, key *rel.Column) string {
	i := slices.Index(query.Columns, key)
	if s.columns[i].Type != key.Type || s.domains[i] != "" {
		return key.Type.Cast("mqtd_stored." + s.columns[i].Name)
	}
	return "mqtd_stored." + s.columns[i].Name
}
