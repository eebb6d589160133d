package planner

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// An aggregate is mergeable if its state can be stored, and the states of two sets of rows can be combined:
//
//	f(A ∪ B) = final(combine(state(A), state(B)))
//
// The server relies on the same for a parallel query. A row cannot be taken out of a state, so its leaving makes the group stale.
//
// Many of an aggregate's functions run only as part of one. So the plan creates aggregates of its own from them.

// mergeable returns the definition of an aggregate if it is so, or nil.
func (c chooser) mergeable(aggregate rel.Aggregate) *schema.AggregateDefinition {
	call := aggregate.Call
	if call == nil {
		return nil
	}
	overloads := c.aggregatesNamed(call)
	if !slices.ContainsFunc(overloads, schema.AggregateDefinition.IsMergeable) {
		return nil
	}
	types := rel.Each(call.Arguments, c.typeOf)
	i := slices.IndexFunc(overloads, func(overload schema.AggregateDefinition) bool {
		return len(overloads) == 1 || slices.Equal(overload.Arguments, rel.Each(types, func(of schema.Type) string { return cmp.Or(of.Base, of.Name) }))
	})
	switch {
	case i < 0 || !overloads[i].IsMergeable():
		return nil
	case slices.ContainsFunc(types, func(of schema.Type) bool { return of.Collation != "" }):
		return nil // States would be combined under another collation.
	case overloads[i].Union != "" && len(rel.Uses(call.Arguments[1:]...)) > 0:
		return nil // A sketch takes its precision from its first row.
	}
	return &overloads[i]
}

// merging accumulates the state of a mergeable aggregate. It is nil for any other.
func (a *accumulation) merging(aggregate rel.Aggregate) *rel.Expr {
	definition := a.mergeable(aggregate)
	if definition == nil {
		return nil
	}
	// Unlike the built-in totals, an aggregate may count NULLs. So a column of its own tells which rows it takes.
	takes := rel.Ref(a.argument(cmp.Or(aggregate.Filter, rel.Verbatim("true"))))
	arguments := rel.Each(aggregate.Call.Arguments, func(argument *rel.Expr) *rel.Expr {
		aggregate.Argument = argument
		return rel.Ref(a.argument(filteredArgument(aggregate)))
	})

	stateType, ofRows := aggregate.Column.Type, sqltext.Ident(cmp.Or(aggregate.Call.Schema, "pg_catalog"), aggregate.Call.Name)
	hasFinal := definition.Final != "" && definition.Union == ""
	if hasFinal {
		stateType = a.typeOf(rel.Verbatim("NULL::" + definition.State))
		ofRows = a.createAggregate("state", definition.Parameters, definition, definition.Step, "")
	}
	total := a.names.Column(aggregate.Column.Name+"_state", stateType)
	holes := sqltext.Holes{
		"state": ofRows, "arguments": sqltext.List(rel.Each(arguments, func(e *rel.Expr) string { return e.Column.Name })), "takes": takes.Column.Name,
		"old": "mqtd_old." + total.Name, "came": "mqtd_change." + total.Name, "union": definition.Union,
	}
	merged := "coalesce({union}({old}, {came}), {old}, {came})"
	if definition.Union == "" {
		holes["combine"] = a.createAggregate("combine", definition.State, definition, definition.Combine, "")
		merged = "SELECT {combine}(mqtd_state) FROM (VALUES ({old}), ({came})) AS mqtd_states (mqtd_state) WHERE mqtd_state IS DISTINCT FROM NULL"
	}
	went := "mqtd_went_" + total.Name
	a.accumulators = append(a.accumulators, accumulator{
		Def: rel.Def{Column: total, Expr: rel.Format("? FILTER (WHERE ?)", rel.Joined(ofRows+"(", ", ", ")", arguments), takes)},
		partials: []rel.Item{
			{Name: total.Name, SQL: sqltext.Fill("{state}({arguments}) FILTER (WHERE mqtd_weight > 0 AND {takes})", holes)},
			{Name: went, SQL: sqltext.Fill("bool_or(mqtd_weight < 0 AND {takes})", holes)},
		},
		merged: sqltext.Fill(merged, holes), stale: "mqtd_change." + went,
	})
	// A sketch of distinct values does not care how often it gets one.
	a.takesSingleRows = a.takesSingleRows || definition.Union == ""
	a.rereads = append(a.rereads, "a row leaves its "+aggregate.Call.Name)
	if !hasFinal {
		return rel.Ref(total)
	}
	final := a.createAggregate("final", definition.State, definition, definition.Combine, definition.Final)
	return rel.Joined("(SELECT "+final+"(mqtd_state) FROM (VALUES (", "", ")) AS mqtd_states (mqtd_state) WHERE mqtd_state IS DISTINCT FROM NULL)", []*rel.Expr{rel.Ref(total)})
}

// createAggregate creates one that has the state of another, and returns its name.
func (b *builder) createAggregate(job, parameters string, of *schema.AggregateDefinition, step, final string) string {
	name, options := b.object(job+"_"+strconv.Itoa(len(b.aggregates)/2+1)), []string{"SFUNC = " + step, "STYPE = " + of.State}
	if of.Start != nil {
		options = append(options, "INITCOND = "+sqltext.Literal(*of.Start))
	}
	if final != "" {
		options = append(options, "FINALFUNC = "+final)
	}
	b.aggregates = append(b.aggregates, name+"(", "aggregate("+strings.Join(options, ", ")+")(")
	b.addCode("CREATE AGGREGATE " + name + "(" + parameters + ") " + sqltext.Parens(strings.Join(options, ",\n")))
	return name
}

// singleRows repeats each row of a delta as often as its weight says, with a weight of 1 or -1.
func singleRows(p *rel.Printer, rows rel.Select, columns []*rel.Column) rel.Select {
	single := rel.Item{Name: Weight, SQL: "sign(mqtd_weight)::integer"}
	repeated := p.Open(p.Extend(rows, rel.Item{Name: "mqtd_copy", SQL: "generate_series(1, abs(mqtd_weight))"}))
	repeated.Items = append(rel.Pass(rel.NamesOf(columns)...), single)
	return repeated
}
