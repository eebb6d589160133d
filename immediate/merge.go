package immediate

import (
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// mergeFunction merges the changes that it is given. If the MQT is not taking merges or the changes do
// not fit, it writes nothing and returns the reason.
//
// It looks at the duty before it locks a key too, since a writer that must recompute should hold
// none. Catching an error from the writes costs a subtransaction, and many of those slow the whole
// server, so it does that only where one is to be expected.
func mergeFunction(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) string {
	// Over one table every changed row is real, so an error in the data is the query's own.
	keys, genuine := "ARRAY"+sqltext.Parens(plan.LockKeys+"\nORDER BY 1"), "left(SQLSTATE, 2) = '22' AND SQLSTATE <> '22P02'"
	if takesTurns(plan) {
		keys, genuine = "ARRAY[mqtd_internal.whole_table_key()]", "false"
	}
	if m.InsertsOnly {
		genuine = "true" // It cannot be recomputed instead.
	}
	recovering := func(statement string) string {
		return sqltext.Fill(`
			BEGIN
			  {statement}
			EXCEPTION WHEN OTHERS THEN
			  IF {genuine} OR NOT mqtd_internal.recoverable(SQLSTATE) THEN
			    PERFORM mqtd_internal.fail_write({id}, SQLSTATE, SQLERRM);
			  END IF;
			  RETURN mqtd_internal.merge_failed(SQLSTATE, SQLERRM);
			END;`, sqltext.Holes{"statement": statement, "genuine": genuine, "id": m.ID.String()})
	}
	return sqltext.Fill(`
		CREATE FUNCTION {name}({parameters}) RETURNS mqtd_internal.why LANGUAGE plpgsql
		{settings}
		AS {body}`, sqltext.Holes{
		"name": m.ID.MergeNowFunction(), "parameters": planner.Input + " " + plan.Program.InputType, "settings": inline(settings),
		"body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  mqtd_duty text;
			  mqtd_can_refuse boolean;
			  mqtd_keys integer[];
			  mqtd_changeset {changeset};
			  mqtd_counts record;
			  mqtd_was_writing text := mqtd_internal.note('writing', {id});
			  mqtd_ignored text;
			BEGIN
			  IF {nothing} THEN
			    RETURN NULL;
			  END IF;
			  -- Mentioning the table has the server plan this again when it gets an index.
			  SELECT duty, mqtd_internal.can_refuse({id}) OR false AND EXISTS (SELECT FROM {table}) INTO mqtd_duty, mqtd_can_refuse
			  FROM mqtd_internal.duties WHERE mqt = {id};
			  IF mqtd_duty <> 'merge' THEN
			    RETURN mqtd_internal.because('its plan is not in use');
			  END IF;
			  {lock}
			  {keys}
			  INSERT INTO {locks} AS held
			  SELECT unnest(mqtd_keys), pg_current_xact_id()
			  ON CONFLICT (lock_key) DO UPDATE SET xid = excluded.xid WHERE held.xid <> excluded.xid;
			  IF mqtd_internal.duty({id}) <> 'merge' THEN
			    RETURN mqtd_internal.because('its plan is not in use');
			  END IF;
			  {changes}
			  -- The changes may have met the rows of a new partition, which have yet to be merged themselves.
			  IF {members_changed} THEN
			    RETURN mqtd_internal.because('a table joined or left one of its sources');
			  END IF;
			  mqtd_ignored := mqtd_internal.set_note('writing', {id}, 'yes');
			  IF mqtd_can_refuse THEN
			    BEGIN
			      mqtd_counts := {apply}(mqtd_changeset);
			    EXCEPTION WHEN OTHERS THEN
			      PERFORM mqtd_internal.fail_write({id}, SQLSTATE, SQLERRM);
			    END;
			  ELSE
			    mqtd_counts := {apply}(mqtd_changeset);
			  END IF;
			  mqtd_ignored := mqtd_internal.set_note('writing', {id}, mqtd_was_writing);
			  RETURN NULL;
			END`, sqltext.Holes{
			"changeset": plan.Changeset, "locks": m.ID.LocksTable(), "id": m.ID.String(), "apply": plan.Apply,
			"lock": lockSources(m, plan), "members_changed": membersChanged(m, sources), "table": plan.Output.View,
			"nothing": strings.Join(append(parameters(plan, func(s planner.Source) string { return "cardinality(" + s.Parameter + ") = 0" }), "true"), " AND "),
			"keys":    recovering("mqtd_keys := " + keys + ";"),
			"changes": recovering("mqtd_changeset := " + plan.Call(planner.Input, m.Budget()) + ";"),
		})),
	})
}
