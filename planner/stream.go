package planner

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// One changed row can join to millions, and an aggregate above the join needs none of them twice.
// So the joins beneath an aggregate are written in two forms, by the same rules:
//
//	tentative  each term is a step that fills an array, and is planned for the exact size of the last
//	streamed   each term is an arm of a CTE in the aggregate's own statement, and nothing is held
//
// A merge starts with the first. For a few rows it is the quicker, and the server's guess at a
// fan-out cannot make it scan a table. Once a tentative step outgrows its small budget it is given
// up, and every aggregate from there on streams.

// streaming is the PL/pgSQL variable that is set once a tentative step was given up.
const streaming = "mqtd_streaming"

// lengths is the PL/pgSQL variable that holds a step's Lengths.
const lengths = "mqtd_lengths"

// tentativeRows is the PL/pgSQL variable that holds how many rows a tentative step may collect.
const tentativeRows = "mqtd_tentative_rows"

// tentativeBudget leaves half of the merge's bytes to the aggregate.
var tentativeBudget = Budget{
	Rows: "least(mqtd_max_rows, " + tentativeRows + ")", Bytes: "least(mqtd_bytes_left - mqtd_max_bytes / 2, 400 * " + tentativeRows + ")",
	Reads: "least(mqtd_max_reads, 4 * " + tentativeRows + ")", Deadline: "mqtd_deadline",
}

// declareStreaming gives a tentative step few rows, which cost little beside planning a stream. But where several sources have
// changed, a stream computes its lower joins again for each term above them, so holding is worth more.
func (p Program) declareStreaming() string {
	if !slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Tentative || strings.Contains(s.When, streaming) }) {
		return ""
	}
	changed := rel.Each(p.Parameters, func(v Variable) string { return "(cardinality(" + v.Name + ") > 0 IS TRUE)::integer" })
	return sqltext.Fill(`
		{streaming} boolean := false;
		{rows} bigint := CASE WHEN {changed} > 1 THEN 200000 ELSE 10000 END;`,
		sqltext.Holes{"streaming": streaming, "rows": tentativeRows, "changed": strings.Join(changed, "\n  + ")})
}

// maxInlinedTerms bounds the planning of a stream, which doubles with each join that reads the last one twice.
const maxInlinedTerms = 40

// stream is the WITH list of a statement that takes a delta without holding it.
type stream struct {
	deltas map[rel.Node]*delta
	// queries come after those that they read.
	queries  []*variable
	declared int
}

// findStreamable marks the linear operators that have a join at or beneath them, and whose deltas
// go to nothing but operators that sum them up by key.
func (b *builder) findStreamable(root rel.Node) {
	mustHold := map[rel.Node]bool{root: true}
	for _, n := range rel.FromRoot(root) {
		if keepsRows(n) || rel.SingleRow(n) || !maintainable(n) && !isCrossJoin(n) {
			mustHold[n] = true
		}
		for i, input := range rel.Inputs(n) {
			if i >= len(rel.Operands(n)) || mustHold[n] && (!keepsRows(n) || !b.operator(n).sumsUp()) {
				mustHold[*input] = true
			}
		}
	}
	rel.Walk(root, func(n rel.Node) {
		_, joins := n.(*rel.Join)
		b.streamable[n] = !mustHold[n] && (joins || slices.ContainsFunc(rel.Operands(n), func(input *rel.Node) bool { return b.streamable[*input] }))
	})
}

func isCrossJoin(n rel.Node) bool {
	join, ok := n.(*rel.Join)
	return ok && join.Kind == rel.Inner && len(join.Conditions) == 0 && len(rel.Free(n)) == 0
}

// consume adds the steps that set a variable to a summary of an operator's delta. If the summary
// is linear, rows that never existed cancel out in it, and need not be netted first.
func (b *builder) consume(input rel.Node, into *variable, about string, linear bool, summary func(rows rel.Select) string) {
	held := b.delta(input)
	if !b.streamable[input] {
		b.step(Step{About: about, When: held.when.String(), Into: into.Name, SQL: summary(held.rows)})
		return
	}
	b.step(Step{About: about, When: "(" + held.when.String() + ") AND NOT " + streaming, Into: into.Name, SQL: summary(held.rows)})

	b.stream = &stream{deltas: map[rel.Node]*delta{}}
	defer func() { b.stream = nil }()
	streamed := b.delta(input)
	if !linear {
		streamed = b.genuine(input, streamed)
	}
	about += ", straight from the joins"
	query := summary(b.metered(streamed.rows, about))
	step := Step{About: about, When: "(" + streamed.when.String() + ") AND " + streaming, Into: into.Name}
	step.SQL, step.Lengths = b.nameArraysOnce(b.stream.with(query))
	b.step(step)
}

// nameArraysOnce has a statement read each array through one CTE, and take their lengths from a variable,
// whose value it returns. Its plan would otherwise hold a copy of an array for each inlined term.
func (b *builder) nameArraysOnce(statement string) (sql, value string) {
	var read, counted []string
	number := func(list *[]string, array string) string {
		if !slices.Contains(*list, array) {
			*list = append(*list, array)
		}
		return strconv.Itoa(slices.Index(*list, array) + 1)
	}
	arrays := slices.Concat(b.plan.Program.Parameters, b.plan.Program.Variables)
	statement = arrayMention.ReplaceAllStringFunc(statement, func(mention string) string {
		match := arrayMention.FindStringSubmatch(mention)
		switch function, array := match[1], match[2]; {
		case !slices.ContainsFunc(arrays, func(v Variable) bool { return v.Name == array }):
			return mention
		case function == "unnest":
			return "mqtd_array_" + number(&read, array)
		default:
			return lengths + "[" + number(&counted, array) + "]"
		}
	})
	for i, array := range read {
		sql += "mqtd_array_" + strconv.Itoa(i+1) + " AS MATERIALIZED (SELECT * FROM unnest(" + array + ")),\n"
	}
	return "WITH " + sql + statement, "ARRAY[" + sqltext.List(rel.Each(counted, func(array string) string { return "cardinality(" + array + ")" })) + "]::integer[]"
}

// isStreamed tells whether an operator's delta is being written in its streamed form.
func (b *builder) isStreamed(n rel.Node) bool { return b.stream != nil && b.streamable[n] }

// declareFor adds a variable that serves an operator's delta, and is empty unless a guard holds.
func (b *builder) declareFor(n rel.Node, when guard, hint string, columns ...[]*rel.Column) *variable {
	if !b.isStreamed(n) {
		v := b.declareRows(hint, columns...)
		v.tentative = b.streamable[n]
		return v
	}
	b.stream.declared++
	name := "mqtd_streamed_" + strconv.Itoa(b.stream.declared)
	return &variable{Variable: Variable{Name: name}, fields: rel.NamesOf(slices.Concat(columns...)), when: when}
}

// add gives a streamed variable another term. The statement is planned for the arrays at hand, so
// the server drops a term whose condition fails.
func (s *stream) add(p *rel.Printer, v *variable, when string, rows rel.Select) {
	v.terms = append(v.terms, p.Where(rows.Only(v.fields...), "("+when+")").String())
	s.queries = append(slices.DeleteFunc(s.queries, func(other *variable) bool { return other == v }), v)
}

// with puts the streamed variables before a query, as the rest of a WITH list. The server spills a materialized one to disk.
func (s *stream) with(query string) string {
	var list []string
	inlined := make([]int, len(s.queries))
	for i, v := range s.queries {
		body, how := strings.Join(v.terms, "\nUNION ALL\n"), "NOT MATERIALIZED"
		inlined[i] = len(v.terms)
		for j, earlier := range s.queries[:i] {
			inlined[i] += inlined[j] * strings.Count(body, earlier.Name+" AS ")
		}
		if inlined[i] > maxInlinedTerms && i < len(s.queries)-1 {
			inlined[i], how = 1, "MATERIALIZED"
		}
		list = append(list, v.Name+" AS "+how+" "+sqltext.Parens(body))
	}
	if own, hasList := strings.CutPrefix(query, "WITH "); hasList {
		return strings.Join(append(list, own), ", ")
	}
	return strings.Join(list, ", ") + "\n" + query
}

// streamedVariable names an operator's streamed delta.
func (b *builder) streamedVariable(n rel.Node, d *delta) *variable {
	if d.variable == nil {
		d.variable = b.declareFor(n, d.when, "", []*rel.Column{weightColumn}, n.Columns())
		b.assign(d.variable, always, "", d.rows)
	}
	return d.variable
}

// genuine nets a streamed delta, in the merges in which it may hold rows that never existed.
func (b *builder) genuine(n rel.Node, d *delta) *delta {
	if len(d.phantoms) == 0 {
		return d
	}
	v, suspect := b.streamedVariable(n, d), "("+strings.Join(d.phantoms, " OR ")+")"
	return &delta{when: d.when, rows: b.printer.UnionAll([]rel.Select{
		b.printer.Where(b.read(v), suspect+" IS NOT TRUE"),
		net(b.printer, b.metered(b.printer.Where(b.read(v), suspect), "Drop the pairs that never existed together"), n.Columns()),
	})}
}

// operandDelta is the delta of a node on whose rows some expressions are to be evaluated.
func (b *builder) operandDelta(operand rel.Node, exprs []*rel.Expr) *delta {
	d := b.delta(operand)
	if d != nil && slices.ContainsFunc(exprs, func(e *rel.Expr) bool { return len(rel.Uses(e)) > 0 && !e.CannotFail() }) {
		return b.genuine(operand, d)
	}
	return d
}
