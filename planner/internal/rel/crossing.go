package rel

import (
	"regexp"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/planner/schema"
)

// Crossing tells where in time a comparison of a column with a moving bound changes its answer: when
// the column is about the bound plus the Shifts. "About" allows for the Spans that truncation cuts
// off, for the lengths of months, and for time zones.
type Crossing struct {
	Column *Column
	Bound  *Expr
	// Shifts and Spans are intervals.
	Shifts, Spans []string
	// Subtracts is set when the column and the bound are subtracted, which may fail on an infinite time.
	Subtracts bool
}

const ifFinite = "CASE WHEN isfinite(?) THEN ? END"

// IfFinite is a test that is evaluated only on a finite time, and is NULL on any other.
func IfFinite(time *Column, test *Expr) *Expr {
	guarded := Format(ifFinite, Ref(time), test)
	guarded.Whole = true
	return guarded
}

// IsFiniteClock tells whether an expression is the clock under operations that keep it finite and not NULL.
func IsFiniteClock(e *Expr) bool {
	return (&Crossing{}).follow(e.Rewrite(func(part *Expr) *Expr {
		if !part.Clock {
			return nil
		}
		return Ref(&Column{Type: schema.Type{Base: "timestamptz"}})
	})) && !strings.Contains(strings.ToLower((&Printer{}).Expr(e)), "infinity")
}

var (
	intervalLiteral = regexp.MustCompile(`^\(?'[-+: .\w]*'::interval( [a-z ]+)?\)?$`)
	daysLiteral     = regexp.MustCompile(`^\(?\d{1,5}\)?$`)
	timeCast        = regexp.MustCompile(`^\?::(date|timestamp( with(out)? time zone)?)$`)
	bucketOption    = regexp.MustCompile(`^\(?'[^']*'::[a-z ]+\)?$`)
	// zoneName leaves out offsets, which may be of any size.
	zoneName = regexp.MustCompile(`^\(?'[A-Za-z_/]+'::text\)?$`)
	spans    = map[string]string{
		"second": "1 second", "minute": "1 minute", "hour": "1 hour", "day": "1 day", "week": "7 days",
		"month": "31 days", "quarter": "92 days", "year": "366 days",
	}
)

// IsComparison tells whether an expression sets two values against each other.
func (e *Expr) IsComparison() bool {
	return slices.Contains([]string{"<", "<=", ">", ">=", "="}, e.Operator) && len(e.Args) == 2
}

// FindCrossing recognises these, where a time is a column under casts, date_trunc, AT TIME ZONE and
// the adding of constants. None of them can fail on a finite time that is not near the end of its type's range.
//
//	time < bound        bound - time < constant        time - bound < constant
func FindCrossing(test *Expr, isBound func(*Expr) bool) (Crossing, bool) {
	if strings.Join(test.Text, "?") == ifFinite {
		test = test.Args[1]
	}
	if !test.IsComparison() || !test.isBuiltIn() {
		return Crossing{}, false
	}
	for i, side := range test.Args {
		other := test.Args[1-i]
		if c := (Crossing{Bound: other}); isBound(other) && c.follow(side) {
			return c, true
		}
		distance, constant := asInterval(other)
		if !constant || side.Operator != "-" || !side.isBuiltIn() {
			continue
		}
		for j, sign := range []string{"-", "+"} {
			if c := (Crossing{Bound: side.Args[j], Shifts: []string{sign + " " + distance}, Subtracts: true}); isBound(c.Bound) && c.follow(side.Args[1-j]) {
				return c, true
			}
		}
	}
	return Crossing{}, false
}

// follow goes down to the column, and notes what is done to it on the way.
func (c *Crossing) follow(e *Expr) bool {
	pattern := strings.Join(e.Text, "?")
	switch {
	case e.Column != nil:
		c.Column = e.Column
		return IsTime(e.Column)
	case e.Query != nil:
	case pattern == "(?)" || timeCast.MatchString(pattern):
		if pattern == "?::date" {
			c.Spans = append(c.Spans, "interval '1 day'")
		}
		return c.follow(e.Args[0])
	case pattern == "date_trunc(?, ?)":
		span := spans[strings.ToLower(strings.TrimSuffix(strings.TrimPrefix(ConstantText(e.Args[0]), "'"), "'::text"))]
		c.Spans = append(c.Spans, "interval '"+span+"'")
		return span != "" && c.follow(e.Args[1])
	case pattern == "date(?)":
		c.Spans = append(c.Spans, "interval '1 day'")
		return c.follow(e.Args[0])
	case pattern == "date_bin(?, ?, ?)":
		stride, constant := asInterval(e.Args[0])
		c.Spans = append(c.Spans, stride)
		return constant && strings.HasPrefix(strings.TrimPrefix(ConstantText(e.Args[2]), "("), "'") && c.follow(e.Args[1])
	case e.Bucket:
		return c.followBucket(e)
	case pattern == "pg_catalog.timezone(?, ?)":
		// The zone moves it by less than a day, either way.
		c.Shifts, c.Spans = append(c.Shifts, "- interval '1 day'"), append(c.Spans, "interval '2 days'")
		return zoneName.MatchString(ConstantText(e.Args[0])) && c.follow(e.Args[1])
	case (e.Operator == "+" || e.Operator == "-") && e.isBuiltIn():
		shift, constant := asInterval(e.Args[1])
		c.Shifts = append(c.Shifts, map[string]string{"+": "- ", "-": "+ "}[e.Operator]+shift)
		return constant && c.follow(e.Args[0])
	}
	return false
}

// followBucket takes time_bucket(width, time, …), where a zone, an origin or an offset may follow.
func (c *Crossing) followBucket(e *Expr) bool {
	width, constant := asInterval(e.Args[0])
	c.Spans = append(c.Spans, width)
	if len(e.Args) > 2 {
		// Those move a bucket's ends by a change of the clocks, or by the difference between two months.
		c.Shifts, c.Spans = append(c.Shifts, "- interval '4 days'"), append(c.Spans, "interval '8 days'")
	}
	return constant && !slices.ContainsFunc(e.Args[2:], func(option *Expr) bool { return !bucketOption.MatchString(ConstantText(option)) }) && c.follow(e.Args[1])
}

// IsShiftedTime tells whether an expression is a time as FindCrossing has it.
func IsShiftedTime(e *Expr) bool { return (&Crossing{}).follow(e) }

// IsTime tells whether a column holds points in time.
func IsTime(column *Column) bool {
	return slices.Contains([]string{"date", "timestamp", "timestamptz"}, column.Type.Base)
}

func (e *Expr) isBuiltIn() bool {
	return len(e.Args) == 2 && strings.TrimSpace(e.Text[1]) == e.Operator
}

// asInterval reads a literal interval, or a number of days.
func asInterval(e *Expr) (string, bool) {
	text := ConstantText(e)
	if daysLiteral.MatchString(text) {
		return "make_interval(days => " + text + ")", true
	}
	return text, intervalLiteral.MatchString(text)
}

// ConstantText is empty for an expression that is no constant.
func ConstantText(e *Expr) string {
	if len(Uses(e)) > 0 || len(e.Subqueries()) > 0 || e.HasClock() {
		return ""
	}
	return (&Printer{}).Expr(e)
}
