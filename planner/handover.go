package planner

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// The stores of an inserts-only table cannot be rebuilt, so its successor takes them over. Two plans name
// their columns differently, so those are matched by their meaning: the expression over the sources that they hold.

// lineage tells what an inserts-only plan's columns mean.
type lineage struct {
	// rows tells which rows the query has, whatever their columns.
	rows   []string
	stores []storeLineage
	// output has the meanings of the result's columns.
	output []string
	// findsByKey is set if no step needs the table's rows to follow from the stores.
	findsByKey bool
	// groupings counts the query's GROUP BYs.
	groupings int
}

type storeLineage struct {
	Store
	meanings []string
	// keys are the meanings of its keys. It is nil unless the store holds the totals of groups.
	keys []string
}

// groupSize is the meaning of the total that counts a group's rows.
const groupSize = "count(rows)"

// blankOlderGroups keeps a column NULL in the groups that had rows before it was added, as its totals lack those rows.
// Each alter that adds columns starts a count of its own, and a group is complete if that has missed nothing:
//
//	max(ms)   becomes   CASE WHEN count('since alter 1') = count(*) THEN max(ms) END
func blankOlderGroups(query *parse.Query, addedBy []int) {
	origin, above := beneathRowWise(query.Root)
	group, groups := origin.(*rel.Group)
	if !groups || !slices.ContainsFunc(addedBy, func(alter int) bool { return alter > 0 }) {
		return
	}
	count := func(argument, call *rel.Expr) *rel.Expr {
		if i := slices.IndexFunc(group.Aggregates, func(a rel.Aggregate) bool { return rel.Same(a.Expr, call) }); i >= 0 && argument != nil {
			return rel.Ref(group.Aggregates[i].Column)
		}
		total := query.Names.Column("inserts", bigint)
		group.Aggregates = append(group.Aggregates, rel.Aggregate{Def: rel.Def{Column: total, Expr: call}, Function: "count", Argument: argument})
		for _, n := range append([]rel.Node{origin}, above...) {
			rel.With(n, n.Columns(), []*rel.Column{total})
		}
		return rel.Ref(total)
	}
	all := count(nil, rel.Verbatim("count(*)"))
	var blanked []rel.Def
	for i, alter := range addedBy {
		if column := query.Columns[i]; alter > 0 {
			mark := rel.Verbatim(fmt.Sprintf("'since alter %d'::text", alter))
			value := rel.Format("CASE WHEN ? = ? THEN ? END", count(mark, rel.Format("count(?)", mark)), all, rel.Ref(column))
			query.Columns[i] = query.Names.Column(column.Name, column.Type)
			blanked = append(blanked, rel.Def{Column: query.Columns[i], Expr: rel.Cast(value, column.Type)})
		}
	}
	query.Root = narrowed(query.Root, blanked, query.Columns)
}

// meanings returns a function that prints an expression over a tree's columns as one over the source's.
func (b *builder) meanings(root rel.Node) func(*rel.Expr) string {
	values := map[*rel.Column]*rel.Expr{}
	rel.Walk(root, func(n rel.Node) {
		var defs []rel.Def
		switch n := n.(type) {
		case *rel.Scan:
			for i, column := range n.All {
				values[column] = rel.Verbatim(sqltext.Ident(n.Relation.Columns[i].Name))
			}
		case *rel.Map:
			defs = n.Defs
		case *rel.Group:
			defs = n.Defs()
		case *rel.Expand:
			for i, column := range n.Results {
				values[column] = rel.Format(fmt.Sprintf("result %d of (?)", i), n.Call)
			}
		case *rel.Union:
			for _, column := range n.Columns() {
				if arms := rel.Each(n.Arms, func(arm rel.Arm) *rel.Expr { return arm.Values[column] }); arms[0].Column != column {
					arms, _ = rel.Split(arms, func(e *rel.Expr) bool { return !rel.Same(e, rel.Null(column.Type)) })
					values[column] = rel.Joined("arms(", ", ", ")", arms)
				}
			}
		}
		for _, def := range defs {
			values[def.Column] = def.Expr
		}
		if a, accumulates := b.operators[n].(*accumulation); accumulates {
			values[a.rows] = rel.Verbatim(groupSize)
		}
	})
	var expanded func(e *rel.Expr) *rel.Expr
	expanded = func(e *rel.Expr) *rel.Expr {
		return e.Rewrite(func(part *rel.Expr) *rel.Expr {
			if value := values[part.Column]; value != nil {
				return expanded(value)
			}
			return nil
		})
	}
	return func(e *rel.Expr) string {
		return strings.NewReplacer(b.aggregates...).Replace((&rel.Printer{Read: readTable}).Expr(expanded(e)))
	}
}

// startLineage looks at the tree before accumulators add to it.
func (b *builder) startLineage(root rel.Node) {
	if !b.request.InsertsOnly {
		return
	}
	l, meaning := &lineage{}, b.meanings(root)
	rel.Walk(root, func(n rel.Node) {
		terms := rel.Each(rel.Exprs(n), meaning)
		switch n := n.(type) {
		case *rel.Map:
			return
		case *rel.Scan:
			terms = []string{tableName(n)}
		case *rel.Group:
			terms = rel.Each(rel.Refs(n.Keys), meaning)
			l.groupings++
		}
		l.rows = append(l.rows, fmt.Sprintf("%T %q", n, slices.Sorted(slices.Values(terms))))
	})
	b.plan.lineage = l
}

func (b *builder) finishLineage(query *parse.Query) {
	l, spell := b.plan.lineage, b.meanings(query.Root)
	meaning := func(column *rel.Column) string { return spell(rel.Ref(column)) }
	l.output, l.findsByKey = rel.Each(query.Columns, meaning), b.mirrored() != nil || len(b.stored) == 0
	for i, n := range b.stored {
		s := storeLineage{Store: b.plan.Stores[i], meanings: rel.Each(b.stores[n].columns, meaning)}
		if _, accumulates := b.operators[n].(*accumulation); accumulates {
			s.keys = slices.Sorted(slices.Values(append(rel.Each(b.stores[n].keys, meaning), groupSize)))
		}
		l.stores = append(l.stores, s)
	}
}

// copyFrom replaces the store's rows by another's. A column that has no position there is NULL.
func (s storeLineage) copyFrom(old storeLineage, position func(column int) int) []string {
	var aliases, values []string
	for i := range old.Columns {
		aliases = append(aliases, ColumnAlias(i))
	}
	for i := range s.Columns {
		if values = append(values, "NULL"); position(i) >= 0 {
			values[i] = aliases[position(i)]
		}
	}
	return []string{s.empty(), "INSERT INTO " + s.Table + " SELECT " + sqltext.List(values) + " FROM " + rel.Aliased(old.Table, "old", aliases)}
}

func (s storeLineage) empty() string { return "DELETE FROM " + s.Table + " WHERE true" }

// CopyStores returns the statements that give an inserts-only plan the stores of another plan for the same query.
func (p *Plan) CopyStores(old *Plan) (statements []string, err error) {
	if !slices.EqualFunc(p.Stores, old.Stores, func(a, b Store) bool { return len(a.Columns) == len(b.Columns) }) {
		return nil, errors.New("its new plan stores other rows than the old one")
	}
	for i, s := range p.lineage.stores {
		statements = append(statements, s.copyFrom(old.lineage.stores[i], func(column int) int { return column })...)
	}
	return statements, nil
}

// OtherFormula is the error for a column that keeps its name, but not its meaning.
type OtherFormula struct{ Position int }

func (OtherFormula) Error() string { return "it would be computed in another way" }

// AdaptStores is CopyStores for queries that differ in their select lists. Kept gives, for each column of
// the result, its position in the old one or -1. A total that is new starts out NULL, and Request.AddedBy must cover the columns that use it.
func (p *Plan) AdaptStores(old *Plan, kept []int) (statements []string, err error) {
	if !slices.Equal(p.lineage.rows, old.lineage.rows) {
		return nil, errors.New("the new query differs in more than its columns")
	} else if !p.lineage.findsByKey || !old.lineage.findsByKey || len(p.Sources) > 1 || len(old.Sources) > 1 {
		return nil, errors.New("only a query that selects or groups the rows of one table, and shows its keys, can get other columns")
	} else if p.lineage.groupings > 1 && slices.Contains(kept, -1) {
		return nil, errors.New("a query that groups its rows twice cannot tell which groups are older than a new column")
	}
	for i, s := range p.lineage.stores {
		same := func(other storeLineage) bool { return slices.Equal(other.keys, s.keys) }
		match := slices.IndexFunc(old.lineage.stores, same)
		switch {
		case s.keys == nil || slices.IndexFunc(p.lineage.stores, same) != i:
			return nil, errors.New("it stores more than the totals of its groups")
		case match < 0 && i == len(p.lineage.stores)-1:
			return nil, errors.New("it would group its rows by other keys")
		case match < 0:
			statements = append(statements, s.empty())
			continue
		}
		from := old.lineage.stores[match]
		statements = append(statements, s.copyFrom(from, func(column int) int { return slices.Index(from.meanings, s.meanings[column]) })...)
	}
	for i, meaning := range p.lineage.output {
		if kept[i] >= 0 && meaning != old.lineage.output[kept[i]] {
			return nil, OtherFormula{i}
		}
	}
	return statements, nil
}
