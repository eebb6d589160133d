package random

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"pgregory.net/rapid"
)

// generator draws SQL. Every table and every query has the columns a int, b int and c of a drawn
// type, so that any of them can stand wherever another can. Values come from tiny ranges, which
// makes for NULLs, duplicates and ties; but no query's result depends on how a tie is broken.
type generator struct {
	t *rapid.T
	// tables are what queries may read. The first three are written.
	tables []string
	values []string
	// holdsTimes is set when the type of c is a date or a time.
	holdsTimes bool
	aliases    int
	// scans counts the tables named in the query so far.
	scans int
	// With drawsKeys, a table may have a primary key. The statements of keyRemoval drop those before any change, as no plan may count on one.
	drawsKeys  bool
	keyRemoval string
}

// Joins multiply rows, so a query stops nesting after maxScans tables, and is drawn again if it
// gives more than maxRows. Changes may let it grow, up to maxGrownRows.
const (
	maxScans     = 6
	maxRows      = 200
	maxGrownRows = 5000
)

// subject draws what one check tries.
type subject interface {
	schema() string
	// smallQuery draws a query. The function number runs SQL.
	smallQuery(number func(sql string) int) string
	changes() []string
	// rounds is how many times the tables change.
	rounds() int
}

// subject is mostly tangled queries over tiny tables, and else sorted ones over longer tables.
func (g *generator) subject() subject {
	if g.upTo(2) == 2 {
		return newSorter(g)
	}
	return g
}

func (*generator) rounds() int { return 3 }

// countUpTo counts a query's rows, as far as is needed to tell that they are more than a limit.
func countUpTo(query string, limit int) string {
	return fmt.Sprintf("SELECT count(*) FROM (SELECT FROM (%s) AS query LIMIT %d) AS few", query, limit+1)
}

func (g *generator) smallQuery(number func(sql string) int) string {
	for {
		g.scans = 0
		query := g.query(1 + g.upTo(2))
		if g.holdsTimes && g.upTo(1) == 1 {
			// Deep in a query, a row that crosses a bound seldom shows in the result.
			query = g.expand(0, "x", "SELECT (<clock>)::int AS a, (<clock>)::int + 2 * (<clock>)::int AS b, o.c FROM t1 x",
				"SELECT o.* FROM t2 x WHERE <clock>")
		}
		if number(countUpTo(query, maxRows)) <= maxRows {
			return query
		}
	}
}

func (g *generator) pick(choices ...string) string {
	return rapid.SampledFrom(choices).Draw(g.t, "choice")
}

func (g *generator) upTo(most int) int { return rapid.IntRange(0, most).Draw(g.t, "number") }

var slot = regexp.MustCompile(`<[a-z]+>`)

// expand picks a pattern, and fills its slots. The aliases x, y and z become new ones, and o is the enclosing row.
func (g *generator) expand(depth int, outer string, patterns ...string) string {
	g.aliases++
	n := strconv.Itoa(g.aliases)
	pattern := strings.NewReplacer("x.", "x"+n+".", "y.", "y"+n+".", "z.", "z"+n+".", "o.", outer+".",
		"AS x", "AS x"+n, "AS y", "AS y"+n, "AS z", "AS z"+n).Replace(g.pick(patterns...))
	return slot.ReplaceAllStringFunc(pattern, func(name string) string {
		switch name {
		case "<from>":
			return g.from(depth - 1)
		case "<query>":
			return "(" + g.query(depth-1) + ")"
		case "<test>":
			return g.test(depth-1, "x"+n)
		case "<number>":
			return g.number(depth-1, "x"+n)
		case "<tie>":
			return strings.NewReplacer("x.", "x"+n+".", "o.", outer+".").Replace(g.pick(ties...))
		case "<on>":
			return strings.NewReplacer("x.", "y"+n+".", "o.", "x"+n+".").Replace(g.pick(ties...))
		case "<aggregate>":
			return "(" + strings.ReplaceAll(g.aggregate(), "x.", "x"+n+".") + ")::int"
		case "<window>":
			return "(" + strings.ReplaceAll(g.window(), "x.", "x"+n+".") + ")::int"
		case "<clock>":
			return strings.ReplaceAll(g.onTheClock(), "x.", outer+".")
		case "<join>":
			return g.pick("JOIN", "LEFT JOIN", "RIGHT JOIN")
		case "<op>":
			return g.pick("=", "<>", "<", ">=")
		}
		return strconv.Itoa(g.upTo(3))
	})
}

var ties = []string{
	"x.a = o.a", "x.a = o.b", "x.c = o.c", "x.a = o.a AND x.b = o.b", "x.a = o.a AND x.b < o.b", "x.b > o.a", "x.a + 1 = o.b AND x.b > 0",
	"x.a = o.a AND o.b > 1", "x.b IS NOT DISTINCT FROM o.b", "(x.a = o.a OR x.b = o.b)", "(x.a = o.a AND x.b > 1 OR x.a = o.a AND o.b > 1)",
}

var aggregates = []string{
	"count(*)", "count(x.c)", "sum(x.b)", "avg(x.b) * 100", "min(x.b)", "max(x.a) - min(x.b)", "count(DISTINCT x.b)", "count(DISTINCT x.c) + count(*)",
	"sum(DISTINCT x.a) + max(x.b)", "count(*) FILTER (WHERE x.b > 1)", "sum(x.a) FILTER (WHERE x.b IS NULL)", "bool_and(x.b > 0)", "bool_or(x.a = x.b)",
	"bit_or(x.b)", "bit_xor(x.b)", "bit_and(x.a)", "sum(x.b::float8)", "sum(x.b / 8.0) * 8", "hashtext(avg(x.b / 3.0 ^ abs(x.a % 3))::text) % 9",
	"hashtext(stddev(x.b)::text) % 9", "hashtext(var_pop(x.b * 1.5)::text) % 9", "hashtext(string_agg(x.b::text, ',' ORDER BY x.b)) % 9",
	"percentile_cont(0.25) WITHIN GROUP (ORDER BY x.a DESC) * 4", "mode() WITHIN GROUP (ORDER BY x.b)", "cardinality(array_agg(DISTINCT x.c))", "avg(x.a::float8) * 7",
	"percentile_disc(0.5) WITHIN GROUP (ORDER BY x.b)", "cardinality(array_agg(x.a))", "count(DISTINCT (x.a, x.b))",
}

var windows = []string{
	"rank() OVER (PARTITION BY x.a ORDER BY x.b)", "sum(x.b) OVER (PARTITION BY x.c)", "count(*) OVER (ORDER BY x.b DESC)",
	"row_number() OVER (PARTITION BY x.a, x.c ORDER BY x.b)", "lag(x.b) OVER (PARTITION BY x.c ORDER BY x.b, x.a)",
	"max(x.b) OVER (PARTITION BY x.a % 2) + dense_rank() OVER (PARTITION BY x.b ORDER BY x.c)", "sum(x.a) OVER ()",
}

func (g *generator) aggregate() string {
	if g.upTo(9) == 9 {
		return g.pick("count(*)", "max(x.b)", "count(DISTINCT x.a)") + " FILTER (WHERE " + g.onTheClock() + ")"
	}
	return g.pick(aggregates...)
}

// window is a call of a window function. Where peers matter, it orders by all the columns.
func (g *generator) window() string {
	if g.upTo(1) == 0 {
		return g.pick(windows...)
	}
	order, unit := "x.b"+g.pick("", " DESC", " NULLS FIRST"), g.pick("ROWS", "RANGE", "GROUPS")
	calls := []string{"sum(x.a)", "count(*)", "min(x.a)", "max(x.b)", "avg(x.a) FILTER (WHERE x.b > 0)"}
	if unit == "ROWS" {
		order, calls = order+", x.a, x.c", append(calls, "first_value(x.a)", "last_value(x.b)", "nth_value(x.a, 2)")
	}
	ends := []string{"UNBOUNDED PRECEDING", "2 PRECEDING", "1 PRECEDING", "CURRENT ROW", "1 FOLLOWING", "2 FOLLOWING", "UNBOUNDED FOLLOWING"}
	first := g.upTo(len(ends) - 2)
	last := max(first, 1) + g.upTo(len(ends)-1-max(first, 1))
	excludes := []string{"", "", "", " EXCLUDE CURRENT ROW", " EXCLUDE GROUP"}
	// PostgreSQL's first_value and its kin can fail under EXCLUDE TIES, or pick the current row, where the frame does not hold that row.
	call, current := g.pick(calls...), slices.Index(ends, "CURRENT ROW")
	if !strings.Contains(call, "_value(") || first <= current && current <= last {
		excludes = append(excludes, " EXCLUDE TIES")
	}
	return fmt.Sprintf("%s OVER (%sORDER BY %s %s BETWEEN %s AND %s%s)", call, g.pick("", "PARTITION BY x.c ", "PARTITION BY x.a % 2 "),
		order, unit, ends[first], ends[last], g.pick(excludes...))
}

// times lie around the ends of months and a change to summer time.
var times = []string{"2020-01-31 00:00", "2020-02-01 23:30", "2020-02-29 12:00", "2020-03-01 00:00", "2020-03-08 02:30", "2020-03-09 00:00", "2020-03-31 22:00"}

// onTheClock is a condition on the row x that reads the clock.
func (g *generator) onTheClock() string {
	op, span := g.pick("<", "<=", ">", ">=", "="), "interval '"+g.pick("1 hour", "1 day", "7 days", "1 month", "-1 month")+"'"
	bound := g.pick("now()", "now() - "+span, "now()::date", "date_trunc('month', now())", "nullif(now()::date, '2020-03-01')")
	if !g.holdsTimes {
		return "timestamptz '2020-01-31' + x.a * interval '15 days' " + op + " " + bound
	}
	if g.upTo(4) == 4 {
		return "CASE WHEN isfinite(x.c) THEN " + g.pick("now() - x.c "+op+" "+span, "x.c - now() "+op+" "+span, "now()::date - x.c::date "+op+" 7") + " END"
	}
	return g.pick("x.c", "x.c", "x.c + "+span, "x.c - "+span, "x.c::date", "x.c::date + 7", "x.c::timestamp AT TIME ZONE 'Asia/Tokyo'",
		"date_trunc('"+g.pick("hour", "day", "week", "month")+"', x.c)") + " " + op + " " + bound
}

func (g *generator) from(depth int) string {
	if depth <= 0 || g.scans >= maxScans || g.upTo(2) == 0 {
		g.scans++
		// Joins to a store have rules of their own, so one may stand even where the depth is used up.
		return fmt.Sprintf(g.pick("%s", "%s", "%s", "%s", "(SELECT DISTINCT a, b, c FROM %s)"), g.pick(g.tables...))
	}
	return "(" + g.query(depth) + ")"
}

// test is a condition on a row.
func (g *generator) test(depth int, row string) string {
	simple := []string{"o.a <op> <n>", "o.b IS NOT NULL", "(o.a < o.b OR o.c IS NULL)", g.pick("<clock>", "(o.a = <n> OR <clock>)", "(<clock> AND <clock>)")}
	if depth < 0 || g.scans >= maxScans {
		return g.expand(depth, row, simple...)
	}
	return g.expand(depth, row, append(simple,
		"EXISTS (SELECT FROM <from> AS x WHERE <tie>)",
		"NOT EXISTS (SELECT FROM <from> AS x WHERE <tie> AND <test>)",
		"o.a IN (SELECT x.b FROM <from> AS x)",
		"o.a IN (SELECT x.b FROM <from> AS x GROUP BY 1 HAVING <aggregate> <op> <n>)",
		"o.b NOT IN (SELECT x.a FROM <from> AS x WHERE <test>)",
		"(o.a, o.c) NOT IN (SELECT x.a, x.c FROM <from> AS x WHERE <tie>)",
		"o.a <op> ANY (SELECT x.b FROM <from> AS x WHERE <tie>)",
		"o.a <op> ALL (SELECT x.b FROM <from> AS x)",
		"(o.b = <n> OR o.a IN (SELECT x.a FROM <from> AS x))",
		"o.b <op> (SELECT <aggregate> FROM <from> AS x)",
		"o.b <op> (SELECT <aggregate> FROM <from> AS x WHERE <tie>)",
		"EXISTS (SELECT FROM <from> AS x WHERE <tie> GROUP BY x.b HAVING count(*) > 1)",
	)...)
}

// number is an int computed from a row.
func (g *generator) number(depth int, row string) string {
	simple := []string{"o.b", "coalesce(o.a, <n>) % 3", "CASE WHEN <clock> THEN o.a WHEN <clock> THEN o.b END"}
	if g.scans >= maxScans {
		return g.expand(depth, row, simple...)
	}
	return g.expand(depth, row, append(simple,
		"(SELECT <aggregate> FROM <from> AS x WHERE <tie>)",
		"(SELECT <aggregate> FROM <from> AS x)",
		"(SELECT x.b FROM <from> AS x WHERE <tie> ORDER BY x.b DESC LIMIT 1)",
		"(SELECT x.b FROM <from> AS x ORDER BY 1 LIMIT 1)",
		"(SELECT count(*)::int FROM <from> AS x <join> <from> AS y ON <on> WHERE <tie>)",
		"(SELECT max(<number>) FROM <from> AS x WHERE <tie>)",
		"CASE WHEN o.a > 1 THEN (SELECT min(x.a) FROM <from> AS x WHERE <tie>) ELSE o.b END",
		"(o.a NOT IN (SELECT x.b FROM <from> AS x))::int",
		"(ARRAY(SELECT x.b FROM <from> AS x WHERE <tie> ORDER BY 1))[2]",
	)...)
}

func (g *generator) query(depth int) string {
	x := "x" + strconv.Itoa(g.aliases+1) // The alias that expand is about to give.
	lateral := func() string {
		return g.expand(depth, x, "SELECT x.* FROM <from> AS x WHERE <tie>", "SELECT x.* FROM <from> AS x WHERE <tie> ORDER BY x.b, x.a, x.c LIMIT 2",
			"SELECT o.a, <aggregate> AS b, o.c FROM <from> AS x WHERE <tie>", "SELECT x.a, count(*)::int AS b, o.c FROM <from> AS x WHERE <tie> GROUP BY 1")
	}
	query := g.expand(depth, "",
		"SELECT x.a, x.b, x.c FROM <from> AS x WHERE <test>",
		"SELECT x.a, <number> AS b, x.c FROM <from> AS x",
		"SELECT x.a, y.b, y.c FROM <from> AS x <join> <from> AS y ON <on>",
		"SELECT y.a, x.b, x.c FROM <from> AS x <join> <from> AS y ON <on> AND <test>",
		"SELECT x.a, z.b, y.c FROM <from> AS x <join> <from> AS y ON <on> <join> <from> AS z ON z.a = y.b WHERE <test>",
		"SELECT a, x.b + y.b AS b, coalesce(x.c, y.c) AS c FROM <from> AS x FULL JOIN <from> AS y USING (a)",
		"SELECT x.a, y.b, y.c FROM <from> AS x FULL JOIN <from> AS y ON x.a = y.b AND x.b <op> y.a",
		"SELECT x.a, y.b, y.c FROM <from> AS x CROSS JOIN LATERAL (@) AS y",
		"SELECT y.a, y.b, x.c FROM <from> AS x LEFT JOIN LATERAL (@) AS y ON y.b <op> <n>",
		"SELECT x.a, <aggregate> AS b, x.c FROM <from> AS x GROUP BY 1, 3",
		"SELECT y.a, <aggregate> AS b, y.c FROM <from> AS x <join> <from> AS y ON <on> GROUP BY 1, 3",
		"SELECT y.a, ("+g.pick("count(x.c)", "sum(x.b + y.b)", "max(x.a) + count(x.b) FILTER (WHERE y.b > 1)")+")::int AS b, y.c FROM <from> AS y LEFT JOIN <from> AS x ON <on> GROUP BY 1, 3",
		"SELECT z.a, <aggregate> AS b, y.c FROM <from> AS x <join> <from> AS y ON <on> <join> <from> AS z ON z.a = y.b GROUP BY 1, 3",
		"SELECT x.a, <aggregate> AS b, max(x.c) AS c FROM <from> AS x GROUP BY 1 HAVING <aggregate> <op> <n>",
		"SELECT <aggregate> AS a, <aggregate> AS b, min(x.c) AS c FROM <from> AS x",
		"SELECT <number> AS a, <aggregate> AS b, x.c FROM <from> AS x GROUP BY 1, 3",
		"SELECT x.a, <aggregate> + grouping(x.a, x.c) AS b, x.c FROM <from> AS x GROUP BY "+g.pick("ROLLUP", "CUBE")+" (x.a, x.c)",
		"SELECT DISTINCT x.a, x.b % 2 AS b, x.c FROM <from> AS x",
		"SELECT x.a, <window> AS b, x.c FROM <from> AS x",
		"SELECT DISTINCT ON (x.a) x.a, x.b, x.c FROM <from> AS x ORDER BY x.a, x.b DESC, x.c",
		"SELECT x.* FROM <from> AS x ORDER BY x.b, x.a DESC, x.c LIMIT 3 OFFSET <n>",
		"SELECT y.a, y.b::int AS b, y.c FROM (SELECT x.a, "+g.pick("row_number", "rank", "dense_rank")+"() OVER (PARTITION BY x.c ORDER BY x.a DESC) AS b, x.c FROM <from> AS x) AS y WHERE y.b <= <n>",
		"SELECT x.* FROM <from> AS x ORDER BY x.b FETCH FIRST 2 ROWS WITH TIES",
		"SELECT x.* FROM <from> AS x "+g.pick("UNION", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL")+" SELECT y.* FROM <from> AS y",
		"SELECT x.a, y.n AS b, x.c FROM <from> AS x, generate_series(1, x.b % 3) AS y (n)",
		"SELECT x.a, unnest(ARRAY[x.a, x.b]) AS b, x.c FROM <from> AS x",
		"SELECT y.a, y.b, x.c FROM <from> AS x <join> (VALUES (1, 2), (2, NULL), (2, 0)) AS y (a, b) ON x.a = y.a",
		"WITH w AS <query> SELECT x.a, y.b, y.c FROM w AS x <join> w AS y ON <on>",
		"WITH w AS <query> SELECT x.* FROM w AS x WHERE x.b <op> (SELECT max(y.b) FROM w AS y WHERE <on>)",
		"WITH RECURSIVE r AS (SELECT y.* FROM <from> AS y WHERE y.a = 0 UNION SELECT z.a, z.b, r.c FROM r JOIN <from> AS z ON z.a = r.b) TABLE r",
	)
	if own := strings.Index(query, "(@)"); own >= 0 {
		return query[:own] + "(" + lateral() + query[own+2:]
	}
	return query
}

func (g *generator) row() string {
	number := func() string { return g.pick("0", "1", "2", "3", "NULL") }
	return fmt.Sprintf("(%s, %s, %s)", number(), number(), g.pick(g.values...))
}

func (g *generator) rows() string {
	rows := make([]string, 1+g.upTo(5))
	for i := range rows {
		rows[i] = g.row()
	}
	return strings.Join(rows, ", ")
}

// schema creates and fills the tables.
func (g *generator) schema() string {
	kind := g.pick("text", "numeric", "citext", "date", "timestamptz", "timestamptz", "label")
	g.holdsTimes = kind == "date" || kind == "timestamptz"
	moments := []string{"'infinity'", "NULL"}
	for range 3 {
		moments = append(moments, "'"+g.pick(times...)+"'")
	}
	g.values = map[string][]string{
		"text": {"'p'", "'q'", "''", "NULL"}, "numeric": {"1.0", "1.00", "2", "'NaN'", "NULL"},
		"citext": {"'p'", "'P'", "'q'", "NULL"}, "date": moments, "timestamptz": moments, "label": {"'p'", "'q'", "NULL"},
	}[kind]
	g.tables = []string{"t1", "t2", "t3"}
	var script strings.Builder
	script.WriteString("CREATE DOMAIN label AS varchar(5) CHECK (VALUE <> '');\n")
	for _, table := range g.tables {
		script.WriteString(strings.NewReplacer("@", table, "<type>", kind).Replace(g.pick(
			"CREATE TABLE @ (a int, b int, c <type>);",
			"CREATE TABLE @ (a int, b int, c <type>); CREATE INDEX ON @ (a); CREATE INDEX ON @ (b);",
			"CREATE TABLE @ (a int, b int, c <type>) PARTITION BY LIST (b); CREATE TABLE @_1 PARTITION OF @ FOR VALUES IN (1); CREATE TABLE @_rest PARTITION OF @ DEFAULT;",
		)))
		fmt.Fprintf(&script, " INSERT INTO %s VALUES %s;\n", table, g.rows())
		if g.drawsKeys && !strings.Contains(script.String(), table+"_rest") && g.upTo(2) == 2 {
			fmt.Fprintf(&script, "DELETE FROM %s WHERE ctid NOT IN (SELECT min(ctid) FROM %[1]s WHERE a IS NOT NULL GROUP BY a); ALTER TABLE %[1]s ADD PRIMARY KEY (a);\n", table)
			g.keyRemoval += fmt.Sprintf("ALTER TABLE %s DROP CONSTRAINT %[1]s_pkey; ALTER TABLE %[1]s ALTER a DROP NOT NULL;", table)
		}
	}
	return script.String()
}

func (g *generator) changes() []string {
	changes := make([]string, 1+g.upTo(2))
	for i := range changes {
		changes[i] = g.change()
	}
	return changes
}

// change is a statement, which may write two tables.
func (g *generator) change() string {
	write := func(table string) string {
		where := g.pick("a = 1", "b < 2", "c IS NULL", "a = b", "b IS NULL", "a > 1", "true")
		return g.pick(
			"INSERT INTO "+table+" VALUES "+g.rows(), "INSERT INTO "+table+" VALUES "+g.row(), "DELETE FROM "+table+" WHERE "+where,
			"UPDATE "+table+" SET "+g.pick("a = b", "b = (b + 1) % 4", "a = NULL", "(a, b, c) = "+g.row(), "c = "+g.pick(g.values...))+" WHERE "+where)
	}
	switch g.upTo(19) {
	case 19:
		return "TRUNCATE " + g.pick(g.tables[:3]...)
	case 15, 16, 17, 18:
		return "WITH first AS (" + write("t1") + ") " + write(g.pick("t2", "t3"))
	}
	return write(g.pick(g.tables[:3]...))
}
