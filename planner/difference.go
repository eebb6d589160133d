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
	namesOf := func(items []rel.Item) []string { return rel.Select{Items: items}.Names() }
	hash := hashItems(s.keys)
	keyHash := namesOf(hash)
	if len(hash) == 0 {
		hash = hashItems(s.columns) // It only speeds up the sort.
	}
	terms := slices.Concat(hash, image(rel.Merge(s.keys, s.columns)))
	all := s.goingAndComing(p, stored, fresh)
	all.Items = slices.Concat(rel.Pass(Weight, Tid), terms)
	if len(terms) > 0 && !slices.ContainsFunc(s.columns, func(c *rel.Column) bool { return !c.Type.Sortable && !goesByText(c) }) {
		all.Tail = "ORDER BY " + sqltext.List(namesOf(terms))
	}

	netted := p.Open(all)
	netted.Items = slices.Concat([]rel.Item{
		{Name: Weight, SQL: "sum(mqtd_weight)"},
		{Name: Tid, SQL: sqltext.Fill(`
			unnest(CASE
			  WHEN sum(mqtd_weight) > 0 THEN array_fill(NULL::tid, ARRAY[sum(mqtd_weight)::integer])
			  ELSE (array_agg(mqtd_tid) FILTER (WHERE mqtd_weight < 0))[1:-sum(mqtd_weight)]
			END)`, nil)},
	}, fromImage(s.columns), rel.Pass(keyHash...))
	netted.Tail = rel.GroupBy(namesOf(terms)) + "\nHAVING sum(mqtd_weight) <> 0"
	return s.paired(p, netted, keyHash)
}

// exchange is difference for rows that seldom stay as they are, so that it does not pay to look for those that do.
func (s *store) exchange(p *rel.Printer, stored, fresh rel.Select) rel.Select {
	return s.paired(p, s.goingAndComing(p, stored, fresh), hashOf(s.keys, rel.NamesOf(s.keys)))
}

func (s *store) goingAndComing(p *rel.Printer, stored, fresh rel.Select) rel.Select {
	marked := func(rows rel.Select, weight, tid string) rel.Select {
		rows = weighted(p, rows, weight, s.columns)
		rows.Items = slices.Insert(rows.Items, 1, rel.Item{Name: Tid, SQL: tid})
		return rows
	}
	return p.UnionAll([]rel.Select{marked(stored, "-1", Tid), marked(fresh, "1", "NULL::tid")})
}

// hashItems selects the hash of some columns.
func hashItems(columns []*rel.Column) []rel.Item {
	var items []rel.Item
	for i, term := range hashOf(columns, rel.NamesOf(columns)) {
		items = append(items, rel.Item{Name: "mqtd_hash_" + strconv.Itoa(i+1), SQL: term})
	}
	return items
}

// copies turns rows that stand for one copy each into changes.
func (s *store) copies(p *rel.Printer, rows rel.Select, tid string) rel.Select {
	rows = weighted(p, rows, Weight, s.columns)
	rows.Items = slices.Insert(rows.Items, 1, rel.Item{Name: Tid, SQL: "CASE WHEN mqtd_weight < 0 THEN " + tid + " END"})
	return s.paired(p, rows, hashOf(s.keys, rel.NamesOf(s.keys)))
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
