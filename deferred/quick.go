package deferred

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// The quick refresh does the commonest one: no lock is in the way, the catalogs are as they were, and all changes are other
// transactions' rows in the logs. Otherwise it changes nothing, and the general routine takes over.
//
// A small refresh spends its time on a new connection's first look at each statement, function and table, so it has as few as can be.

// declined is the SQLSTATE with which the quick refresh undoes what it has begun.
const declined = "MQ001"

// quickLogBytes is so far within the default budget that netting as much needs no limits of its own.
const quickLogBytes = "12000000"

const quickDeclarations = `DECLARE
  state mqtd_internal.states;
  run mqtd_internal.runs;
  note text;
  ignored text;`

func hasQuickRefresh(m *catalog.MQT, sources []staging.Source) bool {
	return m.HasPlan() && !m.Inline() && !m.InsertsOnly && len(sources) > 0 &&
		!slices.ContainsFunc(sources, func(s staging.Source) bool { return s.Log == 0 || s.Capture != catalog.ByStatement || s.Lower != nil })
}

// quickRefresh is a statement that returns the run, unless it declines.
func quickRefresh(m *catalog.MQT, sources []staging.Source) string {
	limits := "NULL"
	if m.Method == config.MethodAuto {
		var sizes []string
		for _, s := range sources {
			sizes = append(sizes, "pg_relation_size("+s.ID.TableFunction()+"())")
		}
		limits = "CASE wanted WHEN 'auto' THEN mqtd_internal.auto_limits(state, " + strings.Join(sizes, "\n  + ") + ") END"
	}
	return sqltext.Fill(`
		IF wanted <> 'complete' THEN
		  BEGIN
		    LOCK {anchor} IN ACCESS SHARE MODE NOWAIT;
		    SELECT * INTO state FROM mqtd_internal.states WHERE mqt = {id} FOR NO KEY UPDATE NOWAIT;
		    run.started_at := clock_timestamp();
		    note := mqtd_internal.note_name('writing', {id});
		    IF state.last_success IS NULL OR coalesce(state.needs_replan, state.needs_recompute, nullif(current_setting(note, true), '')) IS NOT NULL THEN
		      RAISE SQLSTATE '{declined}';
		    END IF;
		    ignored := set_config(note, 'yes', true);
		    run := {merge}(state, {limits}, run.started_at, quiet);
		    ignored := set_config(note, '', true);
		    IF mqtd_internal.is_time_to_clear_up(run) THEN
		      PERFORM mqtd_internal.clear_up({id});
		    END IF;
		    RETURN run;
		  EXCEPTION
		    WHEN SQLSTATE '{declined}' OR lock_not_available THEN
		      NULL;
		    WHEN OTHERS THEN
		      IF NOT mqtd_internal.recoverable(SQLSTATE) THEN
		        RAISE;
		      ELSIF mqtd_internal.is_too_large(SQLSTATE) THEN
		        -- Merging again would only be given up again.
		        RETURN {routine}({id}, 'complete', quiet, force,
		          mqtd_internal.because(mqtd_internal.explain_choice(state, NULL, run.started_at), SQLERRM), run.started_at);
		      END IF;
		  END;
		END IF;`, sqltext.Holes{"anchor": m.ID.Anchor(), "id": m.ID.String(), "declined": declined, "merge": m.ID.MergeLogsFunction(), "limits": limits, "routine": Routine})
}

// mergeLogs creates the function that writes what readLogs finds, and records the run.
func mergeLogs(m *catalog.MQT, plan *planner.Plan, settings catalog.Settings) string {
	return sqltext.Fill(`
		CREATE FUNCTION {name}(state mqtd_internal.states, limits mqtd_internal.merge_limits, began timestamptz, quiet boolean)
		RETURNS mqtd_internal.runs LANGUAGE plpgsql
		{settings}
		AS {body}`, sqltext.Holes{"name": m.ID.MergeLogsFunction(), "settings": settings.ForMerging().Clauses(), "body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  read record := {read}(state, limits);
			  counts record := {apply}(read.mqtd_changeset);
			  run mqtd_internal.runs := ROW(NULL, {id}, began, clock_timestamp(), CASE WHEN (read.mqtd_changeset).mixed THEN 'mixed' ELSE 'incremental' END,
			    NULL, NULL, read.mqtd_changes, coalesce(counts.mqtd_updated, '0'), coalesce(counts.mqtd_deleted, '0'), coalesce(counts.mqtd_inserted, '0'),
			    NULL, (read.mqtd_changeset).laps);
			BEGIN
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
			END`, sqltext.Holes{"read": m.ID.ReadLogsFunction(), "apply": plan.Apply, "id": m.ID.String()}))})
}

// readLogs creates the function that computes a changeset from the logs. It is STABLE, so all its statements share one snapshot.
func readLogs(m *catalog.MQT, plan *planner.Plan, sources []staging.Source) string {
	var tallies, nets, changes, bytes, variables []string
	for _, s := range sources {
		tally := "mqtd_tally_" + strconv.Itoa(s.ID.Number)
		holes := sqltext.Holes{
			"tally": tally, "query": s.Tally("mqtd_state.reached"), "declined": declined, "parameter": s.Parameter, "net": s.NetLog("mqtd_state.reached"),
		}
		variables, changes, bytes = append(variables, tally+" record;"), append(changes, tally+".changes"), append(bytes, tally+".bytes")
		tallies = append(tallies, sqltext.Fill(`
			{query}
			INTO {tally};
			IF {tally}.is_unusual THEN
			  RAISE SQLSTATE '{declined}';
			END IF;`, holes))
		nets = append(nets, sqltext.Fill(`
			IF {tally}.changes > 0 THEN
			  {parameter} := {net};
			END IF;`, holes))
	}
	hasWork := "mqtd_changes > 0"
	if plan.Clock {
		hasWork = "true"
	}
	budget := planner.DefaultBudget()
	budget.Deadline = "mqtd_limits.deadline"
	return sqltext.Fill(`
		CREATE FUNCTION {name}(mqtd_state mqtd_internal.states, mqtd_limits mqtd_internal.merge_limits,
		  OUT mqtd_changeset {changeset}, OUT mqtd_changes bigint, OUT mqtd_reached mqtd_internal.log_position)
		LANGUAGE plpgsql STABLE AS {body}`, sqltext.Holes{"name": m.ID.ReadLogsFunction(), "changeset": plan.Changeset, "body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  {input} {input_type} := {nothing};
			  {variables}
			BEGIN
			  IF (mqtd_internal.catalog_stamp(mqtd_state, (mqtd_state.observed).relations) = (mqtd_state.observed).stamp) IS NOT TRUE THEN
			    IF (SELECT changed OR gap IS NOT NULL FROM mqtd_internal.find_gap({id})) THEN
			      RAISE SQLSTATE '{declined}';
			    END IF;
			  END IF;
			  {tallies}
			  mqtd_changes := {changes};
			  IF mqtd_changes > mqtd_limits.changes OR {bytes} > {most_bytes} THEN
			    RAISE SQLSTATE '{declined}';
			  END IF;
			  {nets}
			  IF {has_work} THEN
			    mqtd_changeset := {call};
			  END IF;
			  mqtd_reached := {reached};
			END`, sqltext.Holes{
		"input": planner.Input, "input_type": plan.Program.InputType, "nothing": plan.Program.Input(slices.Repeat([]string{"'{}'"}, len(sources))),
		"variables": strings.Join(variables, "\n"), "id": m.ID.String(), "declined": declined, "tallies": strings.Join(tallies, "\n"),
		"changes": strings.Join(changes, " + "), "bytes": strings.Join(bytes, " + "), "most_bytes": quickLogBytes,
		"nets": strings.Join(nets, "\n"), "has_work": hasWork, "call": plan.Call(planner.Input, budget), "reached": staging.Reached,
	}))})
}
