package planner

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// OverBudget is the SQLSTATE that a merge raises when it outruns its Budget. The message names the step and the limit.
const OverBudget = "54M01"

// Budget limits a merge: Rows and Bytes what it holds, Reads and Deadline what it does. Its fields are SQL
// expressions, which may be evaluated once for each row. One that is empty or gives NULL sets no limit.
//
// Rows are counted as they flow, so a step stops at the first row too many, before it sorts, sums up or
// compares them. A merge that raises OverBudget has written nothing, and its caller can recompute instead.
//
// The budget ends where Plan.Apply begins. That writes at most Rows rows to each table.
type Budget struct {
	// Rows is a bigint: the most rows that any one step may collect.
	Rows string
	// Bytes is a bigint: the most that all arrays may hold together, the input included, but not rows that
	// a step picks out of another's. A value that is stored out of line counts at its full size.
	// To build arrays and plan the steps that read them, the server needs up to about ten times as much.
	Bytes string
	// Reads is a bigint: the most rows that any one step may go through without collecting them. These are
	// a source's changes before Source.Net nets them, the joined rows that stream into an aggregate, the rows
	// of touched keys, the matches of an outer join's changes, and the results of subqueries. A few
	// stored rows for each change do not count. Unlike a Deadline, it gives the same verdict under any load.
	Reads string
	// Deadline is a timestamptz. It is compared with clock_timestamp() after each step that counts, and for each row that
	// counts against Rows or Reads. So it can be overrun by one sort, or by one scan that finds no row.
	Deadline string
}

// DefaultBudget keeps a merge within 300 MB, if the statement that calls it has no more work_mem than WorkMemory.
func DefaultBudget() Budget { return Budget{Rows: "1000000", Bytes: "24000000"} }

// WorkMemory is the work_mem under which steps run. One step may have a dozen sorts, hashes and scans of
// arrays, each of which takes that much before it spills.
const WorkMemory = "16MB"

func (b Budget) arguments() string {
	return strings.Join(rel.Each([]string{b.Rows, b.Bytes, b.Deadline, b.Reads}, func(limit string) string { return cmp.Or(limit, "NULL") }), ", ")
}

// budgetParameters follow the input in Plan.Changes.
const budgetParameters = "mqtd_max_rows bigint DEFAULT NULL, mqtd_max_bytes bigint DEFAULT NULL,\n" +
	"  mqtd_deadline timestamptz DEFAULT NULL, mqtd_max_reads bigint DEFAULT NULL"

// remainingBudget is for one step.
var remainingBudget = Budget{Rows: "mqtd_max_rows", Bytes: "mqtd_bytes_left", Reads: "mqtd_max_reads", Deadline: "mqtd_deadline"}

// budgetVariables are all that a step may name of its budget.
var budgetVariables = []Variable{
	{remainingBudget.Rows, "bigint"}, {"mqtd_max_bytes", "bigint"}, {remainingBudget.Bytes, "bigint"},
	{remainingBudget.Reads, "bigint"}, {remainingBudget.Deadline, "timestamptz"},
}

// limit is a Budget's field, and an expression for how much of it is used.
type limit struct{ used, allowed, unit string }

func (b Budget) timeLimit() limit { return limit{"clock_timestamp()", b.Deadline, "time"} }

// unlessOutrun is an expression that gives a value, or calls the function outran once a limit is passed.
// At least one limit must be set. The value must never be NULL, as that too would spare the call.
func unlessOutrun(value, outran, step string, limits ...limit) string {
	limits, _ = rel.Split(limits, func(l limit) bool { return l.allowed != "" })
	return sqltext.Fill(`
		coalesce({outran}({step}, CASE
		  {tests}
		END, {value}), {value})`, sqltext.Holes{
		"outran": outran, "step": sqltext.Literal(step), "value": value,
		"tests": lines(rel.Each(limits, func(l limit) string { return "WHEN " + l.used + " > " + l.allowed + " THEN '" + l.unit + "'" })),
	})
}

// inTime checks the deadline on each row. It keeps their order known to the server, which metered may not.
func (b *builder) inTime(rows rel.Select, step string) rel.Select {
	return b.printer.Where(rows, unlessOutrun("true", b.plan.Program.Outran, step, remainingBudget.timeLimit()))
}

// metered counts rows that are summed up or sorted before any is collected. Conditions and joins
// above it do not reach the scans beneath.
func (b *builder) metered(rows rel.Select, step string) rel.Select {
	return remainingBudget.meter(b.printer, rows, step, b.plan.Program.Outran)
}

// meteredFor is metered for a step that fills a variable, and gives up early if that is tentative.
func (b *builder) meteredFor(v *variable, rows rel.Select, step string) rel.Select {
	if v.tentative {
		return tentativeBudget.meter(b.printer, rows, step, b.plan.Program.Outran)
	}
	return b.metered(rows, step)
}

// meter holds rows to the budget's Reads and Deadline, and calls the function outran on the first past either.
func (b Budget) meter(p *rel.Printer, rows rel.Select, step, outran string) rel.Select {
	if b.Reads == "" && b.Deadline == "" {
		return rows
	}
	numbered := p.Extend(rows, rel.Item{Name: "mqtd_metered", SQL: "row_number() OVER (ROWS UNBOUNDED PRECEDING)"})
	return p.Where(numbered, unlessOutrun("true", outran, step, limit{"mqtd_metered", b.Reads, "rows read"}, b.timeLimit())).Only(rows.Names()...)
}

// arrayMention finds a function and the array that it takes in a step's SQL. It also matches quoted text,
// with neither, so as not to look inside.
var arrayMention = regexp.MustCompile(`'[^']*'|"[^"]*"|\b(unnest|cardinality)\((mqtd_[\w.]+)\)`)

// admit stops a step before it is planned, when the plan would outgrow the budget.
// The server copies an array into the plan for each place that names it.
func (p Program) admit(s Step) string {
	// Bytes allows for a step that names each array this often.
	const copies = 2
	if strings.Count(s.SQL, "unnest(mqtd_")+strings.Count(s.SQL, "cardinality(mqtd_") <= copies {
		return "" // Searching is slow.
	}
	mentions, most := map[string]int{}, 0
	for _, match := range arrayMention.FindAllStringSubmatch(s.SQL, -1) {
		mentions[match[2]]++
	}
	var sizes []string
	for _, v := range slices.Concat(p.Parameters, p.Variables) {
		if n := mentions[v.Name]; n > 0 {
			sizes, most = append(sizes, fmt.Sprintf("%d * coalesce(pg_column_size(%s), 0)::bigint", n, v.Name)), max(most, n)
		}
	}
	if most <= copies {
		return ""
	}
	return sqltext.Fill(`
		IF ({sizes}) / {copies} > mqtd_max_bytes THEN
		  PERFORM {outran}({about}, 'bytes', true);
		END IF;`, sqltext.Holes{"sizes": strings.Join(sizes, "\n  + "), "copies": strconv.Itoa(copies), "outran": p.Outran, "about": sqltext.Literal(s.About)})
}

// collect gathers the one column of a query in an array. It counts each row before keeping it, and
// calls the function outran on the first that does not fit. The OFFSET has a row built only once.
// If no row can be longer than fixedBytes, which may be 0, their sizes need not be added up.
func (b Budget) collect(query, step, outran string, fixedBytes int) string {
	if b.Rows == "" && b.Bytes == "" && b.Deadline == "" {
		return "ARRAY" + sqltext.Parens(query)
	}
	rows, bytes := "row_number() OVER so_far", "sum(pg_column_size(mqtd_item)) OVER so_far"
	if fixedBytes > 0 {
		bytes = strconv.Itoa(fixedBytes) + " * " + rows
	}
	return sqltext.Fill(`
		ARRAY(
		  SELECT {item}
		  FROM {query} AS mqtd_step (mqtd_item)
		  WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
		)`, sqltext.Holes{
		"item":  unlessOutrun("mqtd_item", outran, step, limit{rows, b.Rows, "rows"}, limit{bytes, b.Bytes, "bytes"}, b.timeLimit()),
		"query": sqltext.Parens(query + "\nOFFSET 0"),
	})
}

// defineOutran creates the function that raises OverBudget. Its last argument only gives it a type. It is STRICT,
// so a NULL for the unit spares the call. Were it not VOLATILE, the server might call it while planning.
func (b *builder) defineOutran() {
	b.plan.Program.Outran = b.object("outran")
	b.addCode(sqltext.Fill(`
		CREATE FUNCTION {name}(step text, unit text, anyelement) RETURNS anyelement
		LANGUAGE plpgsql VOLATILE STRICT AS {body}`, sqltext.Holes{"name": b.plan.Program.Outran, "body": sqltext.Dollar(sqltext.Fill(`
			BEGIN
			  RAISE SQLSTATE '{code}' USING MESSAGE = pg_catalog.format('the step "%s" outran the merge''s budget of %s', step, unit);
			END`, sqltext.Holes{"code": OverBudget}))}))
}
