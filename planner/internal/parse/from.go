package parse

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

func (t *translator) from(items []*pg.Node, s *scope) table {
	all := table{node: rel.One()}
	for _, item := range items {
		next := t.fromItem(item, s.inner(all))
		all = beside(t.join(rel.Inner, all.node, next.node, nil), all, next)
	}
	return all
}

// beside makes the names of two FROM items those of one.
func beside(node rel.Node, left, right table) table {
	order := left.order
	if order == nil {
		order = right.order
	}
	return table{node, slices.Concat(left.fields, right.fields), order, slices.Concat(left.aliases, right.aliases)}
}

// fromItem translates an item in a scope that holds the items to its left.
func (t *translator) fromItem(item *pg.Node, s *scope) table {
	switch n := item.Node.(type) {
	case *pg.Node_RangeVar:
		return t.relation(n.RangeVar, s)
	case *pg.Node_RangeSubselect:
		if !n.RangeSubselect.Lateral {
			s = s.withoutFrom()
		}
		query := t.selectStmt(n.RangeSubselect.Subquery.GetSelectStmt(), s)
		return t.named(query, alias{name: "unnamed_subquery"}, n.RangeSubselect.Alias, s)
	case *pg.Node_RangeFunction:
		return t.named(t.function(item, s), alias{}, n.RangeFunction.Alias, s)
	case *pg.Node_RangeTableFunc:
		return t.named(t.function(item, s), alias{name: "xmltable"}, n.RangeTableFunc.Alias, s)
	case *pg.Node_JsonTable:
		return t.named(t.function(item, s), alias{name: "json_table"}, n.JsonTable.Alias, s)
	case *pg.Node_JoinExpr:
		return t.joinExpr(n.JoinExpr, s)
	}
	unsupported("it uses TABLESAMPLE, which picks rows by where they are stored")
	return table{}
}

// withoutFrom leaves out the scopes that from and joinExpr add for LATERAL to see.
func (s *scope) withoutFrom() *scope {
	for s.ctes == nil {
		s = s.outer
	}
	return s
}

func (t *translator) named(item table, as alias, given *pg.Alias, s *scope) table {
	if given != nil {
		as.name, item = given.Aliasname, item.renamed(given.Colnames)
	}
	as.fields = item.fields
	if s.text.wholeRows[as.name] {
		present := t.define("present", rel.Verbatim("true"))
		as.present, item.node = present.Column, rel.NewMap(item.node, present)
	}
	item.aliases = []alias{as}
	return item
}

func (t *translator) relation(name *pg.RangeVar, s *scope) table {
	as := alias{name: name.Relname}
	if found := s.cte(name); found != nil {
		return t.named(t.readCTE(found), as, name.Alias, s)
	}
	relation, err := t.catalog.Relation(t.ctx, name.Schemaname, name.Relname)
	check(err)
	as.rowType = sqltext.Ident(relation.Schema, relation.Name)
	if relation.Uncapturable != "" {
		unsupported("%s.%s is %s", relation.Schema, relation.Name, relation.Uncapturable)
	}
	var item table
	if relation.Definition != "" {
		item = t.statement(relation.Definition)
	} else {
		scan := &rel.Scan{Relation: relation, Only: !name.Inh, Alias: t.query.Names.New(relation.Name)}
		for _, column := range relation.Columns {
			scan.All = append(scan.All, t.query.Names.Column(column.Name, column.Type))
			item.fields = append(item.fields, field{column: scan.All[len(scan.All)-1]})
		}
		item.node, t.query.Scans = rel.With(scan, scan.All), append(t.query.Scans, scan)
	}
	for i, column := range relation.Columns {
		item.fields[i].name = column.Name
	}
	for i, column := range relation.Columns {
		if expression, virtual := relation.Virtual[column.Name]; virtual {
			tree, err := pg.Parse("SELECT " + expression)
			check(err)
			value := t.expr(tree.Stmts[0].Stmt.GetSelectStmt().TargetList[0].GetResTarget().Val, s.inner(item))
			def := t.define(column.Name, rel.Cast(value, column.Type))
			item.node, item.fields[i].column = rel.NewMap(item.node, def), def.Column
		}
	}
	return t.named(item, as, name.Alias, s)
}

// function translates a function, XMLTABLE or JSON_TABLE in FROM.
func (t *translator) function(item *pg.Node, s *scope) table {
	if rows, inlined := t.inlineRows(item.GetRangeFunction(), s); inlined {
		return rows
	}
	item = proto.CloneOf(item)
	var arguments []*rel.Expr
	take := func(message proto.Message) bool {
		node, ok := message.(*pg.Node)
		if !ok || !isOperand(node) {
			_, isType := message.(*pg.TypeName)
			return !isType
		}
		arguments = append(arguments, t.expr(&pg.Node{Node: node.Node}, s))
		node.Node = placeholder(len(arguments)).Node
		return false
	}
	if functions := item.GetRangeFunction(); functions != nil {
		functions.Lateral = false
		for _, function := range functions.Functions {
			// A call stays, to give its columns. Anything else is one value, which COALESCE lets FROM take.
			call, first := function.GetList().Items[0], len(arguments)
			if f := call.GetFuncCall(); f != nil && !readsSurroundings(f) {
				f.Funcformat = pg.CoercionForm_COERCE_EXPLICIT_CALL
			} else {
				call.Node = &pg.Node_CoalesceExpr{CoalesceExpr: &pg.CoalesceExpr{Args: []*pg.Node{{Node: call.Node}}}}
			}
			if descend(call, take); call.GetFuncCall() != nil {
				t.guardArguments(call.GetFuncCall(), arguments[first:])
			}
		}
	} else {
		descend(item, take)
		t.guardDocuments(arguments)
	}
	input, arguments := t.lower(rel.One(), arguments)
	star := pg.MakeResTargetNodeWithVal(pg.MakeColumnRefNode([]*pg.Node{pg.MakeAStarNode()}, 0), 0)
	call := parenthesize(cut(deparse(&pg.SelectStmt{TargetList: []*pg.Node{star}, FromClause: []*pg.Node{item}}), arguments))

	p := shapePrinter()
	probe := p.Lateral(rel.Inner, shape(p, rel.Uses(call)), p.Expr(call)+" AS mqtd_call").Only()
	probe.Head = "mqtd_call.*"
	columns, err := t.catalog.Describe(t.ctx, probe.String())
	check(err)
	expand := &rel.Expand{Input: input, Call: call}
	var result table
	var casts []rel.Def
	for _, described := range columns {
		column := t.query.Names.Column(described.Name, described.Type)
		expand.Results = append(expand.Results, column)
		if described.Type.NeedsCast() {
			casts = append(casts, t.define(described.Name, rel.Cast(rel.Ref(column), column.Type)))
			column = casts[len(casts)-1].Column
		}
		result.fields = append(result.fields, field{described.Name, column})
	}
	result.node = rel.NewMap(rel.With(expand, input.Columns(), expand.Results), casts...)
	return result
}
