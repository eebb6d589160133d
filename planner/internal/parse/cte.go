package parse

import (
	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// cte is a WITH query. Each use translates it anew, so that conditions can sink into it, unless
// it keeps rows of its own: then all uses share them.
type cte struct {
	definition *pg.CommonTableExpr
	scope      *scope
	recursive  bool
	shared     *table
	// workTable stands for the CTE while its recursive half is translated.
	workTable func() table
}

// with returns the scope of a SELECT. It alone has a map of CTEs, though maybe an empty one.
func with(clause *pg.WithClause, outer *scope) *scope {
	newScope := func(outer *scope) *scope {
		return &scope{outer: outer, text: outer.text, ctes: map[string]*cte{}}
	}
	s := newScope(outer)
	for _, node := range clause.GetCtes() {
		definition := node.GetCommonTableExpr()
		entry := &cte{definition: definition, scope: s, recursive: clause.Recursive}
		if !clause.Recursive {
			s = newScope(s) // It sees only those before it.
		}
		s.ctes[definition.Ctename] = entry
	}
	return s
}

func (s *scope) cte(name *pg.RangeVar) *cte {
	for ; s != nil && name.Schemaname == ""; s = s.outer {
		if found := s.ctes[name.Relname]; found != nil {
			return found
		}
	}
	return nil
}

func (t *translator) readCTE(c *cte) table {
	if c.workTable != nil {
		return c.workTable()
	}
	if c.shared == nil {
		query := t.translateCTE(c)
		if c.scope.text.mentions[c.definition.Ctename] < 2 || !keepsRows(query.node) || len(rel.Free(query.node)) > 0 {
			return query
		}
		query.node = rel.With(&rel.Shared{Input: query.node}, query.columns(), rel.Sorted(query.order))
		c.shared = &query
	}
	return t.copyOf(*c.shared)
}

func keepsRows(root rel.Node) (keeps bool) {
	rel.Walk(root, func(n rel.Node) {
		switch n.(type) {
		case *rel.Group, *rel.Window, *rel.Top, *rel.Apply:
			keeps = true
		}
	})
	return keeps
}

// copyOf reads a shared query under new columns.
func (t *translator) copyOf(query table) table {
	copies := map[*rel.Column]*rel.Column{}
	var defs []rel.Def
	for _, column := range query.node.Columns() {
		copies[column] = t.query.Names.Column(column.Name, column.Type)
		defs = append(defs, rel.Def{Column: copies[column], Expr: rel.Ref(column)})
	}
	return table{
		node:   rel.With(&rel.Map{Input: query.node, Defs: defs}, rel.Defined(defs)),
		fields: rel.Each(query.fields, func(f field) field { return field{f.name, copies[f.column]} }),
		order: rel.Each(query.order, func(s rel.Sort) rel.Sort {
			s.Column = copies[s.Column]
			return s
		}),
	}
}

func (t *translator) translateCTE(c *cte) table {
	statement, names := c.definition.Ctequery.GetSelectStmt(), c.definition.Aliascolnames
	if c.definition.SearchClause != nil || c.definition.CycleClause != nil {
		unsupported("it uses SEARCH or CYCLE, whose paths are anonymous rows; an array of keys is maintained")
	}
	if !c.recursive || statement.Op != pg.SetOperation_SETOP_UNION ||
		survey(&pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: statement.Rarg}}).mentions[c.definition.Ctename] == 0 {
		return t.selectStmt(statement, c.scope).renamed(names)
	}

	s := with(statement.WithClause, c.scope)
	base := t.selectStmt(statement.Larg, s).renamed(names)
	fresh := func() table {
		return table{fields: rel.Each(base.fields, func(f field) field { return field{f.name, t.query.Names.Column(f.name, f.column.Type)} })}
	}
	handle := &rel.Column{Name: t.query.Names.New(c.definition.Ctename)}
	c.workTable = func() table {
		work := fresh()
		work.node = rel.With(&rel.WorkTable{Handle: handle}, work.columns())
		return work
	}
	step := t.selectStmt(statement.Rarg, s)
	c.workTable = nil

	result := fresh()
	columns := result.columns()
	recursive := &rel.Recursive{Base: armOf(base, columns), Step: armOf(step, columns), All: statement.All, Handle: handle}
	result.node = rel.NewApply(rel.One(), rel.With(recursive, columns))
	return result
}
