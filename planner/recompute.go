package planner

import (
	"strconv"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// recomputed is the rule for an operator whose rows for one key depend only on its input's
// rows for that key. It stores its result.
type recomputed struct{ node rel.Node }

func (r recomputed) compute(p *rel.Printer, input rel.Select) rel.Select {
	return p.Keyed(r.node, input)
}

func (r recomputed) sumsUp() bool { return len(rel.KeysOf(r.node)) > 0 && len(rel.Free(r.node)) == 0 }

func (r recomputed) maintain(b *builder) {
	n, keys := r.node, rel.KeysOf(r.node)
	var hint, what string
	onePerKey := false
	switch n := n.(type) {
	case *rel.Group:
		hint, what, onePerKey = "groups", b.words.group(keys, n.Aggregates), true
	case *rel.Window:
		hint, what = "windows", "window functions"+b.words.columns(" by ", keys)
	case *rel.Top:
		hint, what, onePerKey = "first_rows", "ORDER BY and "+b.printer.Clause(n)+b.words.columns(" by ", keys), n.KeepsOne()
	}
	input := *rel.Operands(n)[0]
	b.delta(input) // The stores beneath come first.
	b.newStore(n, hint, n.Columns(), keys).onePerKey = onePerKey
	what += " over " + b.words.sources(input)
	if len(keys) == 0 {
		b.describe(what, Whole, "it has no key, so any change to its input makes it read all of that input")
		// The netted delta is empty when the changes do not reach this far.
		b.recomputeKeysOf(n, b.held(input))
		return
	}
	b.describe(what, ByKey, "all its input rows for each key that has a change are read again")
	b.needIndex(input, keys)
	b.recompute(n, func(keys *variable, about string) {
		b.consume(input, keys, about, true, func(rows rel.Select) string {
			if isStored(input) {
				rows = net(b.printer, rows, input.Columns()) // A store's changes may be in columns that the input does not show.
			}
			return pack(b.printer, b.distinct(rows, keys), keys.Type)
		})
	})
}

// distinct selects each value of a variable's fields once.
func (b *builder) distinct(rows rel.Select, v *variable) rel.Select {
	rows = b.printer.Open(rows).Only(v.fields...)
	rows.Tail = rel.GroupBy(v.fields)
	return rows
}

// keyNames are names for the values that keys are compared with.
func keyNames(keys []*rel.Column) []string {
	names := make([]string, len(keys))
	for i := range names {
		names[i] = "mqtd_key_" + strconv.Itoa(i+1)
	}
	return names
}

// recomputeMarked replaces a store's changes of weight 0 by those that recomputing their keys gives.
func (b *builder) recomputeMarked(n rel.Node, about string) {
	s := b.stores[n]
	marked := b.declare(s.name+"_marked", s.changes.Type, s.changes.fields...)
	b.pick(marked, s.changes, s.changes.guard(), about, "mqtd_weight = 0")
	b.pick(s.changes, s.changes, marked.guard(), "Keep the others", "mqtd_weight <> 0")
	b.recomputeKeysOf(n, marked)
}

// recomputeKeysOf adds to a store's changes those for the keys that a variable's rows have.
func (b *builder) recomputeKeysOf(n rel.Node, touched *variable) {
	s, when := b.stores[n], touched.guard().String()
	if len(s.keys) > 0 {
		b.recompute(n, func(keys *variable, about string) { b.assign(keys, when, about, b.distinct(b.read(touched), keys)) })
		return
	}
	about, within := "Recompute "+s.title+" whole", b.metered
	if _, limits := n.(*rel.Top); limits {
		within = b.inTime // An index may give the first rows without reading the others.
	}
	fresh := b.operator(n).compute(b.printer, within(b.printer.Select(*rel.Operands(n)[0]), about))
	b.extend(s.changes, when, about, s.difference(b.printer, s.rows(), fresh)).Whole = true
}

// recompute adds to a store's changes those for some keys, which listKeys puts in a variable.
func (b *builder) recompute(n rel.Node, listKeys func(keys *variable, about string)) {
	s, input := b.stores[n], *rel.Operands(n)[0]

	// An equality finds no NULL, so keys that hold one are matched in a step of their own.
	keys := b.declareRows(s.name+"_keys", s.keys)
	nullKeys := b.declare(s.name+"_null_keys", keys.Type, keys.fields...)
	nulls := countNulls(keys.fields)
	listKeys(keys, "List the keys for which to recompute "+s.title)
	b.pick(nullKeys, keys, keys.guard(), "Pick those that hold a NULL", nulls+" > 0")
	b.pick(keys, keys, nullKeys.guard(), "Keep the others", nulls+" = 0")

	var equal, equalOrNull []string
	wanted := keyNames(s.keys)
	for i, key := range s.keys {
		name := wanted[i]
		isNull := func(value string) string { return b.printer.Expr(rel.IsNull(rel.Verbatim(value), key.Type)) }
		equal = append(equal, key.Name+" "+key.Type.Equals+" "+name)
		equalOrNull = append(equalOrNull, "("+equal[i]+" OR "+isNull(key.Name)+" AND "+isNull(name)+")")
	}
	// The hash lets the server read an input that has no index just once.
	equalOrNull = append(equalOrNull, sameHash(s.keys, keys.fields, wanted)...)
	for _, pass := range []struct {
		keys  *variable
		match []string
		which string
	}{{keys, equal, ""}, {nullKeys, equalOrNull, " that hold a NULL"}} {
		list := func() rel.Select { return b.read(pass.keys, wanted...).Only() }
		stored := b.printer.Lateral(rel.Inner, list(), s.probe(wanted)+" AS "+b.printer.Alias(), s.rows().Names()...)
		arms := rel.Each(b.printer.Arms(input), func(arm rel.Select) rel.Select { return b.printer.Join(rel.Inner, list(), arm, pass.match) })
		about := "Recompute " + s.title + " for the touched keys" + pass.which
		fresh := b.operator(n).compute(b.printer, b.metered(b.printer.UnionAll(arms), about))
		b.extend(s.changes, pass.keys.guard().String(), about, s.difference(b.printer, stored, fresh))
	}
}
