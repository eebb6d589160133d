package console

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
)

func TestLayoutOfManyTables(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var g graph
	edges := 0
	for i := range 240 {
		n := &node{Name: strconv.Itoa(i)}
		if i >= 40 {
			for _, input := range random.Perm(i)[:1+random.IntN(2)] {
				n.inputs, edges = append(n.inputs, g[input]), edges+1
			}
		}
		g = append(g, n)
	}
	boxes, arrows := 0, 0
	for _, d := range draw(g) {
		boxes, arrows = boxes+len(d.Boxes), arrows+strings.Count(strings.Join(d.Edges, " "), "m-6")
		placed := map[*node]box{}
		for _, b := range d.Boxes {
			if b.X < 0 || b.Y < 0 || b.X+boxWidth > d.Width || b.Y+boxHeight > d.Height {
				t.Errorf("%s is outside its drawing", b.Name)
			}
			for _, other := range placed {
				if b.X == other.X && max(b.Y-other.Y, other.Y-b.Y) < boxHeight {
					t.Errorf("%s overlaps %s", b.Name, other.Name)
				}
			}
			for _, input := range b.inputs {
				if before, found := placed[input]; !found || before.X >= b.X {
					t.Errorf("%s is not right of %s, which it reads", b.Name, input.Name)
				}
			}
			placed[b.node] = b
		}
	}
	if boxes != len(g) || arrows != edges {
		t.Errorf("drew %d boxes and %d arrows, not %d and %d", boxes, arrows, len(g), edges)
	}
}

// The catalog is read in several queries, so a graph that is being rewired can seem to have a cycle.
func TestLayoutOfACycle(t *testing.T) {
	a, b := &node{Name: "a"}, &node{Name: "b"}
	a.inputs, b.inputs = []*node{b}, []*node{a}
	if d := draw(graph{a, b}); len(d) != 1 || len(d[0].Boxes) != 2 {
		t.Errorf("drew %v", d)
	}
}
