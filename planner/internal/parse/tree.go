package parse

import (
	"strconv"
	"strings"
	"sync"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// descend visits the messages beneath one, and goes on into those for which visit returns true.
func descend(message proto.Message, visit func(proto.Message) bool) {
	reflected := message.ProtoReflect()
	enter := func(value protoreflect.Value) {
		if child := value.Message().Interface(); visit(child) {
			descend(child, visit)
		}
	}
	// Range would do, but its order is random by design, and names are handed out in this order.
	if node, ok := message.(*pg.Node); ok && node.GetNode() != nil {
		enter(reflected.Get(reflected.WhichOneof(reflected.Descriptor().Oneofs().Get(0))))
		return
	}
	fields := reflected.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case field.Message() == nil || !reflected.Has(field):
		case field.IsList():
			list := reflected.Get(field).List()
			for j := range list.Len() {
				enter(list.Get(j))
			}
		default:
			enter(reflected.Get(field))
		}
	}
}

// text is what must be known of a whole statement before any part of it is translated.
type text struct {
	// mentions counts the uses of each unqualified table name, which are those of CTEs.
	mentions map[string]int
	// wholeRows holds the aliases that are used as values.
	wholeRows map[string]bool
	// inlined is set if the statement is the body of a function.
	inlined *inlinedCall
}

// survey also clears every position in the statement, so that equal expressions compare equal.
func survey(statement *pg.Node) *text {
	found := &text{mentions: map[string]int{}, wholeRows: map[string]bool{}}
	descend(statement, func(message proto.Message) bool {
		reflected := message.ProtoReflect()
		if position := reflected.Descriptor().Fields().ByName("location"); position != nil {
			reflected.Clear(position)
		}
		switch m := message.(type) {
		case *pg.RangeVar:
			if m.Schemaname == "" {
				found.mentions[m.Relname]++
			}
		case *pg.ColumnRef:
			if m.Fields[len(m.Fields)-1].GetAStar() != nil {
				found.wholeRows[words(m.Fields)[0]] = true
			}
		}
		return true
	})
	return found
}

// isOperand tells whether a node is an expression to be printed on its own. Constants are not,
// since some syntax takes nothing else, unless a minus sign could bind to something around them.
func isOperand(node *pg.Node) bool {
	switch n := node.Node.(type) {
	case *pg.Node_AConst:
		return n.AConst.GetIval().GetIval() < 0 || strings.HasPrefix(n.AConst.GetFval().GetFval(), "-")
	case *pg.Node_ColumnRef, *pg.Node_ParamRef, *pg.Node_AExpr, *pg.Node_BoolExpr, *pg.Node_NullTest,
		*pg.Node_BooleanTest, *pg.Node_TypeCast, *pg.Node_CollateClause, *pg.Node_FuncCall, *pg.Node_CaseExpr,
		*pg.Node_CoalesceExpr, *pg.Node_MinMaxExpr, *pg.Node_AArrayExpr, *pg.Node_RowExpr, *pg.Node_AIndirection,
		*pg.Node_SubLink, *pg.Node_SqlvalueFunction, *pg.Node_GroupingFunc, *pg.Node_XmlExpr,
		*pg.Node_JsonIsPredicate, *pg.Node_JsonArrayAgg, *pg.Node_JsonObjectAgg, *pg.Node_JsonArrayQueryConstructor:
		return true
	}
	return false
}

func placeholder(number int) *pg.Node {
	return &pg.Node{Node: &pg.Node_ParamRef{ParamRef: &pg.ParamRef{Number: int32(number)}}}
}

// bind returns a node that translates to the given expression.
func (t *translator) bind(e *rel.Expr) *pg.Node {
	t.bound = append(t.bound, e)
	return placeholder(len(t.bound))
}

// spell prints one level of an expression around its translated operands. The parser's own
// printer drops parentheses that matter, so it only ever sees placeholders for them.
func spell(node *pg.Node, translate func(*pg.Node) *rel.Expr) *rel.Expr {
	node = proto.CloneOf(node)
	var operands []*rel.Expr
	descend(node, func(message proto.Message) bool {
		switch m := message.(type) {
		case *pg.TypeName:
			return false // A word among its modifiers, as in geometry(Point), is no column.
		case *pg.FuncCall:
			m.Funcformat = pg.CoercionForm_COERCE_EXPLICIT_CALL
		case *pg.NamedArgExpr:
			m.Name = sqltext.Ident(m.Name) // The printer never quotes it.
		case *pg.Node:
			if isOperand(m) {
				operands = append(operands, translate(&pg.Node{Node: m.Node}))
				m.Node = placeholder(len(operands)).Node
				return false
			}
		}
		return true
	})
	sql := strings.TrimPrefix(deparse(&pg.SelectStmt{TargetList: []*pg.Node{pg.MakeResTargetNodeWithVal(node, 0)}}), "SELECT ")
	return cut(sql, operands)
}

// cut splits SQL at its placeholders, and puts the operands there.
func cut(sql string, operands []*rel.Expr) *rel.Expr {
	scanned, err := pg.Scan(sql)
	check(err)
	e, done := &rel.Expr{}, int32(0)
	for _, token := range scanned.Tokens {
		if token.Token == pg.Token_PARAM {
			number, err := strconv.Atoi(sql[token.Start+1 : token.End])
			check(err)
			e.Text, e.Args, done = append(e.Text, sql[done:token.Start]), append(e.Args, operands[number-1]), token.End
		}
	}
	e.Text = append(e.Text, sql[done:])
	return e
}

// treeVersion is the version of parse tree that the printer takes: the one that the parser gives.
var treeVersion = sync.OnceValue(func() int32 {
	tree, _ := pg.Parse("") // Nothing cannot be wrong.
	return tree.GetVersion()
})

func deparse(statement *pg.SelectStmt) string {
	statement.Op, statement.LimitOption = pg.SetOperation_SETOP_NONE, pg.LimitOption_LIMIT_OPTION_DEFAULT
	node := &pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: statement}}
	sql, err := pg.Deparse(&pg.ParseResult{Version: treeVersion(), Stmts: []*pg.RawStmt{{Stmt: node}}})
	if err != nil {
		unsupported("it uses syntax that mqtd cannot print (%v)", err)
	}
	return sql
}

func parenthesize(e *rel.Expr) *rel.Expr {
	e.Text[0] = "(" + e.Text[0]
	e.Text[len(e.Text)-1] += ")"
	return e
}
