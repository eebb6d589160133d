package planner

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// Program is the steps of a merge, as data that can be stored and explained.
type Program struct {
	// InputType is the composite whose fields are the Parameters.
	InputType string `json:"input_type"`
	// Outran is the function that raises OverBudget.
	Outran string `json:"outran"`

	Parameters []Variable `json:"parameters"`
	Variables  []Variable `json:"variables"`
	Steps      []Step     `json:"steps"`
	// Writes are statements that apply the last steps' results.
	Writes []Step `json:"writes"`
}

// Input is an expression for the first argument of Plan.Changes. It takes one for each source, in
// order: an array made by Source.Net, or NULL if the source has no changes.
func (p Program) Input(arrays []string) string {
	return "ROW(" + strings.Join(arrays, ",\n") + ")::" + p.InputType
}

var variableName = regexp.MustCompile(`mqtd_[\w.]+`)

// Reached returns the steps and writes that can run when only the source with the given Parameter has changes.
func (p Program) Reached(parameter string) (reached []Step) {
	filled := map[string]bool{parameter: true}
	for _, step := range slices.Concat(p.Steps, p.Writes) {
		canHold := func(clause string) bool {
			names := variableName.FindAllString(clause, -1)
			return len(names) == 0 || strings.HasPrefix(clause, "NOT ") || slices.ContainsFunc(names, func(name string) bool { return filled[name] })
		}
		// A condition is a conjunction of guards, and may ask whether the merge streams, which a small one does not.
		if !slices.ContainsFunc(strings.Split(step.When, " AND "), func(clause string) bool { return !canHold(clause) }) {
			reached, filled[step.Into] = append(reached, step), true
		}
	}
	return reached
}

// Variable is an array of some type.
type Variable struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// Step is one statement.
type Step struct {
	About string `json:"about"`
	// When is the condition under which it runs: guards and tests of the variable streaming, joined by AND. Other
	// conditions are derived from its text, so no guard may be negated, and no AND may stand within an OR.
	When string `json:"when"`
	SQL  string `json:"sql"`
	// Into is the variable that takes its rows, after those it already holds if Appends is set.
	Into    string `json:"into,omitempty"`
	Appends bool   `json:"appends,omitempty"`
	// Replaces is set when an earlier step may have given that variable rows.
	Replaces bool `json:"replaces,omitempty"`
	// Counted tells when its rows count against the Budget.
	Counted Counting `json:"counted,omitempty"`
	// Lengths, if set, is the array that SQL expects in the variable mqtd_lengths.
	Lengths string `json:"lengths,omitempty"`
	// Whole is set when it recomputes a part of the query whole.
	Whole bool `json:"whole,omitempty"`
	// Tentative is set when it is given up past a small budget, and a later step streams its rows instead.
	Tentative bool `json:"tentative,omitempty"`

	// call, if set, gives the array of its rows through a function.
	call string
	// fixedBytes is the most that one of its rows takes, or 0 if that is not known.
	fixedBytes int
}

// Counting is when a step's rows count against the Budget.
type Counting string

const (
	// AsTheyCome stops the step at the first row too many.
	AsTheyCome Counting = ""
	// Afterwards is for rows that take hardly more room than those which they come from.
	Afterwards Counting = "afterwards"
	// Never is for a step that only picks out some of another's rows. It is too quick to have a lap of its own.
	Never Counting = "never"
)

// variable is a Variable, with the names under which steps read the fields of its rows.
type variable struct {
	Variable
	fields []string
	// tentative is set when the steps that fill it are.
	tentative bool
	// One that has a when is no array, and is empty unless that holds. It is a query over arrays, or else it is streamed: a CTE, the union of its terms.
	when  guard
	query string
	terms []string
}

// guard lists variables, and holds when any of them has rows.
type guard []string

const always = "true"

func either(guards ...guard) guard {
	all := slices.Concat(guards...)
	slices.Sort(all)
	return slices.Compact(all)
}

func (g guard) String() string {
	if slices.Contains(g, always) {
		return always
	}
	if len(g) == 0 {
		return "false"
	}
	return strings.Join(rel.Each(g, func(name string) string { return "cardinality(" + name + ") > 0" }), " OR ")
}

func both(a, b guard) string { return "(" + a.String() + ") AND (" + b.String() + ")" }

// guard never holds for a nil variable, which stands for what cannot change.
func (v *variable) guard() guard {
	switch {
	case v == nil:
		return nil
	case v.when != nil:
		return v.when
	}
	return guard{v.Name}
}

func (v *variable) isStreamed() bool { return v.when != nil && v.query == "" }

// item is the variable as FROM spells it.
func (v *variable) item() string {
	if v.when != nil {
		return cmp.Or(v.query, v.Name)
	}
	return "unnest(" + v.Name + ")"
}

// declare adds a variable of a type that exists.
func (b *builder) declare(hint, typeName string, fields ...string) *variable {
	v := &variable{Variable: Variable{"mqtd_" + b.objects.New(hint), typeName}, fields: fields}
	b.plan.Program.Variables = append(b.plan.Program.Variables, v.Variable)
	return v
}

// declareRows adds a variable, and a type for its rows.
func (b *builder) declareRows(hint string, columns ...[]*rel.Column) *variable {
	all := slices.Concat(columns...)
	b.widest = max(b.widest, len(all))
	v := b.declare(hint, "", rel.NamesOf(all)...)
	v.Type = b.object(strings.TrimPrefix(v.Name, "mqtd_") + "_row")
	b.fixedBytes[v.Name] = fixedBytes(all)
	b.plan.Program.Variables[len(b.plan.Program.Variables)-1] = v.Variable
	b.addCode(createType(v.Type, all))
	return v
}

// read selects a variable's rows, and can give their first fields other names.
func (b *builder) read(v *variable, renamed ...string) rel.Select {
	names := slices.Concat(renamed, v.fields[len(renamed):])
	return rel.FromItem(rel.Aliased(v.item(), b.printer.Alias(), names), names...)
}

// as selects a variable's rows under a given alias.
func (v *variable) as(alias string) rel.Select {
	return rel.FromItem(rel.Aliased(v.item(), alias, v.fields), v.fields...)
}

// packed selects each of some rows as an element of the variable.
func (v *variable) packed(p *rel.Printer, rows rel.Select) string {
	return pack(p, rows.Only(v.fields...), v.Type)
}

// assign adds a step that sets a variable to some rows, and returns the step.
func (b *builder) assign(v *variable, when, about string, rows rel.Select) *Step {
	if v.isStreamed() {
		b.stream.add(b.printer, v, when, rows)
		return &Step{} // The step of its tentative form tells what there is to tell.
	}
	return b.step(Step{About: about, When: when, Into: v.Name, Tentative: v.tentative, SQL: v.packed(b.printer, rows)})
}

// pick sets a variable to those rows of another of its type that meet a condition.
func (b *builder) pick(v, from *variable, when guard, about, condition string) {
	rows := "SELECT mqtd_change FROM " + from.item() + " AS mqtd_change WHERE " + condition
	b.step(Step{About: about, When: when.String(), Into: v.Name, Counted: Never, SQL: rows})
}

// extend is assign for rows that join those already there.
func (b *builder) extend(v *variable, when, about string, rows rel.Select) *Step {
	step := b.assign(v, when, about, rows)
	step.Appends = true
	return step
}

func (b *builder) step(step Step) *Step {
	steps := &b.plan.Program.Steps
	step.fixedBytes = b.fixedBytes[step.Into]
	step.Replaces = slices.ContainsFunc(*steps, func(earlier Step) bool { return earlier.Into == step.Into })
	*steps = append(*steps, step)
	return b.lastStep()
}

func (b *builder) lastStep() *Step { return &b.plan.Program.Steps[len(b.plan.Program.Steps)-1] }
