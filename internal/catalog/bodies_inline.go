package catalog

import (
	"regexp"
	"slices"

	"github.com/mqtd/mqtd/internal/nodetree"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner/schema"
)

// boundBody matches a body that the server has resolved, as it prints one.
var boundBody = regexp.MustCompile(`(?s)^(?:RETURN (.*)|BEGIN ATOMIC\n(.*);\nEND)$`)

// inline returns what the planner puts in place of a call of a function that reads tables, returns rows, or calls one that does.
// If nothing can stand for it, the doubt completes "its body …".
func (s *survey) inline(r routine, body resolved, callsInlined bool) (inlined *schema.Inlined, doubt string) {
	var tables []uint32
	ambiguous := false
	for _, tree := range body.trees {
		tree.Walk(func(n *nodetree.Node) {
			if n.Is("RANGETBLENTRY") && n.OID("relid") != 0 {
				tables = append(tables, n.OID("relid"))
			}
			// The server prints neither the schema of some operators, nor what tells a parameter from a table's column.
			ambiguous = ambiguous || n.Word("aliasname") == r.Name || n.Type() != 0 && s.TypeName(n) == ""
		})
	}
	switch {
	case len(tables) == 0 && r.Columns == nil && !callsInlined:
		return nil, ""
	case r.Language != "sql":
		return nil, "reads a table, which mqtd follows only in LANGUAGE sql"
	case r.RunsAsOwner || r.HasSettings:
		return nil, "reads a table under a role or settings of its own"
	case r.Tree != "" && ambiguous:
		return nil, "reads a table, and has a name or a type that the server prints ambiguously"
	}
	if doubt = s.doubtOfTables(r, tables); doubt != "" {
		return nil, doubt
	}
	if parts := boundBody.FindStringSubmatch(r.Source); r.Tree != "" && parts != nil {
		path := SafePath
		if r.Tree, r.Source, r.SearchPath = "", parts[2], &path; parts[1] != "" {
			r.Source = "SELECT " + parts[1]
		}
		if body, doubt = s.resolve(r); doubt != "" {
			return nil, doubt
		}
	}
	parts := boundBody.FindStringSubmatch(body.text)
	if parts == nil {
		return nil, "is empty"
	}
	inlined = &schema.Inlined{Query: parts[2], Strict: r.Strict, ReturnsRows: r.Columns != nil}
	for _, parameter := range r.Parameters {
		inlined.Parameters = append(inlined.Parameters, parameter.Name)
	}
	return inlined, ""
}

// doubtOfTables admits only plain tables. What orders refreshes and guards hidden rows looks at a query's own relations, not into bodies.
func (s *survey) doubtOfTables(r routine, tables []uint32) string {
	if s.err != nil {
		return ""
	}
	var doubts []string
	doubts, s.err = pg.Column[string](s.ctx, s.tx, `
		SELECT format('reads %s, which %s', oid::regclass, fault)
		FROM pg_class, LATERAL (SELECT CASE
		  WHEN relkind NOT IN ('r', 'p') OR relpersistence = 't' OR relnamespace::regnamespace::text = 'mqtd_internal'
		    OR EXISTS (SELECT FROM mqtd_internal.mqts WHERE relation = pg_class.oid)
		    OR EXISTS (SELECT FROM mqtd_internal.inlets WHERE relation = pg_class.oid) THEN 'is no plain table'
		  WHEN NOT pg_has_role(relowner, 'USAGE') THEN 'belongs to another role'
		  WHEN relrowsecurity THEN 'has row-level security'
		  WHEN $3 AND relname <> ALL (mqtd_internal.words_of($2)) THEN 'could be swapped for another unseen' END) AS _ (fault)
		WHERE oid = ANY ($1::oid[]) AND fault IS NOT NULL
		ORDER BY 1`, tables, r.Source, r.Tree == "")
	if len(doubts) > 0 {
		return doubts[0]
	}
	return ""
}

// isPlainCall tells whether the query's text shows a call by name, with each argument in its place.
func isPlainCall(n *nodetree.Node, p procedure) bool {
	const byName = 0
	arguments := n.List("args")
	return n.Is("FUNCEXPR") && n.Int("funcformat") == byName && len(arguments) == len(p.Arguments) &&
		!slices.ContainsFunc(arguments, func(a *nodetree.Node) bool { return a.Is("NAMEDARGEXPR") })
}

// hasNamesake tells whether the query calls another function of the same name, which its text does not tell apart.
func (t *Trees) hasNamesake(p procedure) bool {
	for _, other := range t.procedures {
		if other.OID != p.OID && other.Schema == p.Schema && other.Name == p.Name {
			return true
		}
	}
	return false
}
