package report

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/schema"
)

const samples = 5

// Verdict is how an MQT compares with its query.
type Verdict struct {
	Name  string `json:"name"`
	Equal bool   `json:"equal"`
	// Missing counts the query's rows that the table lacks, and Extra the reverse.
	Missing     int64    `json:"missing"`
	Extra       int64    `json:"extra"`
	MissingRows []string `json:"missing_rows"`
	ExtraRows   []string `json:"extra_rows"`
	// Note qualifies the verdict.
	Note string `json:"note,omitempty"`
}

// Verify compares an MQT, with its pending changes, to its query under one snapshot. Where SQL
// leaves a choice, any right answer passes.
func Verify(ctx context.Context, db *pg.DB, m *catalog.MQT) (verdict Verdict, err error) {
	if m.Broken {
		return verdict, fmt.Errorf("%s is broken: something that its query reads was dropped", m.Name)
	}
	if m.Method == config.MethodAppend || m.InsertsOnly {
		return Verdict{Name: m.Name, Equal: true, Note: "not compared: it holds history that its query no longer gives"}, nil
	}
	db.Step("verifying " + m.Name)
	err = db.Do(ctx, pg.Transaction{Isolation: pgx.RepeatableRead, LockTimeout: pg.Patiently, Rollback: true, Concerns: m.ID}, func(tx pgx.Tx) error {
		if err := SeePending(ctx, db, tx, m); err != nil {
			return err
		}
		verdict, err = verify(ctx, tx, m)
		return err
	})
	verdict.Name = m.Name
	return verdict, err
}

func verify(ctx context.Context, tx pgx.Tx, m *catalog.MQT) (Verdict, error) {
	plan, err := catalog.Describe(ctx, tx, m.ID)
	if err != nil {
		return Verdict{}, err
	}
	request, err := catalog.NewReader(tx, m.ID).Request(ctx, m.ID.Object("query"))
	if err != nil {
		return Verdict{}, err
	}
	if _, err := tx.Exec(ctx, m.Settings.Statements()); err != nil {
		return Verdict{}, err
	}
	c := comparison{columns: request.Columns, held: "SELECT " + sqltext.List(plan.Columns) + " FROM " + m.ID.Object("table")}
	if m.FullRefreshReason == "" && (m.Filled || m.Realtime) {
		c.held = deferred.Merged(m.ID, plan, !m.Realtime)
	}
	verdict, err := c.run(ctx, tx, "TABLE "+m.ID.Object("query"))
	switch {
	case err != nil || verdict.Equal:
		return verdict, err
	case !m.Filled && !m.Realtime:
		verdict.Note = "it has not been refreshed yet"
		return verdict, nil
	case m.FullRefreshReason != "":
		verdict.Note = "its changes are not captured, so it differs whenever its sources have changed since its last refresh"
		return verdict, nil
	case m.NeedsReplan != "" || !plan.Ties && !plan.Unordered:
		return verdict, nil
	}

	// The query may have broken a tie the other way, or collected values in another order.
	other := "TABLE " + m.ID.Object("query")
	if c.unordered = plan.Unordered; plan.Ties {
		other = plan.Canonical
	}
	second, err := c.run(ctx, tx, other)
	if plan.Arbitrary && verdict.Missing == verdict.Extra {
		second = Verdict{Equal: true}
	}
	if err != nil || !second.Equal {
		return verdict, err
	}
	second.Note = "the query leaves ties or an order open, and the table holds one of its right answers"
	return second, nil
}

// comparison compares held rows with a query's, as bags.
type comparison struct {
	columns []schema.Column
	held    string
	// unordered ignores the order of what aggregates may have collected into a value.
	unordered bool
}

// run pairs rows off. Those that are equal but for their floats are paired in the floats' order,
// and may then differ in their last digits.
func (c comparison) run(ctx context.Context, tx pgx.Tx, query string) (verdict Verdict, err error) {
	var names, exact, floats []string
	differs := []string{"count(*) = 1"}
	for i, column := range c.columns {
		name := "c" + strconv.Itoa(i+1)
		names = append(names, name)
		switch tolerance := map[string]string{"float4": "1e-4", "float8": "1e-9"}[column.Type.Base]; {
		case tolerance != "":
			floats = append(floats, name)
			differs = append(differs, sqltext.Fill(
				`count({x}) = 1 OR max({x}) <> min({x}) AND NOT (max({x})::numeric - min({x})::numeric < {tolerance} * least(greatest(max(abs({x})), 1e-3), 1e308)::numeric)`,
				sqltext.Holes{"x": name, "tolerance": tolerance}))
		case c.unordered && !column.Type.Short:
			exact = append(exact, `ARRAY(SELECT unnest(string_to_array(`+name+`::text COLLATE "C", NULL)) ORDER BY 1)`)
		case column.Type.Sortable:
			exact = append(exact, name)
		default:
			exact = append(exact, name+"::text")
		}
	}
	var keys, keyed []string
	for i, value := range append(exact, "true") {
		keys = append(keys, "k"+strconv.Itoa(i+1))
		keyed = append(keyed, value+" AS "+keys[i])
	}
	err = tx.QueryRow(ctx, sqltext.Fill(`
		WITH both_sides AS (
		  SELECT *, {keyed}, ROW({names})::text AS shown
		  FROM (SELECT true, * FROM ({held}) AS held UNION ALL SELECT false, * FROM ({query}) AS fresh) AS _ (held, {names})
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
		"keyed": strings.Join(keyed, ", "), "names": strings.Join(names, ", "), "keys": strings.Join(keys, ", "), "held": c.held, "query": query,
		"floats": strings.Join(append(floats, "held"), ", "), "differs": strings.Join(differs, " OR "), "samples": strconv.Itoa(samples),
	})).Scan(&verdict.Missing, &verdict.Extra, &verdict.MissingRows, &verdict.ExtraRows)
	verdict.Equal = verdict.Missing+verdict.Extra == 0
	return verdict, err
}
