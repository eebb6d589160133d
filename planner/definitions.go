package planner

import (
	"maps"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// definitions tells how columns are computed.
type definitions map[*rel.Column]*rel.Expr

func definitionsOf(n *rel.Map) definitions {
	values := definitions{}
	for _, def := range n.Defs {
		values[def.Column] = def.Expr
	}
	return values
}

// definitionsUnder collects those of every Map at or beneath a node.
func definitionsUnder(root rel.Node) definitions {
	all := definitions{}
	rel.Walk(root, func(n rel.Node) {
		if mapped, ok := n.(*rel.Map); ok {
			maps.Copy(all, definitionsOf(mapped))
		}
	})
	return all
}

// hasOneScale tells whether all values of a number have the same count of decimals.
func (d definitions) hasOneScale(e *rel.Expr, typeOf func(*rel.Expr) schema.Type) bool {
	switch {
	case e.Column != nil:
		return e.Column.Type.EqualMeansIdentical || d[e.Column] != nil && d.hasOneScale(d[e.Column], typeOf)
	case len(rel.Uses(e)) == 0 && len(e.Subqueries()) == 0 && !e.HasClock():
		return true
	case e.Operator == "+" || e.Operator == "-" || e.Operator == "*":
		return d.hasOneScale(e.Args[0], typeOf) && d.hasOneScale(e.Args[1], typeOf) && typeOf(e).Base == "numeric"
	case strings.Join(e.Text, "?") == filtered:
		return d.hasOneScale(e.Args[1], typeOf)
	case slices.Equal(e.Text, []string{"", "::numeric"}):
		return strings.HasPrefix(typeOf(e.Args[0]).Base, "int")
	}
	return false
}
