package console

import (
	"slices"
	"strconv"

	"github.com/mqtd/mqtd/internal/catalog"
)

// node is a source, an MQT, an inlet or a feed.
type node struct {
	Name, Caption, Tone, Link string
	// LagShare is how much of its target lag an MQT has used up.
	LagShare float64
	urgency  int
	isFeed   bool
	inputs   []*node
}

// graph has the nodes that need attention first.
type graph []*node

func newGraph(s *snapshot) (g graph) {
	relations := map[string]*node{}
	relation := func(name string) *node {
		if relations[name] == nil {
			relations[name] = &node{Name: name, Caption: "source", Tone: "plain"}
			g = append(g, relations[name])
		}
		return relations[name]
	}
	for _, t := range s.tables {
		n := relation(t.Name)
		n.Caption, n.Tone, n.Link, n.LagShare, n.urgency = t.State, t.Tone(), tableLink(t.Name), t.LagShare(), urgency(t.State)
		if t.TargetLag != nil || t.Lag != nil && *t.Lag > 0 {
			n.Caption += " · lag " + t.LagText()
		}
	}
	for _, t := range s.tables {
		for _, input := range t.inputs {
			relation(t.Name).inputs = append(relation(t.Name).inputs, relation(input))
		}
	}
	for _, f := range s.feeds {
		if f.Kind == "inlet" {
			relation(f.Name).Caption = "inlet"
			continue
		}
		n := &node{Name: f.Name, Caption: "feed · " + f.State, Tone: tone(f.State), Link: "./#feeds", urgency: urgency(f.State), isFeed: true}
		if f.KeptRows > 0 {
			n.Caption += " · " + strconv.FormatInt(f.KeptRows, 10) + " kept"
		}
		g = append(g, n)
		if f.Source != nil {
			n.inputs = []*node{relation(*f.Source)}
		}
		if f.Target != nil {
			target := relation(*f.Target)
			if target.inputs = append(target.inputs, n); target.Caption == "source" {
				target.Caption = "target"
			}
		}
	}
	slices.SortStableFunc(g, func(a, b *node) int { return b.urgency - a.urgency })
	return g
}

func (g graph) where(test func(*node) bool) graph {
	return slices.DeleteFunc(slices.Clone(g), func(n *node) bool { return !test(n) })
}

func (g graph) named(names []string) graph {
	return g.where(func(n *node) bool { return slices.Contains(names, n.Name) })
}

func (g graph) readers(of *node) []*node {
	return g.where(func(n *node) bool { return slices.Contains(n.inputs, of) })
}

// reach returns the nodes that some lead to, in the graph's order.
func (g graph) reach(from []*node, next func(*node) []*node) graph {
	reached, _ := catalog.Walk(from, next)
	return g.where(func(n *node) bool { return slices.Contains(reached, n) })
}

// withInputs adds to some nodes all that they read, and the targets of the feeds among them.
func (g graph) withInputs(some graph) graph {
	from := slices.Clone(some)
	for _, n := range some {
		if n.isFeed {
			from = append(from, g.readers(n)...)
		}
	}
	return g.reach(from, func(n *node) []*node { return n.inputs })
}

// around returns a node with all that it reads, and all that read it.
func (g graph) around(n *node) graph {
	below, above := g.withInputs(graph{n}), g.reach([]*node{n}, g.readers)
	return g.where(func(other *node) bool { return slices.Contains(below, other) || slices.Contains(above, other) })
}

// inputsOf leaves out those that are not in the graph.
func (g graph) inputsOf(n *node) []*node {
	return slices.DeleteFunc(slices.Clone(n.inputs), func(input *node) bool { return !slices.Contains(g, input) })
}

// components splits the graph where no edge connects it.
func (g graph) components() (parts []graph) {
	for rest := g; len(rest) > 0; {
		part := rest.reach(rest[:1], func(n *node) []*node { return slices.Concat(rest.inputsOf(n), rest.readers(n)) })
		parts = append(parts, part)
		rest = rest.where(func(n *node) bool { return !slices.Contains(part, n) })
	}
	return parts
}
