package planner

import "github.com/mqtd/mqtd/planner/schema"

// Names in generated SQL that the modes share with the planner.
const (
	// Schema holds every hidden object.
	Schema = "mqtd_internal"
	// Weight is the integer column that says how many copies of a row came (above 0) or went.
	Weight = "mqtd_weight"
	// Tid is the column that holds the ctid of a stored row.
	Tid = "mqtd_tid"
	// Input is the name under which generated SQL expects a value of Program.InputType.
	Input = "mqtd_changed"
)

// Request is a query to plan.
type Request struct {
	// View is the qualified name of a view of the query, and Query the text that pg_get_viewdef
	// gives for it under an empty search_path.
	View, Query string
	// Columns are the query's.
	Columns []schema.Column
	// Functions are all that the query calls, through views, operators and casts too.
	Functions []Function
	// Types names the built-in types that the query's values are made of.
	Types []string
	// Prefix starts the name of every hidden object, as m12 does in mqtd_internal.m12_changes.
	Prefix string
	// Table is the quoted name of the table that stores the result.
	Table string
	// Lookups asks for an index by which readers can find a row of Table by its key.
	Lookups bool
	// InsertsOnly promises that the first source only gains rows, and forbids reading it again.
	InsertsOnly bool
	// AddedBy gives each column of an inserts-only table the number of the alter that added it, or 0. It may be empty.
	AddedBy []int
	// Horizons take rows of the result out of the plan's hands, as live.go tells.
	Horizons []Horizon
}

// Plan is the SQL that maintains one query. It holds no connection and changes nothing by itself.
// Whoever runs its SQL pins the settings that the query depends on.
type Plan struct {
	// Sources are the tables whose changes the plan takes, in the order of the query's text.
	Sources []Source
	// Output writes the table that stores the result.
	Output Output

	// Stores are the hidden tables. An upgrade keeps their rows if the names of the stores and the names
	// and types of their columns stay the same, so rows that change their meaning need a new name.
	Stores []Store
	// Code creates the hidden views, types and functions, which hold no rows and are replaced at will.
	// Request.Table, the Stores and each source's ChangeType must exist.
	Code []string
	// Indexes are those on the Stores and on Request.Table, best built after the first load.
	Indexes []Index

	// Changes is a STABLE function that returns a Changeset: all that must be written. It reads the
	// sources as they are after the changes, and the stored rows as they were before. Call writes a call:
	//
	//	Changes(input, max_rows bigint, max_bytes bigint, deadline timestamptz, max_reads bigint)
	//
	// The input, which Program.Input makes, holds an array for each source. The others are a Budget, and
	// default to NULL, which sets no limit. Past the budget it raises OverBudget, having written nothing.
	// The caller can then recompute, or try again with less input. Part of a backlog is a valid input
	// only if no step reads a source whose other changes are left out, as with Request.InsertsOnly.
	Changes string
	// Changeset is a composite type. Its field "output_changes" is an array, empty or NULL if nothing changes,
	// which Output.Pending reads. Its boolean field "mixed" is set when a
	// part of the query was recomputed whole, and "laps" tells when each step that ran ended.
	Changeset string
	// Apply is a function that writes a Changeset, and returns the rows updated, deleted and
	// inserted, where NULL stands for none.
	Apply string
	// Program holds the steps of Changes and Apply.
	Program Program
	// LockKeys is a query over Input that gives one integer for each part of the result that the changes
	// to the source at the position Facts reach. Writers of that source alone may merge side by side if their
	// keys differ. It is empty if all writers must take turns.
	LockKeys string
	Facts    int
	// Sums, if set, is a shorter way for such writers.
	Sums *Sums
	// OutputKey holds the positions, from 0, of columns in which no two rows of the result agree. It may be empty.
	OutputKey []int

	// Load and Rebuild compute everything afresh from the sources. Load needs the Stores and
	// Request.Table to be empty; Rebuild writes the differences. Where many rows change, it deletes and
	// inserts all instead, unless the catalogs show a trigger or a logical slot that would see that.
	Load, Rebuild Statement
	// Reload is set if the request was InsertsOnly.
	Reload Reload
	// Restore rewrites Request.Table from the Stores. It is set if the request was InsertsOnly, and they hold all that it takes.
	Restore *Statement
	// RangeRebuild is set if the loss of a source's partitions can be followed without a Rebuild.
	RangeRebuild *RangeRebuild
	// Canonical is the query with every tie broken as the plan breaks it.
	Canonical string
	// Unordered is set when an aggregate collects values in an order that the query leaves open,
	// and Arbitrary when rows are picked or numbered with no ORDER BY at all.
	Unordered, Arbitrary bool
	// Ties is set when the query picks or numbers rows, and so may have to break a tie.
	Ties bool

	// Shifts is Store.Shifts for Request.Table.
	Shifts bool

	// Clock is set when the result depends on the time.
	Clock bool
	// WholeRows is set when the query uses a source's whole row, and so the list of its columns.
	WholeRows bool
	// Parts tells how each part of the query is maintained, from the sources up.
	Parts []Part
	// Advice holds a CREATE INDEX statement for each index on a source that the plan lacks.
	Advice []string

	// reread holds the alias views that some step reads, and rereadsGroups is set when an everyday change has a group's rows read again.
	reread        map[string]bool
	rereadsGroups bool
	// lineage is set if the request was InsertsOnly.
	lineage *lineage
}

// Call is a call of Changes.
func (p *Plan) Call(input string, budget Budget) string {
	return p.Changes + "(" + input + ", " + budget.arguments() + ")"
}

// Store is a hidden table that holds an operator's rows.
type Store struct {
	// Table is qualified.
	Table   string
	Columns []schema.Column
	// RowsPerKey is about the most that it keeps for a key, and Keys how many the sources' statistics tell of. Each is 0 if unknown.
	RowsPerKey int
	Keys       float64
	// Shifts is set when everyday changes rewrite long runs of its rows, as in a ranking of totals.
	Shifts bool
}

// Index is an index on a store or on the result.
type Index struct {
	Name string `json:"name"`
	// Store is qualified, and empty for the table that stores the result.
	Store string `json:"store"`
	// Definition is what follows the table in CREATE INDEX.
	Definition string `json:"definition"`
}

// Statement is the WITH list of one statement, for a mode to extend and finish:
//
//	WITH {its own queries}, {With} SELECT {Counts}, {its own columns}
type Statement struct {
	With string
	// Counts gives the bigint columns updated, deleted and inserted.
	Counts string
}

// Reload recomputes some groups, in the stores and in the table.
type Reload struct {
	Statement
	// Test names the function that picks them, which whoever runs the statement creates. Its
	// arguments are the table's columns at the positions Keys, from 0.
	Test string
	Keys []int
}

// Source is a table that the query reads.
type Source struct {
	Relation *schema.Relation
	// Only is set when the query leaves out the table's inheritance children.
	Only bool
	// Columns are those in use. There may be none.
	Columns []SourceColumn
	// Name starts the names of the hidden objects for this source, unqualified: m12_s1.
	Name string
	// View is the alias view through which the plan reads the table, qualified.
	View string
	// ChangeType is the composite of Weight and the Columns, qualified.
	ChangeType string
	// Parameter is the field of Input that holds the array of changes, as PL/pgSQL names it.
	Parameter string
	// Relevant, if set, is a condition on the Columns, under their As names, that every row which
	// bears on the result meets. It cannot fail, and depends on no setting.
	Relevant string
	// ByShape is set when nothing may depend on the table's columns, as the query uses whole rows. The plan then checks Relation.Shape.
	ByShape bool

	outran string
}

// SourceColumn is a column of a source.
type SourceColumn struct {
	// Name is the column's name in the source when the plan was made, unquoted.
	Name string
	// As is its name in the alias view and in ChangeType. It needs no quotes.
	As   string
	Type schema.Type
}

// Output is the table that stores the result.
type Output struct {
	// View is the alias view through which the table is read and written: Tid and the Columns.
	View string
	// Columns match the table's by position. Their names need no quotes.
	Columns []schema.Column
	// Values turn the Columns of a change into the table's own types.
	Values []string
	// Casts are the functions that Values call.
	Casts []string
	// ChangeType is the composite of Weight, Tid, a flag of the planner's own and the Columns.
	ChangeType string

	store *store
}

// Part is one operator of the query.
type Part struct {
	// What names the operator: "sum(amount) by store over sales".
	What string `json:"what"`
	Rule Rule   `json:"rule"`
	// How says in a sentence what a change costs.
	How string `json:"how"`
}

// Rule is a way to maintain an operator.
type Rule string

// The rules.
const (
	Linear      Rule = "passed through"
	Accumulated Rule = "accumulated"
	InOrder     Rule = "kept in order"
	ByKey       Rule = "recomputed for touched keys"
	Whole       Rule = "recomputed whole"
)
