package plannertest

import (
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// Each mode runs other parts of a plan. These methods run the same parts, with no trigger and no lock around them.

// AssertReadsRight lays the pending changes over the table as a real-time read does, writes nothing, and compares that with the query.
func (table *Table) AssertReadsRight(t T) {
	t.Helper()
	table.script = append(table.script, "-- read "+table.Name)
	output := table.plan.Output
	var names []string
	for _, column := range output.Columns {
		names = append(names, column.Name)
	}
	table.assertRows(t, sqltext.Fill(`
		WITH mqtd_pending AS MATERIALIZED (SELECT * FROM unnest(({changes}).output_changes))
		SELECT {columns} FROM {table} WHERE mqtd_tid NOT IN (SELECT mqtd_tid FROM mqtd_pending WHERE mqtd_weight < 0)
		UNION ALL
		SELECT {values} FROM mqtd_pending WHERE mqtd_weight > 0`, sqltext.Holes{
		"changes": table.plan.Call(table.input(planner.Budget{}), planner.Budget{}), "table": output.View,
		"columns": strings.Join(names, ", "), "values": strings.Join(output.Values, ", "),
	}))
}

// MergeAsWriter merges as an immediate or commit table does: it works out its locks, and sums the changes up where the plan can.
func (table *Table) MergeAsWriter(t T, budget planner.Budget) error {
	t.Helper()
	if keys := table.plan.LockKeys; keys != "" && !table.plan.Clock {
		table.run(t, "DO "+sqltext.Dollar("DECLARE "+planner.Input+" "+table.plan.Program.InputType+" := "+table.input(planner.Budget{})+
			"; BEGIN PERFORM FROM ("+keys+") AS keys; END"))
	}
	sums := table.sums(t)
	if sums == "" {
		return table.Merge(t, budget)
	}
	table.script = append(table.script, "-- add the sums of "+table.Name)
	return table.write(t, "SELECT "+table.plan.Apply+"("+table.plan.Sums.Call(sums, budget)+")")
}

// MergeAsRefresh merges as a deferred table does: in place where the plan can, and else by its steps.
func (table *Table) MergeAsRefresh(t T, budget planner.Budget) error {
	t.Helper()
	if sums := table.sums(t); sums != "" && table.plan.Sums.InPlace != nil {
		table.Exec(t, "SAVEPOINT adding")
		if table.Number(t, "SELECT mqtd_is_done::int FROM "+table.plan.Sums.InPlace.Function+"("+sums+")") == 1 {
			table.run(t, append(table.copySources(), "RELEASE adding")...)
			return nil
		}
		table.Exec(t, "ROLLBACK TO adding; RELEASE adding")
	}
	return table.Merge(t, budget)
}

// sums is an expression for the sums of the changes, or empty unless the plan has Sums and only the facts have changed.
func (table *Table) sums(t T) string {
	t.Helper()
	if table.plan.Sums == nil {
		return ""
	}
	for i, source := range table.plan.Sources {
		if i != table.plan.Facts && table.Number(t, "SELECT cardinality("+source.Net(changesOf(source), planner.Budget{})+")") > 0 {
			return ""
		}
	}
	return table.plan.Sums.Of(sqltext.Parens(changesOf(table.plan.Sources[table.plan.Facts])))
}

// sumsCode is what the modes install for a plan's Sums.
func sumsCode(plan *planner.Plan) (statements []string) {
	if plan.Sums != nil {
		statements = append(statements, plan.Sums.Code...)
		if plan.Sums.InPlace != nil {
			statements = append(statements, plan.Sums.InPlace.Code)
		}
	}
	return statements
}
