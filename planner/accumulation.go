package planner

import (
	"context"
	"errors"
	"slices"

	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// accumulation rewrites one GROUP BY as accumulators, with an expression over them for each aggregate.
type accumulation struct {
	names *rel.Names
	// typeOf asks the server. After an error it gives an empty type, and the caller finds the error.
	typeOf func(*rel.Expr) schema.Type
	// definitions tells how the query computes its columns.
	definitions map[*rel.Column]*rel.Expr
	// insertsOnly is set when no group can be read again.
	insertsOnly bool

	what string
	keys []*rel.Column
	// arguments are computed from the input, and distinct are those counted once for each group.
	arguments    []rel.Def
	distinct     []rel.Def
	accumulators []accumulator
	// rows counts the group's rows.
	rows *rel.Column
	// rereads are the everyday reasons for which a group is recomputed.
	rereads []string
}

// chooseAccumulators rewrites each GROUP BY that can be accumulated.
func (b *builder) chooseAccumulators(ctx context.Context, catalog schema.Catalog, root *rel.Node) (err error) {
	definitions := map[*rel.Column]*rel.Expr{}
	var places []*rel.Node
	rel.Walk(*root, func(n rel.Node) {
		places = append(places, rel.Inputs(n)...)
		if mapped, ok := n.(*rel.Map); ok {
			for _, def := range mapped.Defs {
				definitions[def.Column] = def.Expr
			}
		}
	})
	typeOf := func(e *rel.Expr) schema.Type {
		if e.Column != nil {
			return e.Column.Type
		}
		types, failure := parse.Types(ctx, catalog, e)
		if failure != nil {
			err = failure
			return schema.Type{}
		}
		return types[0]
	}
	// Inner groups come first, since rewriting a group copies its input out of its place.
	rewritten := map[*rel.Group]rel.Node{}
	for _, place := range append(places, root) {
		group, ok := (*place).(*rel.Group)
		if !ok || len(rel.Free(group)) > 0 || rel.Constant(group) {
			continue
		}
		if rewritten[group] == nil {
			rewritten[group] = b.rewriteGroup(group, &accumulation{names: b.names, typeOf: typeOf, definitions: definitions})
			if refusal := (*schema.Refusal)(nil); errors.As(err, &refusal) {
				rewritten[group], err = group, nil // An argument is an anonymous row.
			}
		}
		if *place = rewritten[group]; err != nil {
			return err
		}
	}
	return nil
}

// rewriteGroup returns the group itself if one of its aggregates has no accumulator, or if its totals are too wide.
func (b *builder) rewriteGroup(group *rel.Group, a *accumulation) rel.Node {
	a.what, a.keys, a.insertsOnly = describeGroup(group.Keys, group.Aggregates), group.Keys, b.request.InsertsOnly
	var each *rel.Column
	if slices.ContainsFunc(group.Aggregates, countsOnce) {
		each = a.argument(rel.Verbatim("1"))
	}
	a.rows = a.count(each)
	for _, key := range group.Keys {
		if !key.Type.EqualMeansIdentical {
			a.watchSpelling(key)
		}
	}
	var results []rel.Def
	for _, aggregate := range group.Aggregates {
		value := a.result(aggregate, each)
		if value == nil {
			return group
		}
		results = append(results, rel.Def{Column: aggregate.Column, Expr: value})
	}
	if !a.fits() {
		return group
	}

	totals := rel.NewGroup(b.withDistinct(group, a), group.Keys, rel.Each(a.accumulators, func(acc accumulator) rel.Aggregate {
		return rel.Aggregate{Def: acc.Def}
	}))
	b.accumulators[totals] = a
	return rel.With(&rel.Map{Input: totals, Defs: results}, group.Columns())
}

// withDistinct returns the accumulators' input. For each DISTINCT argument it adds one row for
// each distinct value in a group, from a GROUP BY of its own; the other columns are NULL there.
func (b *builder) withDistinct(group *rel.Group, a *accumulation) rel.Node {
	computed, _ := rel.Split(a.arguments, func(def rel.Def) bool { return def.Column != def.Expr.Column })
	input := rel.NewMap(group.Input, computed...)
	if len(a.distinct) == 0 {
		return input
	}
	columns := rel.Merge(group.Keys, rel.Defined(a.arguments), rel.Defined(a.distinct))
	arm := func(input rel.Node, given []rel.Def) rel.Arm {
		values := map[*rel.Column]*rel.Expr{}
		for _, column := range columns {
			if values[column] = rel.Null(column.Type); slices.Contains(group.Keys, column) {
				values[column] = rel.Ref(column)
			}
		}
		for _, def := range given {
			values[def.Column] = def.Expr
		}
		return rel.Arm{Input: input, Values: values}
	}
	union := &rel.Union{Arms: []rel.Arm{arm(input, rel.Each(a.arguments, func(def rel.Def) rel.Def {
		return rel.Def{Column: def.Column, Expr: rel.Ref(def.Column)}
	}))}}
	for _, def := range a.distinct {
		values := rel.NewGroup(input, rel.Merge(group.Keys, rel.Uses(def.Expr)), nil)
		own := &accumulation{names: a.names, typeOf: a.typeOf, definitions: a.definitions}
		union.Arms = append(union.Arms, arm(b.rewriteGroup(values, own), []rel.Def{def}))
	}
	return rel.With(union, columns)
}

func countsOnce(aggregate rel.Aggregate) bool {
	return aggregate.Distinct && aggregate.Function != "min" && aggregate.Function != "max"
}

// argument returns the column that holds an expression, once.
func (a *accumulation) argument(e *rel.Expr) *rel.Column {
	if i := slices.IndexFunc(a.arguments, func(def rel.Def) bool { return sameSQL(def.Expr, e) }); i >= 0 {
		return a.arguments[i].Column
	}
	def := rel.Def{Column: e.Column, Expr: e}
	// A key has its value in the rows of DISTINCT arguments too, where an argument must be NULL.
	if of := a.typeOf(e); e.Column == nil || slices.Contains(a.keys, e.Column) {
		if def.Column = a.names.Column("argument", of); of.NeedsCast() {
			def.Expr = rel.Cast(e, of)
		}
		a.definitions[def.Column] = e
	}
	a.arguments = append(a.arguments, def)
	return def.Column
}

// once returns the column that holds each distinct value of an argument once for each group.
func (a *accumulation) once(argument *rel.Column) *rel.Column {
	if i := slices.IndexFunc(a.distinct, func(def rel.Def) bool { return def.Expr.Column == argument }); i >= 0 {
		return a.distinct[i].Column
	}
	def := rel.Def{Column: a.names.Column("distinct_"+argument.Name, argument.Type), Expr: rel.Ref(argument)}
	a.distinct, a.definitions[def.Column] = append(a.distinct, def), def.Expr
	return def.Column
}

func sameSQL(a, b *rel.Expr) bool {
	return a.Column == b.Column && a.Query == b.Query && slices.Equal(a.Text, b.Text) && slices.EqualFunc(a.Args, b.Args, sameSQL)
}
