// Package deferred refreshes an MQT from its staged changes, and reads a real-time one through them.
package deferred

import (
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// Functions creates what mqtd_internal.refresh calls for one MQT. Each function takes the staged
// rows, looks at the catalogs and reads the sources in a single statement, and so under one snapshot.
func Functions(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) []string {
	batch, settings := staging.Draining(sources), settings.With("work_mem", catalog.WorkMemory)
	fromQuery := plan.Output.Replace()
	if m.Method == config.MethodAppend {
		fromQuery = plan.Output.Append()
	}
	statements := []string{job(m, "replace", settings, "", recompute(m, batch, fromQuery))}
	if m.FullRefreshReason != "" {
		return statements
	}

	var emptying []string
	for _, store := range plan.Stores {
		emptying = append(emptying, "DELETE FROM "+store.Table+";")
	}
	return append(statements,
		job(m, "rebuild", settings, "", sqltext.Fill(`
			IF EXISTS (SELECT FROM {table}) THEN
			  {rebuild}
			ELSE
			  {emptying}
			  {load}
			END IF;`, sqltext.Holes{
			"emptying": strings.Join(emptying, "\n"), "table": plan.Output.View,
			"rebuild": recompute(m, batch, plan.Rebuild), "load": recompute(m, batch, plan.Load),
		})),
		job(m, "merge", settings.ForMerging(), "mqtd_result record;\nmqtd_counts record;", sqltext.Fill(`
			{changes};
			mqtd_counts := {apply}(mqtd_result.changeset);
			mqtd_outcome := ROW(mqtd_result.facts, mqtd_result.gap, mqtd_result.truncated, (mqtd_result.changeset).mixed, mqtd_result.changes,
			  coalesce(mqtd_counts.mqtd_updated, 0), coalesce(mqtd_counts.mqtd_deleted, 0), coalesce(mqtd_counts.mqtd_inserted, 0));`, sqltext.Holes{"changes": changes(m, plan, batch, "gap IS NULL"), "apply": plan.Apply})),
	)
}

func job(m *catalog.MQT, name string, settings catalog.Settings, declarations, body string) string {
	return sqltext.Fill(`
		CREATE FUNCTION {name}() RETURNS mqtd_internal.outcome LANGUAGE plpgsql
		{settings}
		AS {body}`, sqltext.Holes{"name": m.ID.Object(name), "settings": settings.Clauses(), "body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  mqtd_outcome mqtd_internal.outcome;
			  {declarations}
			BEGIN
			  {body}
			  RETURN mqtd_outcome;
			END`, sqltext.Holes{"declarations": declarations, "body": body}))})
}

func recompute(m *catalog.MQT, batch staging.Batch, statement planner.Statement) string {
	return sqltext.Fill(`
		WITH {batch},
		{writes}
		SELECT (mqtd_internal.inspect({id})).facts, NULL, false, false, changes,
		  {counts}
		INTO mqtd_outcome
		FROM mqtd_batch;`, sqltext.Holes{"batch": batch.With, "writes": statement.With, "id": m.ID.String(), "counts": statement.Counts})
}

// changes computes a changeset into mqtd_result, or NULL where the batch does not tell the whole story.
// An inserts-only MQT has nothing better to go by.
func changes(m *catalog.MQT, plan *planner.Plan, batch staging.Batch, trusted string) string {
	if trusted += " AND NOT mqtd_found.truncated"; m.InsertsOnly {
		trusted = "true"
	}
	return sqltext.Fill(`
		WITH {batch}
		SELECT facts, gap, mqtd_found.truncated OR mqtd_batch.truncated AS truncated, changes,
		  CASE WHEN {trusted} AND NOT mqtd_batch.truncated THEN
		    {changes}
		  END AS changeset
		INTO mqtd_result
		FROM mqtd_batch, mqtd_internal.inspect({id}) AS mqtd_found`, sqltext.Holes{
		"batch": batch.With, "trusted": trusted, "changes": plan.Call(plan.Program.Input(batch.Arguments), m.Budget()), "id": m.ID.String(),
	})
}
