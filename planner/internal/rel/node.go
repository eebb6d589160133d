// Package rel is the relational algebra that queries are planned in, and its printer.
package rel

import (
	"slices"

	"github.com/mqtd/mqtd/planner/schema"
)

// Node is an operator. It yields a bag of rows.
type Node interface {
	// Columns are those of the rows. Prune narrows them to the ones in use.
	Columns() []*Column
	base() *node
}

type node struct{ out []*Column }

func (n *node) Columns() []*Column { return n.out }
func (n *node) base() *node        { return n }

// With sets the columns of a node.
func With[N Node](n N, columns ...[]*Column) N {
	n.base().out = Merge(columns...)
	return n
}

// Def gives a column its value.
type Def struct {
	Column *Column
	Expr   *Expr
}

// Scan reads a table.
type Scan struct {
	node
	Relation *schema.Relation
	Only     bool
	Alias    string
	// All matches the relation's columns by position.
	All []*Column
}

// Values is constant rows. With no Rows it is one row of no columns.
type Values struct {
	node
	Rows [][]*Expr
}

// Filter keeps the rows that meet all the conditions.
type Filter struct {
	node
	Input      Node
	Conditions []*Expr
}

// Map adds computed columns.
type Map struct {
	node
	Input Node
	Defs  []Def
	// TestsClock is set when it computes one condition, over a join of some rows with a value of the
	// clock that nothing else uses. The two stay together, and have a rule of their own.
	TestsClock bool
}

// Expand pairs each row with the rows of a set-returning function.
type Expand struct {
	node
	Input Node
	// Call is the function as FROM spells it, with no alias.
	Call    *Expr
	Results []*Column
}

// JoinKind says what becomes of rows with and without a match.
type JoinKind string

// The kinds of join.
const (
	Inner JoinKind = "JOIN"
	Left  JoinKind = "LEFT JOIN"
	Full  JoinKind = "FULL JOIN"
	Semi  JoinKind = "EXISTS"
	Anti  JoinKind = "NOT EXISTS"
)

// Join matches the rows of two inputs.
type Join struct {
	node
	Kind        JoinKind
	Left, Right Node
	Conditions  []*Expr
}

// Union is UNION ALL.
type Union struct {
	node
	Arms []Arm
}

// Arm is an input of a union, with a value for each of the union's columns.
type Arm struct {
	Input  Node
	Values map[*Column]*Expr
}

// Group is GROUP BY, and DISTINCT when it has no aggregates. With no keys it always yields one row.
type Group struct {
	node
	Input      Node
	Keys       []*Column
	Aggregates []Aggregate
	// IsRecounted is set on one that has no aggregates and keeps no rows, as its input is read for each changed key.
	IsRecounted bool
}

// Aggregate is a call of an aggregate function.
type Aggregate struct {
	Def
	// Function is the name of a built-in aggregate that takes at most one value from each row, else empty.
	Function string
	// Argument is nil for count(*), and Filter for a call without FILTER.
	Argument, Filter *Expr
	Distinct         bool
	// Within is the direction of WITHIN GROUP, with no Column, and Fraction the argument before it.
	Within   *Sort
	Fraction *Expr
	// Operands are the parts of the call that are evaluated on their own.
	Operands []*Expr
	// Call is set for a call that has arguments, and neither DISTINCT nor an order.
	Call *AggregateCall
	// MayGiveZero is set on a sum of exact numbers that may be 0 or NULL where it has no values, and so needs no count of those.
	MayGiveZero bool
}

// AggregateCall names an aggregate of any kind. An empty schema is pg_catalog.
type AggregateCall struct {
	Schema, Name string
	Arguments    []*Expr
}

// Apply pairs each row of Input with the rows that Body yields for it. Body may use its columns.
type Apply struct {
	node
	Input, Body Node
}

// Recursive is WITH RECURSIVE. Its Step reads the rows of the last round through a WorkTable.
type Recursive struct {
	node
	Base, Step Arm
	All        bool
	// Handle stands for the work table: a node that reads it has Handle free. It has no type.
	Handle *Column
}

// WorkTable is the last round of the Recursive that has the same Handle.
type WorkTable struct {
	node
	Handle *Column
}

// Shared is an input that several operators read. No rewrite reaches through it.
type Shared struct {
	node
	Input Node
}

// One is one row of no columns.
func One() *Values { return &Values{} }

// IsOne tells whether a node is One.
func IsOne(n Node) bool {
	values, ok := n.(*Values)
	return ok && values.Rows == nil
}

// NewFilter filters an input, if there are conditions.
func NewFilter(input Node, conditions []*Expr) Node {
	if len(conditions) == 0 {
		return input
	}
	return With(&Filter{Input: input, Conditions: conditions}, input.Columns())
}

// NewMap adds columns to an input, if there are any.
func NewMap(input Node, defs ...Def) Node {
	if len(defs) == 0 {
		return input
	}
	return With(&Map{Input: input, Defs: defs}, input.Columns(), Defined(defs))
}

// NewJoin joins two inputs.
func NewJoin(kind JoinKind, left, right Node, conditions []*Expr) *Join {
	join := &Join{Kind: kind, Left: left, Right: right, Conditions: conditions}
	if kind == Semi || kind == Anti {
		return With(join, left.Columns())
	}
	return With(join, left.Columns(), right.Columns())
}

// NewGroup groups an input.
func NewGroup(input Node, keys []*Column, aggregates []Aggregate) *Group {
	group := &Group{Input: input, Keys: Merge(keys), Aggregates: aggregates}
	return With(group, keys, Defined(group.Defs()))
}

// NewAggregate calls a built-in aggregate of one argument, or count(*), on the rows that meet all the filters.
func NewAggregate(column *Column, function string, distinct bool, argument *Expr, filters ...*Expr) Aggregate {
	a := Aggregate{Def: Def{column, Verbatim("count(*)")}, Function: function, Distinct: distinct, Argument: argument}
	if argument != nil {
		if a.Expr, a.Operands = Format(function+"(?)", argument), []*Expr{argument}; distinct {
			a.Expr = Format(function+"(DISTINCT ?)", argument)
		}
	}
	if len(filters) > 0 {
		a.Filter = And(filters)
		a.Expr, a.Operands = Format("? FILTER (WHERE ?)", a.Expr, a.Filter), append(a.Operands, a.Filter)
	}
	return a
}

// NewApply applies a body to each row of an input.
func NewApply(input, body Node) *Apply {
	return With(&Apply{Input: input, Body: body}, input.Columns(), body.Columns())
}

// Defs returns the aggregates as definitions.
func (g *Group) Defs() []Def { return Each(g.Aggregates, func(a Aggregate) Def { return a.Def }) }

// Defined returns the columns that definitions give.
func Defined(defs []Def) []*Column { return Each(defs, func(d Def) *Column { return d.Column }) }

func valuesOf(defs []Def) []*Expr { return Each(defs, func(d Def) *Expr { return d.Expr }) }

// Row returns an arm's values for some of its union's columns.
func (a Arm) Row(columns []*Column) []*Expr {
	return Each(columns, func(column *Column) *Expr { return a.Values[column] })
}

// Inputs returns the places that hold a node's operands, then the subqueries of its expressions.
func Inputs(n Node) []*Node {
	inputs := Operands(n)
	for _, e := range Exprs(n) {
		for _, subquery := range e.Subqueries() {
			inputs = append(inputs, &subquery.Query)
		}
	}
	return inputs
}

// Operands returns the places that hold the nodes whose rows a node takes.
func Operands(n Node) []*Node {
	var inputs []*Node
	switch n := n.(type) {
	case *Filter:
		inputs = []*Node{&n.Input}
	case *Map:
		inputs = []*Node{&n.Input}
	case *Expand:
		inputs = []*Node{&n.Input}
	case *Group:
		inputs = []*Node{&n.Input}
	case *Window:
		inputs = []*Node{&n.Input}
	case *Top:
		inputs = []*Node{&n.Input}
	case *Percentile:
		inputs = []*Node{&n.Input}
	case *Shared:
		inputs = []*Node{&n.Input}
	case *Join:
		inputs = []*Node{&n.Left, &n.Right}
	case *Apply:
		inputs = []*Node{&n.Input, &n.Body}
	case *Recursive:
		inputs = []*Node{&n.Base.Input, &n.Step.Input}
	case *Union:
		for i := range n.Arms {
			inputs = append(inputs, &n.Arms[i].Input)
		}
	}
	return inputs
}

// Exprs returns all that a node evaluates itself.
func Exprs(n Node) []*Expr {
	switch n := n.(type) {
	case *Filter:
		return n.Conditions
	case *Map:
		return valuesOf(n.Defs)
	case *Expand:
		return []*Expr{n.Call}
	case *Join:
		return n.Conditions
	case *Group:
		return slices.Concat(Refs(n.Keys), valuesOf(n.Defs()))
	case *Window:
		exprs := Refs(n.Keys)
		for _, call := range n.Calls {
			exprs = slices.Concat(exprs, []*Expr{call.Over(nil)}, Refs(Sorted(call.Arrival)))
		}
		return exprs
	case *Top:
		bounds, _ := Split([]*Expr{n.Offset, n.Limit}, func(e *Expr) bool { return e != nil })
		return slices.Concat(Refs(Merge(n.Keys, Sorted(n.Order))), bounds)
	case *Percentile:
		return Refs(Merge(n.Keys, []*Column{n.Value.Column, n.Count}))
	case *Union:
		return slices.Concat(Each(n.Arms, func(arm Arm) []*Expr { return arm.Row(n.out) })...)
	case *Recursive:
		return slices.Concat(n.Base.Row(n.out), n.Step.Row(n.out))
	case *WorkTable:
		return []*Expr{Ref(n.Handle)}
	}
	return nil
}
