package console

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/mqtd/mqtd/internal/catalog"
)

// The layout is no library's: Graphviz for Go compiles its WebAssembly as the program starts, which every command
// would pay for, and dagre needs a JavaScript interpreter.

// The measures of a drawing, in pixels.
const (
	boxWidth, boxHeight = 208, 46
	columnGap, rowGap   = 56, 12
	margin              = 4
	// labelLength is how many letters of the monospaced font fit into a box.
	labelLength = 23
)

// drawing is a connected part of the graph, which runs from sources on the left to their readers on the right.
type drawing struct {
	Width, Height int
	Boxes         []box
	// Edges are SVG paths.
	Edges []string
}

type box struct {
	*node
	X, Y int
}

// Label is the name, without its middle if it is too long.
func (b box) Label() string {
	letters := []rune(b.Name)
	if len(letters) <= labelLength {
		return b.Name
	}
	return string(letters[:labelLength/2]) + "…" + string(letters[len(letters)-labelLength/2:])
}

// LagWidth is the length of the bar that shows LagShare.
func (b box) LagWidth() int { return int(b.LagShare * (boxWidth - 24)) }

// slot is a place in a column. One without a node keeps room for edges that pass through.
type slot struct {
	node        *node
	left, right []*slot
	// middle is the height of its centre.
	middle int
}

func (s *slot) height() int {
	if s.node == nil {
		return 2
	}
	return boxHeight
}

func draw(g graph) (drawings []drawing) {
	for _, part := range g.components() {
		columns := inColumns(part)
		arrange(columns)
		drawings = append(drawings, render(columns))
	}
	return drawings
}

// inColumns puts each node right of all that it reads, and links slots of neighbouring columns only.
func inColumns(g graph) (columns [][]*slot) {
	type place struct {
		node   *node
		column int
	}
	column, slots := map[*node]int{}, map[place]*slot{}
	ordered, _ := catalog.Walk(g, g.inputsOf)
	for _, n := range ordered {
		for _, input := range g.inputsOf(n) {
			column[n] = max(column[n], column[input]+1)
		}
	}
	add := func(at place, n *node) *slot {
		for len(columns) <= at.column {
			columns = append(columns, nil)
		}
		slots[at] = &slot{node: n}
		columns[at.column] = append(columns[at.column], slots[at])
		return slots[at]
	}
	for _, n := range g {
		add(place{n, column[n]}, n)
	}
	link := func(from, to *slot) { from.right, to.left = append(from.right, to), append(to.left, from) }
	for _, n := range g {
		for _, input := range g.inputsOf(n) {
			from := slots[place{input, column[input]}]
			for i := column[input] + 1; i < column[n]; i++ {
				// All edges from one node share their way.
				if slots[place{input, i}] == nil {
					link(from, add(place{input, i}, nil))
				}
				from = slots[place{input, i}]
			}
			link(from, slots[place{n, column[n]}])
		}
	}
	return columns
}

// arrange sweeps to and fro, and moves each slot towards its neighbours, so that few edges cross.
// The last sweep leaves a reader level with its first input, or as near below as there is room.
func arrange(columns [][]*slot) {
	for _, column := range columns {
		stack(column, func(*slot) []*slot { return nil })
	}
	for range 3 {
		for _, column := range slices.Backward(columns[:len(columns)-1]) {
			stack(column, func(s *slot) []*slot { return s.right })
		}
		for _, column := range columns[1:] {
			stack(column, func(s *slot) []*slot { return s.left })
		}
	}
}

func stack(column []*slot, neighbours func(*slot) []*slot) {
	wanted := map[*slot]int{}
	for _, s := range column {
		if wanted[s] = s.middle; len(neighbours(s)) > 0 {
			wanted[s] = slices.MinFunc(neighbours(s), func(a, b *slot) int { return a.middle - b.middle }).middle
		}
	}
	slices.SortStableFunc(column, func(a, b *slot) int { return cmp.Compare(wanted[a], wanted[b]) })
	free := margin
	for _, s := range column {
		s.middle = free + s.height()/2
		if len(neighbours(s)) > 0 {
			s.middle = max(s.middle, wanted[s])
		}
		free = s.middle + s.height()/2 + rowGap
	}
}

func render(columns [][]*slot) drawing {
	d := drawing{Width: len(columns)*(boxWidth+columnGap) - columnGap + 2*margin}
	for i, column := range columns {
		x := margin + i*(boxWidth+columnGap)
		for _, s := range column {
			d.Height = max(d.Height, s.middle+s.height()/2+margin)
			if s.node != nil {
				d.Boxes = append(d.Boxes, box{s.node, x, s.middle - boxHeight/2})
			} else {
				d.Edges = append(d.Edges, fmt.Sprintf("M%d %dh%d", x, s.middle, boxWidth))
			}
			for _, to := range s.right {
				from, bend := x+boxWidth, x+boxWidth+columnGap/2
				edge := fmt.Sprintf("M%d %dC%d %d %d %d %d %d", from, s.middle, bend, s.middle, bend, to.middle, from+columnGap, to.middle)
				if to.node != nil {
					edge += "m-6 -4l6 4l-6 4" // The arrow's head.
				}
				d.Edges = append(d.Edges, edge)
			}
		}
	}
	return d
}
