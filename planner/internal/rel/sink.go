package rel

// SinkHavingTests moves a test against the groups that pass a HAVING down to the joined input that it is about.
// Such groups tend to be few, so most changes then stop before they are joined:
//
//	(a ⋈ b) WHERE a.k IN (… HAVING …)   becomes   (a WHERE a.k IN (… HAVING …)) ⋈ b
func SinkHavingTests(root *Node) {
	Replace(root, func(n Node) Node {
		test, ok := n.(*Join)
		if !ok || test.Kind != Semi || !passesHaving(test.Right) || len(Inputs(test)) > 2 || !AreSafe(test.Conditions) || len(Free(test)) > 0 {
			return n
		}
		return sink(test, test.Left, Common(Uses(test.Conditions...), test.Left.Columns()))
	})
}

func sink(test *Join, into Node, used []*Column) Node {
	if join, ok := into.(*Join); ok && join.Kind == Inner && len(used) > 0 {
		for _, side := range Operands(join) {
			if Within(used, (*side).Columns()) && !SingleRow(*side) {
				*side = sink(test, *side, used)
				return join
			}
		}
	}
	return NewJoin(Semi, into, test.Right, test.Conditions)
}

func passesHaving(n Node) bool {
	switch n := n.(type) {
	case *Map:
		return passesHaving(n.Input)
	case *Filter:
		_, groups := n.Input.(*Group)
		return groups
	}
	return false
}
