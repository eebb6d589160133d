package planner

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner/internal/rel"
)

func (v Variable) declaration() string { return v.Name + " " + v.Type + "[]" }

func lines(all []string) string { return strings.Join(all, "\n") }

// declarations ends each with the given text. With none, a variable is NULL, which stands for no rows.
func (p Program) declarations(initial string) string {
	return lines(rel.Each(p.Variables, func(v Variable) string { return v.declaration() + initial + ";" }))
}

// total counts the rows of some arrays.
func total(arrays []string) string {
	if len(arrays) == 0 {
		return "0"
	}
	return strings.Join(rel.Each(arrays, func(array string) string { return "coalesce(cardinality(" + array + "), 0)" }), "\n  + ")
}

func (p Program) signature() string { return Input + " " + p.InputType + ",\n  " + budgetParameters }

// bookkeeping declares what run needs besides the Variables.
func (p Program) bookkeeping() string {
	return sqltext.Fill(`
		mqtd_bytes_left bigint := mqtd_max_bytes - pg_column_size({input});
		mqtd_bytes_before bigint;
		mqtd_laps mqtd_internal.lap[];
		{lengths} integer[];
		{streaming}`, sqltext.Holes{"input": Input, "lengths": lengths, "streaming": p.declareStreaming()})
}

// run collects a step's rows within what is left of the budget.
func (p Program) run(s Step) string {
	if !s.Tentative {
		return p.assignment(s)
	}
	return sqltext.Fill(`
		IF NOT {streaming} THEN
		  BEGIN
		    {assignment}
		  EXCEPTION WHEN SQLSTATE '{code}' THEN
		    {streaming} := true;
		    PERFORM mqtd_internal.plan_afresh();
		  END;
		END IF;`, sqltext.Holes{"streaming": streaming, "code": OverBudget, "assignment": p.assignment(s)})
}

// collected is an expression for the array of a step's rows.
func (p Program) collected(s Step) string {
	budget := remainingBudget
	if s.Counted != AsTheyCome {
		budget = Budget{}
	} else if s.Tentative {
		budget = tentativeBudget
	}
	return budget.collect(s.SQL, s.About, p.Outran, s.fixedBytes)
}

func (p Program) assignment(s Step) string {
	rows := s.call
	if rows == "" {
		rows = p.collected(s)
	}
	if s.Counted == Never {
		return s.Into + " := " + rows + ";"
	} else if s.Appends {
		rows = "array_cat(" + s.Into + ", " + rows + ")"
	}
	holes := sqltext.Holes{"admit": p.admit(s), "into": s.Into, "rows": rows, "before": "", "grown": "", "lap": lap(s.About, "cardinality("+s.Into+")")}
	if s.Appends || s.Replaces {
		holes["before"], holes["grown"] = "mqtd_bytes_before := coalesce(pg_column_size("+s.Into+"), 0);", " + mqtd_bytes_before"
	}
	return sqltext.Fill(`
		{admit}
		{before}
		{into} := {rows};
		mqtd_bytes_left := mqtd_bytes_left{grown} - pg_column_size({into});
		{lap}`, holes)
}

// FirstStep names the first lap of every merge.
const FirstStep = "Take the captured changes"

// lap notes that a step has ended, and how many rows its variable holds by then.
func lap(about, rows string) string {
	return "mqtd_laps := mqtd_internal.end_step(mqtd_laps, " + sqltext.Literal(about) + ", " + rows + ", mqtd_deadline);"
}

func (s Step) guarded(statements ...string) string {
	if s.Lengths != "" {
		statements = slices.Insert(statements, 0, lengths+" := "+s.Lengths+";")
	}
	return sqltext.Fill(`
		-- {about}
		IF {when} THEN
		  {statements}
		END IF;`, sqltext.Holes{"about": s.About, "when": s.When, "statements": lines(statements)})
}

// defineFunctions creates the functions that run the steps and the writes.
func (b *builder) defineFunctions() {
	plan, program := b.plan, &b.plan.Program
	plan.Changes, plan.Changeset, plan.Apply = b.object("changes"), b.object("changeset"), b.object("apply")
	stores := b.writtenStores()
	written := rel.Each(stores, func(s *store) Variable { return s.changes.Variable })

	program.InputType = b.object("input")
	b.addCode("CREATE TYPE " + program.InputType + " AS " + sqltext.Parens(strings.Join(rel.Each(program.Parameters, func(v Variable) string {
		return strings.TrimPrefix(v.declaration(), Input+".")
	}), ",\n")))
	b.addCode(sqltext.Fill(`
		CREATE TYPE {changeset} AS (
		  {fields}
		  mixed boolean,
		  laps mqtd_internal.lap[]
		)`, sqltext.Holes{
		"changeset": plan.Changeset,
		"fields":    lines(rel.Each(written, func(v Variable) string { return changesetField(v) + " " + v.Type + "[]," })),
	}))
	for _, n := range b.stored {
		if gone := b.stores[n].gone; gone != nil {
			runOnDemand(program.Steps, gone)
		}
	}
	b.defineLongSteps()
	b.addCode(b.changesFunction(plan.Changes, *program))

	program.Writes = rel.Each(stores, func(s *store) Step { return s.writeStep(s.changes.Name) })
	b.addCode(sqltext.Fill(`
		CREATE FUNCTION {name}(mqtd_changeset {changeset}, OUT mqtd_updated bigint, OUT mqtd_deleted bigint, OUT mqtd_inserted bigint)
		LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS {body}`, sqltext.Holes{
		"name": plan.Apply, "changeset": plan.Changeset,
		"body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  mqtd_replaced bigint;
			BEGIN
			  {replan}
			  {stores}
			  {output}
			END`, sqltext.Holes{
			"replan": "IF mqtd_internal.are_many(" + total(rel.Each(stores, (*store).inChangeset)) + ") THEN\n  PERFORM mqtd_internal.plan_afresh();\nEND IF;",
			"stores": lines(rel.Each(stores[:len(stores)-1], (*store).writeHidden)),
			"output": plan.Output.store.writeCounted(),
		})),
	}))
}

func changesetField(v Variable) string { return strings.TrimPrefix(v.Name, "mqtd_") + "_changes" }

func (b *builder) writtenStores() []*store {
	return append(b.ownTables(), b.plan.Output.store)
}

// changesFunction creates a function that runs a program's steps.
func (b *builder) changesFunction(name string, program Program) string {
	inputs := rel.Each(program.Parameters, func(v Variable) string { return v.Name })
	return sqltext.Fill(`
		CREATE FUNCTION {name}({parameters}) RETURNS {changeset}
		LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET work_mem = '{memory}' AS {body}`, sqltext.Holes{
		"name": name, "memory": WorkMemory, "parameters": program.signature(), "changeset": b.plan.Changeset,
		"body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  {variables}
			  {bookkeeping}
			  mqtd_mixed boolean;
			BEGIN
			  {first_lap}
			  {steps}
			  RETURN ROW({written}, mqtd_mixed IS TRUE, mqtd_laps)::{changeset};
			END`, sqltext.Holes{
			"variables": program.declarations(""), "bookkeeping": program.bookkeeping(), "first_lap": lap(FirstStep, total(inputs)), "changeset": b.plan.Changeset,
			"written": sqltext.List(rel.Each(b.writtenStores(), func(s *store) string { return s.changes.Name })),
			"steps": nested(program.Steps, nil, func(s Step) string {
				if s.Whole {
					return program.run(s) + "\nmqtd_mixed := true;"
				}
				return program.run(s)
			}),
		})),
	})
}

// ExplainFunction creates a function that takes the arguments of Plan.Changes, and returns
// PostgreSQL's plan for each step, line by line. To analyze, it runs the writes too, and leaves
// out the steps that have nothing to do.
func (p Program) ExplainFunction(name string, analyze bool) string {
	// With an empty array, the server would see that a step has nothing to do, and show no plan.
	explain, initial := "EXPLAIN", " := '{NULL}'"
	if analyze {
		explain, initial = "EXPLAIN (ANALYZE)", ""
	}
	shown := rel.Each(slices.Concat(p.Steps, p.Writes), func(s Step) string {
		statements := []string{sqltext.Fill(`
			RETURN NEXT {about};
			FOR mqtd_line IN {explain} {sql} LOOP
			  RETURN NEXT '  ' || mqtd_line;
			END LOOP;`, sqltext.Holes{"about": sqltext.Literal(s.About), "explain": explain, "sql": s.SQL})}
		if s.Tentative {
			s.When = "(" + s.When + ") AND NOT " + streaming
		}
		if !analyze {
			s.When = always
		} else if s.Into != "" {
			statements = append(statements, p.run(s))
		}
		return s.guarded(statements...)
	})
	return sqltext.Fill(`
		CREATE FUNCTION {name}({parameters}) RETURNS SETOF text
		LANGUAGE plpgsql AS {body}`, sqltext.Holes{
		"name": name, "parameters": p.signature(),
		"body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  {variables}
			  {bookkeeping}
			  mqtd_line text;
			BEGIN
			  {steps}
			END`, sqltext.Holes{"variables": p.declarations(initial), "bookkeeping": p.bookkeeping(), "steps": lines(shown)})),
	})
}
