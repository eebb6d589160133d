package planner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// The rows of the result that lie behind no horizon are live. A plan is the plan of those alone:
//
//	table = frozen rows + σ(live)(query)
//
// The alias view of the table shows only live rows, so no statement of the plan can touch another. The filter
// on the query sinks as far as it can. The stores that it passes hold nothing for the rest, and when
// a horizon moves they only have to forget the rows that it has passed.

// liveRows returns the conditions on columns that stand for the result's.
func (b *builder) liveRows(columns []*rel.Column) (conditions []string) {
	for _, h := range b.request.Horizons {
		conditions = append(conditions, b.printer.Exprs(h.over(columns).live())...)
	}
	return conditions
}

// liveQuery selects the live rows of the plain query.
func (b *builder) liveQuery(columns []*rel.Column) string {
	if len(b.request.Horizons) == 0 {
		return "TABLE " + b.request.View
	}
	rows := rel.FromItem(rel.Aliased(b.request.View, "mqtd_query", rel.NamesOf(columns)), rel.NamesOf(columns)...)
	rows.Where = b.liveRows(columns)
	return rows.String()
}

// indexCut lets the rows on either side of a horizon be found without reading those on the other.
func (b *builder) indexCut(table string, c cut) {
	if column := c.key.Column; column != nil && column.Type.Short {
		b.index(table, "("+column.Name+")")
	}
}

// forgetting is a store that a horizon's filter has passed.
type forgetting struct {
	node rel.Node
	cut  cut
}

// keepLive filters a query whose operators have their rules.
func (b *builder) keepLive(query *parse.Query) (passed []forgetting) {
	for _, h := range b.request.Horizons {
		stops, stores := sink(&query.Root, h.over(query.Columns))
		for _, stop := range stops {
			*stop.place = rel.NewFilter(*stop.place, stop.cut.live())
		}
		passed = append(passed, stores...)
	}
	return passed
}

// sink returns the places at which filters come to the same as one on the root, and the stores above those.
func sink(root *rel.Node, c cut) (stops []arrival, passed []forgetting) {
	s := sinker{readers: map[rel.Node]int{*root: 1}, arrivals: map[rel.Node][]arrival{}}
	rel.Walk(*root, func(n rel.Node) {
		for _, input := range rel.Inputs(n) {
			s.readers[*input]++
		}
	})
	s.arrive(root, c)
	rel.Walk(*root, func(n rel.Node) {
		for _, stop := range s.arrivals[n] {
			stop.fromAll = len(s.arrivals[n]) == s.readers[n]
			stops = append(stops, stop)
		}
	})
	return stops, s.passed
}

// sinker takes a filter down. It passes a node only if all that read the node bring the same filter.
type sinker struct {
	readers  map[rel.Node]int
	arrivals map[rel.Node][]arrival
	passed   []forgetting
}

// arrival is a filter at a place that holds a node.
type arrival struct {
	place *rel.Node
	cut   cut
	// fromAll is set if nothing reads the node without a filter.
	fromAll bool
}

func (s *sinker) arrive(place *rel.Node, c cut) {
	n := *place
	s.arrivals[n] = append(s.arrivals[n], arrival{place: place, cut: c})
	if len(s.arrivals[n]) < s.readers[n] || slices.ContainsFunc(s.arrivals[n], func(other arrival) bool { return !rel.Same(other.cut.behind(), c.behind()) }) {
		return
	}
	next := beneath(n, c)
	if len(next) == 0 {
		return
	}
	delete(s.arrivals, n)
	if keepsRows(n) {
		s.passed = append(s.passed, forgetting{n, c})
	}
	for _, at := range next {
		s.arrive(at.place, at.cut)
	}
}

// beneath returns the filters on a node's operands that come to the same as one on the node, if there are any.
func beneath(n rel.Node, c cut) (next []arrival) {
	used := c.uses()
	if len(used) == 0 || rel.Constant(n) || rel.SingleRow(n) {
		return nil
	}
	places := rel.Operands(n)
	switch n := n.(type) {
	case *rel.Map:
		if moved, safe := c.through(definitionsOf(n), n.Input); safe && !n.TestsClock {
			return []arrival{{place: &n.Input, cut: moved}}
		}
		return nil
	case *rel.Union:
		for i, arm := range n.Arms {
			moved, safe := c.through(arm.Values, arm.Input)
			if next = append(next, arrival{place: &n.Arms[i].Input, cut: moved}); !safe {
				return nil
			}
		}
		return next
	case *rel.Group, *rel.Window, *rel.Top, *rel.Percentile:
		if !rel.Within(used, keysOf(n)) {
			return nil
		}
	case *rel.Join:
		if n.Kind == rel.Full {
			return nil
		} else if n.Kind != rel.Inner {
			places = places[:1]
		}
	case *rel.Filter, *rel.Expand, *rel.Shared:
	default:
		return nil
	}
	for _, place := range places {
		if rel.Within(used, (*place).Columns()) && !rel.SingleRow(*place) {
			return []arrival{{place: place, cut: c}}
		}
	}
	return nil
}

func keysOf(n rel.Node) []*rel.Column {
	if percentile, ok := n.(*rel.Percentile); ok {
		return percentile.Keys
	}
	return rel.KeysOf(n)
}

// through puts their definitions in the place of some columns. That is safe if those cannot fail on rows that the query would drop.
func (c cut) through(values map[*rel.Column]*rel.Expr, input rel.Node) (_ cut, safe bool) {
	for _, column := range c.uses() {
		if e := values[column]; e != nil && (e.Moves() || len(e.Subqueries()) > 0 || !e.IsSafe() && !rel.IsShiftedTime(e)) {
			return c, false
		}
	}
	moved := substituted([]*rel.Expr{c.test, c.key}, values)
	c.test, c.key = moved[0], moved[1]
	return c, rel.Within(c.uses(), input.Columns())
}

// defineForgetting creates the function that is called when a horizon has moved.
func (b *builder) defineForgetting(passed []forgetting) {
	var deletes []string
	for _, f := range passed {
		if s := b.stores[f.node]; s != nil {
			b.indexCut(s.table, f.cut)
			deletes = append(deletes, "DELETE FROM "+s.table+" WHERE "+b.printer.Expr(f.cut.behind())+";")
		}
	}
	if len(deletes) > 0 {
		b.addCode(sqltext.Fill(`
			CREATE FUNCTION {name}() RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS {body}`,
			sqltext.Holes{"name": b.object("forget"), "body": sqltext.Dollar("BEGIN\n  " + strings.Join(deletes, "\n  ") + "\nEND")}))
	}
}

// CheckFreeze refuses a horizon that freezes, unless it goes by the result's keys. A change could otherwise
// take a row from one side of it to the other, or live rows could depend on the source rows of frozen ones.
func CheckFreeze(ctx context.Context, catalog schema.Catalog, request Request) error {
	freezing, _ := rel.Split(request.Horizons, func(h Horizon) bool { return !h.Expires })
	if len(freezing) == 0 {
		return nil
	}
	query, err := parse.TranslateOnce(ctx, catalog, request.Query)
	if unsupported := (*Unsupported)(nil); errors.As(err, &unsupported) {
		return fmt.Errorf("--freeze goes by the result's keys, and mqtd cannot tell those of this query: %s", unsupported.Reason)
	} else if err != nil {
		return err
	}
	query.Root = rel.Arrange(query.Root)
	key, _ := keyPositions(query)
	for _, h := range freezing {
		for _, position := range h.Positions() {
			column := query.Columns[position]
			fault := notKey(query.Root, []*rel.Column{column}, slices.Contains(key, position))
			if of := column.Type; fault == "" && !of.EqualMeansIdentical && of.Base != "numeric" && h.Key != ColumnAlias(position) {
				fault = "has equal values that a test could tell apart"
			}
			if fault != "" {
				return fmt.Errorf("--freeze must go by the result's keys, such as the columns that it groups by, and %s %s", request.Columns[position].Name, fault)
			}
		}
	}
	return nil
}

// notKey says why some columns of a node do not divide its rows into parts that have nothing to do with each other, if they do not.
func notKey(n rel.Node, columns []*rel.Column, inResultKey bool) string {
	if columns = rel.Common(columns, n.Columns()); len(columns) == 0 {
		return ""
	}
	switch n := n.(type) {
	case *rel.Scan:
		if !inResultKey {
			return "can change while a row keeps its key"
		}
	case *rel.Group:
		if !rel.Within(columns, n.Keys) {
			return "comes from an aggregate"
		}
		inResultKey = true
	case *rel.Window, *rel.Top:
		if !rel.Within(columns, rel.KeysOf(n)) {
			return "is not among those by which a window, a DISTINCT ON or a LIMIT takes the rows apart"
		}
		inResultKey = true
	case *rel.Apply:
		if !rel.Constant(n.Body) && !rel.Within(columns, n.Input.Columns()) && !inResultKey {
			return "comes from a subquery or the clock"
		}
	case *rel.Recursive:
		return "comes from a recursive query"
	case *rel.Map:
		columns = rel.Uses(substituted(rel.Refs(columns), definitionsOf(n))...)
	case *rel.Union:
		for _, arm := range n.Arms {
			if fault := notKey(arm.Input, rel.Uses(arm.Row(columns)...), inResultKey); fault != "" {
				return fault
			}
		}
		return ""
	}
	for _, input := range rel.Operands(n) {
		if fault := notKey(*input, columns, inResultKey); fault != "" {
			return fault
		}
	}
	return ""
}
