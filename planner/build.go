package planner

import (
	"context"
	"fmt"
	"slices"

	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// Unsupported is the error for a valid query that has no incremental plan.
type Unsupported = parse.Unsupported

// PinnedSettings are the settings that a query's result may depend on.
func PinnedSettings() []string { return slices.Clone(parse.PinnedSettings) }

// builder holds a plan under construction.
type builder struct {
	request Request
	plan    *Plan
	// names is for columns and aliases; objects is for variables and hidden objects.
	names, objects *rel.Names
	words          wording
	// printer prints operators as they are after the changes.
	printer *rel.Printer
	// asStored has it print stores as they were before instead.
	asStored bool

	scans     map[*rel.Scan]Source
	deltas    map[rel.Node]*delta
	netted    map[rel.Node]*variable
	stores    map[rel.Node]*store
	stored    []rel.Node
	operators map[rel.Node]operator
	last      lastOperator
	// uppermost is the node whose shownColumns are the query's, if the query computes none of them above it.
	uppermost    rel.Node
	shownColumns []*rel.Column
	// sourceLookups are what Advice is made from.
	sourceLookups []sourceLookup
	// streamable holds the operators whose deltas have a streamed form, and stream is set while one is written.
	streamable map[rel.Node]bool
	stream     *stream
	// worthNetting holds the operators whose changes are netted before they are joined.
	worthNetting map[rel.Node]bool
	// fixedBytes holds Step.fixedBytes by variable.
	fixedBytes map[string]int
	// widest is the most columns that a variable's rows have.
	widest int
	// aggregates holds the start of a call of each that the plan creates, and then what that means in any plan.
	aggregates []string
}

func newBuilder(request Request, names *rel.Names) *builder {
	b := &builder{
		request: request, plan: &Plan{reread: map[string]bool{}}, names: names, objects: &rel.Names{IsKeyword: func(string) bool { return false }},
		scans: map[*rel.Scan]Source{}, deltas: map[rel.Node]*delta{}, netted: map[rel.Node]*variable{},
		stores: map[rel.Node]*store{}, operators: map[rel.Node]operator{},
		streamable: map[rel.Node]bool{}, worthNetting: map[rel.Node]bool{}, fixedBytes: map[string]int{}, words: newWording(names, request.Query),
	}
	b.printer = &rel.Printer{Read: b.readNow, ReadApart: b.readApart}
	return b
}

// Recomputed is the plan for a query that is always evaluated whole. It has only Output and Code.
func Recomputed(request Request) *Plan {
	b := newBuilder(request, parse.NewNames())
	b.defineOutput(nil, false)
	return b.plan
}

// Build plans a query. If it cannot be maintained from its changes, the error is an *Unsupported.
func Build(ctx context.Context, catalog schema.Catalog, request Request) (*Plan, error) {
	query, err := translate(ctx, catalog, request)
	if err != nil {
		return nil, err
	}
	blankOlderGroups(query, request.AddedBy)
	return buildTranslated(ctx, catalog, request, query)
}

func buildTranslated(ctx context.Context, catalog schema.Catalog, request Request, query *parse.Query) (*Plan, error) {
	b := newBuilder(request, query.Names)
	plan := b.plan
	plan.Clock, plan.WholeRows = rel.ReadsClock(query.Root), query.WholeRows
	plan.Unordered, plan.Arbitrary = query.Unordered, query.Arbitrary
	rel.Walk(query.Root, func(n rel.Node) {
		switch n.(type) {
		case *rel.Top, *rel.Window:
			plan.Ties = true
		}
	})
	b.defineOutran()
	b.defineSources(query)
	b.defineOutput(likelyKeyPositions(query))
	if key, isKey := keyPositions(query); isKey {
		plan.OutputKey = key
	}
	plan.Canonical = b.canonical(query)
	partition := b.partition(query)
	b.startLineage(query.Root)

	b.words.learn(query.Root)
	if err := b.chooseOperators(ctx, catalog, &query.Root); err != nil {
		return nil, err
	}
	passed := b.keepLive(query)
	b.words.learn(query.Root) // Choosing adds columns, and takes others out.
	b.findStreamable(query.Root)
	b.findWorthNetting(query.Root)
	b.findUppermost(query)
	b.last = findLast(query)
	b.deltaOfOutput(query)
	b.listStores()
	b.defineForgetting(passed)
	if err := b.checkWidths(); err != nil {
		return nil, err
	}
	partition()
	b.defineFunctions()
	b.defineSums(query)
	b.defineRebuild(query)
	b.defineRangeRebuild(query)
	if request.InsertsOnly && (len(plan.Sources) == 0 || plan.Clock || plan.reread[plan.Sources[0].View]) {
		return nil, &Unsupported{Reason: "it would have to read its first source again, whose old rows may be gone"}
	}
	return plan, b.advise(ctx, catalog)
}

// translate parses and tidies a query, and checks that the result has the query's types.
func translate(ctx context.Context, catalog schema.Catalog, request Request) (*parse.Query, error) {
	if err := checkPure(request.Functions); err != nil {
		return nil, err
	}
	translate := parse.Translate
	if request.InsertsOnly {
		translate = parse.TranslateOnce
	}
	query, err := translate(ctx, catalog, request.Query)
	if err != nil {
		return nil, err
	}
	if request.InsertsOnly {
		// Its stores cannot be rebuilt, so it gets no rewrite that would change them.
		query.Root = rel.Arrange(query.Root)
	} else {
		rel.Factor(query.Root)
		query.Root = rel.Arrange(query.Root)
		if err := parse.Unnest(ctx, catalog, query); err != nil {
			return nil, err
		}
		rel.SinkHavingTests(&query.Root)
	}
	rel.Prune(query.Root, query.Columns)

	p := &rel.Printer{Read: readTable}
	described, err := catalog.Describe(ctx, result(p, p.Select(query.Root), query.Columns, outputColumns(request)).String())
	if err != nil {
		return nil, parse.Refused(err)
	}
	for i, column := range request.Columns {
		if got, want := described[i].Type, column.Type; got.Base != want.Base || got.Base == "" && got.Name != want.Name {
			return nil, &Unsupported{Reason: fmt.Sprintf("mqtd takes its column %s for %s, not %s", column.Name, got.Name, want.Name)}
		}
	}
	return query, nil
}

// result selects a query's columns under the names of the output's, with extra columns first.
func result(p *rel.Printer, rows rel.Select, own, output []*rel.Column, extra ...string) rel.Select {
	arm := rel.Arm{Values: map[*rel.Column]*rel.Expr{}}
	for i, column := range output {
		arm.Values[column] = rel.Ref(own[i])
	}
	return p.Arm(arm, output, rows, extra...)
}

func (b *builder) canonical(query *parse.Query) string {
	p := &rel.Printer{Read: b.readSource}
	return result(p, p.Select(query.Root), query.Columns, b.plan.Output.store.columns).String()
}

// object returns the qualified name of a hidden object.
func (b *builder) object(name string) string { return Schema + "." + b.request.Prefix + "_" + name }

func (b *builder) addCode(statement string) { b.plan.Code = append(b.plan.Code, statement) }

func (b *builder) describe(what string, rule Rule, how string) {
	if part := (Part{what, rule, how}); !slices.Contains(b.plan.Parts, part) {
		b.plan.Parts = append(b.plan.Parts, part)
	}
}
