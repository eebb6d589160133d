package planner

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// Horizon is a condition on the result, whose rows the plan leaves alone once it holds for them:
//
//	Test AND Key < the bound that it has passed
//
// Test, which may be empty, and Key are SQL over the columns that ColumnAlias names. Operator is < or <=.
type Horizon struct {
	// Expires is set if those rows are deleted. Otherwise they are frozen.
	Expires  bool   `json:"expires"`
	Test     string `json:"test"`
	Key      string `json:"key"`
	Operator string `json:"operator"`
	// Bound is SQL for a value of the Type, which the horizon moves on to after each refresh.
	Type  string `json:"type"`
	Bound string `json:"bound"`
	// Passed is SQL for the furthest that it has been, or for NULL.
	Passed string `json:"-"`
}

// ColumnAlias names the result's column at a position, from 0.
func ColumnAlias(position int) string { return "column_" + strconv.Itoa(position+1) }

// quotedOrAlias matches what is in quotes too, so that no alias is found in there.
var quotedOrAlias = regexp.MustCompile(`'(?:[^']|'')*'|"(?:[^"]|"")*"|\bcolumn_(\d+)\b`)

// withValues puts an expression in the place of each alias.
func withValues(sql string, value func(position int) *rel.Expr) *rel.Expr {
	e, start := &rel.Expr{}, 0
	for _, match := range quotedOrAlias.FindAllStringSubmatchIndex(sql, -1) {
		if match[2] >= 0 {
			number, _ := strconv.Atoi(sql[match[2]:match[3]]) // They are digits.
			e.Text, e.Args, start = append(e.Text, sql[start:match[0]]), append(e.Args, value(number-1)), match[1]
		}
	}
	if e.Text = append(e.Text, sql[start:]); len(e.Args) == 1 && strings.Join(e.Text, "") == "" {
		return e.Args[0]
	}
	return e
}

// Positions are those of the columns that it tests.
func (h Horizon) Positions() (positions []int) {
	withValues(h.Test+" "+h.Key, func(position int) *rel.Expr {
		positions = append(positions, position)
		return nil
	})
	slices.Sort(positions)
	return slices.Compact(positions)
}

// Moved is the same horizon for a result that has its columns elsewhere.
func (h Horizon) Moved(to func(position int) int) Horizon {
	alias := func(position int) *rel.Expr { return rel.Verbatim(ColumnAlias(to(position))) }
	p := &rel.Printer{}
	h.Test, h.Key = p.Expr(withValues(h.Test, alias)), p.Expr(withValues(h.Key, alias))
	return h
}

// Condition writes it as a user would, for a result whose columns have some quoted names.
func (h Horizon) Condition(names []string) string {
	var parts []string
	if h.Test != "" {
		parts = append(parts, h.Test)
	}
	// One that is passed all at once has no column in its key.
	if len(Horizon{Key: h.Key}.Positions()) > 0 {
		parts = append(parts, h.Key+" "+h.Operator+" "+h.Bound)
	}
	return (&rel.Printer{}).Expr(withValues(strings.Join(parts, " AND "), func(position int) *rel.Expr { return rel.Verbatim(names[position]) }))
}

// MovesLike tells whether the two differ at most in their Bound.
func (h Horizon) MovesLike(other Horizon) bool {
	h.Bound, h.Passed = other.Bound, other.Passed
	return h == other
}

// cut is a horizon as it shows in the rows of some operator.
type cut struct {
	Horizon
	test, key *rel.Expr
}

func (h Horizon) over(columns []*rel.Column) cut {
	value := func(position int) *rel.Expr { return rel.Ref(columns[position]) }
	return cut{h, withValues(h.Test, value), withValues(h.Key, value)}
}

func (c cut) uses() []*rel.Column { return rel.Uses(c.test, c.key) }

func (c cut) comparison() *rel.Expr {
	comparison := rel.Joined("(", " "+c.Operator+" ", ")", []*rel.Expr{c.key, rel.Verbatim(c.Passed)})
	comparison.Operator = c.Operator
	return comparison
}

func (c cut) behind() *rel.Expr {
	if c.Test == "" {
		return c.comparison()
	}
	return rel.And([]*rel.Expr{c.test, c.comparison()})
}

// live returns the condition that a row is not behind it, and perhaps one that follows from that and
// lets the server use an index, or pass over partitions.
func (c cut) live() []*rel.Expr {
	conditions := []*rel.Expr{rel.Format("(? IS NOT TRUE)", c.behind())}
	if column, lowest := c.lowestLive(); column != nil {
		conditions = append(conditions, rel.Format("(? >= ? OR ? IS NULL)", rel.Ref(column), rel.Verbatim(lowest), rel.Ref(column)))
	}
	return conditions
}

func isInteger(column *rel.Column) bool {
	return slices.Contains([]string{"int2", "int4", "int8"}, column.Type.Base)
}

// crossing tells how the key follows from a time, if it does.
func (c cut) crossing() (rel.Crossing, bool) {
	comparison := c.comparison()
	return rel.FindCrossing(comparison, func(e *rel.Expr) bool { return e == comparison.Args[1] })
}

func (c cut) lowestLive() (column *rel.Column, lowest string) {
	crossing, found := c.crossing()
	switch {
	case c.Test != "":
		return nil, ""
	case c.key.Column != nil && isInteger(c.key.Column) && (c.Type == "integer" || c.Type == "bigint"):
		return c.key.Column, "coalesce(" + c.Passed + ", '-9223372036854775808'::bigint)"
	case !found:
		return nil, ""
	case c.key.Column != nil:
		return c.key.Column, "coalesce(" + c.Passed + ", '-infinity')"
	}
	moves := slices.Concat(crossing.Shifts, rel.Each(append(monthSlack(crossing.Shifts), zoneSlack), func(margin string) string { return "- " + margin }))
	return crossing.Column, "(SELECT coalesce(" + c.Passed + " " + strings.Join(moves, " ") + ", '-infinity'))"
}
