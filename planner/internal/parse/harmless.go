package parse

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// families groups built-in types. Two values of one family compare without an error, whatever the settings.
var families = map[string]string{
	"int2": "integer", "int4": "integer", "int8": "integer", "numeric": "numeric", "float4": "float", "float8": "float",
	"text": "text", "varchar": "text", "bpchar": "text",
	"bool": "bool", "date": "date", "timestamp": "timestamp", "timestamptz": "timestamptz", "uuid": "uuid",
}

var comparisons = []string{"=", "<>", "<", "<=", ">", ">=", "~~", "!~~"}

// isHarmless tells whether a condition, given its translation, is as rel.Expr.Harmless demands.
func isHarmless(node *pg.Node, e *rel.Expr) bool {
	if test := node.GetNullTest(); test != nil {
		return family(test.Arg, e.Args) != ""
	} else if test := node.GetBooleanTest(); test != nil {
		return family(test.Arg, e.Args) != ""
	}
	n := node.GetAExpr()
	if n == nil || n.Lexpr == nil || len(n.Name) != 1 || !slices.Contains(comparisons, words(n.Name)[0]) ||
		!slices.Contains([]pg.A_Expr_Kind{pg.A_Expr_Kind_AEXPR_OP, pg.A_Expr_Kind_AEXPR_OP_ANY, pg.A_Expr_Kind_AEXPR_OP_ALL}, n.Kind) || len(e.Args) != 2 {
		return false
	}
	// A pattern from a column could end in a lone backslash.
	if strings.HasSuffix(words(n.Name)[0], "~~") && len(rel.Uses(e.Args[1])) > 0 {
		return false
	}
	left := family(n.Lexpr, e.Args[:1])
	return left != "" && left == family(n.Rexpr, e.Args[1:])
}

// family returns the family of a plain column, a literal or a list of literals, and nothing for
// anything else. Translated holds the node's translation, if it has one of its own.
func family(node *pg.Node, translated []*rel.Expr) string {
	switch n := node.Node.(type) {
	case *pg.Node_ColumnRef:
		if len(translated) == 1 && translated[0].Column != nil && translated[0].Column.Type.Collation == "" {
			return families[translated[0].Column.Type.Base]
		}
	case *pg.Node_AConst:
		switch {
		case n.AConst.GetIval() != nil:
			return "integer"
		case n.AConst.GetFval() != nil:
			return "numeric"
		case n.AConst.GetBoolval() != nil:
			return "bool"
		}
	case *pg.Node_AArrayExpr:
		all := slices.Compact(rel.Each(n.AArrayExpr.Elements, func(element *pg.Node) string { return family(element, nil) }))
		if len(all) == 1 && n.AArrayExpr.Elements[0].GetAArrayExpr() == nil {
			return all[0]
		}
	case *pg.Node_TypeCast:
		if len(translated) == 1 {
			translated = translated[0].Args
		}
		return castFamily(n.TypeCast, translated)
	}
	return ""
}

func castFamily(cast *pg.TypeCast, translated []*rel.Expr) string {
	schemaName, to := qualified(cast.TypeName.Names)
	if schemaName != "" || len(cast.TypeName.Typmods) > 0 || (len(cast.TypeName.ArrayBounds) > 0) != (cast.Arg.GetAArrayExpr() != nil) {
		return ""
	}
	if literal := cast.Arg.GetAConst().GetSval(); literal != nil {
		// What a backslash means depends on a setting.
		if strings.Contains(literal.Sval, `\`) {
			return ""
		}
		return families[to]
	}
	from := family(cast.Arg, translated)
	if from == "text" && to == "text" || from == "integer" && slices.Contains([]string{"int8", "numeric", "float8"}, to) {
		return families[to]
	}
	return ""
}
