package catalog

import (
	"fmt"
	"slices"
	"strings"
)

// Walk returns some nodes and all that they lead to, each after those that it leads to. If nodes lead to each
// other, it passes over the step that closes the circle, and also returns the first such cycle, with its
// first node again at the end.
func Walk[Node comparable](from []Node, next func(Node) []Node) (ordered, cycle []Node) {
	var path []Node
	done := map[Node]bool{} // A node on the path is in it, but not done.
	var visit func(Node)
	visit = func(node Node) {
		if finished, seen := done[node]; seen {
			if !finished && cycle == nil {
				cycle = append(slices.Clone(path[slices.Index(path, node):]), node)
			}
			return
		}
		done[node], path = false, append(path, node)
		for _, other := range next(node) {
			visit(other)
		}
		done[node], path, ordered = true, path[:len(path)-1], append(ordered, node)
	}
	for _, node := range from {
		visit(node)
	}
	return ordered, cycle
}

// ReadBy returns the MQTs that one's query reads, oldest first.
func (all MQTs) ReadBy(m *MQT) []*MQT { return all.WithIDs(m.Reads) }

// Readers returns the MQTs whose queries read one.
func (all MQTs) Readers(id ID) MQTs {
	return all.Where(func(m *MQT) bool { return slices.Contains(m.Reads, id) })
}

// WithReaders adds the finished MQTs that read some, at any depth. Each comes before those that it reads.
func (all MQTs) WithReaders(some MQTs) MQTs {
	found, _ := Walk(some, func(m *MQT) []*MQT {
		return all.Readers(m.ID).Where(func(reader *MQT) bool { return reader.Published })
	})
	return found
}

// InOrder returns some MQTs and all that they read, each after those that it reads.
func (all MQTs) InOrder(some MQTs) MQTs {
	ordered, _ := Walk(all.WithIDs(some.IDs()), all.ReadBy)
	return ordered
}

// Sorted is InOrder without the MQTs that it adds.
func (all MQTs) Sorted(some MQTs) MQTs { return all.InOrder(some).WithIDs(some.IDs()) }

// Connected splits MQTs into groups, such that two which read each other or a common MQT are in one. It keeps their order.
func (all MQTs) Connected() (groups []MQTs) {
	neighbours := map[ID][]ID{}
	for _, m := range all {
		for _, read := range m.Reads {
			neighbours[m.ID], neighbours[read] = append(neighbours[m.ID], read), append(neighbours[read], m.ID)
		}
	}
	for rest := all; len(rest) > 0; {
		reached, _ := Walk([]ID{rest[0].ID}, func(id ID) []ID { return neighbours[id] })
		groups = append(groups, rest.WithIDs(reached))
		rest = rest.Where(func(m *MQT) bool { return !slices.Contains(reached, m.ID) })
	}
	return groups
}

// CycleError refuses tables that would need each other.
func CycleError(names []string) error {
	return fmt.Errorf("these tables would read or wait for each other in a cycle: %s; break it in a query or in depends-on", strings.Join(names, " -> "))
}

// CheckCycle refuses to have an MQT read or wait for others that lead back to it.
func (all MQTs) CheckCycle(m *MQT, needs []ID) error {
	_, cycle := Walk([]ID{m.ID}, func(id ID) []ID {
		if id == m.ID {
			return needs
		} else if other := all.ByID(id); other != nil {
			return slices.Concat(other.Reads, other.WaitsFor)
		}
		return nil
	})
	if cycle == nil {
		return nil
	}
	var names []string
	for _, id := range cycle {
		names = append(names, all.ByID(id).Name)
	}
	return CycleError(names)
}
