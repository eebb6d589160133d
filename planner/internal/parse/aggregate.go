package parse

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

func (t *translator) aggregate(node *pg.Node, s *scope) *rel.Expr {
	return t.collect(node, s, func(node *pg.Node, operand func(*pg.Node) *rel.Expr) (hint string, a rel.Aggregate) {
		call := node.GetFuncCall()
		schemaName, name := qualified(call.Funcname)
		a.Distinct = call.AggDistinct
		switch {
		case schemaName == "" && orderBlind[name]:
			a.Function, call.AggOrder = name, nil
			if len(call.Args) > 0 {
				a.Argument = operand(call.Args[0])
				call.Args[0] = t.bind(a.Argument)
			}
			if a.Argument != nil && !a.Distinct {
				a.Call = &rel.AggregateCall{Name: name, Arguments: []*rel.Expr{a.Argument}}
			}
		case schemaName == "" && slices.Contains([]string{"percentile_cont", "percentile_disc", "mode"}, name):
			if len(call.Args) > 0 {
				a.Fraction = operand(call.Args[0])
				call.Args[0] = t.bind(a.Fraction)
			}
			by := call.AggOrder[0].GetSortBy()
			within := sortBy(by, nil)
			a.Function, a.Within, a.Argument = name, &within, operand(by.Node)
			by.Node = t.bind(a.Argument)
		default:
			t.settleOrder(call, s.grouping.rows.from.order)
			if !isPlainCall(call) {
				return name, a
			}
			a.Call = &rel.AggregateCall{Schema: schemaName, Name: name, Arguments: rel.Each(call.Args, operand)}
			call.Args = rel.Each(a.Call.Arguments, t.bind)
		}
		if call.AggFilter != nil {
			a.Filter = operand(call.AggFilter)
			call.AggFilter = t.bind(a.Filter)
		}
		return name, a
	})
}

// isPlainCall tells whether an aggregate just takes some values from each row, in any order.
func isPlainCall(call *pg.FuncCall) bool {
	return len(call.Args) > 0 && len(call.AggOrder) == 0 && !call.AggDistinct && !call.FuncVariadic &&
		!slices.ContainsFunc(call.Args, func(arg *pg.Node) bool { return !isOperand(arg) && arg.GetAConst() == nil })
}

// settleOrder makes an aggregate keep the order of a sorted subquery, and notes an order left open.
func (t *translator) settleOrder(call *pg.FuncCall, inherited []rel.Sort) {
	if call.AggWithinGroup || call.AggDistinct {
		return
	}
	sorted := func(arg *pg.Node) bool {
		return arg.GetTypeCast().GetArg().GetAConst() != nil ||
			slices.ContainsFunc(call.AggOrder, func(by *pg.Node) bool { return proto.Equal(by.GetSortBy().Node, arg) })
	}
	_, open := rel.Split(call.Args, sorted)
	t.query.Unordered = t.query.Unordered || len(open) > 0
	for _, sort := range inherited {
		by := &pg.SortBy{Node: t.bind(sort.Term()), SortbyDir: pg.SortByDir_SORTBY_DEFAULT, SortbyNulls: pg.SortByNulls_SORTBY_NULLS_DEFAULT}
		call.AggOrder = append(call.AggOrder, &pg.Node{Node: &pg.Node_SortBy{SortBy: by}})
	}
	if t.ties != leftAlone && len(call.AggOrder) > 0 {
		call.AggOrder = append(call.AggOrder, rel.Each(open, t.byText)...)
	}
}

// byText is a term of ORDER BY that suits a value of any type.
func (t *translator) byText(value *pg.Node) *pg.Node {
	text := &pg.TypeCast{Arg: proto.CloneOf(value), TypeName: &pg.TypeName{Names: []*pg.Node{pg.MakeStrNode("text")}, Typemod: -1}}
	collated := &pg.CollateClause{Arg: &pg.Node{Node: &pg.Node_TypeCast{TypeCast: text}}, Collname: []*pg.Node{pg.MakeStrNode("C")}}
	return pg.MakeSortByNode(&pg.Node{Node: &pg.Node_CollateClause{CollateClause: collated}}, pg.SortByDir(t.ties), pg.SortByNulls_SORTBY_NULLS_DEFAULT, 0)
}

// collectsRows tells whether a node is array_agg of anonymous rows, which no column can hold.
func collectsRows(node *pg.Node) bool {
	call := node.GetFuncCall()
	if call == nil || call.Over != nil || !slices.Equal(words(call.Funcname), []string{"array_agg"}) {
		return false
	}
	fields := call.Args[0].GetColumnRef().GetFields()
	return call.Args[0].GetRowExpr() != nil || len(fields) > 0 && fields[len(fields)-1].GetAStar() != nil
}

// aroundAggregate makes one aggregate of such a call and the function or cast around it, as in
// array_to_json(array_agg(r)).
func (t *translator) aroundAggregate(node *pg.Node, s *scope) *rel.Expr {
	return t.collect(node, s, func(outer *pg.Node, operand func(*pg.Node) *rel.Expr) (string, rel.Aggregate) {
		inner := outer.GetTypeCast().GetArg()
		if inner == nil {
			inner = outer.GetFuncCall().Args[0]
		}
		t.settleOrder(inner.GetFuncCall(), s.grouping.rows.from.order)
		inner.Node = t.bind(spell(inner, operand)).Node
		return "array_agg", rel.Aggregate{}
	})
}

func (t *translator) jsonAggregate(node *pg.Node, constructor *pg.JsonAggConstructor, s *scope) *rel.Expr {
	if constructor.Over != nil {
		unsupported("it uses a SQL/JSON aggregate as a window function; json_agg is maintained")
	}
	t.query.Unordered = true
	return t.collect(node, s, func(*pg.Node, func(*pg.Node) *rel.Expr) (string, rel.Aggregate) { return "json", rel.Aggregate{} })
}

// collect adds an aggregate to its SELECT, once. The function prepare may change the call, and
// returns what it knows of it.
func (t *translator) collect(node *pg.Node, s *scope,
	prepare func(call *pg.Node, operand func(*pg.Node) *rel.Expr) (hint string, known rel.Aggregate),
) *rel.Expr {
	const outerAggregate = "a subquery holds an aggregate over the rows of an enclosing query"
	g := s.grouping
	if g == nil {
		unsupported(outerAggregate)
	}
	if i := slices.IndexFunc(g.aggregates, func(a groupAggregate) bool { return proto.Equal(a.node, node) }); i >= 0 {
		return t.standIn(g.aggregates[i].Def)
	}
	var used []*rel.Column
	call := proto.CloneOf(node)
	operand := func(node *pg.Node) *rel.Expr {
		e := t.expr(node, g.rows)
		used = rel.Merge(used, rel.Uses(e))
		if node == call.GetFuncCall().GetAggFilter() && e.IsComparison() {
			g.input, e = t.testClock(g.input, e) // No other condition guards it.
		}
		var lowered []*rel.Expr
		g.input, lowered = t.lower(g.input, []*rel.Expr{e})
		return lowered[0]
	}
	hint, aggregate := prepare(call, operand)
	spelled := spell(call, operand)
	aggregate.Def, aggregate.Operands = t.define(hint, spelled), spelled.Args
	if len(used) > 0 && len(rel.Common(used, g.input.Columns())) == 0 {
		unsupported(outerAggregate)
	}
	g.aggregates = append(g.aggregates, groupAggregate{node, aggregate})
	return t.standIn(aggregate.Def)
}
