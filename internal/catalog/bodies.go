package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/nodetree"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// readByStyle matches the types whose literals depend on settings. A connection reads those in a body once,
// under whatever settings its first caller had.
var readByStyle = regexp.MustCompile(`^_?(date|timestamp|timestamptz|timetz|money|(date|ts|tstz)(multi)?range)$`)

// castsPlainly matches the types between which the cast of a function's result reads nothing.
var castsPlainly = regexp.MustCompile(`^(text|varchar|bpchar|int[248]|numeric|float[48]|bool)$`)

// routine is a function as its body is read.
type routine struct {
	planner.Routine
	// Tree is set, and Source is as the server prints it, for a body that the server has resolved already.
	Tree       string
	ResultType uint32
	// SearchPath is the function's own, if it sets one.
	SearchPath *string
	// IsPlain is set if it returns one value and has no OUT parameter.
	IsPlain     bool
	RunsAsOwner bool
}

// readBody lists what a function in SQL or PL/pgSQL calls, if its result provably depends on its arguments
// and the pinned settings alone. If not, the doubt completes "its body …".
func (s *survey) readBody(f planner.Function, oid uint32) (calls []planner.Function, doubt string) {
	if slices.Contains(s.reading, oid) {
		return nil, "calls itself"
	} else if !s.follows(oid) {
		return nil, "could be replaced unseen"
	}
	r := s.routine(oid)
	if s.err != nil || !r.IsPlain {
		return nil, "returns rows"
	} else if r.RunsAsOwner && r.SearchPath != nil && strings.Contains(*r.SearchPath, "$user") {
		return nil, "takes its names from its owner's schema"
	}
	trees, doubt := s.resolve(r)
	if doubt != "" || s.err != nil {
		return nil, doubt
	}
	inner := s.newSurvey(s.ctx)
	inner.reading, inner.searchPath, inner.readsAllBodies = append(slices.Clone(s.reading), oid), s.searchPath, s.readsAllBodies
	if r.SearchPath != nil {
		inner.searchPath = *r.SearchPath
	}
	inner.err = s.lookUp(s.ctx, trees)
	for _, tree := range trees {
		tree.Walk(func(n *nodetree.Node) { doubt = cmp.Or(doubt, s.doubtOf(n, r)) })
		inner.walk(tree, "evaluates "+f.String())
	}
	if s.err = cmp.Or(s.err, inner.err); doubt != "" {
		return nil, doubt
	}
	for _, called := range inner.functions {
		if called.Impurity() != "" {
			return nil, "calls " + called.String()
		}
	}
	if r.Tree != "" && len(trees) > 0 {
		from := trees[len(trees)-1].Child("targetList").Type()
		if s.err == nil {
			s.err = s.lookUpTypes(s.ctx, []uint32{r.ResultType})
		}
		if from != r.ResultType && (!castsPlainly.MatchString(s.types[from].Base) || !castsPlainly.MatchString(s.types[r.ResultType].Base)) {
			return nil, "leaves the cast of its result unsaid"
		}
	}
	return inner.functions, ""
}

// doubtOf says why a node of a body can change its meaning unseen, if it can.
func (s *survey) doubtOf(n *nodetree.Node, r routine) string {
	switch {
	case n.Is("RANGETBLENTRY") && n.OID("relid") != 0, n.Is("QUERY") && n.Int("commandType") != selectCommand:
		return "reads or writes a table"
	case n.Is("CONST") && r.Tree == "" && n.Bytes() != nil && readByStyle.MatchString(s.TypeName(n)):
		return "has a literal whose meaning depends on the connection's settings"
	case slices.ContainsFunc(typesIn(n), s.isAlterable):
		return "uses an enum or a composite type"
	case n.Is("COERCETODOMAIN"):
		return "uses a domain"
	case calledBy(n) != 0 && !s.follows(calledBy(n)):
		return "calls " + s.procedures[calledBy(n)].Name + "() through an operator or a cast"
	}
	return ""
}

const selectCommand = 1

// follows tells whether a refresh would notice that a function was replaced. Only a superuser can replace a compiled one.
func (s *survey) follows(oid uint32) bool {
	if p := s.procedures[oid]; p.Schema == "pg_catalog" || p.Language == "c" || p.Language == "internal" {
		return true
	}
	if s.followed == nil && s.err == nil {
		s.followed, s.err = pg.Column[uint32](s.ctx, s.tx, "SELECT mqtd_internal.followed_functions($1::oid)", s.relations[0])
	}
	return slices.Contains(s.followed, oid)
}

func (s *survey) isAlterable(oid uint32) bool {
	t := s.types[oid]
	return t.Kind == "e" || t.Kind == "c" || slices.ContainsFunc(t.Parts, s.isAlterable)
}

func (s *survey) routine(oid uint32) (r routine) {
	if s.err != nil {
		return r
	}
	s.err = s.tx.QueryRow(s.ctx, `
		SELECT lanname, coalesce(pg_get_function_sqlbody(p.oid), prosrc), format_type(prorettype, -1), prorettype, coalesce(prosqlbody::text, ''),
		       (SELECT coalesce(jsonb_agg(jsonb_build_object('Name', proargnames[place], 'Type', format_type(type, -1)) ORDER BY place), '[]')
		        FROM unnest(proargtypes) WITH ORDINALITY AS _ (type, place)),
		       (SELECT substring(setting FROM '^search_path=(.*)') FROM unnest(proconfig) AS setting WHERE setting ^@ 'search_path='),
		       NOT proretset AND proallargtypes IS NULL AND prorettype <> 'record'::regtype, prosecdef
		FROM pg_proc AS p JOIN pg_language ON pg_language.oid = prolang
		WHERE p.oid = $1`, oid).Scan(&r.Language, &r.Source, &r.Result, &r.ResultType, &r.Tree, &r.Parameters, &r.SearchPath, &r.IsPlain, &r.RunsAsOwner)
	return r
}

// resolve returns the trees of all that a body evaluates. To get them for a body that is stored as text, it puts
// its expressions in a function that the server resolves when it is made, and that is never called.
func (s *survey) resolve(r routine) (trees []*nodetree.Node, doubt string) {
	text := r.Tree
	if text == "" {
		body, err := planner.ReadBody(r.Routine)
		if unsupported := (*planner.Unsupported)(nil); errors.As(err, &unsupported) {
			return nil, unsupported.Reason
		} else if err == nil {
			text, err = s.probe(body, *cmp.Or(r.SearchPath, &s.searchPath))
		}
		if reason := refusal(err); reason != "" {
			return nil, "has a part that mqtd cannot resolve (" + reason + ")"
		} else if s.err = err; err != nil {
			return nil, ""
		}
	}
	trees, s.err = nodetree.Parse(text)
	return trees, ""
}

func (s *survey) probe(body planner.Body, searchPath string) (tree string, err error) {
	name := fmt.Sprintf("mqtd_internal.probe_%d", s.tx.Conn().PgConn().PID())
	var variables []string
	for _, variable := range body.Variables {
		variables = append(variables, variable.Declaration())
	}
	create := "CREATE FUNCTION " + name + "(" + strings.Join(variables, ", ") + ") RETURNS void LANGUAGE sql BEGIN ATOMIC " +
		strings.Join(append(body.Queries, "END"), ";\n")
	err = undone(s.ctx, s.tx, func() error {
		if _, err := s.tx.Exec(s.ctx, "SELECT set_config('search_path', $1, true)", searchPath); err != nil {
			return err
		}
		// The extended protocol takes one statement only.
		if err := s.tx.Conn().PgConn().ExecParams(s.ctx, create, nil, nil, nil, nil).Read().Err; err != nil {
			return err
		}
		if _, err := s.tx.Exec(s.ctx, "SET LOCAL search_path = "+SafePath); err != nil {
			return err
		}
		return s.tx.QueryRow(s.ctx, "SELECT prosqlbody::text FROM pg_proc WHERE oid = $1::text::regproc", name).Scan(&tree)
	})
	return tree, err
}
