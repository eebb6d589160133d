package parse

import (
	"slices"
	"strconv"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// armOf feeds a query's columns, by position, into those of a union.
func armOf(query table, columns []*rel.Column) rel.Arm {
	arm := rel.Arm{Input: query.node, Values: map[*rel.Column]*rel.Expr{}}
	for i, own := range query.columns() {
		if arm.Values[columns[i]] = rel.Ref(own); own.Type != columns[i].Type {
			arm.Values[columns[i]] = rel.Cast(rel.Ref(own), columns[i].Type)
		}
	}
	return arm
}

// stack is UNION ALL.
func (t *translator) stack(queries ...table) (table, *rel.Union) {
	var stacked table
	for i, first := range queries[0].fields {
		common := first.column.Type
		values := rel.Each(queries, func(query table) *rel.Expr { return rel.Ref(query.fields[i].column) })
		if slices.ContainsFunc(values, func(value *rel.Expr) bool { return value.Column.Type != common }) {
			common = t.typeOf(rel.Joined("coalesce(", ", ", ")", values))
		}
		stacked.fields = append(stacked.fields, field{first.name, t.query.Names.Column(first.name, common)})
	}
	union := &rel.Union{Arms: rel.Each(queries, func(query table) rel.Arm { return armOf(query, stacked.columns()) })}
	stacked.node = rel.With(union, stacked.columns())
	return stacked, union
}

// setOperation counts each row's copies on either side, from which all the operations follow.
func (t *translator) setOperation(statement *pg.SelectStmt, s *scope) table {
	result, union := t.stack(t.selectStmt(statement.Larg, s), t.selectStmt(statement.Rarg, s))
	if statement.Op == pg.SetOperation_SETOP_UNION {
		if !statement.All {
			result.node = t.distinct(result.node, result.columns())
		}
		return result
	}

	side := t.define("is_left", rel.Verbatim("true")).Column
	union.Arms[0].Values[side], union.Arms[1].Values[side] = rel.Verbatim("true"), rel.Verbatim("false")
	rel.With(union, union.Columns(), []*rel.Column{side})
	left, right := t.count(rel.Ref(side)), t.count(rel.Not(rel.Ref(side)))
	counted := rel.NewGroup(union, result.columns(), []rel.Aggregate{left, right})

	copies := "least(?, ?)"
	if statement.Op == pg.SetOperation_SETOP_EXCEPT {
		if copies = "(? - ?)"; !statement.All {
			copies = "(least(?, 1) - ?)"
		}
	}
	count := rel.Format(copies, rel.Ref(left.Column), rel.Ref(right.Column))
	result.node = rel.NewFilter(counted, []*rel.Expr{rel.Format("(? > 0)", count)})
	if statement.All {
		nth := []*rel.Column{t.query.Names.Column("nth", left.Column.Type)}
		result.node = rel.With(&rel.Expand{Input: result.node, Call: rel.Format("generate_series(1, ?)", count), Results: nth},
			result.node.Columns(), nth)
	}
	return result
}

// distinct drops duplicates. With no columns there is nothing to group by, and one row may stay.
func (t *translator) distinct(node rel.Node, columns []*rel.Column) rel.Node {
	if len(columns) == 0 {
		return rel.With(rel.NewFirst(node, nil, nil))
	}
	return rel.NewGroup(node, columns, nil)
}

func (t *translator) values(lists []*pg.Node, s *scope) table {
	rows := rel.Each(lists, func(list *pg.Node) []*rel.Expr { return t.exprs(list.GetList().Items, s) })
	var names []string
	for i := range rows[0] {
		names = append(names, "column"+strconv.Itoa(i+1))
	}
	if all := slices.Concat(rows...); len(rel.Uses(all...)) > 0 || slices.ContainsFunc(all, (*rel.Expr).Moves) {
		result, _ := t.stack(rel.Each(rows, func(row []*rel.Expr) table {
			node, columns := t.project(rel.One(), names, row)
			return table{node: node, fields: fieldsOf(names, columns)}
		})...)
		return result
	}
	var columns []*rel.Column
	for i, name := range names {
		of := t.typeOf(rel.Joined("coalesce(", ", ", ")", rel.Each(rows, func(row []*rel.Expr) *rel.Expr { return row[i] })))
		if of.NeedsCast() {
			rows[0][i] = rel.Cast(rows[0][i], of)
		}
		columns = append(columns, t.query.Names.Column(name, of))
	}
	return table{node: rel.With(&rel.Values{Rows: rows}, columns), fields: fieldsOf(names, columns)}
}

func fieldsOf(names []string, columns []*rel.Column) []field {
	fields := make([]field, len(names))
	for i, name := range names {
		fields[i] = field{name, columns[i]}
	}
	return fields
}
