package catalog

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/nodetree"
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
}

func (t *Trees) survey(ctx context.Context) (*survey, error) {
	s := &survey{Trees: t, ctx: ctx, entered: map[uint32]bool{}, converted: map[conversion]bool{}}
	for _, tree := range t.all {
		s.walk(tree, "")
	}
	return s, s.err
}

// TimeZoneCause says why the result of a view or a materialized view may depend on the time zone, in words
// that follow "it". If it cannot, the cause is empty.
func TimeZoneCause(ctx context.Context, tx pgx.Tx, view string) (string, error) {
	trees, err := ReadTrees(ctx, tx, view)
	if err != nil {
		return "", err
	}
	s, err := trees.survey(ctx)
	if i := slices.IndexFunc(s.functions, planner.Function.ReadsTimeZone); i >= 0 {
		return s.functions[i].Use(), err
	} else if s.localClock {
		return "reads the local date or time", err
	}
	return "", err
}

// walk notes the calls in a tree. The cause is empty for a tree that the query's text shows.
func (s *survey) walk(tree *nodetree.Node, cause string) {
	tree.Walk(func(n *nodetree.Node) {
		if function := calledBy(n); function != 0 {
			arguments := slices.Concat(n.List("aggdirectargs"), n.List("args"))
			if cause == "" && n.OID("opfuncid") != 0 {
				s.call(function, arguments, "applies an operator")
			} else {
				s.call(function, arguments, cause)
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
		if n.Is("CONST") && n.Bytes() != nil && objectName.MatchString(s.TypeName(n)) {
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
	place := len(s.functions)
	s.functions = append(s.functions, f)
	if s.entered[oid] || s.err != nil {
		return place
	}
	s.entered[oid] = true
	defaults, err := nodetree.Parse(p.Defaults)
	s.err = errors.Join(err, s.lookUp(s.ctx, defaults))
	for _, value := range defaults {
		s.walk(value, "may fill in a default of "+f.String())
	}
	for _, called := range p.Calls {
		s.call(called, nil, "evaluates "+f.String())
	}
	return place
}
