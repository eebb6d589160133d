// Package deferred refreshes an MQT from its staged changes, and reads a real-time one through them.
//
// refresh.sql has the refresh from start to end. It calls the functions that this file generates for each MQT.
package deferred

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// Routine refreshes an MQT, given its id and the parameters wanted, quiet and force.
const Routine = "mqtd_internal.refresh_from_staged"

// refreshFunction creates a function that refreshes an MQT by a routine such as Routine.
func refreshFunction(name string, m *catalog.MQT, sources []staging.Source, routine string) string {
	refusal, quick, declarations := "", "", ""
	if hasQuickRefresh(m, sources) {
		quick, declarations = quickRefresh(m, sources), QuickDeclarations
	}
	if slices.ContainsFunc(sources, func(s staging.Source) bool { return s.Capture == catalog.FromWAL }) {
		refusal = sqltext.Fill(`
			IF NOT wal_staged THEN
			  PERFORM mqtd_internal.refuse_without_wal({id});
			END IF;`, sqltext.Holes{"id": m.ID.String()})
	}
	return sqltext.Fill(`
		CREATE FUNCTION {name}(wanted text, quiet boolean, force boolean, wal_staged boolean) RETURNS mqtd_internal.runs
		LANGUAGE plpgsql SET search_path = {path} SET jit = off SET plan_cache_mode = force_generic_plan
		AS {body}`, sqltext.Holes{"name": name, "path": catalog.SafePath, "body": sqltext.Dollar(sqltext.Fill(`
			{declarations}
			BEGIN
			  {refusal}
			  {quick}
			  RETURN {routine}({id}, wanted, quiet, force);
			END`, sqltext.Holes{"refusal": refusal, "quick": quick, "declarations": declarations, "routine": routine, "id": m.ID.String()}))})
}

// Jobs creates the functions among which a refresh picks. Each takes the staged rows, looks at the
// catalogs and reads the sources in a single statement, and so under one snapshot.
func Jobs(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) []string {
	settings = settings.With("work_mem", catalog.WorkMemory)
	replace := ReplaceJob(m, plan, sources, settings)
	if !m.HasPlan() {
		return []string{replace}
	}
	rebuild := JobFunction(m.ID.RebuildFunction(), settings, "", RebuildOrLoad(plan, func(statement planner.Statement) string {
		return recompute(m, sources, statement)
	}))
	jobs := []string{merge(m, plan, sources, settings), rebuild, replace}
	if hasQuickRefresh(m, sources) {
		jobs = append(jobs, quickMerge{m, plan, sources}.code(settings)...)
	}
	if plan.RangeRebuild != nil {
		jobs = append(jobs, shed(m, plan, sources, settings))
	}
	if restore := plan.Restore; restore != nil {
		jobs = append(jobs, JobFunction(m.ID.RestoreFunction(), settings, "", sqltext.Fill(`
			WITH {writes}
			SELECT {counts}
			INTO mqtd_result.updated, mqtd_result.deleted, mqtd_result.inserted;`, sqltext.Holes{"writes": restore.With, "counts": restore.Counts})))
	}
	return jobs
}

// RebuildOrLoad runs a plan's Rebuild, or its Load if there is nothing to compare with.
func RebuildOrLoad(plan *planner.Plan, run func(planner.Statement) string) string {
	var emptying []string
	for _, store := range plan.Stores {
		emptying = append(emptying, "DELETE FROM "+store.Table+" WHERE true;")
	}
	return sqltext.Fill(`
		IF EXISTS (SELECT FROM {table}) THEN
		  {rebuild}
		ELSE
		  {emptying}
		  {load}
		END IF;`, sqltext.Holes{"table": plan.Output.View, "rebuild": run(plan.Rebuild), "emptying": strings.Join(emptying, "\n"), "load": run(plan.Load)})
}

// ReplaceJob creates the function that recomputes through the plain query.
func ReplaceJob(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) string {
	fromQuery := plan.Output.Replace()
	if m.Method == config.MethodAppend {
		fromQuery = plan.Output.Append()
	}
	return JobFunction(m.ID.ReplaceFunction(), settings, "", recompute(m, sources, fromQuery))
}

func merge(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) string {
	selection := staging.Selection{Takes: true, Slice: "mqtd_limits.slice", Budget: planner.DefaultBudget()}
	if m.InsertsOnly {
		// A slice of one row cannot be cut further.
		unlessSingle := func(limit string) string { return "CASE WHEN NOT mqtd_single THEN " + limit + " END" }
		selection.Budget.Rows, selection.Budget.Bytes = unlessSingle(selection.Budget.Rows), unlessSingle(selection.Budget.Bytes)
	}
	selection.Budget.Deadline = "mqtd_limits.deadline"
	declarations := "mqtd_read record;\nmqtd_counts record;"
	if m.InsertsOnly {
		declarations += "\nmqtd_single boolean := coalesce(upper(mqtd_limits.slice) - lower(mqtd_limits.slice) = 1, false);"
	}
	worthMerging := "gap IS NULL AND (changes > mqtd_limits.changes AND changes - " + staging.Unfelt(sources) + " > mqtd_limits.changes) IS NOT TRUE"
	return JobFunction(m.ID.MergeFunction(), settings.ForMerging(), declarations, sqltext.Fill(`
		{changes};
		mqtd_counts := {apply}(mqtd_read.changeset);
		mqtd_result := ROW(mqtd_read.observed, mqtd_read.gap, mqtd_read.truncated, (mqtd_read.changeset).mixed, mqtd_read.changes,
		  coalesce(mqtd_counts.mqtd_updated, 0), coalesce(mqtd_counts.mqtd_deleted, 0), coalesce(mqtd_counts.mqtd_inserted, 0), mqtd_read.reached,
		  (mqtd_read.changeset).laps);`,
		sqltext.Holes{"changes": changes(m, plan, sources, selection, worthMerging), "apply": plan.Apply}))
}

// JobFunction creates a job whose body sets mqtd_result.
func JobFunction(name string, settings catalog.Settings, declarations, body string) string {
	return sqltext.Fill(`
		CREATE FUNCTION {name}(mqtd_limits mqtd_internal.merge_limits) RETURNS mqtd_internal.job_result LANGUAGE plpgsql
		{settings}
		AS {body}`, sqltext.Holes{"name": name, "settings": settings.Clauses(), "body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  mqtd_result mqtd_internal.job_result;
			  {declarations}
			BEGIN
			  {body}
			  RETURN mqtd_result;
			END`, sqltext.Holes{"declarations": declarations, "body": body}))})
}

func recompute(m *catalog.MQT, sources []staging.Source, statement planner.Statement) string {
	batch := staging.Selection{Takes: true}.Of(sources)
	return sqltext.Fill(`
		WITH {batch},
		{writes}
		SELECT (mqtd_internal.find_gap({id})).observed, NULL, false, false, changes,
		  {counts},
		  {reached}
		INTO mqtd_result
		FROM mqtd_batch;`, sqltext.Holes{"batch": batch.With, "writes": statement.With, "id": m.ID.String(), "counts": statement.Counts, "reached": staging.Reached})
}

// changes computes a changeset into mqtd_read, or NULL where the staged changes do not tell the whole story.
// An inserts-only MQT has nothing better to go by.
func changes(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, selection staging.Selection, trusted string) string {
	return changesBeside(nil, m, plan, sources, selection, trusted)
}

// changesBeside also runs some writes under the same snapshot, if it is given any, and puts their counts into mqtd_read.
func changesBeside(writes *planner.Statement, m *catalog.MQT, plan *planner.Plan, sources []staging.Source, selection staging.Selection, trusted string) string {
	batch := selection.Of(sources)
	reached := ""
	if selection.Takes {
		reached = staging.Reached + " AS reached,"
	}
	if writes != nil {
		batch.With, reached = batch.With+",\n"+writes.With, reached+"\n"+writes.Counts+","
	}
	trusted += " AND NOT mqtd_found.truncated"
	if m.InsertsOnly {
		trusted = "true"
	}
	return sqltext.Fill(`
		WITH {batch}
		SELECT CASE WHEN changed THEN observed END AS observed, gap, mqtd_found.truncated OR mqtd_batch.truncated AS truncated, changes,
		  {reached}
		  CASE WHEN {trusted} AND NOT mqtd_batch.truncated THEN
		    {changes}
		  END AS changeset
		INTO mqtd_read
		FROM mqtd_batch, mqtd_internal.find_gap({id}) AS mqtd_found`, sqltext.Holes{
		"batch": batch.With, "trusted": trusted, "reached": reached, "changes": plan.Call(plan.Program.Input(batch.Arguments), selection.Budget), "id": m.ID.String(),
	})
}
