package planner

import (
	"github.com/mqtd/mqtd/planner/internal/parse"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// lockKeyMask bounds the lock keys of a table at about four million.
const lockKeyMask = "4194303"

// partition finds out whether changes with different keys stay apart all the way to the output.
// They do over one table, through at most one operator with keys, if the output shows those keys.
// It looks at the tree before accumulators blur it, and returns what prints Plan.LockKeys afterwards.
func (b *builder) partition(query *parse.Query) func() string {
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
	case *rel.Scan:
		condition = []string{"mqtd_weight < 0"} // Two inserts never meet.
	case *rel.Group, *rel.Window, *rel.Top:
		input, keys = *rel.Operands(n)[0], rel.KeysOf(n)
	}
	keys = hashable(rel.Common(rel.Merge(keys), query.Columns))
	if _, single := beneath(input).(*rel.Scan); !single || len(keys) == 0 {
		return func() string { return "" }
	}
	return func() string {
		rows := b.printer.Where(b.delta(input).rows, condition...)
		rows.Head, rows.Items = "DISTINCT ", []rel.Item{{Name: "lock_key", SQL: "(" + hashAll(rel.NamesOf(keys)) + " & " + lockKeyMask + ")::integer"}}
		if condition == nil {
			return rows.String()
		}
		// A writer that only inserts still shows that it has written, under a key that no one else uses.
		return rows.String() + "\nUNION ALL\nSELECT mqtd_internal.own_key()"
	}
}
