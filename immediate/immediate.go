// Package immediate maintains an MQT inside its writers' transactions: at the end of each
// statement, or once as the transaction commits.
//
// A writer first locks, in the MQT's guard table, the slots that its changes fall in. Under READ
// COMMITTED it then merges under a snapshot that shows every earlier holder's work. At a higher
// level, taking a slot that was used since the snapshot raises 40001.
package immediate

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// Setup creates the guard table and the functions that the triggers call.
func Setup(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) []string {
	return []string{
		"CREATE TABLE " + m.ID.Object("guard") + " (slot integer PRIMARY KEY, xid xid8 NOT NULL) WITH (fillfactor = 50)",
		// Writers only stage until the first refresh has loaded the table.
		"INSERT INTO mqtd_internal.modes VALUES (" + m.ID.String() + ", 'stage')",
		mergeFunction(m, plan, settings),
		settleFunction(m, plan, sources, settings),
	}
}

func parameters(plan *planner.Plan, format func(planner.Source) string) []string {
	var list []string
	for _, source := range plan.Sources {
		list = append(list, format(source))
	}
	return list
}

func declared(s planner.Source) string { return s.Parameter + " " + s.ChangeType + "[]" }
func named(s planner.Source) string    { return s.Parameter }

// mergeFunction merges changes that are at hand. If the MQT is not taking merges or the changes do
// not fit, it writes nothing and returns the reason.
func mergeFunction(m *catalog.MQT, plan *planner.Plan, settings catalog.Settings) string {
	// Over one table every changed row is real, so an error in the data is the query's own.
	slots, lock, genuine := "ARRAY"+sqltext.Parens(plan.Slots+"\nORDER BY 1"), "", "left(SQLSTATE, 2) = '22' AND SQLSTATE <> '22P02'"
	if plan.Slots == "" {
		// Waiting for a source with the guard in hand would deadlock with its TRUNCATE.
		slots, lock, genuine = "'{0}'", "LOCK "+m.ID.Object("anchor")+" IN ACCESS SHARE MODE;", "false"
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
		"name": m.ID.Object("merge_now"), "parameters": sqltext.List(parameters(plan, declared)), "settings": inline(settings),
		"body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  mqtd_slots integer[];
			  mqtd_changeset {changeset};
			  mqtd_counts record;
			  mqtd_writing text := current_setting('mqtd.writing', true);
			  mqtd_ignored text;
			BEGIN
			  IF {nothing} THEN
			    RETURN NULL;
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
			  mqtd_ignored := set_config('mqtd.writing', '{id}', true);
			  mqtd_counts := {apply}(mqtd_changeset);
			  mqtd_ignored := set_config('mqtd.writing', mqtd_writing, true);
			  RETURN NULL;
			END`, sqltext.Holes{
			"changeset": plan.Changeset, "guard": m.ID.Object("guard"), "id": m.ID.String(), "apply": plan.Apply, "lock": lock,
			"nothing": strings.Join(append(parameters(plan, func(s planner.Source) string { return "cardinality(" + s.Parameter + ") = 0" }), "true"), " AND "),
			"slots":   recovering("mqtd_slots := " + slots + ";"),
			"changes": recovering("mqtd_changeset := " + plan.Changes + "(" + sqltext.List(parameters(plan, named)) + ");"),
		})),
	})
}

func inline(settings catalog.Settings) string {
	return settings.ForMerging().With("jit", "off").With("plan_cache_mode", "force_generic_plan").Clauses()
}

// settleFunction merges what the transaction has staged.
func settleFunction(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) string {
	batch, hierarchy := staging.DrainingOwn(sources), "false"
	if slices.ContainsFunc(sources, func(s staging.Source) bool { return s.Capture == staging.Rows }) {
		hierarchy = "mqtd_internal.hierarchy_changed(" + m.ID.String() + ")"
	}
	return sqltext.Fill(`
		CREATE FUNCTION {name}() RETURNS void LANGUAGE plpgsql
		{settings}
		AS {body}`, sqltext.Holes{
		"name": m.ID.Object("settle"), "settings": inline(settings),
		"body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  {variables}
			  mqtd_truncated boolean;
			  mqtd_mode text;
			  mqtd_obstacle text;
			BEGIN
			  -- Two writers that held the guard and then both wanted all of it would deadlock.
			  IF {hierarchy} AND mqtd_internal.mode({id}) <> 'stage' THEN
			    PERFORM mqtd_internal.refresh_inline({id}, NULL);
			    RETURN;
			  END IF;
			  LOCK {guard} IN ROW EXCLUSIVE MODE;
			  mqtd_mode := mqtd_internal.mode({id});
			  IF mqtd_mode = 'stage' THEN
			    RETURN;
			  ELSIF {hierarchy} THEN
			    PERFORM mqtd_internal.refresh_inline({id}, NULL);
			    RETURN;
			  END IF;
			  WITH {batch}
			  SELECT {arguments}
			  INTO {targets}
			  FROM mqtd_batch;
			  mqtd_obstacle := CASE WHEN mqtd_truncated THEN 'a source was truncated' ELSE {merge}({parameters}) END;
			  IF mqtd_obstacle IS NOT NULL THEN
			    PERFORM mqtd_internal.refresh_inline({id}, mqtd_obstacle);
			  END IF;
			END`, sqltext.Holes{
			"variables": strings.Join(parameters(plan, func(s planner.Source) string { return declared(s) + ";" }), "\n"),
			"hierarchy": hierarchy, "id": m.ID.String(), "guard": m.ID.Object("guard"), "batch": batch.With,
			"arguments": sqltext.List(append([]string{"truncated"}, batch.Arguments...)),
			"targets":   sqltext.List(append([]string{"mqtd_truncated"}, parameters(plan, named)...)),
			"merge":     m.ID.Object("merge_now"), "parameters": sqltext.List(parameters(plan, named)),
		})),
	})
}

// Hooks returns what the capture triggers of one source do besides staging.
func Hooks(plan *planner.Plan, s staging.Source) staging.Hooks {
	m := s.MQT
	holes := sqltext.Holes{"id": m.ID.String(), "marks": sqltext.Literal(staging.Marks(m.ID)), "staged": s.Staged(), "settle": m.ID.Object("settle")}
	holes["last"] = ""
	if m.Refresh == config.RefreshImmediate {
		holes["last"] = sqltext.Fill(`
			IF length(mqtd_marks) <= 1 THEN
			  PERFORM {settle}();
			END IF;`, holes)
	}
	hooks := staging.Hooks{
		Declare: sqltext.Fill(`
			mqtd_marks text := coalesce(current_setting({marks}, true), '');
			mqtd_ends boolean := TG_LEVEL = 'STATEMENT' AND current_setting('session_replication_role') <> 'replica';
			mqtd_ignored text;`, holes),
		Before: sqltext.Fill(`
			IF mqtd_ends THEN
			  mqtd_ignored := set_config({marks}, substr(mqtd_marks, 2), true);
			END IF;`, holes),
		After: sqltext.Fill(`
			IF mqtd_ends AND mqtd_marks = '' THEN
			  -- Its mark is gone, so something was merged while this statement was under way.
			  INSERT INTO {staged} (mqtd_weight) VALUES (0);
			  mqtd_staged := true;
			END IF;
			IF mqtd_staged THEN
			  PERFORM mqtd_internal.arm({id});
			END IF;
			IF mqtd_ends THEN
			  {last}
			END IF;`, holes),
	}
	if m.Refresh == config.RefreshImmediate && s.Capture == staging.Statements {
		hooks.Before += "\n" + direct(plan, s, holes)
	}
	return hooks
}

// direct merges the changes of a statement that is alone, straight from its transition tables.
func direct(plan *planner.Plan, s staging.Source, holes sqltext.Holes) string {
	holes["merge"] = staging.ByOperation(func(operation string) string {
		rows := "SELECT * FROM " + sqltext.Parens(staging.ChangedRows(operation, s.SelectList)) + " AS mqtd_rows (mqtd_weight" + s.Fields() + ")"
		return sqltext.Fill(`
			IF {merge}({arguments}) IS NULL THEN
			  RETURN NULL;
			END IF;`, sqltext.Holes{"merge": s.MQT.ID.Object("merge_now"), "arguments": sqltext.List(parameters(plan, func(other planner.Source) string {
			if other.Parameter == s.Parameter {
				return s.Net(rows)
			}
			return "'{}'"
		}))})
	})
	return sqltext.Fill(`
		IF mqtd_ends AND mqtd_marks = '.' AND TG_OP <> 'TRUNCATE' AND NOT mqtd_renamed
		  AND NOT EXISTS (SELECT FROM mqtd_internal.armed WHERE xid = pg_current_xact_id() AND mqt = {id})
		THEN
		  {merge}
		END IF;`, holes)
}
