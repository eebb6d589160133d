package planner

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

// longStep is the bytes of SQL that take a new connection as long to compile as calling one more function does.
const longStep = 1500

// defineLongSteps gives each long step a function of its own. A connection compiles the whole of any
// function that it calls, and a small merge runs few of its steps.
func (b *builder) defineLongSteps() {
	program := &b.plan.Program
	arrays := rel.Each(program.Variables, func(v Variable) Variable { return Variable{v.Name, v.Type + "[]"} })
	known := slices.Concat([]Variable{{Input, program.InputType}}, arrays, []Variable{{lengths, "integer[]"}, {tentativeRows, "bigint"}}, budgetVariables)
	for i, step := range program.Steps {
		if len(step.SQL) < longStep {
			continue
		}
		rows := program.collected(step)
		words := strings.FieldsFunc(rows, func(c rune) bool { return c != '_' && !unicode.IsLetter(c) && !unicode.IsDigit(c) })
		used, _ := rel.Split(known, func(v Variable) bool { return slices.Contains(words, v.Name) })
		if len(used) > maxArguments {
			continue
		}
		name := b.object("step_" + strconv.Itoa(i+1))
		b.addCode(sqltext.Fill(`
			CREATE FUNCTION {name}({parameters})
			RETURNS {type} LANGUAGE plpgsql STABLE AS {body}`, sqltext.Holes{
			"name": name, "parameters": sqltext.List(rel.Each(used, func(v Variable) string { return v.Name + " " + v.Type })),
			"type": arrays[slices.IndexFunc(arrays, func(v Variable) bool { return v.Name == step.Into })].Type,
			"body": sqltext.Dollar(sqltext.Fill(`
				-- {about}
				BEGIN
				  RETURN {rows};
				END`, sqltext.Holes{"about": step.About, "rows": rows})),
		}))
		program.Steps[i].call = name + "(" + sqltext.List(rel.Each(used, func(v Variable) string { return v.Name })) + ")"
	}
}
