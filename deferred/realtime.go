package deferred

import (
	"strconv"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// PendingFunction creates the function that returns what a refresh would write, without writing it.
// Where the staged changes do not tell, it compares the table with the whole query. To verify a
// table, it can be told to go by the staged changes regardless.
func PendingFunction(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) string {
	return sqltext.Fill(`
		CREATE FUNCTION {name}(mqtd_verifying boolean DEFAULT false) RETURNS SETOF {type}
		LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10
		{settings}
		AS {body}`, sqltext.Holes{
		"name": m.ID.Object("pending"), "type": plan.Output.ChangeType, "settings": settings.ForMerging().With("jit", "off").Clauses(),
		"body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  mqtd_result record;
			  mqtd_changeset {changeset};
			BEGIN
			  BEGIN
			    {changes};
			    mqtd_changeset := mqtd_result.changeset;
			  EXCEPTION WHEN OTHERS THEN
			    IF {irreplaceable} OR NOT mqtd_internal.recoverable(SQLSTATE) THEN
			      RAISE;
			    ELSIF mqtd_verifying AND SQLSTATE = 'XX001' THEN
			      RETURN;
			    END IF;
			  END;
			  IF mqtd_changeset.mixed IS NOT NULL THEN
			    RETURN QUERY SELECT * FROM unnest(mqtd_changeset.output_changes);
			    IF mqtd_result.changes = 0 AND NOT FOUND THEN
			      RETURN;
			    END IF;
			  ELSE
			    RETURN QUERY SELECT (ROW(mqtd_change.*)::{type}).* FROM {difference} AS mqtd_change;
			  END IF;
			  PERFORM mqtd_internal.check_snapshot({id});
			END`, sqltext.Holes{
			"irreplaceable": strconv.FormatBool(m.InsertsOnly),
			"changeset":     plan.Changeset, "changes": changes(m, plan, staging.Reading(sources), "(gap IS NULL OR mqtd_verifying)"),
			"type": plan.Output.ChangeType, "difference": sqltext.Parens(plan.Output.Difference()), "id": m.ID.String(),
		})),
	})
}

// Merged selects an MQT's stored rows with its pending changes. Only the changes come from a
// function, so the stored rows keep their indexes.
func Merged(id catalog.ID, plan catalog.Description, verifying bool) string {
	argument := ""
	if verifying {
		argument = "true"
	}
	return sqltext.Fill(`
		WITH mqtd_pending AS MATERIALIZED (SELECT * FROM {pending}({argument}))
		SELECT {columns} FROM {table} WHERE mqtd_tid NOT IN (SELECT mqtd_tid FROM mqtd_pending WHERE mqtd_weight < 0)
		UNION ALL
		SELECT {values} FROM mqtd_pending WHERE mqtd_weight > 0`, sqltext.Holes{
		"pending": id.Object("pending"), "argument": argument, "table": id.Object("table"),
		"columns": sqltext.List(plan.Columns), "values": sqltext.List(plan.Values),
	})
}
