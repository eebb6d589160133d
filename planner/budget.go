package planner

import (
	"cmp"

	"github.com/mqtd/mqtd/internal/sqltext"
)

// OverBudget is the SQLSTATE that a merge raises when it outruns its Budget. The message names the step and the limit.
const OverBudget = "54M01"

// Budget limits a merge. Its fields are SQL expressions, which may be evaluated once for each row.
// One that is empty or gives NULL sets no limit.
type Budget struct {
	// Rows is a bigint: the most rows that any one step may collect.
	Rows string
	// Bytes is a bigint: the most that all arrays may hold together, the input included. A value that
	// is stored out of line counts at its full size. While it builds an array and plans the steps
	// that read it, the server needs several times as much.
	Bytes string
	// Deadline is a timestamptz, compared with clock_timestamp() as rows are collected or summed.
	// A scan that finds no row is not interrupted.
	Deadline string
}

// DefaultBudget keeps a merge within about 300 MB.
func DefaultBudget() Budget { return Budget{Rows: "1000000", Bytes: "32000000"} }

func (b Budget) arguments() string {
	return cmp.Or(b.Rows, "NULL") + ", " + cmp.Or(b.Bytes, "NULL") + ", " + cmp.Or(b.Deadline, "NULL")
}

// budgetParameters follow the input in Plan.Changes.
const budgetParameters = "mqtd_max_rows bigint DEFAULT NULL, mqtd_max_bytes bigint DEFAULT NULL, mqtd_deadline timestamptz DEFAULT NULL"

// collect gathers the one column of a query in an array. It counts each row before keeping it, and
// calls the function outran on the first that does not fit. The OFFSET has a row built only once.
func (b Budget) collect(query, step, outran string) string {
	if b == (Budget{}) {
		return "ARRAY" + sqltext.Parens(query)
	}
	var tests []string
	for _, limit := range []struct{ used, allowed, unit string }{
		{"row_number() OVER so_far", b.Rows, "rows"},
		{"sum(pg_column_size(mqtd_item)) OVER so_far", b.Bytes, "bytes"},
		{"clock_timestamp()", b.Deadline, "time"},
	} {
		if limit.allowed != "" {
			tests = append(tests, sqltext.Fill(`WHEN {used} > {allowed} THEN {outran}({step}, '{unit}', mqtd_item)`, sqltext.Holes{
				"used": limit.used, "allowed": limit.allowed, "outran": outran, "step": sqltext.Literal(step), "unit": limit.unit,
			}))
		}
	}
	return sqltext.Fill(`
		ARRAY(
		  SELECT CASE
		    {tests}
		    ELSE mqtd_item
		  END
		  FROM {query} AS mqtd_step (mqtd_item)
		  WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
		)`, sqltext.Holes{"tests": lines(tests), "query": sqltext.Parens(query + "\nOFFSET 0")})
}

// defineOutran creates the function that raises OverBudget. Its last argument only gives it a type.
// Were it not VOLATILE, the server might call it while planning.
func (b *builder) defineOutran() {
	b.plan.Program.Outran = b.object("outran")
	b.addCode(sqltext.Fill(`
		CREATE FUNCTION {name}(step text, unit text, anyelement) RETURNS anyelement
		LANGUAGE plpgsql VOLATILE AS {body}`, sqltext.Holes{"name": b.plan.Program.Outran, "body": sqltext.Dollar(sqltext.Fill(`
			BEGIN
			  RAISE SQLSTATE '{code}' USING MESSAGE = pg_catalog.format('the step "%s" outran the merge''s budget of %s', step, unit);
			END`, sqltext.Holes{"code": OverBudget}))}))
}
