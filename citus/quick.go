package citus

import (
	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/sqltext"
)

// The quick refresh does the commonest one: no lock is in the way, and the coordinator's catalogs have the
// stamp that is in the tally. Otherwise it changes nothing, and the general routine takes over.

// Routine names the function that stands in for deferred.Routine.
func (p *Plan) Routine() string { return p.local("refresh_quickly") }

// quickRefresh creates that function. Merge is the statement that refreshes the shards and takes their changes.
func (p *Plan) quickRefresh(merge string) string {
	return "CREATE FUNCTION " + p.Routine() + "(target integer, wanted text, quiet boolean, force boolean) RETURNS mqtd_internal.runs LANGUAGE plpgsql AS " +
		sqltext.Dollar(sqltext.Fill(`
			{declarations}
			  mqtd_result mqtd_internal.job_result;
			BEGIN
			  BEGIN
			    {opening}
			    IF wanted <> 'complete' AND mqtd_internal.citus_stamp(state, state.observed) = (SELECT stamp FROM {tally}) THEN
			      {merge}
			      ignored := set_config(note, '', true);
			      run := ROW(NULL, target, run.started_at, clock_timestamp(), CASE WHEN mqtd_result.mixed THEN 'mixed' ELSE 'incremental' END,
			        mqtd_result.gap || '; only the groups that it could hold were recomputed', NULL,
			        mqtd_result.changes, mqtd_result.updated, mqtd_result.deleted, mqtd_result.inserted, NULL, NULL);
			      PERFORM mqtd_internal.save_state(state, run, NULL);
			      IF mqtd_internal.is_time_to_clear_up(run) THEN
			        PERFORM mqtd_internal.clear_up(target);
			      END IF;
			      IF NOT quiet OR run.reason IS NOT NULL OR run.changes + run.updated + run.deleted + run.inserted > 0 THEN
			        PERFORM mqtd_internal.record_run(run);
			      END IF;
			      RETURN run;
			    END IF;
			    RAISE SQLSTATE '{declined}'; -- This lets go of the locks and the note.
			  EXCEPTION WHEN OTHERS THEN
			    IF SQLSTATE NOT IN ('{declined}', '55P03') AND NOT mqtd_internal.recoverable(SQLSTATE) THEN
			      RAISE;
			    END IF;
			  END;
			  RETURN {routine}(target, wanted, quiet, force);
			END`, sqltext.Holes{
			"declarations": deferred.QuickDeclarations, "opening": deferred.QuickOpening(p.m.ID), "declined": deferred.Declined,
			"tally": p.shared(tallyName), "merge": merge, "routine": deferred.Routine,
		}))
}

// findGap puts what mqtd_internal.find_gap says into mqtd_found, and the stamp of what that saw into the tally.
func (p *Plan) findGap() string {
	return sqltext.Fill(`
		SELECT found.*, mqtd_internal.citus_stamp(states, found.observed) AS stamp INTO mqtd_found
		FROM mqtd_internal.find_gap({id}) AS found
		LEFT JOIN mqtd_internal.states ON mqt = {id} AND NOT EXISTS (SELECT FROM unnest((found.observed).facts) WHERE kind < 'member');
		UPDATE {tally} SET stamp = mqtd_found.stamp WHERE stamp IS DISTINCT FROM mqtd_found.stamp;`,
		sqltext.Holes{"id": p.m.ID.String(), "tally": p.shared(tallyName)})
}
