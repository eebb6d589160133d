package deferred

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// quickLogBytes is so far within the default budget that netting as much needs no limits of its own.
const quickLogBytes = "12000000"

// alwaysMerged is the least that mqtd_internal.most_changes gives, so for no more changes that need not be worked out.
const alwaysMerged = "5000"

const position = "mqtd_state.reached"

// quickMerge generates the two halves of the quick refresh's merge: one reads, and one writes.
type quickMerge struct {
	*catalog.MQT
	plan    *planner.Plan
	sources []staging.Source
}

func (q quickMerge) code(settings catalog.Settings) (statements []string) {
	if q.addsInPlace() {
		statements = slices.Clone(q.plan.Sums.InPlace.Code)
	}
	return append(statements, q.readLogs(), q.mergeLogs(settings))
}

func (q quickMerge) addsInPlace() bool { return q.plan.Sums != nil && q.plan.Sums.InPlace != nil }

// mergeLogs creates the function that writes what readLogs finds, and records the run. With no deadline, no changes are too many either.
func (q quickMerge) mergeLogs(settings catalog.Settings) string {
	write := "counts := " + q.plan.Apply + "(read.mqtd_changeset);"
	if q.addsInPlace() {
		write = sqltext.Fill(`
			IF read.mqtd_sums IS NULL THEN
			  {apply}
			ELSE
			  counts := {add}(read.mqtd_sums);
			  IF NOT counts.mqtd_is_done THEN
			    RAISE SQLSTATE '{declined}';
			  END IF;
			END IF;`, sqltext.Holes{"apply": write, "add": q.plan.Sums.InPlace.Function, "declined": Declined})
	}
	return sqltext.Fill(`
		CREATE FUNCTION {name}(state mqtd_internal.states, deadline timestamptz, began timestamptz, quiet boolean)
		RETURNS mqtd_internal.runs LANGUAGE plpgsql
		{settings}
		AS {body}`, sqltext.Holes{"name": q.ID.MergeLogsFunction(), "settings": settings.ForMerging().Clauses(), "body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  read record := {read}(state, deadline);
			  counts record;
			  run mqtd_internal.runs;
			BEGIN
			  {write}
			  run := ROW(NULL, {id}, began, clock_timestamp(), CASE WHEN (read.mqtd_changeset).mixed THEN 'mixed' ELSE 'incremental' END,
			    NULL, NULL, read.mqtd_changes, coalesce(counts.mqtd_updated, '0'), coalesce(counts.mqtd_deleted, '0'), coalesce(counts.mqtd_inserted, '0'),
			    NULL, (read.mqtd_changeset).laps);
			  IF (state.observed).stamp IS NULL OR current_setting('transaction_isolation') <> 'read committed' THEN
			    PERFORM mqtd_internal.check_snapshot({id});
			  END IF;
			  UPDATE mqtd_internal.states
			  SET reached = read.mqtd_reached, last_success = run.finished_at, last_error = NULL,
			      merge_ms = CASE WHEN run.changes > 0 THEN date_part('epoch', run.finished_at - began) * '1000' ELSE merge_ms END,
			      merge_changes = CASE WHEN run.changes > 0 THEN run.changes ELSE merge_changes END
			  WHERE mqt = {id};
			  IF NOT quiet OR run.changes + run.updated + run.deleted + run.inserted > 0 THEN
			    INSERT INTO mqtd_internal.runs (mqt, started_at, finished_at, method, changes, updated, deleted, inserted, laps)
			    VALUES ({id}, began, run.finished_at, run.method, run.changes, run.updated, run.deleted, run.inserted, run.laps);
			  END IF;
			  RETURN run;
			END`, sqltext.Holes{"read": q.ID.ReadLogsFunction(), "write": write, "id": q.ID.String()}))})
}

func changesOf(s staging.Source) string { return "mqtd_changes_" + strconv.Itoa(s.ID.Number) }

// readLogs creates the function that computes a changeset from the logs, or else sums to add in place.
// It is STABLE, so all its statements share one snapshot.
func (q quickMerge) readLogs() string {
	var tallies, nets, changes, variables []string
	for _, s := range q.sources {
		variables, changes = append(variables, changesOf(s)+" bigint;"), append(changes, "coalesce("+changesOf(s)+", '0')")
		tallies, nets = append(tallies, q.tally(s)), append(nets, sqltext.Fill(`
			IF {changes} > 0 THEN
			  {parameter} := {net};
			END IF;`, sqltext.Holes{"changes": changesOf(s), "parameter": s.Parameter, "net": s.Net(s.LogRows(position), planner.Budget{})}))
	}
	hasWork, sums := "mqtd_changes > 0", ""
	if q.plan.Clock {
		hasWork = "true"
	}
	budget := planner.DefaultBudget()
	budget.Deadline = "mqtd_deadline"
	merge := sqltext.Fill(`
		{nets}
		IF {has_work} THEN
		  mqtd_changeset := {call};
		END IF;`, sqltext.Holes{"nets": strings.Join(nets, "\n"), "has_work": hasWork, "call": q.plan.Call(planner.Input, budget)})
	if q.addsInPlace() {
		sums, merge = ", OUT mqtd_sums "+q.plan.Sums.Type+"[]", q.sumUpOr(merge, nets[q.plan.Facts])
	}
	return sqltext.Fill(`
		CREATE FUNCTION {name}(mqtd_state mqtd_internal.states, mqtd_deadline timestamptz,
		  OUT mqtd_changeset {changeset}, OUT mqtd_changes bigint, OUT mqtd_reached mqtd_internal.log_position{sums})
		LANGUAGE plpgsql STABLE AS {body}`, sqltext.Holes{"name": q.ID.ReadLogsFunction(), "changeset": q.plan.Changeset, "sums": sums, "body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  {input} {input_type} := {nothing};
			  {variables}
			  mqtd_bytes bigint;
			  mqtd_is_unusual boolean;
			BEGIN
			  IF (mqtd_internal.stamp_of(mqtd_state, (mqtd_state.observed).relations, (mqtd_state.observed).names) = (mqtd_state.observed).stamp) IS NOT TRUE THEN
			    IF (SELECT changed OR gap IS NOT NULL FROM mqtd_internal.find_gap({id})) THEN
			      RAISE SQLSTATE '{declined}';
			    END IF;
			  END IF;
			  {refuse_staged}
			  {tallies}
			  mqtd_changes := {changes};
			  IF mqtd_changes > {always_merged} THEN
			    IF mqtd_deadline IS NOT NULL AND mqtd_changes > (mqtd_internal.auto_limits(mqtd_state, {bytes})).changes THEN
			      RAISE SQLSTATE '{declined}';
			    END IF;
			  END IF;
			  mqtd_reached := {reached};
			  {merge}
			END`, sqltext.Holes{
		"input": planner.Input, "input_type": q.plan.Program.InputType, "nothing": q.plan.Program.Input(slices.Repeat([]string{"'{}'"}, len(q.sources))),
		"variables": strings.Join(variables, "\n"), "id": q.ID.String(), "declined": Declined, "tallies": strings.Join(tallies, "\n"),
		"changes": strings.Join(changes, " + "), "refuse_staged": q.refuseStaged(), "merge": merge, "reached": staging.Reached,
		"always_merged": alwaysMerged, "bytes": bytesOf(q.sources),
	}))})
}

// refuseStaged declines if a staging table has rows. One that was never written has no page, which is far quicker to see than to plan a query of it.
func (q quickMerge) refuseStaged() string {
	var sizes, tests []string
	for _, s := range q.sources {
		sizes = append(sizes, "pg_relation_size("+sqltext.Literal(s.ID.StagingTable())+", 'main')")
		tests = append(tests, "EXISTS (SELECT FROM "+s.ID.StagingTable()+")")
	}
	return sqltext.Fill(`
		IF {sizes} > 0 THEN
		  IF {tests} THEN
		    RAISE SQLSTATE '{declined}';
		  END IF;
		END IF;`, sqltext.Holes{"sizes": strings.Join(sizes, "\n  + "), "tests": strings.Join(tests, "\n  OR "), "declined": Declined})
}

// tally counts a source's changes, and adds their bytes to those of the sources before it.
func (q quickMerge) tally(s staging.Source) string {
	return sqltext.Fill(`
		IF pg_relation_size({log}, 'main') > 0 THEN
		  {query}
		  INTO {changes}, mqtd_bytes, mqtd_is_unusual;
		  IF mqtd_is_unusual OR mqtd_bytes > {most_bytes} THEN
		    RAISE SQLSTATE '{declined}';
		  END IF;
		END IF;`, sqltext.Holes{
		"log": sqltext.Literal(s.Log.Table()), "query": s.Tally(position, "mqtd_bytes"), "changes": changesOf(s), "most_bytes": quickLogBytes, "declined": Declined,
	})
}

// sumUpOr sums the changes up if only the facts have any, and else merges them. Rows that come and go cancel in a sum, so they
// may not need netting. For a join they do, as that is planned for their number.
func (q quickMerge) sumUpOr(merge, net string) string {
	facts, sums := q.sources[q.plan.Facts], q.plan.Sums
	rows := "unnest(" + facts.Parameter + ")"
	if len(q.sources) == 1 && sums.InPlace.SkipsNetting {
		rows, net = sqltext.Parens(facts.LogRows(position)), ""
	}
	return sqltext.Fill(`
		IF mqtd_changes > 0 AND mqtd_changes = {facts} THEN
		  {net}
		  mqtd_changeset.laps := mqtd_internal.end_step(NULL, {taken}, mqtd_changes::integer, NULL);
		  mqtd_sums := {sums};
		  IF cardinality(mqtd_sums) > {most} THEN
		    RAISE SQLSTATE '{declined}';
		  END IF;
		  mqtd_changeset.laps := mqtd_internal.end_step(mqtd_changeset.laps, {summed}, cardinality(mqtd_sums), mqtd_deadline);
		  RETURN;
		END IF;
		{merge}`, sqltext.Holes{
		"facts": changesOf(facts), "net": net, "taken": sqltext.Literal(planner.FirstStep), "sums": sums.Of(rows), "most": sums.Most, "declined": Declined,
		"summed": sqltext.Literal(sums.InPlace.About), "merge": merge,
	})
}
