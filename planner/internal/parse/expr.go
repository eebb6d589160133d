package parse

import (
	"regexp"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// PinnedSettings change what built-in functions and casts return. A query that depends on no
// others is pure once these are fixed.
var PinnedSettings = []string{
	"TimeZone", "DateStyle", "IntervalStyle", "extra_float_digits", "bytea_output",
	"lc_monetary", "lc_numeric", "lc_time", "default_text_search_config", "xmlbinary", "xmloption",
	"timezone_abbreviations", "quote_all_identifiers", "transform_null_equals",
}

func (t *translator) expr(node *pg.Node, s *scope) *rel.Expr {
	if s.grouping != nil {
		if key := s.grouping.key(node); key != nil {
			return key
		}
	}
	e := t.byKind(node, s)
	if isHarmless(node, e) {
		e.Harmless = true
	}
	return e
}

func (t *translator) byKind(node *pg.Node, s *scope) *rel.Expr {
	plain := func() *rel.Expr { return t.spell(node, s) }
	switch n := node.Node.(type) {
	case *pg.Node_ParamRef:
		return t.bound[n.ParamRef.Number-1]
	case *pg.Node_ColumnRef:
		return t.columnRef(n.ColumnRef, s)
	case *pg.Node_AConst:
		if isOperand(node) {
			return parenthesize(plain())
		}
	case *pg.Node_AExpr:
		return t.operator(node, s)
	case *pg.Node_BoolExpr:
		return t.logic(n.BoolExpr, s)
	case *pg.Node_NullTest, *pg.Node_BooleanTest, *pg.Node_CollateClause, *pg.Node_JsonIsPredicate, *pg.Node_XmlExpr:
		return parenthesize(plain())
	case *pg.Node_AIndirection:
		e := plain()
		e.Args[0] = rel.Format("(?)", e.Args[0])
		return e
	case *pg.Node_CaseExpr:
		return t.caseExpr(node, s)
	case *pg.Node_CoalesceExpr:
		e := plain()
		e.Whole = true
		return e
	case *pg.Node_RowExpr:
		e := plain()
		e.Row = true
		return e
	case *pg.Node_TypeCast:
		if collectsRows(n.TypeCast.Arg) {
			return t.aroundAggregate(node, s)
		}
		e := plain()
		e.Clock = namesTheTime(n.TypeCast)
		t.refuseMovingTimes(e, n.TypeCast)
		t.guardCast(n.TypeCast, e.Args)
		return e
	case *pg.Node_JsonFuncExpr:
		e := plain()
		t.guardDocuments(e.Args)
		return e
	case *pg.Node_FuncCall:
		if args := n.FuncCall.Args; len(args) == 1 && n.FuncCall.Over == nil && collectsRows(args[0]) {
			return t.aroundAggregate(node, s)
		}
		return t.call(node, s)
	case *pg.Node_GroupingFunc:
		return t.groupingFunc(n.GroupingFunc, s)
	case *pg.Node_SubLink:
		return t.subLink(n.SubLink, s)
	case *pg.Node_SqlvalueFunction:
		e := plain()
		if e.Clock = n.SqlvalueFunction.Op <= pg.SQLValueFunctionOp_SVFOP_LOCALTIMESTAMP_N; !e.Clock {
			unsupported("it reads %s, which depends on the connection", e.Text[0])
		}
		return e
	case *pg.Node_JsonArrayAgg:
		return t.jsonAggregate(node, n.JsonArrayAgg.Constructor, s)
	case *pg.Node_JsonObjectAgg:
		return t.jsonAggregate(node, n.JsonObjectAgg.Constructor, s)
	case *pg.Node_JsonArrayQueryConstructor:
		unsupported("it uses JSON_ARRAY over a subquery; json_agg is maintained")
	}
	return plain()
}

// MovingTime matches the words that the input of a date or a time takes for the clock.
var MovingTime = regexp.MustCompile(`(?i)\b(now|today|tomorrow|yesterday)\b`)

// namesTheTime tells whether a cast is one like 'today'::text::date, which reads the clock each time.
// It refuses one that does so for some rows only.
func namesTheTime(cast *pg.TypeCast) bool {
	if !makesTime(cast) || !mayNameTheTime(cast.Arg) {
		return false
	}
	if cast.Arg.GetTypeCast().GetArg().GetAConst() == nil {
		unsupported("it may cast a word such as 'now' to a time; now() and current_date are maintained")
	}
	return true
}

func makesTime(cast *pg.TypeCast) bool {
	schemaName, to := qualified(cast.TypeName.Names)
	return schemaName == "" && (strings.HasPrefix(to, "date") || strings.HasPrefix(to, "time") || strings.HasPrefix(to, "ts") && strings.HasSuffix(to, "range"))
}

// refuseMovingTimes has a cast of a source's text to a time raise an error for a word such as 'now', whose value
// would differ when its row leaves. The plain query then takes over for as long as a source has such a word.
func (t *translator) refuseMovingTimes(e *rel.Expr, cast *pg.TypeCast) {
	if !t.isRepeated || !makesTime(cast) || len(e.Args) != 1 || len(rel.Uses(e)) == 0 {
		return
	}
	if from := t.typeOf(e.Args[0]).Base; from == "text" || from == "varchar" || from == "bpchar" {
		e.Args[0] = rel.Format("mqtd_internal.fixed_time(?)", e.Args[0])
	}
}

// mayNameTheTime tells whether such a word of the query's own can be a part of an expression's value.
func mayNameTheTime(node *pg.Node) bool {
	var parts []*pg.Node
	switch n := node.GetNode().(type) {
	case *pg.Node_AConst:
		return MovingTime.MatchString(n.AConst.GetSval().GetSval())
	case *pg.Node_TypeCast:
		parts = []*pg.Node{n.TypeCast.Arg}
	case *pg.Node_CoalesceExpr:
		parts = n.CoalesceExpr.Args
	case *pg.Node_AArrayExpr:
		parts = n.AArrayExpr.Elements
	case *pg.Node_CaseExpr:
		parts = append(rel.Each(n.CaseExpr.Args, func(arm *pg.Node) *pg.Node { return arm.GetCaseWhen().Result }), n.CaseExpr.Defresult)
	case *pg.Node_AExpr:
		if _, operator := qualified(n.AExpr.Name); operator == "||" {
			parts = []*pg.Node{n.AExpr.Lexpr, n.AExpr.Rexpr}
		}
	case *pg.Node_FuncCall:
		if _, name := qualified(n.FuncCall.Funcname); slices.Contains([]string{"concat", "concat_ws", "format", "lower", "upper", "btrim"}, name) {
			parts = n.FuncCall.Args
		}
	}
	return slices.ContainsFunc(parts, mayNameTheTime)
}

func (t *translator) exprs(nodes []*pg.Node, s *scope) []*rel.Expr {
	return rel.Each(nodes, func(node *pg.Node) *rel.Expr { return t.expr(node, s) })
}

func (t *translator) spell(node *pg.Node, s *scope) *rel.Expr {
	return spell(node, func(operand *pg.Node) *rel.Expr { return t.expr(operand, s) })
}

func (t *translator) logic(n *pg.BoolExpr, s *scope) *rel.Expr {
	args := t.exprs(n.Args, s)
	switch n.Boolop {
	case pg.BoolExprType_AND_EXPR:
		return rel.And(args)
	case pg.BoolExprType_OR_EXPR:
		return rel.Or(args)
	}
	return rel.Not(args[0])
}

// equality returns the operator that compares two values. The server prints none for USING,
// NULLIF and their like, and with an empty search_path a bare = would compare citext as text.
func (t *translator) equality(left, right *rel.Expr) string {
	types, err := Types(t.ctx, t.catalog, left, right)
	if err != nil || types[0].Equals != types[1].Equals || types[0].Equals == "" {
		return "=" // Anonymous rows have no type to ask about.
	}
	return types[0].Equals
}

func (t *translator) operator(node *pg.Node, s *scope) *rel.Expr {
	n := node.GetAExpr()
	switch n.Kind {
	case pg.A_Expr_Kind_AEXPR_DISTINCT, pg.A_Expr_Kind_AEXPR_NOT_DISTINCT, pg.A_Expr_Kind_AEXPR_NULLIF:
		a, b := t.expr(n.Lexpr, s), t.expr(n.Rexpr, s)
		equal := rel.Equal(a, t.equality(a, b), b)
		distinct := rel.Format("(NOT coalesce(?, num_nulls(?, ?) = 2))", equal, a, b)
		switch {
		case equal.Text[1] == " = ":
			rebound := &pg.A_Expr{Kind: n.Kind, Name: n.Name, Lexpr: t.bind(a), Rexpr: t.bind(b)}
			return parenthesize(t.spell(&pg.Node{Node: &pg.Node_AExpr{AExpr: rebound}}, s))
		case n.Kind == pg.A_Expr_Kind_AEXPR_NULLIF:
			return rel.Format("CASE WHEN ? THEN NULL ELSE ? END", equal, a)
		case n.Kind == pg.A_Expr_Kind_AEXPR_DISTINCT:
			return distinct
		}
		return rel.Not(distinct)
	}
	if n.Kind != pg.A_Expr_Kind_AEXPR_OP || n.Lexpr == nil {
		return parenthesize(t.spell(node, s))
	}
	left, right := t.expr(n.Lexpr, s), t.expr(n.Rexpr, s)
	comparison := binary(left, n.Name, right)
	if left.Row {
		if slices.ContainsFunc(left.Args, t.hasOwnOperators) {
			unsupported("it compares rows that hold an extension's type, whose operators the server does not name")
		}
		comparison.Operator = "" // Unlike an operator, it can be true or NULL with a NULL inside.
	}
	return comparison
}

func (t *translator) hasOwnOperators(e *rel.Expr) bool { return t.equality(e, e) != "=" }

func binary(left *rel.Expr, name []*pg.Node, right *rel.Expr) *rel.Expr {
	operands := []*rel.Expr{left, right}
	node := pg.MakeAExprNode(pg.A_Expr_Kind_AEXPR_OP, name, placeholder(1), placeholder(2), 0)
	e := parenthesize(spell(node, func(operand *pg.Node) *rel.Expr { return operands[operand.GetParamRef().Number-1] }))
	_, e.Operator = qualified(name)
	return e
}

func (t *translator) caseExpr(node *pg.Node, s *scope) *rel.Expr {
	node = proto.CloneOf(node)
	if n := node.GetCaseExpr(); n.Arg != nil {
		subject := t.expr(n.Arg, s)
		n.Arg = t.bind(subject)
		if t.hasOwnOperators(subject) {
			n.Arg = nil
			for _, arm := range n.Args {
				value := t.expr(arm.GetCaseWhen().Expr, s)
				arm.GetCaseWhen().Expr = t.bind(rel.Equal(subject, t.equality(subject, value), value))
			}
		}
	}
	e := t.spell(node, s)
	e.Whole = true
	return e
}

func (t *translator) functionKind(call *pg.FuncCall) schema.FunctionKind {
	if call.AggWithinGroup || call.AggStar {
		return schema.Aggregate
	}
	schemaName, name := qualified(call.Funcname)
	kind, err := t.catalog.Function(t.ctx, schemaName, name, len(call.Args))
	check(err)
	return kind
}

// readsSurroundings tells whether a call is one of those that call looks into.
func readsSurroundings(call *pg.FuncCall) bool {
	schemaName, name := qualified(call.Funcname)
	return schemaName == "" && slices.Contains([]string{"now", "transaction_timestamp", "statement_timestamp", "age", "current_setting"}, name)
}

func (t *translator) call(node *pg.Node, s *scope) *rel.Expr {
	call := node.GetFuncCall()
	if call.Over != nil {
		return t.windowCall(node, s)
	}
	if inlined := t.inlinedCall(call, s); inlined != nil {
		return t.inlineValue(inlined)
	}
	kind := t.functionKind(call)
	if kind == schema.Aggregate {
		return t.aggregate(node, s)
	}
	e := t.spell(node, s)
	e.Set, e.Bucket = kind == schema.SetReturning, kind == schema.TimeBucket
	t.guardArguments(call, e.Args)
	schemaName, name := qualified(call.Funcname)
	switch {
	case schemaName != "":
	case name == "now" || name == "transaction_timestamp" || name == "statement_timestamp":
		return &rel.Expr{Text: []string{"now()"}, Clock: true}
	case name == "age" && len(e.Args) == 1:
		today := &rel.Expr{Text: []string{"current_date"}, Clock: true}
		return rel.Format("age(?, ?)", rel.Cast(today, t.typeOf(e.Args[0])), e.Args[0])
	case name == "current_setting":
		setting := call.Args[0].GetTypeCast().GetArg().GetAConst().GetSval().GetSval()
		if !slices.ContainsFunc(PinnedSettings, func(pinned string) bool { return strings.EqualFold(pinned, setting) }) {
			unsupported("it calls current_setting, which depends on the connection")
		}
	}
	return e
}
