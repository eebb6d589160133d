package planner

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// wording names the parts and steps of a plan for people, in the query's own names. Its texts are short, and
// have no line break, as they also become comments in generated SQL.
type wording struct {
	names *rel.Names
	// query is the text in which aliases are looked for.
	query string
	// tables holds the source of each column that has one, and values the expression of each that is computed.
	tables map[*rel.Column]string
	values map[*rel.Column]*rel.Expr
	// depth counts the computed columns that are being spelled out, one within the other.
	depth int
}

const (
	longestList       = 3
	longestExpression = 60
	longestAggregate  = 24
	deepest           = 3
)

func newWording(names *rel.Names, query string) wording {
	return wording{names, query, map[*rel.Column]string{}, map[*rel.Column]*rel.Expr{}, 0}
}

// learn notes where the columns of a tree come from.
func (w wording) learn(root rel.Node) {
	rel.Walk(root, func(n rel.Node) {
		switch n := n.(type) {
		case *rel.Scan:
			for _, column := range n.All {
				w.tables[column] = n.Relation.Name
			}
		case *rel.Map:
			for _, def := range n.Defs {
				w.values[def.Column] = def.Expr
			}
		case *rel.Group:
			for _, aggregate := range n.Aggregates {
				w.values[aggregate.Column] = aggregate.Expr
			}
		}
	})
}

// sources names an operator by the tables beneath it: sales, or (sales, stores).
func (wording) sources(root rel.Node) string {
	var names []string
	rel.Walk(root, func(n rel.Node) {
		if scan, ok := n.(*rel.Scan); ok && !slices.Contains(names, oneLine(scan.Relation.Name)) {
			names = append(names, oneLine(scan.Relation.Name))
		}
	})
	switch {
	case len(names) > 1:
		return "(" + shortList(names) + ")"
	case len(names) == 1:
		return names[0]
	case rel.ReadsClock(root):
		return "the clock"
	}
	return "constant rows"
}

// column gives the name that the query has for a column, or else its expression.
func (w wording) column(c *rel.Column, qualified bool) string {
	name := w.names.Hint(c.Name)
	if value := w.values[c]; value != nil && w.depth < deepest && !w.isAlias(name) {
		w.depth++
		return w.expr(value, qualified)
	} else if table := w.tables[c]; qualified && table != "" {
		name = table + "." + name
	}
	return oneLine(name)
}

func (w wording) isAlias(name string) bool {
	return slices.ContainsFunc([]string{name + ",", name + "\n", name + ")", `"` + name + `"`}, func(spelled string) bool {
		return strings.Contains(w.query+"\n", " AS "+spelled)
	})
}

// columns lists some after a prefix. If two have the same name, it gives their tables too.
func (w wording) columns(prefix string, columns []*rel.Column) string {
	if len(columns) == 0 {
		return ""
	}
	names := rel.Each(columns, func(c *rel.Column) string { return w.column(c, false) })
	if len(slices.Compact(slices.Sorted(slices.Values(names)))) < len(names) {
		names = rel.Each(columns, func(c *rel.Column) string { return w.column(c, true) })
	}
	return prefix + shortList(names)
}

// group words a GROUP BY: count(*), sum(amount) by store.
func (w wording) group(keys []*rel.Column, aggregates []rel.Aggregate) string {
	if len(aggregates) == 0 {
		return "DISTINCT" + w.columns(" ", keys)
	}
	var calls []string
	for _, aggregate := range aggregates {
		call := w.expr(aggregate.Expr, false)
		if function, _, found := strings.Cut(call, "("); found && len(call) > longestAggregate {
			call = function + "(...)"
		}
		if !slices.Contains(calls, call) {
			calls = append(calls, call)
		}
	}
	return shortList(calls) + w.columns(" by ", keys)
}

// conditions lists some after a prefix.
func (w wording) conditions(prefix string, conditions []*rel.Expr, qualified bool) string {
	if len(conditions) == 0 {
		return ""
	}
	return prefix + shorten(strings.Join(rel.Each(conditions, func(e *rel.Expr) string { return w.expr(e, qualified) }), " AND "))
}

// addedByServer matches what the server adds to a query's text: schemas of built-ins, and the types of literals.
var addedByServer = regexp.MustCompile(`pg_catalog\.|(')::(?:pg_catalog\.)?\w+(?: with(?:out)? time zone| varying| precision)?`)

var likeOperators = strings.NewReplacer(" ~~ ", " LIKE ", " !~~ ", " NOT LIKE ", " ~~* ", " ILIKE ", " !~~* ", " NOT ILIKE ")

func (w wording) expr(e *rel.Expr, qualified bool) string {
	text := likeOperators.Replace(addedByServer.ReplaceAllString(w.spell(e, qualified), "$1"))
	if e.Operator != "" && strings.HasPrefix(text, "(") && strings.HasSuffix(text, ")") {
		text = text[1 : len(text)-1]
	}
	return shorten(oneLine(text))
}

func (w wording) spell(e *rel.Expr, qualified bool) string {
	switch {
	case e.Column != nil:
		return w.column(e.Column, qualified)
	case e.Query != nil:
		return "(a subquery on " + w.sources(e.Query) + ")"
	}
	var text strings.Builder
	for i := 0; i < len(e.Text) && text.Len() < 4*longestExpression; i++ {
		if text.WriteString(e.Text[i]); i < len(e.Args) {
			text.WriteString(w.spell(e.Args[i], qualified))
		}
	}
	return text.String()
}

func shortList(items []string) string {
	if len(items) > longestList+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:longestList], ", "), len(items)-longestList)
	}
	return strings.Join(items, ", ")
}

func shorten(text string) string {
	if runes := []rune(text); len(runes) > longestExpression {
		return string(runes[:longestExpression-3]) + "..."
	}
	return text
}

func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || unicode.IsControl(r) }), " ")
}
