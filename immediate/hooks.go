package immediate

import (
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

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
			END IF;
			IF FOUND THEN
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
			END IF;`, sqltext.Holes{"merge": s.MQT.ID.Object("merge_now"), "arguments": plan.Program.Input(parameters(plan, func(other planner.Source) string {
			if other.Parameter == s.Parameter {
				return s.Net(rows, planner.Budget{})
			}
			return "'{}'"
		}))})
	})
	if holes["counts"] = "TG_OP <> 'TRUNCATE'"; s.InsertsOnly() {
		holes["counts"] = "TG_OP = 'INSERT'"
	}
	return sqltext.Fill(`
		IF mqtd_ends AND mqtd_marks = '.' AND {counts} AND mqtd_unrenamed IS NOT NULL
		  AND NOT EXISTS (SELECT FROM mqtd_internal.armed WHERE xid = pg_current_xact_id() AND mqt = {id})
		THEN
		  {merge}
		END IF;`, holes)
}
