package planner

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// defineSources gives each table one source, with the columns that any of its scans uses.
func (b *builder) defineSources(query *parse.Query) {
	inUse := map[rel.Node]bool{}
	rel.Walk(query.Root, func(n rel.Node) { inUse[n] = true })
	scans, _ := rel.Split(query.Scans, func(scan *rel.Scan) bool { return inUse[scan] })
	for len(scans) > 0 {
		first := scans[0]
		var same []*rel.Scan
		same, scans = rel.Split(scans, func(scan *rel.Scan) bool {
			return scan.Relation.OID == first.Relation.OID && scan.Only == first.Only
		})
		name := "s" + strconv.Itoa(len(b.plan.Sources)+1)
		source := Source{
			Relation: first.Relation, Only: first.Only, Name: b.request.Prefix + "_" + name,
			View: b.object(name), ChangeType: b.object(name + "_change"), outran: b.plan.Program.Outran,
			Parameter: Input + "." + b.objects.New(first.Relation.Name+"_changes"),
			// History could not be recomputed after a change of shape.
			ByShape: query.WholeRows && first.Relation.Shape != "" && !b.request.InsertsOnly,
		}
		names := parse.NewNames()
		for i, column := range first.Relation.Columns {
			if slices.ContainsFunc(same, func(scan *rel.Scan) bool { return slices.Contains(scan.Columns(), scan.All[i]) }) {
				source.Columns = append(source.Columns, SourceColumn{column.Name, names.New(column.Name), column.Type})
			}
		}
		for _, scan := range same {
			b.scans[scan] = source
		}
		source.Relevant = b.relevant(query.Root, same)
		b.plan.Sources = append(b.plan.Sources, source)
		b.plan.Program.Parameters = append(b.plan.Program.Parameters, Variable{source.Parameter, source.ChangeType})
		if source.ByShape {
			b.addCode(source.rowsFunctionSQL())
		}
		b.addCode(source.viewSQL(b.request.View))
	}
}

// relevant returns Source.Relevant for the scans of one table.
func (b *builder) relevant(root rel.Node, scans []*rel.Scan) string {
	var wanted []*rel.Expr
	unfiltered := slices.ContainsFunc(scans, func(scan *rel.Scan) bool { return root == rel.Node(scan) })
	rel.Walk(root, func(reader rel.Node) {
		for _, input := range rel.Inputs(reader) {
			scan, ok := (*input).(*rel.Scan)
			if !ok || !slices.Contains(scans, scan) {
				continue
			}
			var tests []*rel.Expr
			if filter, ok := reader.(*rel.Filter); ok && input == &filter.Input {
				tests, _ = rel.Split(filter.Conditions, func(c *rel.Expr) bool { return c.CannotFail() && rel.Within(rel.Uses(c), scan.Columns()) })
			}
			if len(tests) == 0 {
				unfiltered = true
				continue
			}
			wanted = append(wanted, rel.And(tests).Rewrite(func(part *rel.Expr) *rel.Expr {
				if part.Column == nil {
					return nil
				}
				return rel.Verbatim(b.scans[scan].Columns[slices.Index(b.ownNames(scan), part.Column.Name)].As)
			}))
		}
	})
	if unfiltered {
		return ""
	}
	return b.printer.Expr(rel.Or(wanted))
}

func tableName(scan *rel.Scan) string {
	return Source{Relation: scan.Relation, Only: scan.Only}.table()
}

func (s Source) table() string {
	if s.Only {
		return "ONLY " + sqltext.Ident(s.Relation.Schema, s.Relation.Name)
	}
	return sqltext.Ident(s.Relation.Schema, s.Relation.Name)
}

// item reads a table's column without its domain, whose constraints would refuse the NULLs of
// outer joins and markers.
func (c SourceColumn) item() rel.Item {
	if c.Type.Domain != "" {
		return rel.Item{Name: c.As, SQL: c.Type.Cast(sqltext.Ident(c.Name))}
	}
	return rel.Item{Name: c.As, SQL: sqltext.Ident(c.Name)}
}

// viewSQL creates the alias view, whose names stay put when the table's are changed.
// It depends on the query view, so that it goes with that.
func (s Source) viewSQL(queryView string) string {
	tie := sqltext.Literal(queryView) + "::regclass IS NOT NULL"
	rows := rel.Select{Items: rel.Each(s.Columns, SourceColumn.item), From: s.table(), Where: []string{tie}}
	if s.ByShape {
		table := sqltext.Literal(sqltext.Ident(s.Relation.Schema, s.Relation.Name))
		columns := rel.Each(s.Columns, func(c SourceColumn) string { return c.As + " " + c.Type.Declaration() })
		rows.Items = rel.Each(s.Columns, func(c SourceColumn) rel.Item { return rel.Item{Name: c.As} })
		rows.From = s.rowsFunction() + " AS (" + strings.Join(append(columns, "mqtd_last integer"), ", ") + ")"
		rows.Where = append(rows.Where, "mqtd_internal.keeps_shape("+table+", "+table+", "+sqltext.Literal(s.Relation.Shape)+")")
	}
	return "CREATE VIEW " + s.View + " AS\n" + rows.String()
}

func (s Source) rowsFunction() string { return s.View + "_rows()" }

// rowsFunctionSQL reads the table in a body that is text, so that it depends on no column. The server inlines it.
// Its last column is there since a function must return one.
func (s Source) rowsFunctionSQL() string {
	rows := rel.Select{Items: append(rel.Each(s.Columns, SourceColumn.item), rel.Item{Name: "mqtd_last", SQL: "0"}), From: s.table()}
	return "CREATE FUNCTION " + s.rowsFunction() + " RETURNS SETOF record LANGUAGE sql STABLE AS " + sqltext.Dollar(rows.String())
}

// CreateChangeType is apart from Plan.Code, as a staging table may hold values of the type.
func (s Source) CreateChangeType() string {
	return createType(s.ChangeType, slices.Concat([]*rel.Column{weightColumn}, s.columns()))
}

func (s Source) columns() []*rel.Column {
	return rel.Each(s.Columns, func(c SourceColumn) *rel.Column { return &rel.Column{Name: c.As, Type: c.Type} })
}

// Net is an expression for the source's array in Program.Input. The query rows gives Weight and the
// columns, under their As names. It raises OverBudget as soon as the rows outrun the budget,
// which is for this array alone.
func (s Source) Net(rows string, budget Budget) string {
	p := &rel.Printer{}
	columns := s.columns()
	about := "Net the changes of " + s.Relation.Name
	netted := net(p, budget.meter(p, p.Nest(rows, withWeight(columns)...), about, s.outran), columns)
	return budget.collect(pack(p, netted, s.ChangeType), about, s.outran, 0)
}

// ownNames returns a scan's names for the columns of its source.
func (b *builder) ownNames(scan *rel.Scan) []string {
	return rel.Each(b.scans[scan].Columns, func(used SourceColumn) string {
		return scan.All[slices.IndexFunc(scan.Relation.Columns, func(c rel.Column) bool { return c.Name == used.Name })].Name
	})
}

// readSource reads a scan through its alias view.
func (b *builder) readSource(n rel.Node) (rel.Select, bool) {
	scan, ok := n.(*rel.Scan)
	if !ok {
		return rel.Select{}, false
	}
	names := b.ownNames(scan)
	return rel.FromItem(rel.Aliased(b.scans[scan].View, scan.Alias, names), names...), true
}

// readTable reads a scan from the table itself.
func readTable(n rel.Node) (rel.Select, bool) {
	scan, ok := n.(*rel.Scan)
	if !ok {
		return rel.Select{}, false
	}
	rows := rel.Select{From: tableName(scan)}
	for i, column := range scan.Relation.Columns {
		rows.Items = append(rows.Items, SourceColumn{column.Name, scan.All[i].Name, column.Type}.item())
	}
	rows = rows.Only(rel.NamesOf(scan.Columns())...)
	return rel.FromItem(parens(rows)+" AS "+scan.Alias, rows.Names()...), true
}
