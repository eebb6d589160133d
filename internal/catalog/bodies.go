package catalog

import (
	"cmp"
	_ "embed"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/nodetree"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/planner/schema"
)

//go:embed routine.sql
var routineSQL string

// readByStyle matches the types whose literals depend on settings. A connection reads those in a body once,
// under whatever settings its first caller had.
var readByStyle = regexp.MustCompile(`^_?(date|timestamp|timestamptz|timetz|money|(date|ts|tstz)(multi)?range)$`)

// castsPlainly matches the types between which the cast of a function's result reads nothing.
var castsPlainly = regexp.MustCompile(`^(text|varchar|bpchar|int[248]|numeric|float[48]|bool)$`)

// These match the types of texts, the built-in functions that give one but make no new word, and a text with no letter.
var (
	holdsText  = regexp.MustCompile(`^_?(text|varchar|bpchar)$`)
	keepsWords = regexp.MustCompile(`^([blr]trim|lower|upper|text|varchar|bpchar|to_char|jsonb?_\w+_text)$`)
	separator  = regexp.MustCompile(`^[^A-Za-z]+$`)
)

// routine is a function as its body is read.
type routine struct {
	planner.Routine
	Name string
	// Tree is set, and Source is as the server prints it, for a body that the server has resolved already.
	Tree       string
	ResultType uint32
	// SearchPath is the function's own, if it sets one, and HasSettings is set if it sets anything else.
	SearchPath  *string
	HasSettings bool
	// IsPlain is set if it has no OUT or VARIADIC parameter, and returns no record but a TABLE's.
	IsPlain, RunsAsOwner, Strict bool
}

// finding is what was learnt from a body.
type finding struct {
	calls []planner.Function
	// inlined is set if the body must take the place of each call.
	inlined *schema.Inlined
	// parsesTime is set if it may cast a text from its arguments to a time. The planner then guards those against words such as 'now'.
	parsesTime bool
	// doubt, if set, completes "its body …" with why the result may change unseen.
	doubt string
}

// readBody finds whether the result of a function in SQL or PL/pgSQL provably depends on nothing but its
// arguments, the pinned settings, and tables that can be sources.
func (s *survey) readBody(f planner.Function, oid uint32) finding {
	r := s.routine(oid)
	switch {
	case slices.Contains(s.reading, oid):
		return finding{doubt: "calls itself"}
	case !s.follows(oid):
		return finding{doubt: "could be replaced unseen"}
	case !r.IsPlain:
		return finding{doubt: "returns a record, or has OUT or VARIADIC parameters"}
	case r.RunsAsOwner && r.SearchPath != nil && strings.Contains(*r.SearchPath, "$user"):
		return finding{doubt: "takes its names from its owner's schema"}
	}
	body, doubt := s.resolve(r)
	if doubt != "" || s.err != nil {
		return finding{doubt: doubt}
	}
	inner := s.newSurvey(s.ctx)
	inner.reading, inner.settings, inner.readsAllBodies = append(slices.Clone(s.reading), oid), s.settingsIn(r), s.readsAllBodies
	inner.shownCause = "evaluates " + f.String()
	inner.err = errors.Join(s.lookUp(s.ctx, body.trees), s.lookUpTypes(s.ctx, []uint32{r.ResultType}))
	for _, tree := range body.trees {
		tree.Walk(func(n *nodetree.Node) { doubt = cmp.Or(doubt, s.doubtOf(n, r)) })
		inner.walk(tree, inner.shownCause)
	}
	s.err = cmp.Or(s.err, inner.err)
	if i := slices.IndexFunc(inner.functions, func(called planner.Function) bool { return called.Impurity() != "" }); i >= 0 {
		doubt = cmp.Or(doubt, "calls "+inner.functions[i].String())
	}
	if r.Tree != "" && len(body.trees) > 0 && r.Columns == nil {
		from := body.trees[len(body.trees)-1].Child("targetList").Type()
		if from != r.ResultType && (!castsPlainly.MatchString(s.types[from].Base) || !castsPlainly.MatchString(s.types[r.ResultType].Base)) {
			doubt = cmp.Or(doubt, "leaves the cast of its result unsaid")
		}
	}
	if doubt != "" || s.err != nil {
		return finding{doubt: doubt}
	}
	callsInlined := false
	for called, found := range inner.findings {
		if found.inlined != nil {
			s.findings[called], callsInlined = found, true
		} else if found.parsesTime {
			s.findings[called] = finding{parsesTime: true}
		}
	}
	inlined, doubt := s.inline(r, body, callsInlined)
	parsesTime := inlined == nil && slices.ContainsFunc(inner.functions, planner.Function.ParsesTime)
	if parsesTime && !s.readsAllBodies && slices.ContainsFunc(body.trees, s.makesWords) {
		doubt = cmp.Or(doubt, "computes a text and casts one to a time, which reads the clock if that is a word such as 'now'")
	}
	return finding{inner.functions, inlined, parsesTime, doubt}
}

// makesWords tells whether a tree may compute a text with a word that none of its inputs has as a text of its own.
func (s *survey) makesWords(tree *nodetree.Node) (found bool) {
	isSeparator := func(n *nodetree.Node) bool { return n.Is("CONST") && separator.Match(n.Bytes()) }
	tree.Walk(func(n *nodetree.Node) {
		if p := s.procedures[calledBy(n)]; calledBy(n) != 0 && !n.Is("NULLIFEXPR") && holdsText.MatchString(s.TypeName(n)) {
			joinsSeparator := p.Name == "textcat" && slices.ContainsFunc(n.List("args"), isSeparator)
			found = found || p.Schema != "pg_catalog" || !keepsWords.MatchString(p.Name) && !joinsSeparator
		}
	})
	return found
}

// settingsIn returns the settings under which a body's names are resolved.
func (s *survey) settingsIn(r routine) Settings {
	if r.SearchPath == nil {
		return s.settings
	}
	return s.settings.With("search_path", *r.SearchPath)
}

// doubtOf says why a node of a body can change its meaning unseen, if it can.
func (s *survey) doubtOf(n *nodetree.Node, r routine) string {
	switch {
	case n.Is("QUERY") && n.Int("commandType") != selectCommand:
		return "writes a table"
	case n.Is("CONST") && r.Tree == "" && n.Bytes() != nil && readByStyle.MatchString(s.TypeName(n)):
		return "has a literal whose meaning depends on the connection's settings"
	case slices.ContainsFunc(typesIn(n), s.isAlterable):
		return "uses an enum or a composite type, or a range type of yours"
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
	isOwnRange := (t.Kind == "r" || t.Kind == "m") && t.Base == ""
	return t.Kind == "e" || t.Kind == "c" || isOwnRange || slices.ContainsFunc(t.Parts, s.isAlterable)
}

func (s *survey) routine(oid uint32) (r routine) {
	if s.err == nil {
		s.err = s.tx.QueryRow(s.ctx, routineSQL, oid).Scan(&r.Name, &r.Language, &r.Source, &r.Tree, &r.Result, &r.ResultType,
			&r.Parameters, &r.Columns, &r.SearchPath, &r.HasSettings, &r.IsPlain, &r.RunsAsOwner, &r.Strict)
	}
	return r
}

// resolved is all that a body evaluates, as trees and as the server prints those.
type resolved struct {
	trees []*nodetree.Node
	text  string
}

// resolve has the server resolve a body that is stored as text. It puts the expressions in a function
// of the kind that is resolved when it is made, and never calls that.
func (s *survey) resolve(r routine) (result resolved, doubt string) {
	tree := r.Tree
	if tree == "" {
		body, err := planner.ReadBody(r.Routine)
		if unsupported := (*planner.Unsupported)(nil); errors.As(err, &unsupported) {
			return result, unsupported.Reason
		} else if err == nil {
			tree, result.text, err = s.probe(r, body)
		}
		if reason := refusal(err); reason != "" {
			return result, "has a part that mqtd cannot resolve (" + reason + ")"
		} else if err != nil {
			s.err = err
			return result, ""
		}
	}
	result.trees, s.err = nodetree.Parse(tree)
	return result, ""
}

// probe gives the function the routine's own name, by which a body may qualify its parameters, and
// then one that no table of the body has.
func (s *survey) probe(r routine, body planner.Body) (tree, text string, err error) {
	var variables []string
	for _, variable := range body.Variables {
		variables = append(variables, variable.Declaration())
	}
	signature := sqltext.Ident(planner.Schema, r.Name) + "(" + sqltext.List(variables) + ")"
	err = undone(s.ctx, s.tx, func() error {
		if _, err := s.tx.Exec(s.ctx, "SELECT set_config(key, value, true) FROM jsonb_each_text($1::jsonb)", asJSON(s.settingsIn(r))); err != nil {
			return err
		}
		if err := pg.RunOne(s.ctx, s.tx, "CREATE FUNCTION "+signature+" RETURNS void LANGUAGE sql BEGIN ATOMIC "+
			strings.Join(append(body.Queries, "END"), ";\n")); err != nil {
			return err
		}
		if err := pg.Run(s.ctx, s.tx, "ALTER FUNCTION "+signature+" RENAME TO "+schema.InlinedName,
			"SET LOCAL search_path = "+SafePath, PortableConstants); err != nil {
			return err
		}
		return s.tx.QueryRow(s.ctx, "SELECT prosqlbody::text, pg_get_function_sqlbody(oid) FROM pg_proc WHERE oid = $1::text::regproc",
			planner.Schema+"."+schema.InlinedName).Scan(&tree, &text)
	})
	return tree, text, err
}
