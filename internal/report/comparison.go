package report

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/planner/schema"
)

const samples = 5

// tolerances bound the relative error of a sum of floats, by the type that it is shown in.
var tolerances = map[string]string{"float4": "1e-4", "float8": "1e-9", "numeric": "1e-9"}

// comparison compares held rows with a query's, as bags.
type comparison struct {
	columns []schema.Column
	leeways []leeway
	held    string
	// passed is the condition that a row is frozen or has expired, and so is left out.
	passed string
	// ignores, if set, tells which columns to leave out.
	ignores func(leeway) bool
}

// run pairs rows off. Those that are equal but for their sums of floats are paired in the order of those,
// which may then differ in their last digits.
func (c comparison) run(ctx context.Context, tx pgx.Tx, query string) (verdict Verdict, err error) {
	var names, floats []string
	// Those that are compared by their text share one key, as a query can have only so many.
	texts, keys, differs := []string{"''"}, []string{}, []string{"count(*) = 1"}
	for i, column := range c.columns {
		name := planner.ColumnAlias(i)
		names = append(names, name)
		switch l, tolerance := c.leeways[i], tolerances[column.Type.Base]; {
		case c.ignores != nil && c.ignores(l):
		case l.rounding && tolerance != "":
			floats = append(floats, name)
			differs = append(differs, sqltext.Fill(
				`count({x}) = 1 OR max({x}) <> min({x}) AND NOT (max({x})::numeric - min({x})::numeric < {tolerance} * least(greatest(max(abs({x})), 1e-3), 1e308)::numeric)`,
				sqltext.Holes{"x": name, "tolerance": tolerance}))
		case l.order != nil:
			keys = append(keys, l.order.sorted("to_jsonb("+name+")", 1))
		case l.spelling && column.Type.Sortable && !column.Type.EqualMeansIdentical:
			keys = append(keys, name)
		default:
			texts = append(texts, name)
		}
	}
	var keyNames, keyed []string
	for i, value := range append(keys, "ROW("+strings.Join(texts, ", ")+`)::text COLLATE "C"`) {
		keyNames = append(keyNames, "k"+strconv.Itoa(i+1))
		keyed = append(keyed, value+" AS "+keyNames[i])
	}
	err = tx.QueryRow(ctx, sqltext.Fill(`
		WITH both_sides AS (
		  SELECT {floats}, {keyed}, ROW({names})::text AS shown
		  FROM (SELECT true, * FROM ({held}) AS held UNION ALL SELECT false, * FROM ({query}) AS fresh) AS _ (held, {names})
		  WHERE {passed} IS NOT TRUE
		), unmatched AS MATERIALIZED (
		  SELECT max(shown COLLATE "C") FILTER (WHERE NOT held) AS missing, max(shown COLLATE "C") FILTER (WHERE held) AS extra
		  FROM (SELECT *, row_number() OVER (PARTITION BY held, {keys} ORDER BY {floats}) AS copy FROM both_sides) AS numbered
		  GROUP BY {keys}, copy
		  HAVING {differs}
		)
		SELECT count(missing), count(extra),
		       ARRAY(SELECT left(missing, 200) FROM unmatched WHERE missing IS NOT NULL LIMIT {samples}),
		       ARRAY(SELECT left(extra, 200) FROM unmatched WHERE extra IS NOT NULL LIMIT {samples})
		FROM unmatched`, sqltext.Holes{
		"keyed": strings.Join(keyed, ", "), "names": strings.Join(names, ", "), "keys": strings.Join(keyNames, ", "), "held": c.held, "query": query, "passed": c.passed,
		"floats": strings.Join(append(floats, "held"), ", "), "differs": strings.Join(differs, " OR "), "samples": strconv.Itoa(samples),
	})).Scan(&verdict.Missing, &verdict.Extra, &verdict.MissingRows, &verdict.ExtraRows)
	verdict.Equal = verdict.Missing+verdict.Extra == 0
	return verdict, err
}

// sorted puts the elements of a jsonb value in one order, wherever theirs is open.
func (o *openOrder) sorted(value string, depth int) string {
	if o == nil {
		return value
	}
	holes := sqltext.Holes{"value": value, "item": "item" + strconv.Itoa(depth)}
	switch {
	case o.separator != "":
		holes["separator"] = sqltext.Literal(o.separator)
		return sqltext.Fill(`
			CASE WHEN jsonb_typeof({value}) = 'string' THEN to_jsonb(ARRAY(
			  SELECT {item} FROM unnest(string_to_array(({value} ->> 0) COLLATE "C", {separator})) AS {item} ORDER BY 1))
			ELSE {value} END`, holes)
	case o.shuffled || o.elements != nil:
		holes["element"], holes["order"] = o.elements.sorted(holes["item"]+".value", depth+1), holes["item"]+".ordinality"
		if o.shuffled {
			holes["order"] = "1"
		}
		return sqltext.Fill(`
			CASE WHEN jsonb_typeof({value}) = 'array' THEN to_jsonb(ARRAY(
			  SELECT {element} FROM jsonb_array_elements({value}) WITH ORDINALITY AS {item} ORDER BY {order}))
			ELSE {value} END`, holes)
	}
	holes["replaced"] = value
	for _, name := range slices.Sorted(maps.Keys(o.fields)) {
		key := sqltext.Literal(name)
		holes["replaced"] = "jsonb_set_lax(" + holes["replaced"] + ", ARRAY[" + key + "], " + o.fields[name].sorted("("+value+" -> "+key+")", depth) + ", false)"
	}
	return sqltext.Fill(`CASE WHEN jsonb_typeof({value}) = 'object' THEN {replaced} ELSE {value} END`, holes)
}
