package parse

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

func (t *translator) subLink(link *pg.SubLink, s *scope) *rel.Expr {
	if link.SubLinkType == pg.SubLinkType_ANY_SUBLINK || link.SubLinkType == pg.SubLinkType_ALL_SUBLINK {
		q := t.quantified(link, s)
		e := rel.Format("CASE WHEN ? THEN true WHEN ? THEN NULL ELSE false END", q.found(), q.unknown())
		if link.SubLinkType == pg.SubLinkType_ALL_SUBLINK {
			return rel.Not(e)
		}
		return e
	}
	query := t.selectStmt(link.Subselect.GetSelectStmt(), s)
	switch link.SubLinkType {
	case pg.SubLinkType_EXISTS_SUBLINK:
		return t.exists(query.node)
	case pg.SubLinkType_ARRAY_SUBLINK:
		t.query.Unordered = t.query.Unordered || len(query.order) == 0
		call := rel.Format("array_agg(??)", rel.Ref(query.columns()[0]), orderClause(query.order))
		list := t.define("list", call)
		group := rel.NewGroup(query.node, nil, []rel.Aggregate{{Def: list}})
		return rel.Format("coalesce(?, '{}')", rel.Subquery(group, list.Column))
	}
	if len(query.fields) > 1 {
		unsupported("it compares a row with a subquery of several columns")
	}
	return rel.Subquery(query.node, query.columns()...)
}

// exists tests for rows. Where nothing ties them to the enclosing row, it counts them instead,
// since a count is kept up without looking again.
func (t *translator) exists(rows rel.Node) *rel.Expr {
	if len(rel.Free(rows)) > 0 {
		e := rel.Format("EXISTS ?", rel.Subquery(rows))
		e.Operator, e.Whole = "EXISTS", true
		return e
	}
	count := t.count()
	found := t.define("any_found", rel.Format("(? > 0)", rel.Ref(count.Column)))
	return rel.Subquery(rel.NewMap(rel.NewGroup(rows, nil, []rel.Aggregate{count}), found), found.Column)
}

// count is count(*), of the rows that meet the filters.
func (t *translator) count(filters ...*rel.Expr) rel.Aggregate {
	count := rel.NewAggregate(nil, "count", false, nil, filters...)
	count.Def = t.define("count", count.Expr)
	return count
}

// quantifier is "x op ANY (query)" in terms of EXISTS. For ALL it is the negation:
// x op ALL (query) is NOT (x NOT-op ANY (query)).
type quantifier struct {
	t        *translator
	link     *pg.SubLink
	scope    *scope
	subjects []*rel.Expr
	// isIn is set when the comparison is an equality.
	isIn bool
}

func (t *translator) quantified(link *pg.SubLink, s *scope) quantifier {
	subjects := []*pg.Node{link.Testexpr}
	if row := link.Testexpr.GetRowExpr(); row != nil {
		subjects = row.Args
	}
	operator := "="
	if len(link.OperName) > 0 {
		_, operator = qualified(link.OperName)
	}
	all := link.SubLinkType == pg.SubLinkType_ALL_SUBLINK
	q := quantifier{t, link, s, t.exprs(subjects, s), !all && operator == "=" || all && operator == "<>"}
	if !q.isIn && len(subjects) > 1 {
		unsupported("it orders a row against ANY or ALL of a subquery")
	}
	return q
}

// exists translates the subquery anew, and tests for rows that meet a condition on its columns.
func (q quantifier) exists(condition func(values []*rel.Column) []*rel.Expr) *rel.Expr {
	query := q.t.selectStmt(q.link.Subselect.GetSelectStmt(), q.scope)
	node, conditions := q.t.lower(query.node, condition(query.columns()))
	return q.t.exists(rel.NewFilter(node, conditions))
}

func (q quantifier) match(values []*rel.Column) []*rel.Expr {
	if !q.isIn {
		comparison := binary(q.subjects[0], q.link.OperName, rel.Ref(values[0]))
		if q.link.SubLinkType == pg.SubLinkType_ALL_SUBLINK {
			comparison = rel.Not(comparison)
		}
		return []*rel.Expr{comparison}
	}
	var equalities []*rel.Expr
	for i, subject := range q.subjects {
		equalities = append(equalities, rel.Equal(subject, q.t.equality(subject, rel.Ref(values[i])), rel.Ref(values[i])))
	}
	return equalities
}

// found holds when some row compares true.
func (q quantifier) found() *rel.Expr { return q.exists(q.match) }

// unknown holds when some row compares NULL.
func (q quantifier) unknown() *rel.Expr {
	if !q.isIn || len(q.subjects) > 1 {
		return q.exists(func(values []*rel.Column) []*rel.Expr {
			return []*rel.Expr{rel.Format("(? IS NULL)", rel.And(q.match(values)))}
		})
	}
	var of schema.Type
	hasNull := q.exists(func(values []*rel.Column) []*rel.Expr {
		of = values[0].Type
		return []*rel.Expr{rel.IsNull(rel.Ref(values[0]), of)}
	})
	hasRows := q.exists(func([]*rel.Column) []*rel.Expr { return nil })
	return rel.Format("(? OR ? AND ?)", hasNull, rel.IsNull(q.subjects[0], of), hasRows)
}

// conditions translates a WHERE, HAVING or ON clause. There NULL is as good as false,
// so that IN is simply EXISTS.
func (t *translator) conditions(clause *pg.Node, s *scope) []*rel.Expr {
	if clause == nil || clause.GetAConst().GetBoolval().GetBoolval() {
		return nil
	}
	test, negated := clause, false
	switch logic := clause.GetBoolExpr(); logic.GetBoolop() {
	case pg.BoolExprType_AND_EXPR:
		if !s.grouping.isKey(clause) {
			return slices.Concat(rel.Each(logic.Args, func(arg *pg.Node) []*rel.Expr { return t.conditions(arg, s) })...)
		}
	case pg.BoolExprType_NOT_EXPR:
		test, negated = logic.Args[0], true
	}
	kind := test.GetSubLink().GetSubLinkType()
	if kind != pg.SubLinkType_ANY_SUBLINK && kind != pg.SubLinkType_ALL_SUBLINK || s.grouping.isKey(clause) || s.grouping.isKey(test) {
		return t.expr(clause, s).Conjuncts()
	}
	q := t.quantified(test.GetSubLink(), s)
	if negated == (kind == pg.SubLinkType_ALL_SUBLINK) {
		return []*rel.Expr{q.found()}
	}
	return []*rel.Expr{rel.Not(q.found()), rel.Not(q.unknown())}
}
