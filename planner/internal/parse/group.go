package parse

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// orderBlind holds the built-in aggregates whose result does not depend on the order of their rows.
var orderBlind = map[string]bool{
	"count": true, "sum": true, "avg": true, "min": true, "max": true, "bool_and": true, "bool_or": true, "every": true,
	"bit_and": true, "bit_or": true, "bit_xor": true, "variance": true, "var_samp": true, "var_pop": true,
	"stddev": true, "stddev_samp": true, "stddev_pop": true,
}

// grouping collects the keys and aggregates of one SELECT while its later clauses are translated.
type grouping struct {
	t *translator
	// input and rows are the node and the scope before grouping.
	input rel.Node
	rows  *scope
	keys  []groupKey
	// sets holds, for each grouping set, which keys it has.
	sets       [][]*rel.Column
	aggregates []groupAggregate
	// flags are the results of GROUPING(), each with the keys that it asks about.
	flags []groupFlag
}

// groupKey is a key before and after grouping. They differ when some grouping set lacks it.
type groupKey struct {
	node          *pg.Node
	value         *rel.Expr
	input, output *rel.Column
}

type groupAggregate struct {
	node *pg.Node
	rel.Aggregate
}

type groupFlag struct {
	column *rel.Column
	keys   []*rel.Column
}

func (t *translator) isGrouped(statement *pg.SelectStmt, list []*pg.Node) bool {
	grouped := len(statement.GroupClause) > 0 || statement.HavingClause != nil
	descend(&pg.List{Items: slices.Concat(list, statement.WindowClause)}, func(message proto.Message) bool {
		switch m := message.(type) {
		case *pg.SelectStmt:
			return false
		case *pg.FuncCall:
			grouped = grouped || m.Over == nil && t.functionKind(m) == schema.Aggregate
		case *pg.JsonAggConstructor:
			grouped = grouped || m.Over == nil
		}
		return true
	})
	return grouped
}

func (t *translator) newGrouping(input rel.Node, statement *pg.SelectStmt, rows *scope) *grouping {
	g := &grouping{t: t, rows: rows}
	var terms []*pg.Node
	sets := expandSets(statement.GroupClause, statement.GroupDistinct, func(term *pg.Node) int {
		if i := slices.IndexFunc(terms, func(known *pg.Node) bool { return proto.Equal(known, term) }); i >= 0 {
			return i
		}
		terms = append(terms, term)
		return len(terms) - 1
	})
	var columns []*rel.Column
	values := t.exprs(terms, rows)
	g.input, columns = t.project(input, rel.Each(terms, listOf(statement.TargetList).nameOf), values)
	g.sets = rel.Each(sets, func(set []int) []*rel.Column { return rel.Each(set, func(i int) *rel.Column { return columns[i] }) })
	for i, term := range terms {
		if len(sets) > 1 && term.GetTypeCast().GetArg().GetAConst() != nil {
			unsupported("it has a constant in a grouping set")
		}
		g.addKey(term, values[i], columns[i])
	}
	return g
}

func (g *grouping) addKey(node *pg.Node, value *rel.Expr, input *rel.Column) *rel.Column {
	key := groupKey{node, value, input, input}
	if len(g.sets) > 1 {
		key.output = g.t.query.Names.Column(input.Name, input.Type)
	}
	g.keys = append(g.keys, key)
	return key.output
}

func (g *grouping) find(node *pg.Node) int {
	return slices.IndexFunc(g.keys, func(key groupKey) bool { return key.node != nil && proto.Equal(key.node, node) })
}

func (g *grouping) isKey(node *pg.Node) bool { return g != nil && g.find(node) >= 0 }

// key returns the key that an expression spells, or nil.
func (g *grouping) key(node *pg.Node) *rel.Expr {
	if i := g.find(node); i >= 0 {
		return g.t.standIn(rel.Def{Column: g.keys[i].output, Expr: g.keys[i].value})
	}
	return nil
}

// column returns a column of the input as it is after grouping. If it is no key, the server has
// checked that a primary key among the keys determines it, so grouping by it too changes nothing.
func (g *grouping) column(input *rel.Column) *rel.Expr {
	if i := slices.IndexFunc(g.keys, func(key groupKey) bool { return key.input == input }); i >= 0 {
		return rel.Ref(g.keys[i].output)
	}
	if !input.Type.Sortable {
		text := g.t.define(input.Name, rel.Format("?::text", rel.Ref(input)))
		g.input = rel.NewMap(g.input, text)
		return rel.Cast(g.column(text.Column), input.Type)
	}
	for i := range g.sets {
		g.sets[i] = append(g.sets[i], input)
	}
	return rel.Ref(g.addKey(nil, rel.Ref(input), input))
}

func (t *translator) groupingFunc(call *pg.GroupingFunc, s *scope) *rel.Expr {
	g := s.grouping
	if g == nil || slices.ContainsFunc(call.Args, func(arg *pg.Node) bool { return !g.isKey(arg) }) {
		unsupported("it calls GROUPING for an enclosing query")
	}
	if len(g.sets) == 1 {
		return rel.Verbatim("0")
	}
	flag := groupFlag{t.define("grouping", rel.Verbatim("0")).Column, rel.Each(call.Args, func(arg *pg.Node) *rel.Column { return g.keys[g.find(arg)].input })}
	g.flags = append(g.flags, flag)
	return rel.Ref(flag.column)
}

// build returns the grouped rows.
func (g *grouping) build() rel.Node {
	aggregates := rel.Each(g.aggregates, func(a groupAggregate) rel.Aggregate { return a.Aggregate })
	if len(g.sets) == 1 {
		return rel.NewGroup(g.input, g.sets[0], aggregates)
	}
	return g.buildSets(aggregates)
}
