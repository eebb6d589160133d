package planner

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// Where the result seems to have a key, nearly all that happens to one is plain: a row comes, a row goes, or one takes
// another's place. That needs no netting, and one look at the table. The key is only likely, so anything else
// gives a change of weight 0, and then all rows are found again by all their columns.

// hasLikelyKey tells whether the output's changes can be found that way.
func (b *builder) hasLikelyKey() bool {
	s := b.plan.Output.store
	return s.updatable != "" && len(s.keys) > 0 && sortable(s.keys) && len(hashable(s.keys)) == len(s.keys)
}

// replacesByKey tells whether the table's key is enough to follow an operator's UPDATEs, which keep the steady columns.
// For that each of its rows must be in the table, and keep its key there.
func (b *builder) replacesByKey(n rel.Node, steady []*rel.Column) bool {
	return n == b.last.node && !b.last.isFiltered() && b.hasLikelyKey() && b.isFoundBy(steady)
}

// findByKey adds the step that does so for the query's delta. It returns when the rows must be found again.
func (b *builder) findByKey(d *delta) guard {
	p, s := b.printer, b.plan.Output.store
	shown := func(rows rel.Select) rel.Select { return result(p, rows, b.last.columns, s.columns, Weight) }
	step := Step{About: findingRows, When: d.when.String(), Into: s.changes.Name}
	if from := b.stores[b.last.node]; from != nil && from.omitsReplaced {
		changes := func(condition string) rel.Select {
			return shown(b.last.shown(p, p.Where(b.read(from.changes), condition)))
		}
		step.SQL = s.byKey(changes("NOT mqtd_paired")) + "\nUNION ALL\n" + s.replacing(changes("mqtd_paired"))
	} else {
		step.SQL = s.byKey(shown(d.rows))
	}
	b.step(step)
	unclear := b.declare("unclear", s.changes.Type, s.changes.fields...)
	b.pick(unclear, s.changes, s.changes.guard(), "Check that each key found one row", "mqtd_weight = 0")
	return unclear.guard()
}

// byKey selects at most one change for each key of a delta.
func (s *store) byKey(delta rel.Select) string {
	return sqltext.Fill(`
		SELECT ROW(
		  CASE WHEN (mqtd_is_single OR mqtd_is_pair) AND (NOT mqtd_one_goes OR mqtd_tid IS NOT NULL) AND (mqtd_is_single OR {updatable})
		    THEN mqtd_weight ELSE 0 END,
		  mqtd_tid, mqtd_is_pair, {columns})::{type}
		FROM (
		  SELECT *, CASE WHEN mqtd_one_goes THEN (
		    SELECT mqtd_tid FROM {table} AS mqtd_stored
		    WHERE {same_hash} AND record_image_eq({stored_image}, mqtd_first)
		    LIMIT 1
		  ) END AS mqtd_tid
		  FROM (
		    SELECT mqtd_weight, {columns},
		      first_value({image}) OVER same_key AS mqtd_first,
		      first_value(mqtd_weight) OVER same_key = -1 AS mqtd_one_goes,
		      row_number() OVER same_key = 1 AND abs(mqtd_weight) = 1 AS mqtd_is_single,
		      row_number() OVER same_key = 2 AND first_value(mqtd_weight) OVER same_key = -1 AND mqtd_weight = 1 AS mqtd_is_pair,
		      lead(mqtd_weight) OVER same_key IS NULL AS mqtd_is_last
		    FROM {delta} AS mqtd_delta
		    WINDOW same_key AS (PARTITION BY {key} ORDER BY mqtd_weight ROWS UNBOUNDED PRECEDING)
		  ) AS mqtd_change
		  WHERE mqtd_is_last AND NOT (mqtd_is_pair AND record_image_eq({image}, mqtd_first))
		  OFFSET 0
		) AS mqtd_change`, s.holesFor(delta))
}

// replacing selects the changes for rows that each replace one with the same key. That one is in the table for certain,
// so if only one row there has the key's hash, that is it.
func (s *store) replacing(delta rel.Select) string {
	return sqltext.Fill(`
		SELECT ROW((cardinality(mqtd_tids) = 1 AND {updatable})::integer, mqtd_tids[1], true, {columns})::{type}
		FROM (
		  SELECT *, ARRAY(
		    SELECT CASE WHEN NOT {is_same} THEN mqtd_tid END
		    FROM {table} AS mqtd_stored
		    WHERE {same_hash}
		    LIMIT 2
		  ) AS mqtd_tids
		  FROM {delta} AS mqtd_change
		  OFFSET 0
		) AS mqtd_change
		WHERE cardinality(mqtd_tids) <> 1 OR mqtd_tids[1] IS NOT NULL`, s.holesFor(delta))
}

func (s *store) holesFor(delta rel.Select) sqltext.Holes {
	image := func(alias string) string {
		return "ROW(0, NULL, false, " + sqltext.List(qualify(alias, s.columns)) + ")::" + s.changes.Type
	}
	isSame := "record_image_eq(" + image("mqtd_stored") + ", " + image("mqtd_change") + ")"
	if len(s.domains) == 0 && areSpelledOneWay(s.columns) {
		isSame = sameValues(s.columns, qualify("mqtd_stored", s.columns), qualify("mqtd_change", s.columns))
	}
	return sqltext.Holes{
		"delta": parens(delta), "type": s.changes.Type, "table": s.table, "updatable": s.updatable, "columns": sqltext.List(rel.NamesOf(s.columns)),
		"image": image(""), "stored_image": image("mqtd_stored"), "is_same": isSame,
		"key":       sqltext.List(slices.Concat(hashOf(s.keys, rel.NamesOf(s.keys)), rel.NamesOf(s.keys))),
		"same_hash": strings.Join(sameHash(s.keys, qualify("mqtd_stored", s.keys), qualify("mqtd_change", s.keys)), " AND "),
	}
}
