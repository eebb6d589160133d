package rel

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
)

// Select is a SELECT under construction. Operators share one while they can, and nest otherwise.
type Select struct {
	Items []Item
	From  string
	Where []string
	// Head follows the word SELECT, and Tail the WHERE clause.
	Head, Tail string
	// sealed is set when FROM shows names that another FROM item could show too.
	sealed, joined bool
}

// Item is an entry of a select list. With no SQL it is the column of that name.
type Item struct{ Name, SQL string }

// Pass selects columns as they are.
func Pass(names ...string) []Item {
	return Each(names, func(name string) Item { return Item{Name: name} })
}

// FromItem selects named columns from one item of FROM.
func FromItem(from string, names ...string) Select { return Select{Items: Pass(names...), From: from} }

// Aliased is a FROM item with an alias for itself and for its columns.
func Aliased(item, alias string, names []string) string {
	if len(names) == 0 {
		return item + " AS " + alias
	}
	return item + " AS " + alias + " (" + sqltext.List(names) + ")"
}

// Names returns the names of the select list.
func (s Select) Names() []string { return Each(s.Items, func(item Item) string { return item.Name }) }

// Only keeps the named entries of the select list, in the given order.
func (s Select) Only(names ...string) Select {
	s.Items = Each(names, func(name string) Item {
		return s.Items[slices.IndexFunc(s.Items, func(item Item) bool { return item.Name == name })]
	})
	return s
}

func (s Select) computes() bool {
	return slices.ContainsFunc(s.Items, func(item Item) bool { return item.SQL != "" })
}

// String prints the SELECT.
func (s Select) String() string {
	list := sqltext.List(Each(s.Items, func(item Item) string {
		if item.SQL == "" || item.SQL == item.Name {
			return item.Name
		}
		return item.SQL + " AS " + item.Name
	}))
	lines := []string{strings.TrimSpace("SELECT " + s.Head + list)}
	if s.From != "" {
		lines = append(lines, "FROM "+s.From)
	}
	if len(s.Where) > 0 {
		lines = append(lines, "WHERE "+strings.Join(s.Where, "\n  AND "))
	}
	if s.Tail != "" {
		lines = append(lines, s.Tail)
	}
	return strings.Join(lines, "\n")
}

// Nest makes a query an item of FROM.
func (p *Printer) Nest(query string, names ...string) Select {
	return FromItem(sqltext.Parens(query)+" AS "+p.Alias(), names...)
}

// Open returns a SELECT to which conditions, joins and computed columns can be added.
func (p *Printer) Open(s Select) Select {
	if s.computes() || s.Head != "" || s.Tail != "" || s.sealed {
		return p.Nest(s.String(), s.Names()...)
	}
	return s
}

// Where adds conditions.
func (p *Printer) Where(s Select, conditions ...string) Select {
	s = p.Open(s)
	s.Where = slices.Concat(s.Where, conditions)
	return s
}

// Extend adds computed columns.
func (p *Printer) Extend(s Select, items ...Item) Select {
	if len(items) == 0 {
		return s
	}
	s = p.Open(s)
	s.Items = slices.Concat(s.Items, items)
	return s
}

// UnionAll stacks queries that have the same columns.
func (p *Printer) UnionAll(arms []Select) Select {
	if len(arms) == 1 {
		return arms[0]
	}
	return p.Nest(Stacked(arms...), arms[0].Names()...)
}

// Stacked prints the UNION ALL of some queries.
func Stacked(arms ...Select) string {
	return strings.Join(Each(arms, func(arm Select) string {
		if arm.Tail != "" {
			return sqltext.Parens(arm.String())
		}
		return arm.String()
	}), "\nUNION ALL\n")
}

// Join joins two queries.
func (p *Printer) Join(kind JoinKind, left, right Select, conditions []string) Select {
	left, right = p.Open(left), p.Open(right)
	if kind == Semi || kind == Anti {
		right = p.Where(right, conditions...).Only()
		return p.Where(left, string(kind)+" "+sqltext.Parens(right.String()))
	}
	if left.From == "" || kind == Full && len(left.Where) > 0 {
		left = p.Nest(left.String(), left.Names()...)
	}
	if right.From == "" || right.joined || kind != Inner && len(right.Where) > 0 {
		right = p.Nest(right.String(), right.Names()...)
	}
	on := "true"
	if len(conditions) > 0 {
		on = strings.Join(conditions, " AND ")
	}
	return Select{
		Items:  slices.Concat(left.Items, right.Items),
		From:   left.From + "\n" + string(kind) + " " + right.From + " ON " + on,
		Where:  slices.Concat(left.Where, right.Where),
		joined: true,
	}
}

// Lateral joins a FROM item that may use the columns of the query.
func (p *Printer) Lateral(kind JoinKind, left Select, item string, names ...string) Select {
	if left.From == "" && len(left.Items)+len(left.Where) == 0 && kind == Inner {
		return FromItem(item, names...)
	}
	return p.Join(kind, left, FromItem("LATERAL "+item, names...), nil)
}
