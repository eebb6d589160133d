package immediate

import (
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// settleFunction merges what the transaction has staged.
//
// That may take a refresh, which locks every key. Two writers that each held some keys and then wanted all would
// deadlock, so a writer finds out before it locks any. Where writers take turns there is only one key, and it looks afterwards.
//
// The staged rows are deleted only once they have been read within the budget. Catching an error from a write would cost a subtransaction.
func settleFunction(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) string {
	batch := staging.Selection{Own: true, Budget: planner.DefaultBudget()}.Of(sources)
	staged := []string{"false"}
	var strays, deletes []string
	for _, s := range sources {
		own := s.ID.StagingTable() + " WHERE " + staging.OwnRows
		staged, deletes = append(staged, "EXISTS (SELECT FROM "+own+")"), append(deletes, "DELETE FROM "+own+";")
		if s.Capture == catalog.ByRow && !s.InsertsOnly() {
			strays = append(strays, dropStrays(s))
		}
	}
	holes := sqltext.Holes{
		"input": planner.Input, "input_type": plan.Program.InputType, "over_budget": planner.OverBudget,
		"staged": strings.Join(staged, " OR "), "lock": lockSources(m, plan), "takes_turns": strconv.FormatBool(takesTurns(plan)),
		"members_changed": membersChanged(m, sources), "id": m.ID.String(), "locks": m.ID.LocksTable(), "batch": batch.With,
		"arguments": sqltext.List(append([]string{"CASE WHEN truncated THEN 'a source was truncated' END"}, batch.Arguments...)),
		"targets":   sqltext.List(append([]string{"mqtd_obstacle.reason"}, parameters(plan, named)...)),
		"merge":     m.ID.MergeNowFunction(), "strays": strings.Join(strays, "\n"), "deletes": strings.Join(deletes, "\n"), "before": "", "after": "",
	}
	// It goes on afterwards: if another writer got there first, this refresh has done nothing.
	place := "before"
	if takesTurns(plan) {
		place = "after"
	}
	holes[place] = sqltext.Fill(`
		IF (SELECT duty = 'recompute' OR duty = 'merge' AND {members_changed} FROM mqtd_internal.duties WHERE mqt = {id}) THEN
		  PERFORM mqtd_internal.refresh_as_writer({id}, NULL, {takes_turns});
		END IF;`, holes)
	return sqltext.Fill(`
		CREATE FUNCTION {name}() RETURNS void LANGUAGE plpgsql
		{settings}
		AS {body}`, sqltext.Holes{
		"name": m.ID.SettleFunction(), "settings": inline(settings),
		"body": sqltext.Dollar(sqltext.Fill(`
			DECLARE
			  {input} {input_type};
			  mqtd_obstacle mqtd_internal.why;
			BEGIN
			  IF NOT ({staged}) THEN
			    RETURN;
			  END IF;
			  {lock}
			  {before}
			  LOCK {locks} IN ROW EXCLUSIVE MODE;
			  IF mqtd_internal.duty({id}) = 'stage' THEN
			    RETURN;
			  END IF;
			  {after}
			  {strays}
			  BEGIN
			    WITH {batch}
			    SELECT {arguments}
			    INTO {targets}
			    FROM mqtd_batch;
			  EXCEPTION WHEN SQLSTATE '{over_budget}' THEN
			    mqtd_obstacle := mqtd_internal.merge_failed(SQLSTATE, SQLERRM);
			  END;
			  IF mqtd_obstacle.reason IS NULL THEN
			    {deletes}
			    mqtd_obstacle := {merge}({input});
			  END IF;
			  IF mqtd_obstacle.reason IS NOT NULL THEN
			    PERFORM mqtd_internal.refresh_as_writer({id}, mqtd_obstacle, {takes_turns});
			  END IF;
			END`, holes)),
	})
}

// dropStrays discards what was staged from a table that is no part of the source: one that has
// left but still has its trigger, or that came and went within the transaction.
func dropStrays(s staging.Source) string {
	return sqltext.Fill(`
		DELETE FROM {staged} WHERE {own} AND mqtd_member NOT IN (
		  SELECT unnest(mqtd_internal.known_members((state.observed).facts, {number})) FROM mqtd_internal.states AS state WHERE state.mqt = {id});`,
		sqltext.Holes{"staged": s.ID.StagingTable(), "own": staging.OwnRows, "number": strconv.Itoa(s.ID.Number), "id": s.MQT.ID.String()})
}
