package parse

import pg "github.com/pganalyze/pg_query_go/v6"

// Statements takes a script apart. One that it cannot read stays whole.
func Statements(script string) []string {
	statements, err := pg.SplitWithParser(script, true)
	if err != nil {
		return []string{script}
	}
	return statements
}
