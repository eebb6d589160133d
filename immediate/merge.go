package immediate

import (
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// mergeFunction merges changes that are at hand. If the MQT is not taking merges or the changes do
// not fit, it writes nothing and returns the reason.
//
// It looks at the mode before it takes a slot too, since a writer that must recompute should hold
// none. Catching an error from the writes costs a subtransaction, and many of those slow the whole
// server, so it does that only where one is to be expected.
func mergeFunction(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) string {
	// Over one table every changed row is real, so an error in the data is the query's own.
	slots, genuine := "ARRAY"+sqltext.Parens(plan.LockKeys+"\nORDER BY 1"), "left(SQLSTATE, 2) = '22' AND SQLSTATE <> '22P02'"
	if plan.LockKeys == "" {
		slots, genuine = "ARRAY[mqtd_internal.only_slot()]", "false"
	}
	recovering := func(statement string) string {
		return sqltext.Fill(`
			BEGIN
			  {statement}
			EXCEPTION WHEN OTHERS THEN
			  IF {genuine} OR NOT mqtd_internal.recoverable(SQLSTATE) THEN
			    PERFORM mqtd_internal.fail_write({id}, SQLSTATE, SQLERRM);
			  END IF;
			  RETURN 'merging the changes raised an error: ' || SQLERRM;
			END;`, sqltext.Holes{"statement": statement, "genuine": genuine, "id": m.ID.String()})
	}
	return sqltext.Fill(`
		CREATE FUNCTION {name}({parameters}) RETURNS text LANGUAGE plpgsql
		{settings}
		AS {body}`, sqltext.Holes{
		"name": m.ID.Object("merge_now"), "parameters": planner.Input + " " + plan.Program.InputType, "settings": inline(settings),
		"body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  mqtd_mode text;
			  mqtd_can_refuse boolean;
			  mqtd_slots integer[];
			  mqtd_changeset {changeset};
			  mqtd_counts record;
			  mqtd_writing text := current_setting('mqtd.writing', true);
			  mqtd_ignored text;
			BEGIN
			  IF {nothing} THEN
			    RETURN NULL;
			  END IF;
			  -- Mentioning the table has the server plan this again when it gets an index.
			  SELECT mode, mqtd_internal.can_refuse({id}) OR false AND EXISTS (SELECT FROM {table}) INTO mqtd_mode, mqtd_can_refuse
			  FROM mqtd_internal.modes WHERE mqt = {id};
			  IF mqtd_mode <> 'merge' THEN
			    RETURN 'its plan is not in use';
			  END IF;
			  {lock}
			  {slots}
			  INSERT INTO {guard} AS held
			  SELECT unnest(mqtd_slots), pg_current_xact_id()
			  ON CONFLICT (slot) DO UPDATE SET xid = excluded.xid WHERE held.xid <> excluded.xid;
			  IF mqtd_internal.mode({id}) <> 'merge' THEN
			    RETURN 'its plan is not in use';
			  END IF;
			  {changes}
			  -- The changes may have met the rows of a new partition, which have yet to be merged themselves.
			  IF {hierarchy} THEN
			    RETURN 'a table joined or left one of its sources';
			  END IF;
			  mqtd_ignored := set_config('mqtd.writing', '{id}', true);
			  IF mqtd_can_refuse THEN
			    BEGIN
			      mqtd_counts := {apply}(mqtd_changeset);
			    EXCEPTION WHEN OTHERS THEN
			      PERFORM mqtd_internal.fail_write({id}, SQLSTATE, SQLERRM);
			    END;
			  ELSE
			    mqtd_counts := {apply}(mqtd_changeset);
			  END IF;
			  mqtd_ignored := set_config('mqtd.writing', mqtd_writing, true);
			  RETURN NULL;
			END`, sqltext.Holes{
			"changeset": plan.Changeset, "guard": m.ID.Object("guard"), "id": m.ID.String(), "apply": plan.Apply,
			"lock": lockSources(m, plan), "hierarchy": hierarchyChanged(m, sources), "table": plan.Output.View,
			"nothing": strings.Join(append(parameters(plan, func(s planner.Source) string { return "cardinality(" + s.Parameter + ") = 0" }), "true"), " AND "),
			"slots":   recovering("mqtd_slots := " + slots + ";"),
			"changes": recovering("mqtd_changeset := " + plan.Call(planner.Input, m.Budget()) + ";"),
		})),
	})
}
