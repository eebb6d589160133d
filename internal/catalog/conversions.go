package catalog

import (
	"regexp"
	"slices"

	"github.com/mqtd/mqtd/internal/nodetree"
)

// conversion is the turning of a type's values into text or JSON, or back. No tree names the function that does it.
type conversion struct {
	of        uint32
	direction direction
}

type direction int

const (
	toText direction = iota
	toJSON
	fromText
)

// The built-in functions that take or give values of any type, by the way in which they convert them.
var (
	makesText  = regexp.MustCompile(`^(concat(_ws)?|format|quote_(literal|nullable)|anytextcat|textanycat|array_to_string)$`)
	makesJSON  = regexp.MustCompile(`^(to_jsonb?|(row|array)_to_json|jsonb?_(build_|agg|object_agg).*)$`)
	parsesJSON = regexp.MustCompile(`^jsonb?_(populate|to)_record`)
)

// convertAround notes what a call does to its arguments and its result.
func (s *survey) convertAround(p procedure, call *nodetree.Node, arguments []*nodetree.Node) {
	switch builtIn := p.Schema == "pg_catalog"; {
	case builtIn && makesJSON.MatchString(p.Name):
		s.convertValues(toJSON, arguments)
	case builtIn && makesText.MatchString(p.Name), !builtIn && p.TakesAnyType && p.Language == "c":
		s.convertValues(toText, arguments)
	case builtIn && parsesJSON.MatchString(p.Name):
		s.convertTypes(fromText, call.Type())
		s.convertValues(fromText, arguments[:1])
	}
}

// convertIn notes the conversions that syntax asks for.
func (s *survey) convertIn(n *nodetree.Node) {
	switch n.Kind {
	case "COERCEVIAIO":
		s.convertValues(toText, n.List("arg"))
		s.convert(conversion{n.Type(), fromText}, n.List("arg"), false)
	case "XMLEXPR":
		s.convertValues(toText, slices.Concat(n.List("named_args"), n.List("args")))
	case "JSONCONSTRUCTOREXPR":
		s.convertValues(toJSON, n.List("args"))
	case "JSONEXPR":
		s.convertValues(toJSON, n.List("passing_values"))
		s.convertTypes(fromText, n.Type())
		// A path may turn its strings into moments, as jsonb_path_query_tz does.
		if n.Child("path_spec").Bytes() == nil || s.mayHoldTimeMethod() {
			s.convertTypes(fromText, timestamptzOID)
		}
	case "TABLEFUNC":
		s.convertTypes(fromText, n.OIDs("coltypes")...)
	case "RANGETBLFUNCTION":
		if parsesJSON.MatchString(s.BuiltIn(n.Child("funcexpr"))) {
			s.convertTypes(fromText, n.OIDs("funccoltypes")...)
		}
	}
}

const timestamptzOID = 1184

// mayHoldTimeMethod tells whether a constant jsonpath may call .datetime() or its like. Its stored form is
// private to the server, so this goes by the text of all the views.
func (s *survey) mayHoldTimeMethod() (found bool) {
	if s.err == nil {
		s.err = s.tx.QueryRow(s.ctx, `
			SELECT EXISTS (SELECT FROM unnest($1::oid[]) AS relation WHERE pg_get_viewdef(relation) ~ '\.(date|time)\w*\(')`, s.relations).Scan(&found)
	}
	return found
}

func (s *survey) convertTypes(way direction, types ...uint32) {
	if s.err == nil {
		s.err = s.lookUpTypes(s.ctx, types)
	}
	for _, oid := range types {
		s.convert(conversion{oid, way}, nil, false)
	}
}

func (s *survey) convertValues(way direction, values []*nodetree.Node) {
	for _, value := range values {
		s.convertTypes(way, s.typesOf(value, map[*nodetree.Node]bool{})...)
	}
}

// typesOf returns the type of a value or, for an anonymous row, the types of its fields.
func (s *survey) typesOf(value *nodetree.Node, seen map[*nodetree.Node]bool) (types []uint32) {
	isAnonymous := func(n *nodetree.Node) bool { return s.TypeName(n) == "record" || s.TypeName(n) == "_record" }
	if !isAnonymous(value) || seen[value] {
		return []uint32{value.Type()}
	}
	seen[value] = true
	var fields []*nodetree.Node
	switch query := value.Entry().Subquery(); {
	case value.Is("ROWEXPR"):
		fields = value.List("args")
	case value.Is("CONST"):
	case value.Is("VAR") && query != nil && value.Int("varattno") == 0:
		fields = query.Targets()
	case value.Is("TARGETENTRY"):
		fields = value.List("expr")
	case value.Is("AGGREF") && s.BuiltIn(value) == "array_agg":
		fields = value.List("args")
	default:
		// It could hold anything that the query has.
		for oid := range s.types {
			types = append(types, oid)
		}
		slices.Sort(types)
		return slices.DeleteFunc(types, func(oid uint32) bool { return s.types[oid].Base == "regconfig" && !s.hasValuesOf(oid) })
	}
	for _, field := range fields {
		types = append(types, s.typesOf(field, seen)...)
	}
	return types
}

// hasValuesOf tells whether any column or field has a type, which the query may only pass to functions.
func (s *survey) hasValuesOf(oid uint32) (found bool) {
	for _, tree := range s.all {
		tree.Walk(func(n *nodetree.Node) {
			holds := func(field *nodetree.Node) bool { return field.Type() == oid }
			found = found || (n.Is("TARGETENTRY") || n.Is("VAR")) && holds(n) || n.Is("ROWEXPR") && slices.ContainsFunc(n.List("args"), holds)
		})
	}
	return found
}

// convert notes the functions that convert a type and its parts.
func (s *survey) convert(c conversion, arguments []*nodetree.Node, inRange bool) {
	t, known := s.types[c.of]
	if !known || s.converted[c] && arguments == nil && !inRange {
		return
	}
	s.converted[c] = true
	function, cause := t.Output, "turns "+t.Name+" into text"
	if c.direction == fromText {
		function, cause = t.Input, "turns text into "+t.Name
	}
	doubt := func(place int, doubt string) { s.functions[place].Doubt = doubt }
	switch isRange := t.Kind == "r" || t.Kind == "m"; {
	case c.direction == toJSON && t.ToJSON != 0 && (isRange || len(t.Parts) == 0):
		if place := s.call(t.ToJSON, nil, "turns "+t.Name+" into JSON"); !s.functions[place].Compiled {
			doubt(place, "a cast that can be replaced unseen; call that function in the query instead")
		}
	case t.Kind == "e" && inRange:
		doubt(s.call(function, nil, cause), "and mqtd does not follow the labels of an enum in a range")
	case t.Table != 0 && !slices.Contains(s.relations, t.Table):
		doubt(s.call(function, nil, cause), "and mqtd does not follow the columns of a table that the query does not read")
		fallthrough
	case len(t.Parts) > 0:
		for _, part := range t.Parts {
			s.convert(conversion{part, c.direction}, arguments, inRange || isRange)
		}
	case t.Kind == "b":
		s.call(function, arguments, cause)
	}
}
