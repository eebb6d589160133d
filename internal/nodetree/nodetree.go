// Package nodetree reads pg_node_tree, the form in which the server stores a resolved query. Unlike
// the query's text, it tells the type of every expression and the function behind every operator.
package nodetree

import (
	"errors"
	"strconv"
	"strings"
)

// Node is one {KIND :field value …}. Every method takes a nil node for one with no fields.
type Node struct {
	Kind     string
	parent   *Node
	children []*Node
	fields   map[string]*field
}

// field holds a value with its lists flattened.
type field struct {
	words []string
	nodes []*Node
}

var errMalformed = errors.New("the server's parse tree is in a form that mqtd cannot read")

// Parse returns the nodes at the top of a tree.
func Parse(text string) ([]*Node, error) {
	r := reader{rest: text}
	top := &field{}
	for token := r.next(); token != ""; token = r.next() {
		if err := r.value(token, top, nil); err != nil {
			return nil, err
		}
	}
	return top.nodes, nil
}

type reader struct{ rest string }

// next returns a bracket, or a word with its backslashes, or nothing at the end.
func (r *reader) next() string {
	r.rest = strings.TrimLeft(r.rest, " \n\t")
	end := 0
	for end < len(r.rest) && !strings.ContainsRune(" \n\t(){}", rune(r.rest[end])) {
		if r.rest[end] == '\\' {
			end++
		}
		end++
	}
	end = min(max(end, 1), len(r.rest))
	token := r.rest[:end]
	r.rest = r.rest[end:]
	return token
}

func (r *reader) value(token string, into *field, parent *Node) error {
	switch token {
	case "", "}":
		return errMalformed
	case "(", ")", "<>":
	case "{":
		node, err := r.node(parent)
		into.nodes = append(into.nodes, node)
		return err
	default:
		into.words = append(into.words, token)
	}
	return nil
}

func (r *reader) node(parent *Node) (*Node, error) {
	n := &Node{Kind: r.next(), parent: parent, fields: map[string]*field{}}
	if parent != nil {
		parent.children = append(parent.children, n)
	}
	current, named := &field{}, false
	for token := r.next(); token != "}"; token = r.next() {
		// A user's name may start with a colon too, but it comes right after its field's.
		if named = !named && strings.HasPrefix(token, ":"); named {
			current = &field{}
			n.fields[token[1:]] = current
		} else if err := r.value(token, current, n); err != nil {
			return nil, err
		}
	}
	return n, nil
}

func (n *Node) field(name string) *field {
	if n == nil || n.fields[name] == nil {
		return &field{}
	}
	return n.fields[name]
}

// Is tells whether a node is of a kind.
func (n *Node) Is(kind string) bool { return n != nil && n.Kind == kind }

// Children returns the nodes in all of a node's fields.
func (n *Node) Children() []*Node {
	if n == nil {
		return nil
	}
	return n.children
}

// List returns the nodes in a field.
func (n *Node) List(name string) []*Node { return n.field(name).nodes }

// Child returns the node in a field, or nil.
func (n *Node) Child(name string) *Node {
	if nodes := n.List(name); len(nodes) > 0 {
		return nodes[0]
	}
	return nil
}

// Word returns a field's plain value.
func (n *Node) Word(name string) string {
	words := n.field(name).words
	if len(words) == 0 {
		return ""
	}
	var word strings.Builder
	for i := 0; i < len(words[0]); i++ {
		if words[0][i] == '\\' && i+1 < len(words[0]) {
			i++
		}
		word.WriteByte(words[0][i])
	}
	return word.String()
}

// Int returns a field's number, or 0.
func (n *Node) Int(name string) int {
	number, _ := strconv.Atoi(n.Word(name)) // A field that is absent counts as 0.
	return number
}

// OIDs returns the OIDs in some fields, each of which may hold one or a list. It leaves out zeros.
func (n *Node) OIDs(names ...string) (oids []uint32) {
	for _, name := range names {
		for _, word := range n.field(name).words {
			if oid, err := strconv.ParseUint(word, 10, 32); err == nil && oid != 0 {
				oids = append(oids, uint32(oid))
			}
		}
	}
	return oids
}

// OID returns the first of OIDs, or 0.
func (n *Node) OID(names ...string) uint32 {
	if oids := n.OIDs(names...); len(oids) > 0 {
		return oids[0]
	}
	return 0
}

// Walk visits a node and all beneath it.
func (n *Node) Walk(visit func(*Node)) {
	if n == nil {
		return
	}
	visit(n)
	for _, child := range n.children {
		child.Walk(visit)
	}
}
