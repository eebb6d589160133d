package planner

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// share is what one shard gives when it evaluates an operator over its own rows and the reference tables.
type share int

const (
	// shareAll is all of the operator's rows.
	shareAll share = iota
	// sharePart is some of them, and each comes from exactly one shard.
	sharePart
	// shareWrong is neither, as the operator brings rows of several shards together.
	shareWrong
)

// placement tells where an operator's rows are.
type placement struct {
	share share
	// keys hold a distribution value of the shard that gives the row. So do nullableKeys, unless an outer join has made them NULL.
	keys, nullableKeys []*rel.Column
}

var misplaced = placement{share: shareWrong}

func (p placement) allKeys() []*rel.Column { return rel.Merge(p.keys, p.nullableKeys) }

// DistributionKeys names the distribution column of each distributed table, by its OID. All are colocated.
// Any other table is a reference table, of which each shard sees all.
type DistributionKeys map[uint32]string

// place works out a node's placement. Outer holds the keys of the enclosing query's row.
func (d DistributionKeys) place(n rel.Node, outer []*rel.Column) placement {
	var p placement
	switch n := n.(type) {
	case *rel.Scan:
		return d.placeScan(n)
	case *rel.Join:
		p = placeJoin(n, d.place(n.Left, outer), d.place(n.Right, outer))
	case *rel.Union:
		p = d.placeUnion(n, outer)
	case *rel.Apply:
		if p = d.place(n.Input, outer); d.place(n.Body, rel.Merge(outer, p.allKeys())).share != shareAll {
			return misplaced
		}
	case *rel.Filter, *rel.Map, *rel.Expand, *rel.Shared:
		p = d.place(*rel.Operands(n)[0], outer)
	case *rel.Group, *rel.Window, *rel.Top:
		if p = d.place(*rel.Operands(n)[0], outer); p.share == sharePart && len(rel.Common(p.keys, rel.KeysOf(n))) == 0 {
			return misplaced
		}
	default:
		if slices.ContainsFunc(rel.Operands(n), func(input *rel.Node) bool { return d.place(*input, outer).share != shareAll }) {
			return misplaced
		}
	}
	for _, input := range rel.Inputs(n)[len(rel.Operands(n)):] {
		if d.place(*input, rel.Merge(outer, p.allKeys())).share != shareAll {
			return misplaced
		}
	}
	if p.share != sharePart {
		return placement{share: p.share}
	} else if equates(rowConditions(n), p.allKeys(), outer) {
		return placement{share: shareAll} // It takes only rows of the shard that the enclosing row is in.
	}
	if mapped, ok := n.(*rel.Map); ok {
		p.keys, p.nullableKeys = withCopies(p.keys, mapped.Defs), withCopies(p.nullableKeys, mapped.Defs)
	}
	return p
}

func (d DistributionKeys) placeScan(scan *rel.Scan) placement {
	key, isDistributed := d[scan.Relation.OID]
	if !isDistributed {
		return placement{share: shareAll}
	}
	column := scan.All[slices.IndexFunc(scan.Relation.Columns, func(c rel.Column) bool { return c.Name == key })]
	// Values that are equal without being identical may be spelled so that they hash apart.
	if !column.Type.EqualMeansIdentical {
		return placement{share: sharePart}
	}
	return placement{share: sharePart, keys: []*rel.Column{column}}
}

func placeJoin(join *rel.Join, left, right placement) placement {
	switch {
	case left.share == shareWrong || right.share == shareWrong:
		return misplaced
	case left.share == shareAll && right.share == shareAll:
		return left
	case left.share == shareAll && join.Kind == rel.Inner:
		return right
	case right.share == shareAll && join.Kind != rel.Full:
		return left
	case !equates(join.Conditions, left.allKeys(), right.allKeys()):
		return misplaced
	}
	switch join.Kind {
	case rel.Inner:
		return placement{sharePart, rel.Merge(left.keys, right.keys), rel.Merge(left.nullableKeys, right.nullableKeys)}
	case rel.Left:
		return placement{sharePart, left.keys, rel.Merge(left.nullableKeys, right.allKeys())}
	case rel.Full:
		return placement{sharePart, nil, rel.Merge(left.allKeys(), right.allKeys())}
	}
	return left
}

func (d DistributionKeys) placeUnion(union *rel.Union, outer []*rel.Column) placement {
	arms := rel.Each(union.Arms, func(arm rel.Arm) placement { return d.place(arm.Input, outer) })
	all := placement{share: arms[0].share, keys: union.Columns(), nullableKeys: union.Columns()}
	for i, arm := range arms {
		if arm.share != all.share {
			return misplaced
		}
		among := func(keys []*rel.Column) func(*rel.Column) bool {
			return func(c *rel.Column) bool {
				return slices.Contains(keys, withoutRelabelling(union.Arms[i].Values[c]).Column)
			}
		}
		all.keys, _ = rel.Split(all.keys, among(arm.keys))
		all.nullableKeys, _ = rel.Split(all.nullableKeys, among(arm.allKeys()))
	}
	return all
}

// rowConditions are those that each of a node's rows meets.
func rowConditions(n rel.Node) []*rel.Expr {
	if filter, ok := n.(*rel.Filter); ok {
		return filter.Conditions
	} else if join, ok := n.(*rel.Join); ok && join.Kind == rel.Inner {
		return join.Conditions
	}
	return nil
}

// equates tells whether a condition sets one of some columns equal to one of some others, by the built-in equality.
func equates(conditions []*rel.Expr, some, others []*rel.Column) bool {
	return slices.ContainsFunc(conditions, func(condition *rel.Expr) bool {
		if len(condition.Args) != 2 || condition.Text[1] != " = " || condition.Operator != "=" {
			return false
		}
		a, b := withoutRelabelling(condition.Args[0]).Column, withoutRelabelling(condition.Args[1]).Column
		return slices.Contains(some, a) && slices.Contains(others, b) || slices.Contains(some, b) && slices.Contains(others, a)
	})
}

func withCopies(keys []*rel.Column, defs []rel.Def) []*rel.Column {
	copies, _ := rel.Split(defs, func(def rel.Def) bool { return slices.Contains(keys, withoutRelabelling(def.Expr).Column) })
	return rel.Merge(keys, rel.Defined(copies))
}
