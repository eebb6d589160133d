package planner

import (
	"slices"
	"strconv"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// difference gives the changes that turn some stored rows into fresh ones.
//
// It sorts both by key, once. That brings together the identical rows, which cancel, and then the two halves
// of each UPDATE, and has the writes go through the index in order.
func (s *store) difference(p *rel.Printer, stored, fresh rel.Select) rel.Select {
	marked := func(rows rel.Select, weight, tid string) rel.Select {
		rows = weighted(p, rows, weight, s.columns)
		rows.Items = slices.Insert(rows.Items, 1, rel.Item{Name: Tid, SQL: tid})
		return rows
	}
	all, keyHash := s.inKeyOrder(p.UnionAll([]rel.Select{marked(stored, "-1", Tid), marked(fresh, "1", "NULL::tid")}), Weight, Tid)

	netted := p.Open(all)
	netted.Items = slices.Concat([]rel.Item{
		{Name: Weight, SQL: "sum(mqtd_weight)"},
		{Name: Tid, SQL: sqltext.Fill(`
			unnest(CASE
			  WHEN sum(mqtd_weight) > 0 THEN array_fill(NULL::tid, ARRAY[sum(mqtd_weight)::integer])
			  ELSE (array_agg(mqtd_tid) FILTER (WHERE mqtd_weight < 0))[1:-sum(mqtd_weight)]
			END)`, nil)},
	}, fromImage(s.columns), rel.Pass(keyHash...))
	netted.Tail = rel.GroupBy(all.Names()[2:]) + "\nHAVING sum(mqtd_weight) <> 0"
	return s.paired(p, netted, keyHash)
}

// inKeyOrder selects some columns of open rows, and then the terms to group identical rows by, sorted as the
// store's index is. It also names those terms that are the hash of the keys.
func (s *store) inKeyOrder(rows rel.Select, first ...string) (sorted rel.Select, keyHash []string) {
	hash := hashItems(s.keys)
	keyHash = rel.Select{Items: hash}.Names()
	if len(hash) == 0 {
		hash = hashItems(s.columns) // It only speeds up the sort.
	}
	rows.Items = slices.Concat(rel.Pass(first...), hash, image(rel.Merge(s.keys, s.columns)))
	if terms := rows.Names()[len(first):]; len(terms) > 0 && !slices.ContainsFunc(s.columns, func(c *rel.Column) bool { return !c.Type.Sortable && !goesByText(c) }) {
		rows.Tail = "ORDER BY " + sqltext.List(terms)
	}
	return rows, keyHash
}

// located gives the changes that apply a delta. It finds the stored row for each copy that goes. One that is
// not there means that the table and its sources are out of step, and raises an error.
//
// Like difference, it sorts only once.
func (s *store) located(p *rel.Printer, delta rel.Select) rel.Select {
	all, keyHash := s.inKeyOrder(p.Open(delta), Weight)
	netted := p.Open(all)
	netted.Items = slices.Concat([]rel.Item{item(Weight, "sum(mqtd_weight)::integer")}, fromImage(s.columns), rel.Pass(keyHash...))
	netted.Tail = rel.GroupBy(all.Names()[1:]) + "\nHAVING sum(mqtd_weight) <> 0"

	stored := s.rows().Only(Tid)
	stored.Where = append([]string{"mqtd_weight < 0"}, s.holding("mqtd_change", s.columns)...)
	stored.Tail = "LIMIT abs(mqtd_weight)"
	copies := p.Nest(sqltext.Fill(`
		SELECT mqtd_change.*, ARRAY{stored} AS mqtd_tids
		FROM {netted} AS mqtd_change
		OFFSET 0`, sqltext.Holes{"stored": parens(stored), "netted": parens(netted)}), append(netted.Names(), "mqtd_tids")...)
	copies = p.Extend(copies, item("mqtd_copy", "generate_series(1, abs(mqtd_weight))"))
	copies = p.Extend(copies, item(Tid, "CASE WHEN mqtd_weight < 0 THEN coalesce(mqtd_tids[mqtd_copy], mqtd_internal.missing_row()) END"))
	return s.paired(p, copies.Only(slices.Concat([]string{Weight, Tid}, rel.NamesOf(s.columns), keyHash)...), keyHash)
}

// hashItems selects the hash of some columns.
func hashItems(columns []*rel.Column) []rel.Item {
	var items []rel.Item
	for i, term := range hashOf(columns, rel.NamesOf(columns)) {
		items = append(items, rel.Item{Name: "mqtd_hash_" + strconv.Itoa(i+1), SQL: term})
	}
	return items
}

// paired cuts each row's weight down to its sign, and pairs the rows that make an UPDATE.
// The hash is much the quicker to sort by, and the keys then only tell its collisions apart.
func (s *store) paired(p *rel.Printer, rows rel.Select, hash []string) rel.Select {
	const sign = "CASE WHEN mqtd_weight > 0 THEN 1 WHEN mqtd_weight < 0 THEN -1 ELSE 0 END"
	rows = weighted(p, rows, sign, s.columns)
	if s.updatable == "" {
		rows.Items = slices.Insert(rows.Items, 1, rel.Item{Name: Tid}, rel.Item{Name: pairedColumn.Name, SQL: "false"})
		return rows
	}
	paired := "count(*) OVER same_key = 2 AND count(mqtd_tid) OVER same_key = 1"
	if s.updatable != always {
		paired += " AND " + s.updatable
	}
	rows.Items = slices.Insert(rows.Items, 1,
		rel.Item{Name: Tid, SQL: "coalesce(mqtd_tid, max(mqtd_tid) OVER same_key)"}, rel.Item{Name: pairedColumn.Name, SQL: paired})
	terms := hash
	if sortable(s.keys) {
		terms = slices.Concat(hash, rel.NamesOf(s.keys))
	}
	rows.Tail = "WINDOW same_key AS ()"
	if len(terms) > 0 {
		rows.Tail = "WINDOW same_key AS (PARTITION BY " + sqltext.List(terms) + ")"
	}
	return rows
}
