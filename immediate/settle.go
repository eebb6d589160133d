package immediate

import (
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// listed is the variable that holds the ctids of a source's staged rows, where the notes have them all. See commit.sql.
func listed(s staging.Source) string { return "mqtd_listed_" + strconv.Itoa(s.ID.Number) }

func stagedNote(s staging.Source) string {
	return "'staged_" + strconv.Itoa(s.ID.Number) + "', " + s.MQT.ID.String()
}

// ownRows is an item of FROM with the rows that the transaction has staged for a source.
func ownRows(s staging.Source, selected string) string {
	return sqltext.Parens(sqltext.Fill(`
		SELECT {selected} FROM {staged} WHERE mqtd_is_listed AND ctid = ANY ({listed})
		UNION ALL
		SELECT {selected} FROM {staged} WHERE NOT mqtd_is_listed AND {own}`,
		sqltext.Holes{"selected": selected, "staged": s.ID.StagingTable(), "listed": listed(s), "own": staging.OwnRows}))
}

func ownChanges(s staging.Source) string { return ownRows(s, planner.Weight+s.Fields()) }

func hasStaged(s staging.Source) string { return "EXISTS " + ownRows(s, "1") }

func hasMarker(s staging.Source) string {
	return "EXISTS (SELECT FROM " + ownRows(s, planner.Weight) + " AS mqtd_own WHERE mqtd_weight = 0)"
}

// deleteOwn deletes those of them that meet a condition.
func deleteOwn(s staging.Source, condition string) string {
	return sqltext.Fill(`
		IF NOT mqtd_is_listed THEN
		  DELETE FROM {staged} WHERE {own}{condition};
		ELSIF {listed} IS NOT NULL THEN
		  DELETE FROM {staged} WHERE ctid = ANY ({listed}){condition};
		END IF;`, sqltext.Holes{"staged": s.ID.StagingTable(), "listed": listed(s), "own": staging.OwnRows, "condition": condition})
}

// forget deletes the staged rows, and empties the notes on them.
func (w writer) forget() string {
	return w.fill(`
		IF mqtd_is_listed THEN
		  {listed}
		ELSE
		  {unlisted}
		  IF mqtd_due NOT IN ('', 'settled') THEN
		    mqtd_ignored := mqtd_internal.set_note('due', {id}, 'listed');
		  END IF;
		END IF;
		{notes}`, sqltext.Holes{
		"listed": lines(w.each(func(s staging.Source) string {
			statement := "DELETE FROM " + s.ID.StagingTable() + " WHERE ctid = ANY (" + listed(s) + ");"
			if len(w.sources) == 1 {
				return statement
			}
			return "IF " + listed(s) + " IS NOT NULL THEN\n  " + statement + "\nEND IF;"
		})),
		"unlisted": lines(w.each(func(s staging.Source) string {
			return "DELETE FROM " + s.ID.StagingTable() + " WHERE " + staging.OwnRows + ";"
		})),
		"notes": lines(w.each(func(s staging.Source) string {
			return "mqtd_ignored := mqtd_internal.set_note(" + stagedNote(s) + ", '', mqtd_secret);"
		})),
	})
}

// settleFunction merges what the transaction has staged.
//
// That may take a refresh, which locks every key. Two writers that each held some keys and then wanted all would
// deadlock, so a writer finds out before it locks any. Where writers take turns there is only one key, and it looks afterwards.
//
// The staged rows are deleted only once they have been read within the budget. Catching an error from a write would cost a subtransaction.
func (w writer) settleFunction() string {
	anyOf := func(condition func(staging.Source) string) string {
		return strings.Join(append(w.each(condition), "false"), "\nOR ")
	}
	holes := sqltext.Holes{
		"variables": lines(w.each(func(s staging.Source) string { return listed(s) + " tid[];" })),
		"truncated": anyOf(hasMarker), "forget": w.forget(),
		"lock_sources": w.lockSources(), "enter": w.enter(w.beyondFacts(hasStaged)), "merge": w.ID.MergeNowFunction(),
		"netted": w.plan.Program.Input(w.each(func(s staging.Source) string {
			return s.Net("SELECT * FROM "+ownChanges(s)+" AS mqtd_own", planner.DefaultBudget())
		})),
		"strays": lines(w.each(dropStrays)), "before": "", "after": "", "secret": secretVariable,
	}
	holes["start"] = sqltext.Fill(`
		mqtd_is_listed := mqtd_due = 'listed';
		IF mqtd_is_listed THEN
		  {read_lists}
		  IF NOT ({any_listed}) THEN
		    RETURN;
		  END IF;
		ELSIF NOT ({staged}) THEN
		  RETURN;
		END IF;`, sqltext.Holes{
		"read_lists": lines(w.each(func(s staging.Source) string {
			return listed(s) + " := nullif(mqtd_internal.note(" + stagedNote(s) + ", mqtd_secret), '')::tid[];"
		})),
		"any_listed": anyOf(func(s staging.Source) string { return listed(s) + " IS NOT NULL" }), "staged": anyOf(hasStaged),
	})
	// Sums over a join or a hierarchy are left to the merge, which plans for the number of rows and checks the members.
	if w.plan.Sums != nil && !w.hasSides() && w.membersChanged() == "false" {
		holes["variables"] += "\n" + w.sumVariables()
		holes["start"] = w.settleAsSums(holes["start"])
	}
	// It goes on afterwards: if another writer got there first, this refresh has done nothing.
	place := "before"
	if w.takesTurns() {
		place = "after"
	}
	holes[place] = w.fill(`
		IF (SELECT duty = 'recompute' OR duty = 'merge' AND {members_changed} FROM mqtd_internal.duties WHERE mqt = {id}) THEN
		  PERFORM mqtd_internal.refresh_as_writer({id}, NULL, {takes_turns});
		END IF;`, sqltext.Holes{"members_changed": w.membersChanged()})
	return function(w.ID.SettleFunction()+"()", "void", withoutScans(w.forChanges()), w.fill(`
		DECLARE
		  {input} {input_type};
		  mqtd_obstacle mqtd_internal.why;
		  mqtd_ignored text;
		  {secret}
		  mqtd_due text := mqtd_internal.note('due', {id}, mqtd_secret);
		  mqtd_is_listed boolean;
		  {variables}
		BEGIN
		  {start}
		  {lock_sources}
		  {before}
		  {enter}
		  IF mqtd_internal.duty({id}) = 'stage' THEN
		    RETURN;
		  END IF;
		  {after}
		  {strays}
		  BEGIN
		    IF {truncated} THEN
		      mqtd_obstacle.reason := 'a source was truncated';
		    ELSE
		      {input} := {netted};
		    END IF;
		  EXCEPTION WHEN SQLSTATE '{over_budget}' THEN
		    mqtd_obstacle := mqtd_internal.merge_failed(SQLSTATE, SQLERRM);
		  END;
		  IF mqtd_obstacle.reason IS NULL THEN
		    {forget}
		    mqtd_obstacle := {merge}({input});
		  END IF;
		  IF mqtd_obstacle.reason IS NOT NULL THEN
		    PERFORM mqtd_internal.refresh_as_writer({id}, mqtd_obstacle, {takes_turns});
		  END IF;
		END`, holes))
}

// commitProcedure is for the trigger that all MQTs share, which can only call by name. A CALL is quicker to start than a SELECT, as nothing plans it.
func (w writer) commitProcedure() string {
	return "CREATE PROCEDURE " + w.ID.CommitProcedure() + "() LANGUAGE plpgsql AS " + sqltext.Dollar(sqltext.Fill(`
		DECLARE
		  ignored text := {settle}();
		BEGIN
		END`, sqltext.Holes{"settle": w.ID.SettleFunction()}))
}

// settleAsSums ends the settling of an only source whose changes can be summed. Start is the statements that read the notes.
func (w writer) settleAsSums(start string) string {
	s := w.sources[0]
	sums := sqltext.Fill(`
		{start}
		{sum_up}
		IF mqtd_sums IS NOT NULL THEN
		  {forget}
		  {count}
		END IF;`, sqltext.Holes{"start": start, "sum_up": w.sumUp(w.sumOwn(s)), "forget": w.forget(), "count": w.countMerge()})
	own := s.ID.StagingTable() + " WHERE " + staging.OwnRows
	oneRow := func(operation string) string {
		went, came, alone := "mqtd_own WHERE mqtd_weight < 0", "mqtd_own WHERE mqtd_weight > 0", " AND NOT EXISTS (SELECT FROM mqtd_own OFFSET 1)"
		with := "WITH mqtd_own AS (SELECT mqtd_weight" + s.Fields() + " FROM " + own + " LIMIT 3)\n"
		if operation == "UPDATE" {
			return with + w.selectOneRow(operation, s.Fields(), went, came+" AND NOT EXISTS (SELECT FROM mqtd_own OFFSET 2)")
		}
		return with + w.selectOneRow(operation, s.Fields(), went+alone, came+alone)
	}
	if w.Refresh != config.RefreshCommit {
		oneRow = nil
	}
	return sqltext.Fill(`
		{sums}
		IF mqtd_is_one OR mqtd_sums IS NOT NULL THEN
		  {add}
		END IF;`, sqltext.Holes{"sums": w.sumOneRowOr(sums, "mqtd_due", oneRow, "DELETE FROM "+own+";"), "add": w.addSums("true", "RETURN;")})
}

// sumOwn sums the rows that the transaction has staged, unless one is a marker. Those are never listed.
func (w writer) sumOwn(s staging.Source) string {
	from := "(SELECT " + planner.Weight + s.Fields() + " FROM " + s.ID.StagingTable() + " WHERE "
	return sqltext.Fill(`
		IF mqtd_is_listed THEN
		  {listed}
		  INTO mqtd_sums;
		ELSE
		  {unlisted}
		  INTO mqtd_sums;
		END IF;`, sqltext.Holes{
		"listed": w.sumsIf(from+"ctid = ANY ("+listed(s)+"))", "true"), "unlisted": w.sumsIf(from+staging.OwnRows+")", "NOT "+hasMarker(s)),
	})
}

// dropStrays discards what was staged from a table that is no part of the source: one that has
// left but still has its trigger, or that came and went within the transaction.
func dropStrays(s staging.Source) string {
	if s.Capture != catalog.ByRow || s.InsertsOnly() {
		return ""
	}
	return deleteOwn(s, sqltext.Fill(`
		{space}AND mqtd_member NOT IN (
		  SELECT unnest(mqtd_internal.known_members((state.observed).facts, {number})) FROM mqtd_internal.states AS state WHERE state.mqt = {id})`,
		sqltext.Holes{"space": " ", "number": strconv.Itoa(s.ID.Number), "id": s.MQT.ID.String()}))
}
