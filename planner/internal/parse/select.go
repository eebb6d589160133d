package parse

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

func (t *translator) selectStmt(statement *pg.SelectStmt, outer *scope) table {
	if t.blocks++; t.blocks > maxBlocks {
		unsupported("it has over %d SELECTs once its views and CTEs are inlined", maxBlocks)
	}
	if len(statement.LockingClause) > 0 {
		unsupported("it locks rows")
	}
	s := with(statement.WithClause, outer)
	var result table
	switch {
	case statement.Op != pg.SetOperation_SETOP_NONE:
		result = t.setOperation(statement, s)
	case len(statement.ValuesLists) > 0:
		result = t.values(statement.ValuesLists, s)
	default:
		return t.limit(t.block(statement, s), statement, s)
	}
	for _, node := range statement.SortClause {
		by := node.GetSortBy()
		result.order = append(result.order, sortBy(by, t.outputColumn(by.Node, result)))
	}
	return t.limit(result, statement, s)
}

// outputColumn resolves a term of the ORDER BY of a set operation or VALUES.
func (t *translator) outputColumn(term *pg.Node, result table) *rel.Column {
	if position := term.GetAConst().GetIval(); position != nil {
		return result.fields[position.Ival-1].column
	}
	if ref := term.GetColumnRef(); ref != nil {
		return find(result.fields, words(ref.Fields)[len(ref.Fields)-1])
	}
	unsupported("it sorts VALUES by an expression")
	return nil
}

// selectList is what one SELECT computes: its result, and what it sorts by.
type selectList struct {
	names []string
	nodes []*pg.Node
}

// add returns the position of a term of ORDER BY or DISTINCT ON, and adds the term if need be.
func (l *selectList) add(term *pg.Node) int {
	if ref := term.GetColumnRef(); len(ref.GetFields()) == 1 {
		if i := slices.Index(l.names, words(ref.Fields)[0]); i >= 0 {
			return i
		}
	}
	if i := slices.IndexFunc(l.nodes, func(node *pg.Node) bool { return proto.Equal(node, term) }); i >= 0 {
		return i
	}
	l.names, l.nodes = append(l.names, ""), append(l.nodes, term)
	return len(l.nodes) - 1
}

// nameOf returns what the list calls an expression.
func (l *selectList) nameOf(term *pg.Node) string {
	if i := slices.IndexFunc(l.nodes, func(node *pg.Node) bool { return proto.Equal(node, term) }); i >= 0 {
		return l.names[i]
	}
	return "expression"
}

func listOf(targets []*pg.Node) *selectList {
	list := &selectList{}
	for _, node := range targets {
		target := node.GetResTarget()
		name := target.Name
		if ref := target.Val.GetColumnRef(); name == "" && ref != nil {
			name = words(ref.Fields)[len(ref.Fields)-1]
		} else if name == "" {
			name = "?column?"
		}
		list.names, list.nodes = append(list.names, name), append(list.nodes, target.Val)
	}
	return list
}

// block translates one SELECT up to its ORDER BY.
func (t *translator) block(statement *pg.SelectStmt, outer *scope) table {
	from := t.from(statement.FromClause, outer)
	rows := outer.inner(from)
	// Conditions on an enclosing query come last, so that all beneath them is maintained once for all its rows.
	own, tied := rel.Split(t.conditions(statement.WhereClause, rows), func(condition *rel.Expr) bool {
		return rel.Within(rel.Uses(condition), from.node.Columns())
	})
	node, order := t.where(from.node, own), from.order

	list := listOf(statement.TargetList)
	width := len(list.nodes)
	sortAt := rel.Each(statement.SortClause, func(by *pg.Node) int { return list.add(by.GetSortBy().Node) })
	isDistinct := len(statement.DistinctClause) > 0 && statement.DistinctClause[0].GetNode() == nil
	var distinctAt []int
	if !isDistinct {
		distinctAt = rel.Each(statement.DistinctClause, list.add)
	}

	s := outer.inner(from)
	if t.isGrouped(statement, list.nodes) {
		s.grouping = t.newGrouping(t.where(node, tied), statement, rows)
		tied, order = nil, nil
	}
	having := t.conditions(statement.HavingClause, s)
	s.windows = &windows{named: statement.WindowClause, order: order}
	exprs := t.exprs(list.nodes, s)
	if s.grouping != nil {
		node = t.where(s.grouping.build(), having)
	}
	if len(s.windows.calls) > 0 {
		node, tied = t.buildWindows(t.where(node, tied), s.windows), nil
	}
	node, columns := t.project(node, list.names, exprs)
	result := table{node: t.where(node, tied), fields: fieldsOf(list.names[:width], columns), order: order}

	if len(sortAt) > 0 || isDistinct {
		result.order = nil
	}
	for i, at := range sortAt {
		result.order = append(result.order, sortBy(statement.SortClause[i].GetSortBy(), columns[at]))
	}
	if isDistinct {
		result.node = t.distinct(result.node, columns)
	} else if len(distinctAt) > 0 {
		if slices.ContainsFunc(exprs, (*rel.Expr).HasSet) {
			unsupported("it has a set-returning function in the select list of a DISTINCT ON; one in FROM is maintained")
		}
		keys := rel.Merge(rel.Each(distinctAt, func(at int) *rel.Column { return columns[at] }))
		if len(sortAt) == 0 {
			result.order = slices.Concat(rel.Ascending(keys), order)
		}
		result.node = rel.NewFirst(result.node, keys, result.order)
	}
	return result
}

func (t *translator) limit(query table, statement *pg.SelectStmt, s *scope) table {
	top := &rel.Top{Input: query.node, Order: query.order, Ranking: rel.RowNumber}
	if statement.LimitOption == pg.LimitOption_LIMIT_OPTION_WITH_TIES {
		top.Ranking = rel.Rank
	}
	var bounds rel.Node = rel.One()
	bound := func(node *pg.Node) *rel.Expr {
		var lowered []*rel.Expr
		bounds, lowered = t.lower(bounds, []*rel.Expr{t.expr(node, s)})
		return lowered[0]
	}
	if offset := statement.LimitOffset; offset != nil && !isZero(offset) {
		top.Offset = bound(offset)
	}
	if count := statement.LimitCount; count != nil && !count.GetAConst().GetIsnull() {
		top.Limit = bound(count)
	}
	if top.Offset == nil && top.Limit == nil {
		return query
	}
	t.query.Arbitrary = t.query.Arbitrary || len(query.order) == 0
	if query.node = rel.With(top, query.node.Columns()); !rel.IsOne(bounds) {
		query.node = rel.NewApply(bounds, top)
	}
	return query
}

func isZero(node *pg.Node) bool {
	number := node.GetAConst().GetIval()
	return number != nil && number.Ival == 0
}

func sortBy(by *pg.SortBy, column *rel.Column) rel.Sort {
	sort := rel.Sort{Column: column, Descending: by.SortbyDir == pg.SortByDir_SORTBY_DESC}
	sort.NullsFirst = by.SortbyNulls == pg.SortByNulls_SORTBY_NULLS_FIRST || sort.Descending && by.SortbyNulls != pg.SortByNulls_SORTBY_NULLS_LAST
	if by.SortbyDir == pg.SortByDir_SORTBY_USING {
		bare := &pg.SortBy{Node: placeholder(1), SortbyDir: by.SortbyDir, SortbyNulls: pg.SortByNulls_SORTBY_NULLS_DEFAULT, UseOp: by.UseOp}
		_, sort.Using, _ = strings.Cut(deparse(&pg.SelectStmt{SortClause: []*pg.Node{{Node: &pg.Node_SortBy{SortBy: bare}}}}), "$1 USING ")
	}
	return sort
}

// orderClause is " ORDER BY ..." for use inside a call, or nothing.
func orderClause(order []rel.Sort) *rel.Expr {
	if len(order) == 0 {
		return rel.Verbatim("")
	}
	return rel.Joined(" ORDER BY ", ", ", "", rel.Each(order, rel.Sort.Term))
}
