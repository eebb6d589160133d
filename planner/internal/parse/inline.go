package parse

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// inlinedCall is a call of a user's function whose body takes its place.
type inlinedCall struct {
	*schema.Inlined
	call *pg.FuncCall
	// caller is the scope of the arguments.
	caller *scope
}

func (t *translator) inlinedCall(call *pg.FuncCall, s *scope) *inlinedCall {
	if call == nil {
		return nil
	}
	if schemaName, name := qualified(call.Funcname); schemaName != "" {
		if inlined := t.catalog.Inlined(schemaName, name); inlined != nil {
			return &inlinedCall{inlined, call, s}
		}
	}
	return nil
}

func (c *inlinedCall) refuse(how string) {
	schemaName, name := qualified(c.call.Funcname)
	unsupported("it calls %s.%s() %s, so its body cannot take its place", schemaName, name, how)
}

// argument translates a parameter's argument. It does so anew for each use, as no subquery may stand in two places.
func (t *translator) argument(c *inlinedCall, parameter string) *rel.Expr {
	e := t.expr(c.call.Args[slices.Index(c.Parameters, parameter)], c.caller)
	if e.HasSet() || t.typeOf(e).Collation != "" {
		c.refuse("with a set or a collation")
	}
	return e
}

// open parses the body, which sees the parameters and none of the caller's names.
func (c *inlinedCall) open() (*pg.SelectStmt, *scope) {
	statement := statementOf(c.Query)
	found := survey(statement)
	found.inlined = c
	return statement.GetSelectStmt(), &scope{text: found}
}

// runs is the condition under which a STRICT function evaluates its body, or nil if it always does.
func (t *translator) runs(c *inlinedCall) *rel.Expr {
	if !c.Strict || len(c.Parameters) == 0 {
		return nil
	}
	return rel.Joined("(num_nulls(", ", ", ") = 0)", rel.Each(c.Parameters, func(name string) *rel.Expr { return t.argument(c, name) }))
}

// inlineValue translates a call as a subquery for the first row of the body.
func (t *translator) inlineValue(c *inlinedCall) *rel.Expr {
	if c.ReturnsRows {
		c.refuse("outside FROM")
	}
	statement, s := c.open()
	value := statement.TargetList[0].GetResTarget().Val
	link := value
	for link.GetTypeCast() != nil {
		link = link.GetTypeCast().Arg
	}
	body := link.GetSubLink().Subselect.GetSelectStmt()
	query := t.selectStmt(body, s)
	one := &pg.SelectStmt{LimitCount: pg.MakeAConstIntNode(1, 0), LimitOption: pg.LimitOption_LIMIT_OPTION_COUNT}
	if isLimited := proto.Equal(body.LimitCount, one.LimitCount) && body.LimitOption == one.LimitOption; !isLimited && !rel.SingleRow(query.node) {
		query = t.limit(query, one, s)
	}
	link.Node = t.bind(rel.Subquery(query.node, query.columns()...)).Node
	e := t.expr(value, s)
	if t.typeOf(e).Collation != "" {
		c.refuse("for a value that has a collation")
	}
	if runs := t.runs(c); runs != nil {
		e = rel.Format("CASE WHEN ? THEN ? END", runs, e)
		e.Whole = true
	}
	return e
}

// inlineRows translates an item of FROM as a LATERAL subquery, if it is such a call.
func (t *translator) inlineRows(item *pg.RangeFunction, s *scope) (rows table, inlined bool) {
	for _, function := range item.GetFunctions() {
		c := t.inlinedCall(function.GetList().Items[0].GetFuncCall(), s)
		if c == nil {
			continue
		}
		if !c.ReturnsRows || item.Ordinality || len(item.Functions) > 1 {
			c.refuse("in FROM for one value, WITH ORDINALITY or in ROWS FROM")
		}
		rows = t.selectStmt(c.open())
		if slices.ContainsFunc(rows.columns(), func(column *rel.Column) bool { return column.Type.Collation != "" }) {
			c.refuse("for a value that has a collation")
		}
		if runs := t.runs(c); runs != nil {
			rows.node = t.where(rows.node, []*rel.Expr{runs})
		}
		return rows, true
	}
	return rows, false
}
