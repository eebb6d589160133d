package random

import (
	"fmt"
	"strconv"
	"strings"
)

// sortedKinds holds, for each type that rows are sorted by or summed, an expression that draws a value from
// a whole number n, and some awkward values. Floats are eighths, so that the order of a sum does not matter.
var sortedKinds = map[string][]string{
	"int":         {"n", "0", "1"},
	"smallint":    {"n", "32767", "-32768"},
	"numeric":     {"n / 4::numeric(3,1)", "1.0", "1.00", "'NaN'", "'Infinity'", "'-Infinity'"},
	"float8":      {"n / 8.0", "0", "'NaN'", "'Infinity'", "'-Infinity'", "0.0001220703125"},
	"date":        {"date '2020-01-25' + n", "'infinity'", "'-infinity'"},
	"timestamptz": {"timestamptz '2020-03-01' + n * interval '17 hours'", "'infinity'", "'2020-01-31'"},
	"text":        {"n::text", "''", "'p'"},
}

// sorter draws the queries whose operators keep rows in order, over tables that are long enough for spares to
// run out and for a change to leave most of a partition alone. A table has a key a, a value c to sort by, and
// a number b. Where a result could depend on a tie, the tied rows are identical in all that it shows.
type sorter struct {
	*generator
	key, number, order string
	// spread is how many values there are, and so how many ties.
	spread int
}

func newSorter(g *generator) *sorter {
	return &sorter{
		generator: g, key: g.pick("int", "int", "text", "numeric"), number: g.pick("int", "numeric", "float8"),
		order: g.pick("int", "smallint", "numeric", "float8", "date", "timestamptz", "text"), spread: []int{6, 40, 400}[g.upTo(2)],
	}
}

// drawn selects rows that look random, but follow from what is drawn here.
func (s *sorter) drawn(rows int) string {
	value := func(kind string, spread int, awkward bool) string {
		salt := s.upTo(1 << 20)
		choices := []string{"NULL"}
		if awkward {
			choices = append(choices, sortedKinds[kind][1:]...)
		}
		var arms strings.Builder
		for i, choice := range choices {
			fmt.Fprintf(&arms, " WHEN %d THEN %s::%s", i, "("+choice+")", kind)
		}
		return fmt.Sprintf("(SELECT CASE abs(hashint4(g - %d)) %% 30%s ELSE (%s)::%s END FROM (SELECT abs(hashint4(g + %d)) %% %d) AS _ (n))",
			salt, arms.String(), sortedKinds[kind][0], kind, salt, spread)
	}
	return fmt.Sprintf("SELECT %s, %s, %s FROM generate_series(1, %d) AS g",
		value(s.key, 2, true), value(s.number, s.spread, s.upTo(3) == 0), value(s.order, s.spread, true), rows)
}

// schema may leave statistics of other rows behind, by which the planner takes each key to have many rows, or few.
func (s *sorter) schema() string {
	analyzed := func(key string) string {
		return "INSERT INTO t1 (a) SELECT (" + key + ")::" + s.key + " FROM generate_series(1, 600) AS g; ANALYZE t1; DELETE FROM t1 WHERE true;"
	}
	return fmt.Sprintf("CREATE TABLE t1 (a %s, b %s, c %s); CREATE TABLE t2 (LIKE t1); %s %s INSERT INTO t1 %s; INSERT INTO t2 %s",
		s.key, s.number, s.order, s.pick("", "CREATE INDEX ON t1 (a);"), s.pick("", analyzed("g % 2"), analyzed("g")),
		s.drawn([]int{3, 40, 150}[s.upTo(2)]), s.drawn(1+s.upTo(5)))
}

func (s *sorter) changes() []string {
	changes := make([]string, 1+s.upTo(2))
	for i := range changes {
		changes[i] = s.change()
	}
	return changes
}

func (s *sorter) change() string {
	table := s.pick("t1", "t1", "t1", "t2")
	some := fmt.Sprintf(" WHERE ctid IN (SELECT ctid FROM %s ORDER BY %s LIMIT %s)", table,
		s.pick("c", "c DESC", "b", "b DESC NULLS LAST", "a, c DESC", "hashtext(ctid::text)", "hashtext(ctid::text) % 7"), s.pick("1", "1", "2", "5", "50", "120"))
	switch s.upTo(5) {
	case 0, 1:
		return "DELETE FROM " + table + some
	case 2:
		return "INSERT INTO " + table + " " + s.drawn([]int{1, 2, 6}[s.upTo(2)])
	case 3:
		return "INSERT INTO t1 " + s.pick(s.drawn(60), "SELECT * FROM "+table+some)
	}
	column := s.pick("a", "b", "c")
	return "UPDATE " + table + " SET " + column + " = (SELECT " + column + " FROM (" + s.drawn(1) + ") AS _ (a, b, c))" + some
}

func (s *sorter) from() string {
	return s.pick("t1", "t1", "t1", "(SELECT DISTINCT a, b, c FROM t1)", "(SELECT x.a, x.b, x.c FROM t1 AS x JOIN t2 AS y ON x.a = y.a)",
		"(TABLE t1 UNION ALL TABLE t2)") + " AS x"
}

func (s *sorter) direction() string { return s.pick("", " DESC", " NULLS FIRST", " DESC NULLS LAST") }

// byPeers and byRows are windows, for calls that do not mind ties and for those that do.
func (s *sorter) windows() (byPeers, byRows string) {
	byPeers = s.pick("PARTITION BY a ", "PARTITION BY a ", "") + "ORDER BY c" + s.direction()
	return byPeers, byPeers + ", b" + s.direction() + ", a"
}

func (s *sorter) aggregate() string {
	return s.pick("count(*)", "count(b)", "sum(b)", "avg(b)", "min(b)", "max(b)", "max(c)", "bool_or(b > 2)") + s.pick("", "", " FILTER (WHERE b <> 2)")
}

func (s *sorter) callOverRows() string {
	n := strconv.Itoa(s.upTo(3))
	aggregate := s.aggregate
	if s.number == "numeric" {
		// 1.0 and 1.000 tie, and an average has as many digits as the longest value so far.
		aggregate = func() string { return strings.Replace(s.aggregate(), "avg(b)", "avg(trim_scale(b))", 1) }
	}
	framed := s.pick(aggregate(), aggregate(), "first_value(b)", "last_value(c)", "nth_value(b, 2)", "array_agg(b)")
	return s.pick("row_number() OVER w", "rank() OVER w", "lag(b) OVER w", "lag(c, "+n+") OVER w", "lead(b, "+n+", 0::"+s.number+") OVER w",
		aggregate()+" OVER (w ROWS UNBOUNDED PRECEDING)",
		framed+" OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND "+s.pick("CURRENT ROW", "1 PRECEDING")+")",
		framed+" OVER (w ROWS BETWEEN "+s.pick(n+" PRECEDING AND CURRENT ROW", "1 PRECEDING AND "+n+" FOLLOWING", "3 PRECEDING AND 2 PRECEDING", "1 FOLLOWING AND 4 FOLLOWING")+
			s.pick("", "", " EXCLUDE CURRENT ROW")+")")
}

func (s *sorter) callOverPeers() string {
	calls := []string{"rank() OVER w", "dense_rank() OVER w", s.aggregate() + " OVER w", s.aggregate() + " OVER (w RANGE CURRENT ROW)", "first_value(c) OVER w"}
	offset := s.pick("0", "1", "7")
	if s.order == "date" || s.order == "timestamptz" {
		offset = s.pick("interval '1 day'", "interval '40 hours'", "interval '1 month'")
	}
	if s.order != "text" {
		edges := s.pick("? PRECEDING AND CURRENT ROW", "? PRECEDING AND ? FOLLOWING", "CURRENT ROW AND ? FOLLOWING EXCLUDE GROUP")
		sliding := s.aggregate() + " OVER (w RANGE BETWEEN " + strings.ReplaceAll(edges, "?", offset) + ")"
		calls = append(calls, sliding, sliding)
	}
	return s.pick(calls...)
}

func (s *sorter) summary() string {
	fraction, filter := s.pick("0", "0.3", "0.5", "0.99", "1"), s.pick("", "", " FILTER (WHERE b <> 2)")
	return s.pick(s.aggregate(), "min(c)", "max(c)", "count(DISTINCT c)",
		"round("+s.pick("stddev", "var_pop", "variance", "stddev_pop")+"(b)::numeric, 3)",
		"percentile_disc("+fraction+") WITHIN GROUP (ORDER BY c"+s.direction()+")"+filter,
		"percentile_cont("+fraction+") WITHIN GROUP (ORDER BY b::float8"+s.direction()+")"+filter,
		"percentile_disc("+s.pick("ARRAY[0.25, 1]", "ARRAY[0.5::float8, 0]")+") WITHIN GROUP (ORDER BY b)"+filter,
		"percentile_disc("+fraction+") WITHIN GROUP (ORDER BY b::float8) || percentile_cont(ARRAY[0.1, 0.5, 0.5, 0.9]) WITHIN GROUP (ORDER BY b::float8)",
		"mode() WITHIN GROUP (ORDER BY c"+s.direction()+")"+filter,
		"array_agg(DISTINCT c ORDER BY c"+s.direction()+")"+filter, "jsonb_agg(DISTINCT b)"+filter)
}

func (*sorter) rounds() int { return 6 }

func (s *sorter) smallQuery(func(string) int) string {
	byPeers, byRows := s.windows()
	several := func(draw func() string) string {
		list := make([]string, 1+s.upTo(2))
		for i := range list {
			list[i] = draw() + " AS r" + strconv.Itoa(i)
		}
		return strings.Join(list, ", ")
	}
	limit, order := s.pick("1", "2", "5"), "ORDER BY c"+s.direction()
	tie := s.pick("x.a = y.a", "x.a = y.a", "x.a = y.a AND x.b > 1", "x.a = y.a AND x.c = y.c", "x.a = y.a AND y.b > 1")
	shapes := []func() string{
		func() string {
			return "SELECT x.*, " + several(s.callOverRows) + " FROM " + s.from() + " WINDOW w AS (" + byRows + ")"
		},
		func() string {
			return "SELECT x.*, " + several(s.callOverPeers) + " FROM " + s.from() + " WINDOW w AS (" + byPeers + ")"
		},
		func() string {
			return "SELECT x.*, " + s.callOverPeers() + " AS r, row_number() OVER (" + byRows + ") AS n FROM " + s.from() + " WINDOW w AS (" + byPeers + ")"
		},
		func() string {
			return "SELECT x.*, " + s.pick("row_number() OVER ()", "lag(b) OVER ()", "sum(b) OVER (ROWS UNBOUNDED PRECEDING)", "count(*) OVER ()") +
				" AS r FROM (SELECT * FROM " + s.from() + " " + order + ", b, a) AS x"
		},
		func() string { return "SELECT a, " + several(s.summary) + " FROM " + s.from() + " GROUP BY a" },
		func() string { return "SELECT " + several(s.summary) + " FROM " + s.from() },
		func() string {
			key := s.pick("c", "b > 2", "true")
			return "SELECT " + key + " AS k, count(DISTINCT a)" + s.pick("", " FILTER (WHERE b <> 2)") + " AS n, " + s.pick("count(*)", s.summary()) +
				" AS r FROM t1" + s.pick("", " WHERE b > 1") + " GROUP BY 1"
		},
		func() string {
			return "SELECT z.d, " + several(s.aggregate) + " FROM t1 " + s.pick("JOIN", "LEFT JOIN", "RIGHT JOIN") +
				" (SELECT a AS k, b AS d FROM t2) AS z ON " + s.pick("a = k", "a = k AND d > 1 OR a = k AND d < 1") + " GROUP BY " + s.pick("z.d", "z.d, a", "ROLLUP (z.d)")
		},
		func() string {
			return "SELECT * FROM " + s.from() + " " + order + s.pick(", b, a LIMIT "+limit, ", b, a LIMIT "+limit+" OFFSET 2", " FETCH FIRST "+limit+" ROWS WITH TIES")
		},
		func() string {
			return "SELECT DISTINCT ON (a) * FROM " + s.from() + " ORDER BY a DESC, c" + s.direction() + ", b"
		},
		func() string {
			ranked := s.pick("row_number() OVER w AS n", "row_number() OVER w AS n, "+s.callOverRows()+" AS r") + " FROM " + s.from() + " WINDOW w AS (" + byRows
			if s.upTo(1) == 0 {
				ranked = s.pick("rank", "dense_rank") + "() OVER w AS n" + s.pick("", ", "+s.callOverPeers()+" AS r") + " FROM " + s.from() + " WINDOW w AS (" + byPeers
			}
			return "SELECT " + s.pick("*", "a, c") + " FROM (SELECT x.*, " + ranked + ")) AS z WHERE " + s.pick("n <= ", "n < ", "n = ", "b > 1 AND n <= ") + limit
		},
		func() string {
			return "SELECT y.a, z.b, z.c FROM t2 AS y " + s.pick("JOIN", "LEFT JOIN") + " LATERAL (SELECT * FROM " + s.from() + " WHERE " + tie + " " + order + ", b LIMIT " + limit + ") AS z ON " + s.pick("true", "z.b > 1")
		},
		func() string {
			return "SELECT y.*, " + several(func() string {
				from := " FROM " + s.pick("t1 AS x", s.from()) + " WHERE " + s.pick(tie, "x.a = y.a AND x.b < 3")
				return s.pick("(SELECT "+s.summary()+from+")", "(SELECT count(*) + 1"+from+")", "EXISTS (SELECT"+from+")", "(SELECT b"+from+" "+order+", b LIMIT 1)")
			}) + " FROM t2 AS y"
		},
		func() string {
			return "SELECT count(DISTINCT n) AS numbers, max(n) AS highest, array_agg((a, b, c)::t1 ORDER BY a, b, c) AS all_rows FROM (SELECT *, row_number() OVER () AS n FROM " + s.from() + ") AS z"
		},
	}
	return shapes[s.upTo(len(shapes)-1)]()
}
