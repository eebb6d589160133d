package plannertest

import (
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// Each mode runs other parts of a plan. These methods run the same parts, with no trigger around them and no wait for a lock.

// AssertReadsRight lays the pending changes over the table as a real-time read does, writes nothing, and compares that with the query.
func (table *Table) AssertReadsRight(t T) {
	t.Helper()
	table.script = append(table.script, "-- read "+table.Name)
	table.isInline = false
	output := table.plan.Output
	var names []string
	for _, column := range output.Columns {
		names = append(names, column.Name)
	}
	table.assertRows(t, sqltext.Fill(`
		WITH mqtd_computed AS MATERIALIZED (SELECT ({changes}).output_changes), mqtd_pending AS MATERIALIZED ({pending})
		SELECT {columns} FROM {table} WHERE mqtd_tid NOT IN (SELECT mqtd_tid FROM mqtd_pending WHERE mqtd_weight < 0)
		UNION ALL
		SELECT {values} FROM mqtd_pending WHERE mqtd_weight > 0`, sqltext.Holes{
		"changes": table.plan.Call(table.input(planner.Budget{}), planner.Budget{}), "table": output.View,
		"pending": output.Pending("(TABLE mqtd_computed)"), "columns": strings.Join(names, ", "), "values": strings.Join(output.Values, ", "),
	}))
}

// MergeAsWriter merges as an immediate or commit table does: it works out its locks, and sums the changes up where the plan can.
func (table *Table) MergeAsWriter(t T, budget planner.Budget) error {
	t.Helper()
	table.isInline = true
	if keys := table.plan.LockKeys; keys != "" && !table.plan.Clock {
		table.run(t, "DO "+sqltext.Dollar("DECLARE "+planner.Input+" "+table.plan.Program.InputType+" := "+table.input(planner.Budget{})+
			"; BEGIN PERFORM FROM ("+keys+") AS keys; END"))
	}
	sums := table.sums(t)
	if sums == "" {
		return table.Merge(t, budget)
	}
	table.script = append(table.script, "-- add the sums of "+table.Name)
	return table.write(t, table.addOneByOne(table.ofOneRowOr(t, sums), budget))
}

// ofOneRowOr stands for some sums. It takes the shorter way to them if only one row has changed.
func (table *Table) ofOneRowOr(t T, sums string) string {
	t.Helper()
	one := table.plan.Sums.OneRow
	if one == nil {
		return sums
	}
	var rows [2]string
	for i, sign := range []string{"< 0", "> 0"} {
		side := "(SELECT * FROM unnest(" + table.netted(table.plan.Sources[0]) + ") WHERE " + planner.Weight + sign + ")"
		switch table.Number(t, "SELECT coalesce(sum(abs("+planner.Weight+")), 0) FROM "+side+" AS side") {
		case 0:
		case 1:
			rows[i] = side
		default:
			return sums
		}
	}
	if rows[0]+rows[1] == "" {
		return sums
	}
	return "coalesce((SELECT ARRAY[ROW(one.*)::" + table.plan.Sums.Type + "] FROM (" + one.Select(rows[0], rows[1]) + ") AS one), " + sums + ")"
}

// addOneByOne is a statement that finds each sum's group, and updates it where the plan can. The other sums take its steps.
func (table *Table) addOneByOne(all string, budget planner.Budget) string {
	sums, inPlace := table.plan.Sums, ""
	if sums.Update != nil {
		lookups := []planner.Lookup{planner.AnyVersion, planner.NewestFirst}
		update := sums.Update(lookups[len(table.script)%len(lookups)])
		inPlace = update.Store + "\nRETURNING * INTO " + planner.Totals + ";\nIF FOUND THEN\n"
		if update.Trial != "" {
			inPlace += update.Trial + " INTO mqtd_tried;\n"
		}
		if update.Table != "" {
			inPlace += update.Table + ";\n"
		}
		inPlace += "CONTINUE;\nEND IF;"
	}
	return "DO " + sqltext.Dollar(sqltext.Fill(`
		DECLARE
		  mqtd_sums {type}[] := {sums};
		  mqtd_rest {type}[] := '{}';
		  {sum} {type};
		  {totals} {store};
		  mqtd_tried record;
		BEGIN
		  FOREACH {sum} IN ARRAY {in_lock_order} LOOP
		    PERFORM {lock_key};
		    PERFORM {find};
		    {in_place}
		    mqtd_rest := mqtd_rest || {sum};
		  END LOOP;
		  PERFORM {apply}({changes});
		END`, sqltext.Holes{
		"type": sums.Type, "sums": all, "sum": planner.Sum, "totals": planner.Totals, "store": sums.Store, "in_lock_order": sums.InLockOrder("mqtd_sums"),
		"lock_key": sums.LockKey, "find": sums.Find, "in_place": inPlace, "apply": table.plan.Apply, "changes": sums.Call("mqtd_rest", budget),
	}))
}

// MergeAsRefresh merges as a deferred table does: in place where the plan can, and else by its steps.
func (table *Table) MergeAsRefresh(t T, budget planner.Budget) error {
	t.Helper()
	table.isInline = false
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
		if i != table.plan.Facts && table.Number(t, "SELECT cardinality("+table.netted(source)+")") > 0 {
			return ""
		}
	}
	return table.plan.Sums.Of(sqltext.Parens(table.changesOf(table.plan.Sources[table.plan.Facts])))
}

// sumsCode is what the modes install for a plan's Sums.
func sumsCode(plan *planner.Plan) []string {
	switch {
	case plan.Sums == nil:
		return nil
	case plan.Sums.InPlace == nil:
		return plan.Sums.Code
	}
	return plan.Sums.InPlace.Code
}
