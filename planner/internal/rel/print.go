package rel

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
)

// maxArms bounds how far joins are distributed over unions, since each arm repeats the other side.
const maxArms = 8

// Printer writes nodes as SQL.
type Printer struct {
	// Read gives the rows of a node that is stored somewhere, as every Scan is.
	Read func(Node) (Select, bool)
	// ReadApart gives them as two arms, or nil where that would gain nothing.
	ReadApart func(Node) []Select
	// aliases counts the subqueries named so far.
	aliases int
}

// Alias returns a new name for an item of FROM.
func (p *Printer) Alias() string {
	p.aliases++
	return "q" + strconv.Itoa(p.aliases)
}

// Expr prints an expression.
func (p *Printer) Expr(e *Expr) string {
	if e.Column != nil {
		return e.Column.Name
	}
	if e.Query != nil {
		return sqltext.Parens(p.Select(e.Query).Only(NamesOf(Uses(e.Args...))...).String())
	}
	var sql strings.Builder
	for i, arg := range e.Args {
		sql.WriteString(e.Text[i])
		sql.WriteString(p.Expr(arg))
	}
	return sql.String() + e.Text[len(e.Args)]
}

// Exprs prints each expression.
func (p *Printer) Exprs(exprs []*Expr) []string { return Each(exprs, p.Expr) }

// Items prints definitions as entries of a select list.
func (p *Printer) Items(defs []Def) []Item {
	return Each(defs, func(def Def) Item { return Item{def.Column.Name, p.Expr(def.Expr)} })
}

// Select prints a node.
func (p *Printer) Select(n Node) Select { return p.UnionAll(p.Arms(n)) }

// Arms prints a node as the arms of a UNION ALL. Whoever joins to it should join to each arm,
// because PostgreSQL carries no join key into an arm that has a join or a filter of its own.
func (p *Printer) Arms(n Node) []Select { return p.narrowArms(n, false) }

// ArmsApart is Arms for a caller that does join to each. It also has the arms that ReadApart gives,
// but not from beneath a union or a full join, and not past maxArms.
func (p *Printer) ArmsApart(n Node) []Select { return p.narrowArms(n, true) }

func (p *Printer) narrowArms(n Node, apart bool) []Select {
	return Each(p.arms(n, apart), func(arm Select) Select { return arm.Only(NamesOf(n.Columns())...) })
}

func (p *Printer) arms(n Node, apart bool) []Select {
	if apart {
		if arms := p.ReadApart(n); arms != nil {
			return arms
		}
	}
	if stored, ok := p.Read(n); ok {
		return []Select{stored}
	}
	switch n := n.(type) {
	case *Filter, *Map, *Expand, *Apply, *Shared:
		return Each(p.narrowArms(*Operands(n)[0], apart), func(arm Select) Select { return p.RowWise(n, arm) })
	case *Union:
		return slices.Concat(Each(n.Arms, func(arm Arm) []Select {
			return Each(p.Arms(arm.Input), func(rows Select) Select { return p.Arm(arm, n.out, rows) })
		})...)
	case *Join:
		if apart && n.Kind != Full && len(Free(n)) == 0 {
			if arms := p.joinApart(n); len(arms) <= maxArms {
				return arms
			}
		}
		return p.joinArms(n)
	case *Values:
		return []Select{p.values(n)}
	case *WorkTable:
		return []Select{FromItem(Aliased(n.Handle.Name, p.Alias(), NamesOf(n.out)), NamesOf(n.out)...)}
	case *Recursive:
		return []Select{p.recursive(n)}
	}
	return []Select{p.Keyed(n, p.Select(*Operands(n)[0]))}
}

// RowWise prints a Filter, Map, Expand, Apply or Shared over the given rows, and keeps their other columns.
func (p *Printer) RowWise(n Node, rows Select) Select {
	switch n := n.(type) {
	case *Filter:
		return p.Where(rows, p.Exprs(n.Conditions)...)
	case *Map:
		return p.Extend(rows, p.Items(n.Defs)...)
	case *Expand:
		names := NamesOf(n.Results)
		return p.Lateral(Inner, rows, Aliased(p.Expr(n.Call), p.Alias(), names), names...)
	case *Apply:
		body := p.Select(n.Body)
		return p.Lateral(Inner, rows, p.Nest(body.String()).From, body.Names()...)
	}
	rows.sealed = true
	return rows
}

// Arm prints an arm of a union over the given rows, with extra columns first.
func (p *Printer) Arm(arm Arm, columns []*Column, rows Select, extra ...string) Select {
	rows = p.Open(rows)
	rows.Items = Pass(extra...)
	for _, column := range columns {
		rows.Items = append(rows.Items, Item{column.Name, p.Expr(arm.Values[column])})
	}
	return rows
}

func (p *Printer) joinArms(n *Join) []Select {
	lefts, rights := p.Arms(n.Left), p.Arms(n.Right)
	if n.Kind != Inner || len(lefts)*len(rights) > maxArms || recurs(n.Left) {
		rights = []Select{p.UnionAll(rights)}
	}
	if n.Kind == Full || len(lefts) > maxArms || recurs(n.Right) {
		lefts = []Select{p.UnionAll(lefts)}
	}
	var arms []Select
	for _, left := range lefts {
		for _, right := range rights {
			arms = append(arms, p.Join(n.Kind, left, right, p.Exprs(n.Conditions)))
		}
	}
	return arms
}

// joinApart takes both sides of a join apart, or only the left if that would make too many arms.
// An outer join repeats each arm of its right side, so it leaves a union there whole: one of its arms may need a scan.
func (p *Printer) joinApart(n *Join) []Select {
	lefts, rights := p.ArmsApart(n.Left), p.ArmsApart(n.Right)
	if n.Kind == Inner || len(rights) == 1 || len(rights) == 2 && !hasUnion(n.Right) {
		if arms := p.distribute(n, lefts, rights); len(arms) <= maxArms {
			return arms
		}
	}
	return p.distribute(n, lefts, []Select{p.Select(n.Right)})
}

// hasUnion tells whether a node may be printed as several arms even if no store is taken apart.
func hasUnion(n Node) bool {
	switch n.(type) {
	case *Union:
		return true
	case *Filter, *Map, *Expand, *Apply, *Shared, *Join:
		return slices.ContainsFunc(Operands(n), func(operand *Node) bool { return hasUnion(*operand) })
	}
	return false
}

// distribute joins arms to arms. Any join but an inner one takes at most two on its right, a first and a second:
//
//	L ⟕ (F + S) = (L ▷ S) ⟕ F  +  L ⋈ S  +  (L ⋉ S) ⋈ F
//	L ⋉ (F + S) = (L ▷ S) ⋉ F  +  L ⋉ S
//	L ▷ (F + S) = (L ▷ S) ▷ F
func (p *Printer) distribute(n *Join, lefts, rights []Select) (arms []Select) {
	join := func(kind JoinKind, left, right Select) Select {
		return p.Join(kind, left, right, p.Exprs(n.Conditions))
	}
	for _, left := range lefts {
		if n.Kind == Inner || len(rights) == 1 {
			arms = append(arms, Each(rights, func(right Select) Select { return join(n.Kind, left, right) })...)
			continue
		}
		first, second := rights[0], rights[1]
		arms = append(arms, join(n.Kind, join(Anti, left, second), first))
		switch n.Kind {
		case Semi:
			arms = append(arms, join(Semi, left, second))
		case Left:
			arms = append(arms, join(Inner, left, second), join(Inner, join(Semi, left, second), first))
		case Inner, Anti, Full:
		}
	}
	return arms
}

// recurs tells whether a node reads a work table, which SQL lets a query name only once.
func recurs(n Node) bool {
	return slices.ContainsFunc(Free(n), func(free *Column) bool { return free.Type.Name == "" })
}

func (p *Printer) values(n *Values) Select {
	if n.Rows == nil {
		return Select{}
	}
	rows := Each(n.Rows, func(row []*Expr) string { return "(" + strings.Join(p.Exprs(row), ", ") + ")" })
	return FromItem(Aliased("(VALUES "+sqltext.List(rows)+")", p.Alias(), NamesOf(n.out)), NamesOf(n.out)...)
}

func (p *Printer) recursive(n *Recursive) Select {
	union := "UNION"
	if n.All {
		union = "UNION ALL"
	}
	return p.Nest(sqltext.Fill(`
		WITH RECURSIVE {name} AS (
		  {base}
		  {union}
		  {step}
		)
		TABLE {name}`, sqltext.Holes{
		"name":  n.Handle.Name,
		"base":  p.Arm(n.Base, n.out, p.Select(n.Base.Input)).String(),
		"union": union,
		"step":  p.Arm(n.Step, n.out, p.Select(n.Step.Input)).String(),
	}), NamesOf(n.out)...)
}

// Keyed prints a Group, Window, Top or Percentile over the given rows.
func (p *Printer) Keyed(n Node, rows Select) Select {
	rows = p.Open(rows)
	switch n := n.(type) {
	case *Group:
		rows.Items = slices.Concat(Pass(NamesOf(n.Keys)...), p.Items(n.Defs()))
		rows.Tail = GroupBy(NamesOf(n.Keys))
	case *Window:
		for _, layer := range n.Layers() {
			rows = p.Windowed(rows, n.Keys, layer, n.Input.Columns())
		}
	case *Top:
		rows = p.top(n, rows)
	case *Percentile:
		rows = p.percentile(n, rows)
	}
	return rows.Only(NamesOf(n.Columns())...)
}

// GroupBy prints the clause. With nothing to group by, it makes one group even of no rows.
func GroupBy(terms []string) string {
	if len(terms) == 0 {
		return "GROUP BY ()"
	}
	return "GROUP BY " + sqltext.List(terms)
}
