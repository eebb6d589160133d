// Package schema holds what the planner needs to know of a database, and the interface through
// which it asks.
package schema

import "context"

// Catalog answers the planner's questions. It works with an empty search_path.
type Catalog interface {
	// Relation describes a table or a view. An empty schema is pg_catalog.
	Relation(ctx context.Context, schema, name string) (*Relation, error)
	// Function tells what kind of function a name stands for. An empty schema is pg_catalog.
	Function(ctx context.Context, schema, name string, arguments int) (FunctionKind, error)
	// Aggregates describes the overloads of an aggregate that the query calls. An empty schema is pg_catalog.
	Aggregates(ctx context.Context, schema, name string, arguments int) ([]AggregateDefinition, error)
	// Describe gives the columns of a query without running it. If the server refuses the query,
	// the error is a *Refusal and the catalog stays usable.
	Describe(ctx context.Context, query string) ([]Column, error)
	// Inlined returns the body that must take the place of the query's calls of a function, or nil.
	Inlined(schema, name string) *Inlined
	// ParsesTime tells whether a function of the user's may cast a text in its arguments to a time. With an empty
	// schema, it tells whether anything in the query may.
	ParsesTime(schema, name string) bool
	// CanIndex tells whether CREATE INDEX would take a key on a table.
	CanIndex(ctx context.Context, table *Relation, key string) (bool, error)
}

// Inlined is the body of a SQL function that reads tables or returns rows.
type Inlined struct {
	// Query is as the server prints it. Unless it ReturnsRows, it selects one subquery, perhaps with a cast.
	Query               string
	Parameters          []string
	Strict, ReturnsRows bool
}

// InlinedName is the name by which an Inlined query qualifies its parameters.
const InlinedName = "mqtd_function"

// AggregateDefinition is what CREATE AGGREGATE says of one, with its types and functions as SQL.
type AggregateDefinition struct {
	// Arguments holds each one's Type.Base, or else its Type.Name. Parameters lists the same types as SQL.
	Arguments  []string
	Parameters string
	// State is a type, and Start its first value, if it has one. Final may be empty.
	State       string
	Start       *string
	Step, Final string
	// Combine makes one state of two, and is empty unless states can be stored. Union, if set, does that for two results.
	Combine, Union string
}

// IsMergeable tells whether the aggregate of some rows follows from what can be stored for their parts.
func (d AggregateDefinition) IsMergeable() bool { return d.Combine != "" || d.Union != "" }

// Refusal is the server's reason for not describing a query.
type Refusal struct{ Reason string }

func (r *Refusal) Error() string { return r.Reason }

// FunctionKind is how a function treats rows.
type FunctionKind int

// The kinds of function.
const (
	Scalar FunctionKind = iota
	SetReturning
	Aggregate
	// TimeBucket is TimescaleDB's time_bucket, a Scalar that is known to round a time down.
	TimeBucket
)

// Relation is a source, or a plain view to inline.
type Relation struct {
	OID          uint32
	Schema, Name string
	Columns      []Column
	// Virtual maps each virtual generated column to its expression. Triggers see NULL in those.
	Virtual map[string]string
	// Shape is a hash of a table's columns, as mqtd_internal.shape gives it. It is empty for other relations.
	Shape string
	// Definition is the query of a plain view; it is empty for a source.
	Definition string
	// Uncapturable says why no trigger can follow this relation, if none can.
	Uncapturable string
	// IsRealtime is set for a real-time MQT: a view that is a source, since its changes can be followed.
	IsRealtime bool
	// IsHypertable is set for a hypertable of TimescaleDB.
	IsHypertable bool
	// Key names the columns of the primary key. It is only a hint, since the key can be dropped.
	Key []string
	// RangeKey names the one column by whose ranges it is partitioned, if it is.
	RangeKey string
	// Indexes are all that are valid, and Indexed holds the first column of each that is not partial.
	Indexes []Index
	Indexed []string
	// Rows is the server's estimate.
	Rows float64
	// Spreads holds the server's statistics, by column. A column may have none.
	Spreads map[string]Spread
}

// Spread estimates how a column's rows are spread over its values.
type Spread struct {
	// Values counts the distinct ones, and Commonest the rows that have the commonest.
	Values, Commonest float64
}

// Index is the first key of an index and the condition on its rows, both as SQL.
type Index struct{ Key, Predicate string }

// Column is a named, typed column.
type Column struct {
	Name string
	Type Type
}

// Type is a data type without its domain, if it has one.
type Type struct {
	// Name is the type as SQL, with its modifier: numeric(10,2).
	Name string
	// Base is the type's name in pg_type if it is built in, else empty: numeric, int4, _text.
	Base string
	// Collation is quoted, and empty for the default.
	Collation string
	// Equals is the equality of the default operator class: =, OPERATOR(public.=), or empty.
	Equals string
	// Domain names the domain that was stripped, if any.
	Domain string
	// Sortable and Hashable tell which default operator classes the type has.
	Sortable, Hashable bool
	// EqualMeansIdentical is false for 1.0 and 1.00, or for citext.
	EqualMeansIdentical bool
	// Short is set when every value fits in a b-tree entry.
	Short bool
}

// NoCollation is the Collation of a value made from texts whose collations disagree. It may be used
// only where none is needed, so the default can stand in for it wherever the value is stored.
const NoCollation = `"default"`

// NeedsCast tells whether an expression of this type must be cast before a column can hold it.
func (t Type) NeedsCast() bool { return t.Domain != "" || t.Collation == NoCollation }

// Declaration is the type as a column definition spells it.
func (t Type) Declaration() string {
	if t.Collation == "" {
		return t.Name
	}
	return t.Name + " COLLATE " + t.Collation
}

// Cast gives an expression this type and collation.
func (t Type) Cast(expression string) string {
	return expression + "::" + t.Declaration()
}
