package deferred

import (
	"fmt"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/staging"
)

// declined is the SQLSTATE with which quickMerge undoes what it has begun.
const declined = "MQ001"

const quickDeclarations = `DECLARE
  state mqtd_internal.states;
  result mqtd_internal.job_result;
  run mqtd_internal.runs;
  note text;
  ignored text;`

// quickMerge is a statement that does the commonest refresh, and returns its run: no lock is in the way, and the catalogs
// are as they were. Otherwise it changes nothing, and the general routine takes over.
//
// A small refresh spends its time on a new connection's first look at each statement, function and table, so it has as few as can be.
func quickMerge(m *catalog.MQT, sources []staging.Source) string {
	limits := "NULL"
	if m.Method == config.MethodAuto {
		sizes := []string{"0"}
		for _, s := range sources {
			size := "pg_relation_size(" + s.ID.TableFunction() + "())"
			if s.Capture == catalog.ByRow {
				size = fmt.Sprintf("(SELECT mqtd_internal.source_bytes(sources) FROM mqtd_internal.sources WHERE (mqt, number) = (%s, %d))", m.ID, s.ID.Number)
			}
			sizes = append(sizes, size)
		}
		limits = "CASE wanted WHEN 'auto' THEN mqtd_internal.auto_limits(state, " + strings.Join(sizes[min(1, len(sources)):], "\n  + ") + ") END"
	}
	return sqltext.Fill(`
		IF wanted <> 'complete' THEN
		  BEGIN
		    LOCK {anchor} IN ACCESS SHARE MODE NOWAIT;
		    SELECT * INTO state FROM mqtd_internal.states WHERE mqt = {id} FOR NO KEY UPDATE NOWAIT;
		    run.started_at := clock_timestamp();
		    note := mqtd_internal.note_name('writing', {id});
		    IF state.last_success IS NULL OR current_setting(note, true) <> '' THEN
		      RAISE SQLSTATE '{declined}';
		    END IF;
		    ignored := set_config(note, 'yes', true);
		    result := {merge}({limits});
		    ignored := set_config(note, '', true);
		    IF result.mixed IS NULL OR (result.observed).facts IS NOT NULL THEN
		      RAISE SQLSTATE '{declined}';
		    ELSIF (state.observed).stamp IS NULL OR current_setting('transaction_isolation') <> 'read committed' THEN
		      PERFORM mqtd_internal.check_snapshot({id});
		    END IF;
		    run := ROW(NULL, {id}, run.started_at, clock_timestamp(), CASE WHEN result.mixed THEN 'mixed' ELSE 'incremental' END,
		      NULL, NULL, result.changes, result.updated, result.deleted, result.inserted, NULL, result.laps);
		    WITH saved AS (
		      UPDATE mqtd_internal.states
		      SET reached = result.reached, last_success = run.finished_at, last_error = NULL,
		          merge_ms = date_part('epoch', run.finished_at - run.started_at) * 1000, merge_changes = run.changes
		      WHERE mqt = {id}
		    )
		    INSERT INTO mqtd_internal.runs (mqt, started_at, finished_at, method, changes, updated, deleted, inserted, laps)
		    SELECT {id}, run.started_at, run.finished_at, run.method, run.changes, run.updated, run.deleted, run.inserted, run.laps
		    WHERE NOT quiet OR run.changes + run.updated + run.deleted + run.inserted > 0;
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
		END IF;`, sqltext.Holes{"anchor": m.ID.Anchor(), "id": m.ID.String(), "declined": declined, "merge": m.ID.MergeFunction(), "limits": limits, "routine": Routine})
}
