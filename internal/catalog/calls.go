package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/nodetree"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// The operations of SQLVALUEFUNCTION that give a timestamptz, and the last one that gives any time.
const (
	currentTimestamp, roundedTimestamp = 3, 4
	lastClockValue                     = 8
)

// objectName matches the types whose constants name an object. The plan would look that name up
// again, after it may have passed to another object. Those of text search pass for fixed, as in an index.
var objectName = regexp.MustCompile(`^_?(reg(proc|procedure|oper|operator|class|type|role|namespace|collation)|aclitem)$`)

// survey finds every function that evaluating a query calls. Its first error ends the work.
type survey struct {
	*Trees
	ctx       context.Context
	err       error
	functions []planner.Function
	// localClock is set if the query reads the local date or time, as current_date does.
	localClock bool
	entered    map[uint32]bool
	converted  map[conversion]bool

	// settings are those under which users' functions run.
	settings Settings
	// readsAllBodies has it look into IMMUTABLE functions too, which may depend on settings all the same.
	readsAllBodies bool
	// shownCause is the cause of the calls that the planner translates: empty for a query, and a body's own within it.
	shownCause string
	// reading holds the functions whose bodies it is in, and findings the outcome for each that it has read.
	reading  []uint32
	findings map[uint32]finding
}

func (t *Trees) newSurvey(ctx context.Context) *survey {
	return &survey{Trees: t, ctx: ctx, entered: map[uint32]bool{}, converted: map[conversion]bool{}, findings: map[uint32]finding{}}
}

func (t *Trees) survey(ctx context.Context, settings Settings, readsAllBodies bool) (*survey, error) {
	s := t.newSurvey(ctx)
	s.settings, s.readsAllBodies = Settings{"search_path": SafePath}, readsAllBodies
	maps.Copy(s.settings, settings)
	for _, tree := range t.all {
		s.walk(tree, "")
	}
	return s, s.err
}

// TimeZoneCause says why the result of a view or a materialized view may depend on the time zone, in words
// that follow "it". If it cannot, the cause is empty.
func TimeZoneCause(ctx context.Context, tx pgx.Tx, view string, settings Settings) (string, error) {
	trees, err := ReadTrees(ctx, tx, view)
	if err != nil {
		return "", err
	}
	s, err := trees.survey(ctx, settings, true)
	if i := slices.IndexFunc(s.functions, planner.Function.ReadsTimeZone); i >= 0 {
		return s.functions[i].Use(), err
	} else if s.localClock {
		return "reads the local date or time", err
	}
	return "", err
}

// RefuseTimeZone fails for a query that depends on the time zone. A materialized view does not record the one that it is refreshed in.
func RefuseTimeZone(ctx context.Context, tx pgx.Tx, view string, settings Settings) error {
	cause, err := TimeZoneCause(ctx, tx, view, settings)
	if err != nil || cause == "" {
		return err
	}
	return fmt.Errorf("it %s, so its rows may depend on the time zone; give --timezone the one that your application refreshes it in (this connection's is %s)",
		cause, settings["TimeZone"])
}

// walk notes the calls in a tree. The cause is empty for a tree that the query's text shows.
func (s *survey) walk(tree *nodetree.Node, cause string) {
	tree.Walk(func(n *nodetree.Node) {
		if function := calledBy(n); function != 0 {
			arguments := slices.Concat(n.List("aggdirectargs"), n.List("args"))
			if cause == "" && n.OID("opfuncid") != 0 {
				s.call(function, arguments, "applies an operator")
			} else {
				place, p := s.call(function, arguments, cause), s.procedures[function]
				if found := s.findings[function]; found.doubt == "" && (found.inlined != nil || found.parsesTime) && cause == s.shownCause && isPlainCall(n, p) {
					s.functions[place].Doubt = ""
				}
			}
			s.convertAround(s.procedures[function], n, arguments)
		}
		for _, function := range n.OIDs("startInRangeFunc", "endInRangeFunc") {
			s.call(function, nil, "bounds a window's frame")
		}
		for _, operator := range n.OIDs("opnos") {
			var function uint32
			if s.err == nil {
				s.err = s.tx.QueryRow(s.ctx, "SELECT oprcode::oid FROM pg_operator WHERE oid = $1", operator).Scan(&function)
			}
			s.call(function, nil, "compares rows")
		}
		if n.Is("SQLVALUEFUNCTION") {
			op := n.Int("op")
			s.localClock = s.localClock || op <= lastClockValue && op != currentTimestamp && op != roundedTimestamp
			if cause != "" {
				s.functions = append(s.functions, planner.Function{Schema: "pg_catalog", Name: "now", Volatility: "s", Cause: cause})
			}
		}
		if n.Is("CONST") && n.Bytes() != nil && objectName.MatchString(s.TypeName(n)) && !s.isInTie(n) {
			s.convert(conversion{n.Type(), fromText}, nil, false)
		}
		s.convertIn(n)
	})
}

// call notes a call, and returns its place in the list.
func (s *survey) call(oid uint32, arguments []*nodetree.Node, cause string) int {
	if s.err == nil {
		s.err = s.lookUpProcedures(s.ctx, oid)
	}
	p := s.procedures[oid]
	f := planner.Function{
		Schema: p.Schema, Name: p.Name, Volatility: p.Volatility, Extension: p.Extension,
		Compiled: p.Language == "c" || p.Language == "internal", Cause: cause,
	}
	for i, typeName := range p.Arguments {
		f.Arguments = append(f.Arguments, planner.Argument{Type: typeName, Constant: nodetree.At(arguments, i+1).Bytes()})
	}
	if f.Threshold() != "" && s.err == nil {
		// Only a superuser may pin an extension's setting before the connection has loaded its library.
		_, s.err = s.tx.Exec(s.ctx, "SELECT "+sqltext.Ident(p.Schema, "similarity")+"(''::text, ''::text)")
	}
	var inBody []planner.Function
	if !f.IsBuiltIn() && (p.Language == "sql" || p.Language == "plpgsql") && (p.Volatility != "i" || s.readsAllBodies) {
		found, read := s.findings[oid]
		if !read {
			found = s.readBody(f, oid)
			s.findings[oid], inBody = found, found.calls
		}
		f.Proven = found.doubt == ""
		if !f.Proven && p.Volatility != "i" {
			f.Doubt = "which is not IMMUTABLE, and whose body " + found.doubt
		} else if found.inlined != nil || found.parsesTime && p.Volatility != "i" {
			f.Doubt = "whose body mqtd follows only where SQL calls it by name, with every argument in its place"
		}
	}
	place := len(s.functions)
	s.functions = append(append(s.functions, f), inBody...)
	if s.entered[oid] || s.err != nil {
		return place
	}
	s.entered[oid] = true
	defaults, err := nodetree.Parse(p.Defaults)
	s.err = errors.Join(err, s.lookUp(s.ctx, defaults))
	firstInDefaults := len(s.functions)
	for _, value := range defaults {
		s.walk(value, "may fill in a default of "+f.String())
	}
	for i := firstInDefaults; i < len(s.functions); i++ {
		if s.functions[i].ParsesTime() {
			s.functions[i].Doubt = "which reads the clock if its text is a word such as 'now'"
		}
	}
	if f.Proven {
		return place // Its body has shown what it calls.
	}
	for _, called := range p.Calls {
		s.call(called, nil, "evaluates "+f.String())
	}
	return place
}
