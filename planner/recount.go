package planner

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// count(DISTINCT buyer) by day would store a count for each buyer and day. Where a buyer has few rows, that is
// close to a copy of the source, and an index on buyer tells the count about as quickly. So it is not stored.

// maxRecounted is the most rows that may have the same value.
const maxRecounted = 50

// canRecount tells whether an argument's distinct values in each group are best found in the source.
func (a *accumulation) canRecount(input rel.Node, argument *rel.Column) bool {
	return !a.insertsOnly && isRowByRow(input) &&
		!slices.Contains(a.keys, argument) && rel.Crowd(input, []*rel.Column{argument}) <= maxRecounted &&
		areSpelledOneWay(rel.Merge(a.keys, []*rel.Column{argument}))
}

// recounted gives each value once for each of the keys. The value comes last, and is never NULL.
func recounted(input rel.Node, keys []*rel.Column, value *rel.Column) rel.Node {
	group := rel.NewGroup(input, rel.Merge(keys, []*rel.Column{value}), nil)
	group.IsRecounted = true
	return group
}

// recountedDelta: a value that gained d rows is new if it has just d now, and one that lost some is gone if it has none.
func (b *builder) recountedDelta(group *rel.Group) *delta {
	p, last, wanted := b.printer, len(group.Keys)-1, keyNames(group.Keys)
	value, input := group.Keys[last], b.delta(group.Input)
	what := "the distinct values of " + b.words.column(value, false)
	b.describe(what+" in "+b.words.sources(group.Input), ByKey, "the few rows that have a changed value are counted again")

	matches := p.Where(p.Select(group.Input), value.Name+" "+value.Type.Equals+" "+wanted[last])
	if last > 0 {
		matches = p.Where(matches, sameValues(group.Keys[:last], rel.NamesOf(group.Keys[:last]), wanted[:last]))
	}
	isFlipped := areJust(p, matches, "greatest(mqtd_weight, 0)")

	about := "Find " + what + " that came or went"
	changes := b.metered(p.Extend(net(p, input.rows, group.Keys), asWanted(group.Keys)...), about)
	flipped := b.declareRows("distinct", []*rel.Column{weightColumn}, group.Keys)
	b.assign(flipped, input.when.String(), about,
		weighted(p, p.Where(changes, isFlipped), "sign(mqtd_weight)::integer", group.Keys))
	return b.deltaIn(flipped)
}

// isRowByRow tells whether a node takes each row of one source on its own, and so is cheap to read again.
func isRowByRow(root rel.Node) bool {
	return !rel.ReadsClock(root) && !contains(root, func(n rel.Node) bool {
		switch n.(type) {
		case *rel.Scan, *rel.Filter, *rel.Map:
			return false
		}
		return true
	})
}
