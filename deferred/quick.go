package deferred

import (
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/staging"
)

// The quick refresh does the commonest one: no lock is in the way, the catalogs are as they were, and all changes are other
// transactions' rows in the logs. Otherwise it changes nothing, and the general routine takes over.
//
// A small refresh spends its time on a new connection's first look at each statement, function and table, so it has as few as can be.

// Declined is the SQLSTATE with which a quick refresh undoes what it has begun.
const Declined = "MQ001"

// QuickDeclarations are the variables of a quick refresh.
const QuickDeclarations = `DECLARE
  state mqtd_internal.states;
  run mqtd_internal.runs;
  note text;
  ignored text;`

// QuickOpening takes an MQT's locks, reads its state, starts the run, and sets the note that lets the transaction write the MQT.
// It raises lock_not_available instead of waiting, and Declined if the MQT needs more than a merge or is being written already.
func QuickOpening(id catalog.ID) string {
	return sqltext.Fill(`
		LOCK {anchor} IN ACCESS SHARE MODE NOWAIT;
		SELECT * INTO state FROM mqtd_internal.states WHERE mqt = {id} FOR NO KEY UPDATE NOWAIT;
		run.started_at := clock_timestamp();
		note := mqtd_internal.note_name('writing', {id});
		IF state.last_success IS NULL OR coalesce(state.needs_replan, state.needs_recompute, nullif(current_setting(note, true), '')) IS NOT NULL THEN
		  RAISE SQLSTATE '{declined}';
		END IF;
		ignored := set_config(note, 'yes', true);`, sqltext.Holes{"anchor": id.Anchor(), "id": id.String(), "declined": Declined})
}

func hasQuickRefresh(m *catalog.MQT, sources []staging.Source) bool {
	return m.HasPlan() && !m.Inline() && !m.InsertsOnly && len(sources) > 0 &&
		!slices.ContainsFunc(sources, func(s staging.Source) bool { return s.Log == 0 || s.Capture != catalog.ByStatement || s.Lower != nil })
}

func bytesOf(sources []staging.Source) string {
	var sizes []string
	for _, s := range sources {
		sizes = append(sizes, "pg_relation_size("+s.ID.TableFunction()+"(), 'main')")
	}
	return strings.Join(sizes, "\n  + ")
}

// quickRefresh is a statement that returns the run, unless it declines.
func quickRefresh(m *catalog.MQT, sources []staging.Source) string {
	deadline := "NULL"
	if m.Method == config.MethodAuto {
		deadline = sqltext.Fill(`
			CASE wanted WHEN 'auto' THEN
			  mqtd_internal.merge_deadline(mqtd_internal.recompute_ms(state.complete_ms, state.complete_bytes, {bytes}))
			END`, sqltext.Holes{"bytes": bytesOf(sources)})
	}
	return sqltext.Fill(`
		IF wanted <> 'complete' THEN
		  BEGIN
		    {opening}
		    run := {merge}(state, {deadline}, run.started_at, quiet);
		    ignored := set_config(note, '', true);
		    IF mqtd_internal.is_time_to_clear_up(run) THEN
		      PERFORM mqtd_internal.clear_up({id});
		    END IF;
		    RETURN run;
		  EXCEPTION
		    WHEN SQLSTATE '{declined}' OR lock_not_available THEN
		      NULL;
		    WHEN OTHERS THEN
		      IF NOT mqtd_internal.recoverable(SQLSTATE) THEN
		        RAISE;
		      ELSIF mqtd_internal.is_too_large(SQLSTATE) THEN
		        -- Merging again would only be given up again.
		        RETURN {routine}({id}, 'complete', quiet, force,
		          mqtd_internal.because(mqtd_internal.explain_choice(state, NULL, run.started_at), SQLERRM), run.started_at);
		      END IF;
		  END;
		END IF;`, sqltext.Holes{"opening": QuickOpening(m.ID), "id": m.ID.String(), "declined": Declined, "merge": m.ID.MergeLogsFunction(), "deadline": deadline, "routine": Routine})
}
