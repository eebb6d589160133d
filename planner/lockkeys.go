package planner

import (
	"slices"

	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// lockKeyMask bounds the lock keys of a table at about four million.
const lockKeyMask = "4194303"

// lockKey is the same integer for equal values of some keys.
func lockKey(values []string) string {
	return "(" + hashAll(values) + " & " + lockKeyMask + ")::integer"
}

// partition finds out whether changes with different keys stay apart all the way to the output.
// They do through at most one operator with keys, if the output shows those keys. Beneath it there is one
// table, or a join of which only one table changes. It looks at the tree before accumulators blur it,
// and returns what sets Plan.LockKeys and Plan.Facts afterwards.
func (b *builder) partition(query *parse.Query) func() {
	beneath := func(n rel.Node) rel.Node {
		for !keepsRows(n) && len(rel.Operands(n)) > 0 {
			switch n.(type) {
			case *rel.Join, *rel.Union:
				return n
			}
			n = *rel.Operands(n)[0]
		}
		return n
	}
	input, keys, condition := query.Root, query.Columns, []string(nil)
	switch n := beneath(query.Root).(type) {
	case *rel.Scan, *rel.Join:
		condition = []string{"mqtd_weight < 0"} // Two inserts never meet.
	case *rel.Group, *rel.Window, *rel.Top:
		input, keys = *rel.Operands(n)[0], rel.KeysOf(n)
	}
	keys = hashable(rel.Common(rel.Merge(keys), query.Columns))
	_, single := beneath(input).(*rel.Scan)
	facts := b.facts(query.Root)
	return func() {
		var rows rel.Select
		p := &rel.Printer{Read: b.readSource}
		switch {
		case len(keys) == 0:
			return
		case single && len(b.plan.Sources) == 1:
			p, rows = b.printer, b.delta(input).rows
		case facts != nil && !b.request.InsertsOnly && carries(input, facts):
			source := b.scans[facts]
			b.plan.Facts = slices.IndexFunc(b.plan.Sources, func(other Source) bool { return other.Name == source.Name })
			rows = b.carry(p, input, facts, "unnest("+source.Parameter+")")
		default:
			return
		}
		rows = p.Where(rows, condition...)
		rows.Head, rows.Items = "DISTINCT ", []rel.Item{{Name: "lock_key", SQL: lockKey(rel.NamesOf(keys))}}
		if b.plan.LockKeys = rows.String(); condition != nil && len(b.plan.Sources) == 1 {
			// A writer that only inserts still shows that it has written, under a key that no one else uses.
			b.plan.LockKeys += "\nUNION ALL\nSELECT mqtd_internal.own_key()"
		}
	}
}

// facts returns the scan of the largest source, or of the first among equals. It is nil if that source is read twice.
func (b *builder) facts(root rel.Node) *rel.Scan {
	if len(b.plan.Sources) == 0 {
		return nil
	}
	largest := b.plan.Sources[0]
	for _, source := range b.plan.Sources {
		if source.Relation.Rows > max(largest.Relation.Rows, 0) && largest.Relation.Rows > 0 {
			largest = source
		}
	}
	var scans []*rel.Scan
	rel.Walk(root, func(n rel.Node) {
		if scan, ok := n.(*rel.Scan); ok && scan.Relation.OID == largest.Relation.OID {
			scans = append(scans, scan)
		}
	})
	if len(scans) != 1 {
		return nil
	}
	return scans[0]
}

func contains(root rel.Node, wanted func(rel.Node) bool) (found bool) {
	rel.Walk(root, func(n rel.Node) { found = found || wanted(n) })
	return found
}

// carries tells whether an operator keeps no rows, and takes each row of a scan on its own, whatever the scan's other rows are.
func carries(n rel.Node, scan *rel.Scan) bool {
	isScan := func(other rel.Node) bool { return other == rel.Node(scan) }
	if isScan(n) {
		return true
	}
	if contains(n, keepsRows) || len(rel.Inputs(n)) > len(rel.Operands(n)) || len(rel.Free(n)) > 0 {
		return false
	}
	switch n := n.(type) {
	case *rel.Filter, *rel.Map, *rel.Expand:
		return carries(*rel.Operands(n)[0], scan)
	case *rel.Join:
		if contains(n.Right, isScan) {
			return n.Kind == rel.Inner && !contains(n.Left, isScan) && carries(n.Right, scan)
		}
		return n.Kind != rel.Full && carries(n.Left, scan)
	}
	return false
}

// carry selects the delta of an operator that carries a scan, when nothing but that scan has changed:
//
//	Δ(f(A) ⋈ B) = f(ΔA) ⋈ B
//
// The changes are an item of FROM, with Weight and the source's columns.
func (b *builder) carry(p *rel.Printer, n rel.Node, scan *rel.Scan, changes string) rel.Select {
	switch n := n.(type) {
	case *rel.Scan:
		names := append([]string{Weight}, b.ownNames(n)...)
		return rel.FromItem(rel.Aliased(changes, p.Alias(), names), names...)
	case *rel.Join:
		changed, other := n.Left, n.Right
		if !carries(changed, scan) {
			changed, other = other, changed
		}
		return p.Join(n.Kind, b.carry(p, changed, scan, changes), p.Select(other), p.Exprs(n.Conditions))
	}
	return p.RowWise(n, b.carry(p, *rel.Operands(n)[0], scan, changes))
}
