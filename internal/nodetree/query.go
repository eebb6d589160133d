package nodetree

import (
	"slices"
	"strconv"
)

// Some kinds of SUBLINK. The others compare a value with their query's.
const (
	ExistsSubLink = 0
	ScalarSubLink = 4
	ArraySubLink  = 6
)

const (
	boolOID = 16
	xmlOID  = 142
	// lengthWord starts every constant of variable length.
	lengthWord = 4
)

// Type returns the OID of an expression's type. For ARRAY(SELECT …) it is that of the elements.
func (n *Node) Type() uint32 {
	switch {
	case n == nil:
		return 0
	case n.Is("TARGETENTRY"):
		return n.Child("expr").Type()
	case n.Is("COLLATEEXPR"), n.Is("NAMEDARGEXPR"):
		return n.Child("arg").Type()
	case n.Is("JSONVALUEEXPR"):
		return n.Child("raw_expr").Type()
	case n.Is("JSONCONSTRUCTOREXPR"), n.Is("JSONEXPR"):
		return n.Child("returning").OID("typid")
	case n.Is("XMLEXPR"):
		return xmlOID
	case n.Is("SQLVALUEFUNCTION"):
		return n.OID("type")
	case n.Is("SUBLINK"):
		if kind := n.Int("subLinkType"); kind == ScalarSubLink || kind == ArraySubLink {
			return n.Child("subselect").Child("targetList").Type()
		}
		return boolOID
	}
	return n.OID("vartype", "consttype", "paramtype", "aggtype", "wintype", "funcresulttype", "opresulttype", "resulttype",
		"refrestype", "casetype", "typeId", "array_typeid", "row_typeid", "coalescetype", "minmaxtype")
}

// Bytes returns a constant as the server holds it in memory, less its length. It is nil for NULL,
// and for any other expression.
func (n *Node) Bytes() []byte {
	for n.Is("RELABELTYPE") || n.Is("COLLATEEXPR") {
		n = n.Child("arg")
	}
	words := n.field("constvalue").words // 7 [ 28 0 0 0 85 84 67 ]
	if len(words) < 3 {
		return nil
	}
	value := []byte{}
	for _, word := range words[2 : len(words)-1] {
		signed, _ := strconv.Atoi(word) // The server prints nothing but numbers here.
		value = append(value, byte(signed))
	}
	switch n.Int("constlen") {
	case -1:
		return value[min(lengthWord, len(value)):]
	case -2:
		return value[:max(len(value)-1, 0)]
	}
	return value
}

// Query returns the QUERY around a node, or one that is some levels further out.
func (n *Node) Query(levelsUp int) *Node {
	for n != nil {
		if n = n.parent; n.Is("QUERY") {
			if levelsUp == 0 {
				return n
			}
			levelsUp--
		}
	}
	return nil
}

// Targets returns the entries of a query's select list that its result has.
func (n *Node) Targets() []*Node {
	return slices.DeleteFunc(slices.Clone(n.List("targetList")), func(target *Node) bool { return target.Word("resjunk") == "true" })
}

// Entry returns the item of FROM that a VAR reads.
func (n *Node) Entry() *Node { return At(n.Query(n.Int("varlevelsup")).List("rtable"), n.Int("varno")) }

// Subquery returns the query of an item of FROM that is a subquery or a CTE.
func (n *Node) Subquery() *Node {
	if name := n.Word("ctename"); name != "" {
		for _, cte := range n.Query(n.Int("ctelevelsup")).List("cteList") {
			if cte.Word("ctename") == name {
				return cte.Child("ctequery")
			}
		}
	}
	return n.Child("subquery")
}

// At returns the node at a position that counts from 1, or nil.
func At(nodes []*Node, position int) *Node {
	if position < 1 || position > len(nodes) {
		return nil
	}
	return nodes[position-1]
}
