package deferred

import (
	"slices"
	"strconv"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// PendingFunction creates the function that returns what a refresh would write, without writing it.
// Where the staged changes do not tell, or are too many, it compares the table with the whole query.
// To verify a table, it can be told to go by the staged changes regardless.
//
// The writers of an inline MQT leave nothing pending, so its readers have the stored rows or else the query's.
func PendingFunction(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) string {
	trusted, shortcut := "(gap IS NULL OR mqtd_verifying)", ""
	if m.Inline() {
		trusted, shortcut = "mqtd_verifying", sqltext.Fill(`
			IF NOT mqtd_verifying AND mqtd_internal.has_current_rows({id}) THEN
			  RETURN;
			END IF;`, sqltext.Holes{"id": m.ID.String()})
	} else if slices.ContainsFunc(sources, func(s staging.Source) bool { return s.IsHypertable }) {
		trusted = "(gap IS NULL AND NOT mqtd_internal.has_sleeping_chunk(" + m.ID.String() + ") OR mqtd_verifying)"
	}
	return sqltext.Fill(`
		CREATE FUNCTION {name}(mqtd_verifying boolean DEFAULT false) RETURNS SETOF {type}
		LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10
		{settings}
		AS {body}`, sqltext.Holes{
		"name": m.ID.PendingFunction(), "type": plan.Output.ChangeType, "settings": settings.ForMerging().With("jit", "off").Clauses(),
		"body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  mqtd_read record;
			  mqtd_changeset {changeset};
			BEGIN
			  {shortcut}
			  BEGIN
			    {changes};
			    mqtd_changeset := mqtd_read.changeset;
			  EXCEPTION WHEN OTHERS THEN
			    IF {holds_history} OR NOT mqtd_internal.recoverable(SQLSTATE) THEN
			      RAISE;
			    ELSIF mqtd_verifying AND SQLSTATE = 'XX001' THEN
			      RETURN;
			    END IF;
			  END;
			  IF mqtd_changeset.mixed IS NOT NULL THEN
			    RETURN QUERY {pending};
			    IF mqtd_read.changes = 0 AND NOT FOUND THEN
			      RETURN;
			    END IF;
			  ELSE
			    RETURN QUERY SELECT (ROW(mqtd_change.*)::{type}).* FROM {difference} AS mqtd_change;
			  END IF;
			  PERFORM mqtd_internal.check_snapshot({id});
			EXCEPTION WHEN OTHERS THEN
			  IF mqtd_internal.error_text({id}, SQLSTATE, SQLERRM) = SQLERRM THEN
			    RAISE;
			  END IF;
			  RAISE USING ERRCODE = SQLSTATE, MESSAGE = mqtd_internal.error_text({id}, SQLSTATE, SQLERRM);
			END`, sqltext.Holes{
			"holds_history": strconv.FormatBool(m.InsertsOnly), "shortcut": shortcut, "pending": plan.Output.Pending("mqtd_changeset.output_changes"),
			"changeset": plan.Changeset, "changes": changes(m, plan, sources, staging.Selection{Budget: m.Budget()}, trusted),
			"type": plan.Output.ChangeType, "difference": sqltext.Parens(plan.Output.Difference()), "id": m.ID.String(),
		})),
	})
}

// BrokenPendingFunction replaces the PendingFunction of an MQT that can no longer be refreshed.
func BrokenPendingFunction(id catalog.ID) string {
	return sqltext.Fill(`
		CREATE OR REPLACE FUNCTION {name}(mqtd_verifying boolean DEFAULT false) RETURNS SETOF {type} LANGUAGE plpgsql STABLE AS $$
		BEGIN
		  RAISE object_not_in_prerequisite_state USING MESSAGE = 'this materialized query table is broken: something that its query reads was dropped';
		END $$`, sqltext.Holes{"name": id.PendingFunction(), "type": id.ChangeType()})
}

// WithPending selects an MQT's stored rows with its pending changes. Only the changes come from a
// function, so the stored rows keep their indexes.
func WithPending(m *catalog.MQT, plan catalog.Description, verifying bool) string {
	argument := ""
	if verifying {
		argument = "true"
	}
	return sqltext.Fill(`
		WITH mqtd_pending AS MATERIALIZED (SELECT * FROM {pending}({argument}))
		SELECT {columns} FROM {table} AS mqtd_stored ({columns})
		WHERE mqtd_stored.ctid NOT IN (SELECT mqtd_tid FROM mqtd_pending WHERE mqtd_weight < 0)
		UNION ALL
		SELECT {values} FROM mqtd_pending WHERE mqtd_weight > 0`, sqltext.Holes{
		"pending": m.ID.PendingFunction(), "argument": argument, "table": m.Stored,
		"columns": sqltext.List(plan.Columns), "values": sqltext.List(plan.Values),
	})
}
