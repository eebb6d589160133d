package planner

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// rightWeight is the weight of the right-hand rows where two deltas meet.
const rightWeight = "mqtd_right_weight"

// joining is a join whose delta is being added up, term by term.
type joining struct {
	*builder
	// node is the operator whose delta it is.
	node        rel.Node
	left, right rel.Node
	conditions  []*rel.Expr
	// leftDelta and rightDelta are nil for a side that cannot change.
	leftDelta, rightDelta *variable
	columns               []*rel.Column
	sum                   *variable
}

// startJoining starts the delta of a join, or of an operator that is maintained together with one.
func (b *builder) startJoining(n rel.Node, join *rel.Join) joining {
	j := joining{b, n, join.Left, join.Right, join.Conditions, b.toJoin(join.Left), b.toJoin(join.Right), n.Columns(), nil}
	j.sum = b.declareFor(n, either(j.leftDelta.guard(), j.rightDelta.guard()), "joined", []*rel.Column{weightColumn}, n.Columns())
	return j
}

func (b *builder) joinDelta(n *rel.Join) *delta {
	j := b.startJoining(n, n)
	j.describeJoin(n.Kind)
	switch n.Kind {
	case rel.Inner:
		j.inner()
	case rel.Full:
		j.outer(rel.Left)
		j.swapped().outer(rel.Anti)
	default:
		j.outer(n.Kind)
	}
	return j.total()
}

// total is the sum of the terms. Where both sides changed, they pair rows that never existed
// together. A stream leaves those to the first operator that minds them.
func (j joining) total() *delta {
	total := j.deltaIn(j.sum)
	for _, side := range []rel.Node{j.left, j.right} {
		if d := j.delta(side); d != nil {
			total.phantoms = append(total.phantoms, d.phantoms...)
		}
	}
	switch {
	case j.leftDelta == nil || j.rightDelta == nil:
	case j.sum.isStreamed():
		total.phantoms = append(total.phantoms, j.bothChanged())
	default:
		j.assign(j.sum, j.bothChanged(), "Drop the pairs that never existed together", net(j.printer, j.read(j.sum), j.columns)).Counted = Afterwards
	}
	return total
}

func (j joining) swapped() joining {
	j.left, j.right, j.leftDelta, j.rightDelta = j.right, j.left, j.rightDelta, j.leftDelta
	return j
}

func (j joining) bothChanged() string { return both(j.leftDelta.guard(), j.rightDelta.guard()) }

func (j joining) on() []string { return j.printer.Exprs(j.conditions) }

// add adds a term. Columns that its rows lack are NULL.
func (j joining) add(when, about, weight string, arms ...rel.Select) *Step {
	return j.extend(j.sum, when, about, j.printer.UnionAll(rel.Each(arms, func(arm rel.Select) rel.Select {
		present := arm.Names()
		arm = weighted(j.printer, arm, weight, j.columns)
		for i, column := range j.columns {
			if !slices.Contains(present, column.Name) {
				arm.Items[i+1].SQL = column.Type.Cast("NULL")
			}
		}
		return arm
	})))
}

// overlap is how often the terms that join each side's changes to what is at hand of the other
// miss the pairs of two changes: once if both states are old, and minus once if both are new.
func (j joining) overlap() (weight string) {
	switch {
	case j.leftDelta == nil || j.rightDelta == nil || isStored(j.left) != isStored(j.right):
		return ""
	case isStored(j.left):
		return Weight
	}
	return "-" + Weight
}

// withRight joins rows to what is at hand of the right side.
func (j joining) withRight(kind rel.JoinKind, rows rel.Select) []rel.Select {
	j.needIndexFor(j.right, j.conditions)
	if kind != rel.Inner {
		return []rel.Select{j.printer.Join(kind, rows, j.printer.UnionAll(j.cheaperState(j.right)), j.on())}
	}
	return rel.Each(j.cheaperArms(j.right), func(arm rel.Select) rel.Select { return j.printer.Join(kind, rows, arm, j.on()) })
}

// inner adds the terms of one of these, by which states are at hand:
//
//	Δ(A ⋈ B) = ΔA ⋈ B′ + A′ ⋈ ΔB − ΔA ⋈ ΔB
//	         = ΔA ⋈ B  + A′ ⋈ ΔB
//	         = ΔA ⋈ B  + A  ⋈ ΔB + ΔA ⋈ ΔB
func (j joining) inner() {
	for _, side := range []joining{j, j.swapped()} {
		switch {
		case side.leftDelta == nil:
		case side.isBound():
			side.crossings()
		default:
			side.add(side.leftDelta.guard().String(), "Join the changes of "+j.words.sources(side.left)+" to "+j.words.sources(side.right),
				Weight, side.withRight(rel.Inner, j.read(side.leftDelta))...).Whole = side.readsAll()
		}
	}
	if weight := j.overlap(); weight != "" {
		j.add(j.bothChanged(), "Count the pairs of two changed rows once", weight+" * "+rightWeight,
			j.printer.Join(rel.Inner, j.read(j.leftDelta), j.read(j.rightDelta, rightWeight), j.on()))
	}
}

func (j joining) describeJoin(kind rel.JoinKind) {
	how := "each changed row is joined to its matches"
	switch bound := j.swapped(); {
	case kind == rel.Inner && bound.isBound() && bound.readsAll():
		j.describe(j.words.conditions("the condition ", j.conditions, false)+" on "+j.words.sources(j.left), Whole, boundReadsAll)
		return
	case kind == rel.Inner && bound.isBound():
		j.describe(j.words.conditions("the condition ", j.conditions, false)+" on "+j.words.sources(j.left), Linear, boundReadsCrossings)
		return
	case kind == rel.Inner && bound.readsAll():
		j.describe("a single value beside every row of "+j.words.sources(j.left), Whole, "when it changes, every row is read again")
		return
	case kind != rel.Inner:
		how += ", and rows that gain a first match or lose a last one follow"
	}
	j.describe(j.words.sources(j.left)+" "+string(kind)+" "+j.words.sources(j.right)+j.words.conditions(" ON ", j.conditions, true), Linear, how)
}
