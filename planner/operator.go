package planner

import (
	"cmp"
	"context"
	"errors"

	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
	"github.com/mqtd/mqtd/planner/schema"
)

// operator is the rule of a node that keeps rows in a store.
type operator interface {
	// maintain creates the store, and adds the steps that find its changes.
	maintain(b *builder)
	// compute selects all that the store should hold for some rows of the node's input.
	compute(p *rel.Printer, input rel.Select) rel.Select
	// sumsUp tells whether maintain takes the input's delta through consume, and so need not hold it.
	sumsUp() bool
}

func keepsRows(n rel.Node) bool {
	switch n := n.(type) {
	case *rel.Apply:
		return !rel.Constant(n.Body)
	case *rel.Group:
		return !n.IsRecounted
	case *rel.Window, *rel.Top, *rel.Percentile:
		return true
	}
	return false
}

// operator returns the rule of a node that keepsRows, other than an Apply, which has two inputs.
func (b *builder) operator(n rel.Node) operator {
	if chosen := b.operators[n]; chosen != nil {
		return chosen
	}
	return recomputed{n}
}

// chooser finds the operators that have a better rule than recomputing by key.
type chooser struct {
	*builder
	// typeOf asks the server. After an error it gives an empty type, and chooseOperators finds the error.
	typeOf func(*rel.Expr) schema.Type
	// aggregatesNamed asks the server too.
	aggregatesNamed func(*rel.AggregateCall) []schema.AggregateDefinition
	// definitions tells how the query computes its columns.
	definitions definitions
}

// chooseOperators gives nodes their rules, and rewrites them into the forms that those rules take.
// The stores of an inserts-only table cannot be rebuilt, so for it the choices never change.
func (b *builder) chooseOperators(ctx context.Context, catalog schema.Catalog, root *rel.Node) (err error) {
	c := chooser{builder: b, definitions: definitionsUnder(*root)}
	c.typeOf = func(e *rel.Expr) schema.Type {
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
	c.aggregatesNamed = func(call *rel.AggregateCall) []schema.AggregateDefinition {
		overloads, failure := catalog.Aggregates(ctx, call.Schema, call.Name, len(call.Arguments))
		err = cmp.Or(failure, err)
		return overloads
	}
	if !b.request.InsertsOnly {
		rel.CutRankings(root)
	}
	rel.Replace(root, func(n rel.Node) rel.Node {
		if err != nil || !keepsRows(n) || len(rel.Free(n)) > 0 || rel.Constant(n) {
			return n
		}
		rewritten := c.choose(n)
		if refusal := (*schema.Refusal)(nil); errors.As(err, &refusal) {
			rewritten, err = n, nil // An argument is an anonymous row.
		}
		return rewritten
	})
	return err
}

func (c chooser) choose(n rel.Node) rel.Node {
	if group, ok := n.(*rel.Group); ok && c.request.InsertsOnly {
		return c.chooseForGroup(group)
	} else if c.request.InsertsOnly {
		return n
	}
	switch n := n.(type) {
	case *rel.Group:
		if presummed := c.presum(n); presummed != nil {
			return presummed
		}
		return c.chooseForTotals(n, padEveryRow(n))
	case *rel.Top:
		return c.chooseForTop(n)
	case *rel.Window:
		return c.chooseForWindow(n)
	}
	return n
}

// narrowed computes some columns over a node, and shows only the given ones.
func narrowed(n rel.Node, defs []rel.Def, columns []*rel.Column) rel.Node {
	return rel.With(&rel.Map{Input: n, Defs: defs}, columns)
}
