package planner

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// gainedColumn is how many more matches a row has than it had.
var gainedColumn = &rel.Column{Name: "mqtd_gained", Type: integer}

// outer adds the terms of a left, semi or anti join, which store nothing:
//
//	Δ(A ⟕ B) = ΔA ⟕ B′  +  A ⋈ ΔB  +  the rows of A that lost their last match  −  those that gained a first
//
// Where the old B is at hand, it is ΔA ⟕ B, and the other terms take A′ for A. A row that had n
// matches has n + d, if ΔB gives it d.
func (j joining) outer(kind rel.JoinKind) {
	if j.leftDelta != nil {
		j.add(j.leftDelta.guard().String(), "Match the changes of "+j.words.sources(j.left)+" with "+j.words.sources(j.right),
			Weight, j.withRight(kind, j.read(j.leftDelta))...)
	}
	if j.rightDelta == nil {
		return
	}
	touched := j.touched()
	pairs := func() rel.Select {
		return j.printer.Join(rel.Inner, j.read(touched), j.read(j.rightDelta, rightWeight), j.on())
	}
	if kind == rel.Left {
		j.add(touched.guard().String(), "Pair them with those changes", "mqtd_weight * "+rightWeight, pairs())
	}

	own := slices.Concat([]*rel.Column{weightColumn}, j.left.Columns())
	shifted := j.declareFor(j.node, touched.guard(), "shifted", []*rel.Column{gainedColumn}, own)
	const about = "Count the matches that each gained or lost"
	j.assign(shifted, touched.guard().String(), about,
		byImage(j.printer, j.meteredFor(shifted, pairs(), about), own, "sum("+rightWeight+") <> 0", rel.Item{Name: gainedColumn.Name, SQL: "sum(" + rightWeight + ")"}))
	weight := "mqtd_weight * sign(mqtd_gained)::integer"
	if kind != rel.Semi {
		weight = "-" + weight
	}
	j.add(shifted.guard().String(), "Find those that gained a first match or lost their last", weight, j.flipped(shifted, own))
}

// touched returns the rows of the left side that may match a change on the right. It goes by
// the equalities alone, as the server starts from the changes only if there is no other condition.
func (j joining) touched() *variable {
	columns := j.left.Columns()
	touched := j.declareFor(j.node, j.rightDelta.guard(), "touched", []*rel.Column{weightColumn}, columns)
	on, _ := rel.Split(j.conditions, func(c *rel.Expr) bool { return len(rel.Equated(j.left, []*rel.Expr{c})) > 0 })
	if len(on) == 0 {
		on = j.conditions
	}
	matching := func(rows rel.Select, weight string) rel.Select {
		return weighted(j.printer, j.printer.Join(rel.Semi, rows, j.read(j.rightDelta, rightWeight), j.printer.Exprs(on)), weight, columns)
	}
	j.needIndexFor(j.left, j.conditions)
	arms := rel.Each(j.cheaperArms(j.left), func(arm rel.Select) rel.Select { return matching(arm, "1") })
	if weight := j.overlap(); weight != "" {
		arms = append(arms, matching(j.read(j.leftDelta), weight))
	}
	about := "Find the rows of " + j.words.sources(j.left) + " that match changes of " + j.words.sources(j.right)
	j.assign(touched, j.rightDelta.guard().String(), about, net(j.printer, j.meteredFor(touched, j.printer.UnionAll(arms), about), columns))
	return touched
}

// flipped keeps the rows whose matches all came or all went with the changes. Through an index
// it stops counting as soon as it knows. Without one it joins, to read the right side only once.
func (j joining) flipped(shifted *variable, own []*rel.Column) rel.Select {
	right, changed := j.printer.UnionAll(j.cheaperState(j.right)), "greatest(mqtd_gained, 0)"
	if isStored(j.right) {
		changed = "greatest(-mqtd_gained, 0)"
	}
	if j.isIndexed(j.right, rel.Equated(j.right, j.conditions)) {
		return j.printer.Where(j.read(shifted), areJust(j.printer, j.printer.Where(right, j.on()...), changed))
	}
	right = j.printer.Extend(right, rel.Item{Name: "mqtd_match", SQL: "true"})
	matched := j.metered(j.printer.Join(rel.Left, j.read(shifted), right, j.on()), "Count the matches in "+j.words.sources(j.right))
	return byImage(j.printer, matched,
		slices.Concat([]*rel.Column{gainedColumn}, own), "count(mqtd_match) = "+changed)
}
