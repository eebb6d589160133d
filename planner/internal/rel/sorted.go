package rel

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
)

// Sort is one term of an ORDER BY.
type Sort struct {
	Column                 *Column
	Descending, NullsFirst bool
	// Using is the operator to sort by, if it is not the type's own.
	Using string
}

// Direction is what follows the column, with a space before it, or nothing.
func (s Sort) Direction() string {
	var text string
	if s.Using != "" {
		text = " USING " + s.Using
	} else if s.Descending {
		text = " DESC"
	}
	switch {
	case s.Using == "" && s.NullsFirst == s.Descending:
		return text
	case s.NullsFirst:
		return text + " NULLS FIRST"
	}
	return text + " NULLS LAST"
}

// Term is the sort as an ORDER BY lists it.
func (s Sort) Term() *Expr { return Joined("", "", s.Direction(), []*Expr{Ref(s.Column)}) }

// Reversed sorts the other way round. There must be no Using.
func (s Sort) Reversed() Sort {
	return Sort{Column: s.Column, Descending: !s.Descending, NullsFirst: !s.NullsFirst}
}

// ByOwnOperators tells whether no term of an order has a Using, so that it can be reversed.
func ByOwnOperators(order []Sort) bool {
	return !slices.ContainsFunc(order, func(s Sort) bool { return s.Using != "" })
}

// Ascending sorts by each column.
func Ascending(columns []*Column) []Sort {
	return Each(columns, func(column *Column) Sort { return Sort{Column: column} })
}

// Sorted returns the columns of an order.
func Sorted(order []Sort) []*Column { return Each(order, func(s Sort) *Column { return s.Column }) }

// WithinKeys leaves out of an order the keys, which are the same in all rows that it compares.
func WithinKeys(order []Sort, keys []*Column) []Sort {
	_, rest := Split(order, func(s Sort) bool { return slices.Contains(keys, s.Column) })
	return rest
}

// OrderBy prints the clause, and breaks ties by the given columns. The same rows then always
// give the same result, which spares needless writes and lets two runs be compared.
func OrderBy(order []Sort, ties []*Column) string {
	return orderBy(slices.Concat(order, Ascending(Without(ties, Sorted(order)))), len(order))
}

// orderBy sorts the columns after the first few by their text, if they have no order.
func orderBy(order []Sort, first int) string {
	var terms []string
	for i, sort := range order {
		if name := sort.Column.Name; i < first || sort.Column.Type.Sortable {
			terms = append(terms, name+sort.Direction())
		} else {
			terms = append(terms, name+"::text"+sort.Direction())
		}
	}
	if len(terms) == 0 {
		return ""
	}
	return "ORDER BY " + sqltext.List(terms)
}

// PartitionBy prints a window's definition from its keys and its other clauses, which may be empty.
func PartitionBy(keys []*Column, clauses ...string) string {
	if len(keys) > 0 {
		clauses = slices.Insert(clauses, 0, "PARTITION BY "+sqltext.List(NamesOf(keys)))
	}
	return "(" + strings.Join(slices.DeleteFunc(clauses, func(clause string) bool { return clause == "" }), " ") + ")"
}

var numberLiteral = regexp.MustCompile(`^[(']*(-?[0-9.]+)[)']*(::(int|smallint|bigint|numeric|double precision)\)*)*$`)

// Number returns the value of a literal, under any casts that keep it.
func Number(e *Expr) (float64, bool) {
	if e == nil {
		return 0, false
	}
	match := numberLiteral.FindStringSubmatch(ConstantText(e))
	if match == nil || strings.Contains(match[1], ".") && strings.Contains(match[0], "int") {
		return 0, false
	}
	value, err := strconv.ParseFloat(match[1], 64)
	return value, err == nil
}

// Count returns the value of a literal that is a whole number of rows, and far from any overflow.
func Count(e *Expr) (int, bool) {
	value, ok := Number(e)
	return int(value), ok && value >= 0 && value <= 1e9 && value == float64(int(value))
}

// Literal is a whole number that is not negative.
func Literal(n int) *Expr { return Verbatim(strconv.Itoa(n)) }
