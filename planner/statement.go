package planner

import "github.com/mqtd/mqtd/planner/internal/parse"

// MaxQueryBytes is the longest query accepted.
const MaxQueryBytes = parse.MaxBytes

// CleanQuery checks that text as a user typed it is one SELECT that writes nothing, and returns it
// without a trailing semicolon or comment.
func CleanQuery(text string) (string, error) { return parse.Clean(text) }

// Table names a relation.
type Table = parse.Table

// Tables lists the relations that a query, as the server prints it, names. Those in FROM come first.
func Tables(query string) ([]Table, error) { return parse.Tables(query) }

// OverBatch rewrites a query, as the server prints it, to read a subquery wherever it names a table.
func OverBatch(query string, table Table, batch string) (string, error) {
	return parse.Substitute(query, table, "("+batch+")")
}

// Mentions lists every name that a query, as a user typed it, has in the place of a relation. Its Schema may be empty.
func Mentions(query string) ([]Table, error) { return parse.Mentions(query) }

// InsertedColumns lists the columns that the first INSERT in a statement names.
func InsertedColumns(statement string) ([]string, error) { return parse.InsertedColumns(statement) }

// Statements takes a script apart. One that it cannot read stays whole.
func Statements(script string) []string { return parse.Statements(script) }
