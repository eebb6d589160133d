package immediate

import (
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// Triggers are those that an inline MQT needs on a member besides staging's, to know when a statement is over.
func Triggers(m *catalog.MQT, member catalog.Member) []staging.Trigger {
	id := catalog.SourceID{MQT: m.ID, Number: member.Number}
	begin := staging.SourceTrigger(id, member.Table, "begin", "BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE", staging.EachStatement, staging.Normally)
	begin.Call = "mqtd_internal.statement_begins('" + m.ID.String() + "')"
	if member.Capture != catalog.ByRow {
		return []staging.Trigger{begin}
	}
	return []staging.Trigger{begin, staging.SourceTrigger(id, member.Table, "end", "AFTER INSERT OR UPDATE OR DELETE", staging.EachStatement, staging.Normally)}
}

// captureFunction stages a write, and sees to it that it is merged: by the last statement under way, or else at commit.
func captureFunction(plan *planner.Plan, s staging.Source) string {
	m := s.MQT
	holes := sqltext.Holes{"id": m.ID.String(), "staged": s.ID.StagingTable(), "settle": m.ID.SettleFunction(), "stage": s.Stage(), "direct": "", "last": "", "lost": ""}
	// An inserts-only MQT never reads its source, so an early merge does it no harm.
	if !m.InsertsOnly {
		holes["lost"] = sqltext.Fill(`
			IF mqtd_statements = 0 THEN
			  -- Its mark is gone, so something was merged while this statement was under way.
			  INSERT INTO {staged} (mqtd_weight) VALUES (0);
			END IF;`, holes)
	}
	if m.Refresh == config.RefreshImmediate {
		holes["last"] = sqltext.Fill(`
			IF mqtd_statements <= 1 THEN
			  PERFORM {settle}();
			END IF;`, holes)
		if s.Capture == catalog.ByStatement {
			holes["direct"] = direct(plan, s)
		}
	}
	return s.TriggerFunction(sqltext.Fill(`
		DECLARE
		  -- How many statements are under way, if this trigger ends one.
		  mqtd_statements integer := CASE WHEN TG_LEVEL = 'STATEMENT' AND current_setting('session_replication_role') <> 'replica'
		    THEN mqtd_internal.statement_ends({id}) END;
		BEGIN
		  {direct}
		  {stage}
		  {lost}
		  IF FOUND THEN
		    PERFORM mqtd_internal.settle_at_commit({id});
		  END IF;
		  {last}
		  RETURN NULL;
		END`, holes))
}

// direct merges the changes of a statement that is alone, straight from its transition tables.
// Those that it cannot merge are staged after all.
func direct(plan *planner.Plan, s staging.Source) string {
	m, counts := s.MQT, "TG_OP <> 'TRUNCATE'"
	if s.InsertsOnly() {
		counts = "TG_OP = 'INSERT'"
	}
	netting := staging.ByOperation(func(operation string) string {
		rows := "SELECT * FROM " + sqltext.Parens(staging.ChangedRows(operation, s.SelectList)) + " AS mqtd_rows (mqtd_weight" + s.Fields() + ")"
		return planner.Input + " := " + plan.Program.Input(parameters(plan, func(other planner.Source) string {
			if other.Parameter == s.Parameter {
				return s.Net(rows, planner.DefaultBudget())
			}
			return "'{}'"
		})) + ";"
	})
	return sqltext.Fill(`
		IF mqtd_statements = 1 AND {counts} AND {unrenamed}
		  AND NOT EXISTS (SELECT FROM mqtd_internal.due_at_commit WHERE xid = pg_current_xact_id() AND mqt = {id})
		THEN
		  DECLARE
		    {input} {input_type};
		    mqtd_fits boolean := true;
		  BEGIN
		    BEGIN
		      {netting}
		    EXCEPTION WHEN SQLSTATE '{over_budget}' THEN
		      mqtd_fits := false;
		    END;
		    IF mqtd_fits AND ({merge}({input})).reason IS NULL THEN
		      RETURN NULL;
		    END IF;
		  END;
		END IF;`, sqltext.Holes{
		"counts": counts, "unrenamed": s.Unrenamed(), "id": m.ID.String(), "input": planner.Input, "input_type": plan.Program.InputType,
		"netting": netting, "over_budget": planner.OverBudget, "merge": m.ID.MergeNowFunction(),
	})
}
