package report

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/nodetree"
)

// leeway is how two right answers may differ in one value.
type leeway struct {
	// rounding is set for arithmetic over the floats of several rows.
	rounding bool
	// spelling is set for a value that stands for several equal ones, as 1.0 may for 1.00.
	spelling bool
	// picked is set for a value of a row that is picked or numbered with no ORDER BY at all, and
	// numbering if it is that number itself.
	picked, numbering bool
	// order is set if the value holds elements in an order that the query leaves open.
	order *openOrder
	// tangled is set if it is computed from such elements in a way that cannot be undone.
	tangled bool
}

// openOrder tells where in a value, taken as JSON, the order is open. With no field set, only that of an object's keys is.
type openOrder struct {
	// shuffled is set for an array, and separator for a text that joins its elements.
	shuffled  bool
	separator string
	// elements and fields describe what an array or an object holds.
	elements *openOrder
	fields   map[string]*openOrder
}

var (
	// orderBlind matches the aggregates whose result does not depend on the order of their rows, but for rounding.
	orderBlind = regexp.MustCompile(`^(count|min|max|bool_\w+|every|bit_\w+|range_\w+|sum|avg|var\w+|stddev\w*|corr|covar_\w+|regr_\w+)$`)
	sums       = regexp.MustCompile(`^(sum|avg|var\w+|stddev\w*|corr|covar_\w+|regr_\w+|)$`)
	// keepsElements matches the functions that return the elements of their first argument as they are.
	keepsElements = regexp.MustCompile(`^(to_jsonb?|(array|row)_to_json|array_remove|jsonb?_strip_nulls)$`)
)

// tracer follows the columns of a query down to where their values are made.
type tracer struct {
	*catalog.Trees
	// tiesOpen counts the order of a sorted aggregate as open too, unless it sorts by all that it collects.
	tiesOpen bool
	traced   map[*nodetree.Node]leeway
}

// leeways returns the leeway of each column. A LIMIT of the query's own is left to the caller.
func leeways(trees *catalog.Trees, tiesOpen bool) (all []leeway) {
	t := tracer{trees, tiesOpen, map[*nodetree.Node]leeway{}}
	for i := range trees.Root.Targets() {
		all = append(all, t.beforeLimit(trees.Root, i+1))
	}
	return all
}

// either is the leeway of a value that is one of two.
func either(a, b leeway) leeway {
	if a.order == nil {
		a.order = b.order
	}
	return leeway{
		rounding: a.rounding || b.rounding, spelling: a.spelling || b.spelling, picked: a.picked || b.picked,
		order: a.order, tangled: a.tangled || b.tangled,
	}
}

func (t tracer) anyOf(nodes []*nodetree.Node) (l leeway) {
	for _, n := range nodes {
		l = either(l, t.of(n))
	}
	return l
}

// computedFrom is the leeway of a value that some function makes of others.
func (t tracer) computedFrom(nodes []*nodetree.Node) leeway {
	l := t.anyOf(nodes)
	l.tangled, l.order = l.tangled || l.order != nil, nil
	return l
}

func (t tracer) of(n *nodetree.Node) leeway {
	if _, known := t.traced[n]; !known && n != nil {
		t.traced[n] = leeway{} // A recursive query comes back to it.
		t.traced[n] = t.trace(n)
	}
	return t.traced[n]
}

func (t tracer) trace(n *nodetree.Node) leeway {
	switch n.Kind {
	case "VAR":
		return t.variable(n)
	case "AGGREF", "WINDOWFUNC":
		return t.aggregate(n)
	case "FUNCEXPR":
		return t.call(n)
	case "SUBLINK":
		return t.subLink(n)
	case "QUERY":
		return leeway{picked: t.picksRows(n)}
	case "TARGETENTRY":
		return t.of(n.Child("expr"))
	case "RELABELTYPE", "COLLATEEXPR", "COERCETODOMAIN", "ARRAYCOERCEEXPR", "COALESCEEXPR", "NULLIFEXPR", "CASEEXPR", "CASEWHEN", "JSONVALUEEXPR":
		return t.anyOf(n.Children())
	case "JSONCONSTRUCTOREXPR":
		return either(t.of(n.Child("func")), t.computedFrom(n.List("args")))
	case "COERCEVIAIO":
		if strings.HasPrefix(t.TypeName(n), "json") && strings.HasPrefix(t.TypeName(n.Child("arg")), "json") {
			return t.of(n.Child("arg"))
		}
	}
	return t.computedFrom(n.Children())
}

// queryOf returns the query behind an item of FROM, if it has one.
func (t tracer) queryOf(entry *nodetree.Node) *nodetree.Node {
	if query := entry.Subquery(); query != nil {
		return query
	}
	return t.Views[entry.OID("relid")]
}

func (t tracer) variable(n *nodetree.Node) leeway {
	entry, position := n.Entry(), n.Int("varattno")
	query := t.queryOf(entry)
	switch merged := slices.Concat(entry.List("joinaliasvars"), entry.List("groupexprs")); {
	case query != nil && position == 0:
		fields := map[string]leeway{}
		for i, target := range query.Targets() {
			fields[target.Word("resname")] = t.column(query, i+1)
		}
		return object(fields)
	case query != nil:
		return t.column(query, position)
	case len(merged) > 0 && position > 0:
		return t.of(nodetree.At(merged, position))
	}
	// A function in FROM, such as unnest, undoes the order of its argument.
	l := t.anyOf(entry.List("functions"))
	l.order = nil
	return l
}

func object(fields map[string]leeway) (l leeway) {
	orders := map[string]*openOrder{}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if l = either(l, fields[name]); fields[name].order != nil {
			orders[name] = fields[name].order
		}
	}
	if l.order != nil {
		l.order = &openOrder{fields: orders}
	}
	return l
}

func (t tracer) column(query *nodetree.Node, position int) leeway {
	l := t.beforeLimit(query, position)
	l.picked, l.numbering = l.picked || limitsBlindly(query), l.numbering && !limitsBlindly(query)
	return l
}

func (t tracer) beforeLimit(query *nodetree.Node, position int) leeway {
	target := nodetree.At(query.Targets(), position)
	l := t.of(target)
	if operations := query.Child("setOperations"); operations != nil {
		operations.Walk(func(n *nodetree.Node) {
			if n.Is("RANGETBLREF") {
				l = either(l, t.column(nodetree.At(query.List("rtable"), n.Int("rtindex")).Subquery(), position))
			}
			// Only UNION ALL compares no rows.
			l.spelling = l.spelling || n.Is("SETOPERATIONSTMT") && n.Child("groupClauses") != nil
		})
		return l
	}
	l.spelling = l.spelling || query.Child("groupClause") != nil || query.Child("distinctClause") != nil && query.Word("hasDistinctOn") != "true"
	if t.of(query).picked {
		l.picked, l.numbering = true, false
	}
	return l
}

func limitsBlindly(query *nodetree.Node) bool {
	return (query.Child("limitCount") != nil || query.Child("limitOffset").Bytes() != nil && slices.Max(query.Child("limitOffset").Bytes()) > 0) &&
		query.Child("sortClause") == nil
}

// picksRows tells whether it is open which rows a query has, before its own LIMIT.
func (t tracer) picksRows(query *nodetree.Node) (picks bool) {
	query.Child("jointree").Walk(func(n *nodetree.Node) {
		if n.Is("RANGETBLREF") && n.Query(0) == query {
			inner := t.queryOf(nodetree.At(query.List("rtable"), n.Int("rtindex")))
			picks = picks || limitsBlindly(inner) || t.of(inner).picked
		}
	})
	deciding := slices.Concat(query.List("jointree"), query.List("havingQual"))
	for _, target := range query.List("targetList") {
		if target.Int("ressortgroupref") != 0 && (query.Child("groupClause") != nil || query.Child("limitCount") != nil) {
			deciding = append(deciding, target)
		}
	}
	return picks || t.anyOf(deciding).picked
}

func (t tracer) subLink(n *nodetree.Node) leeway {
	query := n.Child("subselect")
	switch n.Int("subLinkType") {
	case nodetree.ExistsSubLink:
		return t.of(query)
	case nodetree.ScalarSubLink:
		return t.column(query, 1)
	case nodetree.ArraySubLink:
		l := t.column(query, 1)
		if open := query.Child("sortClause") == nil; open || l.order != nil {
			l.order = &openOrder{shuffled: open, elements: l.order}
		}
		return l
	}
	return leeway{picked: t.column(query, 1).picked || t.anyOf(n.List("testexpr")).picked}
}

func (t tracer) call(n *nodetree.Node) leeway {
	name, arguments := t.BuiltIn(n), n.List("args")
	switch {
	case keepsElements.MatchString(name):
		return t.anyOf(arguments)
	case name == "array_to_string":
		l := t.computedFrom(arguments)
		if order, separator := t.of(arguments[0]).order, string(arguments[1].Bytes()); order != nil && order.shuffled && separator != "" {
			l.order, l.tangled = &openOrder{separator: separator}, order.elements != nil
		}
		return l
	case strings.HasSuffix(name, "_build_object") && len(arguments)%2 == 0:
		fields := map[string]leeway{}
		for pair := range slices.Chunk(arguments, 2) {
			if pair[0].Bytes() == nil {
				return t.computedFrom(arguments)
			}
			fields[string(pair[0].Bytes())] = t.of(pair[1])
		}
		return object(fields)
	}
	return t.computedFrom(arguments)
}

func (t tracer) aggregate(n *nodetree.Node) leeway {
	name, arguments := t.BuiltIn(n), slices.DeleteFunc(slices.Clone(n.List("args")), func(a *nodetree.Node) bool { return a.Word("resjunk") == "true" })
	l := t.computedFrom(n.Children())
	l.rounding = l.rounding || sums.MatchString(name) && strings.HasPrefix(t.TypeName(n), "float")
	l.spelling = l.spelling || orderBlind.MatchString(name) || n.Word("aggkind") == "o" || n.Child("aggdistinct") != nil
	if n.Is("WINDOWFUNC") {
		blind := !orderBlind.MatchString(name) && slices.ContainsFunc(n.Query(0).List("windowClause"), func(w *nodetree.Node) bool {
			return w.Int("winref") == n.Int("winref") && w.Child("partitionClause") == nil && w.Child("orderClause") == nil
		})
		l.picked, l.numbering = l.picked || blind, blind && name == "row_number"
		return l
	}
	if orderBlind.MatchString(name) || n.Word("aggkind") != "n" || len(arguments) == 0 {
		return l
	}
	open, first := t.leavesOrderOpen(n, arguments), t.of(arguments[0])
	switch {
	case name == "string_agg" && t.TypeName(n) == "text" && len(arguments[1].Child("expr").Bytes()) > 0:
		if open {
			l.order = &openOrder{separator: string(arguments[1].Child("expr").Bytes())}
		}
	case strings.Contains(name, "_object_agg") && open:
		l.order = &openOrder{}
	case strings.HasPrefix(name, "json") && !strings.Contains(name, "_object_agg"), name == "array_agg", strings.HasPrefix(t.TypeName(n), "_"):
		if l.tangled = first.tangled; open || first.order != nil {
			l.order = &openOrder{shuffled: open, elements: first.order}
		}
	default:
		l.tangled = l.tangled || open
	}
	return l
}

func (t tracer) leavesOrderOpen(aggregate *nodetree.Node, arguments []*nodetree.Node) bool {
	sorted := aggregate.Child("aggorder") != nil || slices.ContainsFunc(aggregate.Query(0).List("rtable"), func(entry *nodetree.Node) bool {
		return t.queryOf(entry).Child("sortClause") != nil
	})
	return (t.tiesOpen || !sorted) && slices.ContainsFunc(arguments, func(a *nodetree.Node) bool {
		return a.Int("ressortgroupref") == 0 && !a.Child("expr").Is("CONST")
	})
}
