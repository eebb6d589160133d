package immediate

import (
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// mergeFunction merges the changes that it is given. If the MQT is not taking merges or the changes do
// not fit, it returns the reason, and the caller recomputes.
//
// It looks at the duty before it locks anything too, since a writer that must recompute should hold no lock.
func (w writer) mergeFunction() string {
	changed := func(s staging.Source) string { return "cardinality(" + s.Parameter + ") > 0" }
	holes := sqltext.Holes{
		"variables": w.applyVariables(), "lock_sources": w.lockSources(), "enter": w.enter(w.beyondFacts(changed)),
		"changed": strings.Join(append(w.each(changed), "false"), " OR "), "merge": "",
	}
	duty := w.fill(`
		IF mqtd_internal.duty({id}) <> 'merge' THEN
		  RETURN mqtd_internal.because('its plan is not in use');
		END IF;`, nil)
	switch {
	case w.takesTurns():
		holes["keys"] = w.lockKeys("mqtd_internal.whole_table_key()") + "\n" + duty
	case w.plan.Sums != nil:
		holes["variables"] += "\nmqtd_sums " + w.plan.Sums.Type + "[];"
		holes["keys"] = lines([]string{duty, w.signAsFactWriter(), w.mergeAsSums()})
	default:
		holes["variables"] += "\nmqtd_keys integer[];"
		keys := w.recovering("mqtd_keys := ARRAY" + sqltext.Parens(w.plan.LockKeys+"\nORDER BY 1") + ";")
		holes["keys"] = lines([]string{duty, w.signAsFactWriter(), keys, w.lockKeys("unnest(mqtd_keys)")})
	}
	if w.hasSides() {
		holes["keys"] = sqltext.Fill(`
			IF {beyond_facts} THEN
			  {duty}
			  {whole}
			ELSE
			  {keys}
			END IF;`, sqltext.Holes{"beyond_facts": w.beyondFacts(changed), "duty": duty, "whole": w.signAsOnlyWriter(), "keys": holes["keys"]})
	}
	if w.plan.Sums == nil || w.hasSides() {
		holes["merge"] = w.apply(w.plan.Call(planner.Input, w.Budget()))
	}
	return function(w.ID.MergeNowFunction()+"("+planner.Input+" "+w.plan.Program.InputType+")", "mqtd_internal.why", w.forMerging(), w.fill(`
		DECLARE
		  {variables}
		BEGIN
		  IF (SELECT duty <> 'merge' FROM mqtd_internal.duties WHERE mqt = {id}) THEN
		    RETURN mqtd_internal.because('its plan is not in use');
		  END IF;
		  IF ({changed}) IS NOT TRUE THEN
		    RETURN NULL;
		  END IF;
		  {lock_sources}
		  {enter}
		  {keys}
		  {merge}
		END`, holes))
}

// recovering runs a statement that only reads, and returns the reason if recomputing may succeed where it fails.
func (w writer) recovering(statement string) string {
	genuine := "false"
	if w.InsertsOnly {
		genuine = "true" // It cannot be recomputed instead.
	} else if !w.takesTurns() && !w.hasSides() {
		// Over one table every changed row is real, so an error in the data is the query's own.
		genuine = "left(SQLSTATE, 2) = '22' AND SQLSTATE <> '22P02'"
	}
	return w.fill(`
		BEGIN
		  {statement}
		EXCEPTION WHEN OTHERS THEN
		  IF {genuine} OR NOT mqtd_internal.recoverable(SQLSTATE) THEN
		    PERFORM mqtd_internal.fail_write({id}, SQLSTATE, SQLERRM);
		  END IF;
		  RETURN mqtd_internal.merge_failed(SQLSTATE, SQLERRM);
		END;`, sqltext.Holes{"statement": statement, "genuine": genuine})
}

func (w writer) applyVariables() string {
	return secretVariable + "\nmqtd_changeset " + w.plan.Changeset + ";\nmqtd_counts record;\nmqtd_was_writing text;\nmqtd_ignored text;"
}

// apply computes a changeset, writes it and returns. Catching an error from the writes costs a
// subtransaction's id, and many of those slow the whole server, so it does that only where one is to be expected.
func (w writer) apply(changeset string) string {
	return w.fill(`
		{changes}
		-- The changes may have met the rows of a new partition, which have yet to be merged themselves.
		IF {members_changed} THEN
		  RETURN mqtd_internal.because('a table joined or left one of its sources');
		END IF;
		mqtd_was_writing := mqtd_internal.note('writing', {id}, mqtd_secret);
		mqtd_ignored := mqtd_internal.set_note('writing', {id}, 'yes', mqtd_secret);
		IF ({watch_table} SELECT {may_refuse}) THEN
		  BEGIN
		    mqtd_counts := {apply}(mqtd_changeset);
		  EXCEPTION WHEN OTHERS THEN
		    PERFORM mqtd_internal.fail_write({id}, SQLSTATE, SQLERRM);
		  END;
		ELSE
		  mqtd_counts := {apply}(mqtd_changeset);
		END IF;
		mqtd_ignored := mqtd_internal.set_note('writing', {id}, mqtd_was_writing, mqtd_secret);
		RETURN NULL;`, sqltext.Holes{
		"changes": w.recovering("mqtd_changeset := " + changeset + ";"), "members_changed": w.membersChanged(), "may_refuse": w.mayRefuse(), "apply": w.plan.Apply,
		"watch_table": w.watchTable(),
	})
}
