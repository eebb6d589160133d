package rel

import "slices"

// KeyAmong returns some of the given columns that probably tell a node's rows apart. They need not hold its Key, if that follows from them:
//
//	SELECT author, sum(likes) FROM posts JOIN members ON members.id = author GROUP BY author, country
//
// has the key author, which settles the member and so the country. Only speed may depend on it.
func KeyAmong(n Node, columns []*Column) (key []*Column, known bool) {
	whole, known := Key(n)
	if !known || Within(whole, columns) {
		return whole, known
	}
	all := dependencies(n)
	var settling []*Column
	for _, d := range all {
		settling = append(settling, d.from...)
	}
	key = Merge(Common(columns, whole), Common(columns, settling))
	if !Within(whole, settledBy(key, all)) {
		return nil, false
	}
	for _, column := range slices.Backward(slices.Clone(key)) {
		if fewer := Without(key, []*Column{column}); Within(whole, settledBy(fewer, all)) {
			key = fewer
		}
	}
	return key, true
}

// dependency says that rows which agree in some columns agree in others.
type dependency struct{ from, to []*Column }

// dependencies stops at a Shared node, whose columns stand for other rows in each of its readers.
func dependencies(n Node) (found []dependency) {
	alike := func(a, b *Column) {
		if a != nil && b != nil {
			found = append(found, dependency{[]*Column{a}, []*Column{b}}, dependency{[]*Column{b}, []*Column{a}})
		}
	}
	switch n := n.(type) {
	case *Shared, *Union, *Recursive:
		return nil
	case *Scan:
		if key, known := Key(n); known {
			found = append(found, dependency{key, n.All})
		}
	case *Map:
		for _, def := range n.Defs {
			if def.Expr.Column != nil {
				alike(def.Column, def.Expr.Column)
			} else {
				found = append(found, dependency{Uses(def.Expr), []*Column{def.Column}})
			}
		}
	case *Join:
		for _, condition := range n.Conditions {
			if condition.Operator == "=" && n.Kind == Inner {
				alike(condition.Args[0].Column, condition.Args[1].Column)
			}
		}
	}
	for _, operand := range Operands(n) {
		found = append(found, dependencies(*operand)...)
	}
	return found
}

func settledBy(columns []*Column, all []dependency) []*Column {
	for {
		met, rest := Split(all, func(d dependency) bool { return Within(d.from, columns) })
		if len(met) == 0 {
			return columns
		}
		columns, all = Merge(columns, slices.Concat(Each(met, func(d dependency) []*Column { return d.to })...)), rest
	}
}
