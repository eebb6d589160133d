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
// Where that takes a refresh, two writers that held a part of the guard and then both wanted all of
// it would deadlock. So a writer of slots looks first, and a writer in turn needs only its turn.
func settleFunction(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) string {
	batch, inTurn := staging.DrainingOwn(sources), plan.LockKeys == ""
	staged, strays := []string{"false"}, []string(nil)
	for _, s := range sources {
		staged = append(staged, "EXISTS (SELECT FROM "+s.Staged()+" WHERE mqtd_xid = pg_current_xact_id())")
		if s.Capture == staging.Rows {
			strays = append(strays, dropStrays(s))
		}
	}
	holes := sqltext.Holes{
		"variables": planner.Input + " " + plan.Program.InputType + ";",
		"staged":    strings.Join(staged, " OR "), "lock": lockSources(m, plan), "in_turn": strconv.FormatBool(inTurn),
		"hierarchy": hierarchyChanged(m, sources), "id": m.ID.String(), "guard": m.ID.Object("guard"), "batch": batch.With,
		"arguments": sqltext.List(append([]string{"truncated"}, batch.Arguments...)),
		"targets":   sqltext.List(append([]string{"mqtd_truncated"}, parameters(plan, named)...)),
		"merge":     m.ID.Object("merge_now"), "parameters": planner.Input, "strays": strings.Join(strays, "\n"),
	}
	// It goes on afterwards: if another writer got there first, this refresh has done nothing.
	refresh := sqltext.Fill(`
		IF (SELECT mode = 'recompute' OR mode = 'merge' AND {hierarchy} FROM mqtd_internal.modes WHERE mqt = {id}) THEN
		  PERFORM mqtd_internal.refresh_inline({id}, NULL, {in_turn});
		END IF;`, holes)
	if holes["before"], holes["after"] = refresh, ""; inTurn {
		holes["before"], holes["after"] = "", refresh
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
			  mqtd_obstacle text;
			BEGIN
			  IF NOT ({staged}) THEN
			    RETURN;
			  END IF;
			  {lock}
			  {before}
			  LOCK {guard} IN ROW EXCLUSIVE MODE;
			  IF mqtd_internal.mode({id}) = 'stage' THEN
			    RETURN;
			  END IF;
			  {after}
			  {strays}
			  WITH {batch}
			  SELECT {arguments}
			  INTO {targets}
			  FROM mqtd_batch;
			  mqtd_obstacle := CASE WHEN mqtd_truncated THEN 'a source was truncated' ELSE {merge}({parameters}) END;
			  IF mqtd_obstacle IS NOT NULL THEN
			    PERFORM mqtd_internal.refresh_inline({id}, mqtd_obstacle, {in_turn});
			  END IF;
			END`, holes)),
	})
}

// dropStrays discards what was staged from a table that is no part of the source: one that has
// left but still has its trigger, or that came and went within the transaction.
func dropStrays(s staging.Source) string {
	return sqltext.Fill(`
		DELETE FROM {staged} WHERE mqtd_xid = pg_current_xact_id()
		  AND mqtd_member NOT IN (SELECT unnest(mqtd_internal.members_in(state.facts, {number})) FROM mqtd_internal.states AS state WHERE state.mqt = {id});`,
		sqltext.Holes{"staged": s.Staged(), "number": strconv.Itoa(s.Number), "id": s.MQT.ID.String()})
}
