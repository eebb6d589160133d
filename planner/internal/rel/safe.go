package rel

import (
	"regexp"
	"slices"
	"strings"
)

var (
	// totalForms match the text around the operands of what has a result for any of them.
	totalForms = regexp.MustCompile(`^(\(\?\)|\(\? IS [A-Z ]+\??\)|\(\? (=|<>) (ANY|ALL) ?\(\?\)\)|\?::text|CASE .* END|` +
		`(?i:coalesce|greatest|least|nullif|lower|upper|length|btrim|num_nulls|date_trunc)\([?, 0-9]*\))$`)
	widening = regexp.MustCompile(`^\?::(bigint|numeric|double precision)$`)
)

// IsSafe tells whether an expression may be evaluated for rows that the query would never give it. Only a
// value near the end of its type's range could make it fail, where a division or a cast fails on everyday ones.
func (e *Expr) IsSafe() bool {
	form := strings.Join(e.Text, "?")
	switch {
	case e.Query != nil:
		return SingleRow(e.Query)
	case e.Column != nil || e.Harmless || len(Uses(e)) == 0:
		return true
	case widening.MatchString(form):
		return e.Args[0].Column != nil && strings.HasPrefix(e.Args[0].Column.Type.Base, "int")
	case e.isBuiltIn() && slices.Contains([]string{"=", "<>", "<", "<=", ">", ">=", "+", "-", "*", "||"}, e.Operator):
	case e.Operator == "AND" || e.Operator == "OR" || e.Operator == "NOT" || totalForms.MatchString(form):
	default:
		return false
	}
	return AreSafe(e.Args)
}

// AreSafe tells whether all the expressions are.
func AreSafe(exprs []*Expr) bool {
	return !slices.ContainsFunc(exprs, func(e *Expr) bool { return !e.IsSafe() })
}

// IsSafe tells whether all that is evaluated at and beneath a node is.
func IsSafe(root Node) bool {
	safe := true
	Walk(root, func(n Node) {
		if group, ok := n.(*Group); ok {
			safe = safe && !slices.ContainsFunc(group.Aggregates, func(a Aggregate) bool { return a.Function == "" || !AreSafe(a.Operands) })
		} else {
			safe = safe && AreSafe(Exprs(n))
		}
	})
	return safe
}
