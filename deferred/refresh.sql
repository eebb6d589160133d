-- The refresh of one MQT, from start to end: it takes its locks, picks a method, runs one of the MQT's generated
-- functions, and records that. m12_merge works from the staged changes, m12_rebuild recomputes through the plan,
-- and m12_replace through the plain query.

-- Locks an MQT's sources against DDL, another table if one is given, and its state. While it waits for one
-- lock it must not sit on another that the application wants, so it lets go and tries again. A caller's
-- own lock_timeout is obeyed instead, and after a while it waits, so that a true deadlock shows.
CREATE OR REPLACE FUNCTION mqtd_internal.lock_for_refresh(target integer, also text DEFAULT NULL) RETURNS mqtd_internal.states
LANGUAGE plpgsql AS $$
DECLARE
  state mqtd_internal.states;
  patience text := current_setting('lock_timeout');
  tries integer := CASE patience WHEN '0' THEN 50 ELSE 0 END;
BEGIN
  LOOP
    BEGIN
      PERFORM set_config('lock_timeout', CASE WHEN tries > 0 THEN '100ms' ELSE patience END, true);
      EXECUTE concat('LOCK ', mqtd_internal.hidden_name(target, 'anchor'), ' IN ACCESS SHARE MODE;', 'LOCK ' || also || ' IN EXCLUSIVE MODE');
      SELECT * INTO STRICT state FROM mqtd_internal.states WHERE mqt = target FOR NO KEY UPDATE;
      PERFORM set_config('lock_timeout', patience, true);
      RETURN state;
    EXCEPTION WHEN lock_not_available THEN
      IF tries = 0 THEN
        RAISE;
      END IF;
      tries := tries - 1;
      PERFORM pg_sleep(0.1);
    END;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.run_job(target integer, job text, limits mqtd_internal.merge_limits DEFAULT NULL) RETURNS mqtd_internal.job_result
LANGUAGE plpgsql AS $$
DECLARE
  result mqtd_internal.job_result;
  was_writing text := mqtd_internal.note('writing', target);
  planned_for mqtd_internal.fact[] := CASE WHEN job <> 'merge' THEN mqtd_internal.present_members(target) END;
  workers_settings jsonb;
BEGIN
  PERFORM mqtd_internal.refuse_hypertable(target);
  IF job = 'replace' THEN
    workers_settings := mqtd_internal.send_settings(mqtd_internal.settings_for_workers(target));
  END IF;
  PERFORM mqtd_internal.set_note('writing', target, 'yes');
  IF job = 'replace' AND mqtd_internal.has_lost_code(target) THEN
    result := mqtd_internal.replace_without_code(target);
  ELSE
    EXECUTE 'SELECT * FROM ' || mqtd_internal.hidden_name(target, job) || '($1)' INTO result USING limits;
  END IF;
  IF job = 'replace' THEN
    PERFORM mqtd_internal.send_settings(workers_settings);
  END IF;
  IF planned_for <> '{}' AND (result.observed).facts IS NOT NULL THEN
    PERFORM mqtd_internal.too_old(target) WHERE planned_for <> ARRAY(SELECT fact FROM unnest((result.observed).facts) AS fact WHERE kind = 'member' ORDER BY 1);
  END IF;
  PERFORM mqtd_internal.set_note('writing', target, was_writing);
  RETURN result;
END $$;

-- Merges the staged changes. Where that raises an error which recomputing may not, nothing has changed.
CREATE OR REPLACE FUNCTION mqtd_internal.try_merge(
  target integer, limits mqtd_internal.merge_limits, OUT result mqtd_internal.job_result, OUT error text, OUT too_large boolean
)
LANGUAGE plpgsql AS $$
BEGIN
  too_large := false;
  result := mqtd_internal.run_job(target, 'merge', limits);
EXCEPTION WHEN OTHERS THEN
  IF NOT mqtd_internal.recoverable(SQLSTATE) THEN
    RAISE;
  END IF;
  error := SQLERRM;
  too_large := mqtd_internal.is_too_large(SQLSTATE);
END $$;

-- Recomputes an MQT that has a plan. If that fails or no longer fits, the plain query still gives the right rows.
CREATE OR REPLACE FUNCTION mqtd_internal.recompute_planned(INOUT state mqtd_internal.states, OUT result mqtd_internal.job_result, OUT error text)
LANGUAGE plpgsql AS $$
BEGIN
  CALL mqtd_internal.revoke_restored_grants();
  PERFORM mqtd_internal.rejoin_logs(state);
  state := mqtd_internal.close_gap(state);
  state.needs_recompute := NULL;
  IF state.needs_replan IS NULL THEN
    BEGIN
      result := mqtd_internal.run_job(state.mqt, 'rebuild');
      RETURN;
    EXCEPTION WHEN OTHERS THEN
      IF NOT mqtd_internal.recoverable(SQLSTATE) THEN
        RAISE;
      END IF;
      error := SQLERRM;
      -- Class 42 and 3F mean that something the plan names was renamed or moved.
      IF left(SQLSTATE, 2) IN ('42', '3F') OR SQLSTATE = '22P02' AND state.enums <> '{}' THEN
        state.needs_replan := 'its plan failed';
      ELSE
        state.needs_recompute := 'its plan failed';
      END IF;
    END;
  END IF;
  result := mqtd_internal.run_job(state.mqt, 'replace');
END $$;

-- Clearing up costs as much as a small merge, so only one in 31 of those pays for it. The chance grows with the changes, and 48,000 make it sure.
-- The clock stands in for random(), whose sequence the caller may have seeded.
CREATE OR REPLACE FUNCTION mqtd_internal.is_time_to_clear_up(run mqtd_internal.runs) RETURNS boolean
LANGUAGE sql STABLE
RETURN date_part('microseconds', run.finished_at)::integer % 31 * 1600 <= coalesce(run.changes, '0');

-- Trims an MQT's logs, and its record to the last thousand runs.
CREATE OR REPLACE FUNCTION mqtd_internal.clear_up(target integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM mqtd_internal.trim_log(log) FROM mqtd_internal.readers WHERE mqt = target;
  DELETE FROM mqtd_internal.runs
  WHERE mqt = target AND id IN (SELECT id FROM mqtd_internal.runs WHERE mqt = target ORDER BY id DESC OFFSET 1000 FOR UPDATE SKIP LOCKED);
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.record_run(run mqtd_internal.runs) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO mqtd_internal.runs (mqt, started_at, finished_at, method, reason, cause, changes, updated, deleted, inserted, error, laps)
  VALUES (run.mqt, run.started_at, run.finished_at, run.method, run.reason, run.cause, run.changes, run.updated, run.deleted, run.inserted, run.error, run.laps);
  IF run.error IS NOT NULL AND mqtd_internal.is_time_to_clear_up(run) THEN
    PERFORM mqtd_internal.clear_up(run.mqt);
  END IF;
END $$;

-- Stores what a refresh saw and what it cost. A recompute's cost leaves out the merge that was tried before it.
CREATE OR REPLACE FUNCTION mqtd_internal.save_state(state mqtd_internal.states, run mqtd_internal.runs, recomputed_from timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  took_ms double precision := date_part('epoch', run.finished_at - coalesce(recomputed_from, run.started_at)) * 1000;
BEGIN
  IF recomputed_from IS NOT NULL THEN
    state.complete_ms := took_ms;
    SELECT coalesce(sum(pg_relation_size(member)), 0), CASE WHEN min(reltuples) >= 0 THEN sum(reltuples) END INTO state.complete_bytes, state.complete_rows
    FROM mqtd_internal.sources, mqtd_internal.members(sources) JOIN pg_class ON oid = member AND relkind <> 'p' WHERE mqt = state.mqt;
    -- A slow merge is slowly forgiven, as the index that it lacked may be there by now.
    state.merge_ms := state.merge_ms * 0.9;
  ELSIF run.changes > 0 THEN
    state.merge_ms := took_ms;
    state.merge_changes := run.changes;
  END IF;
  UPDATE mqtd_internal.states
  SET reached = state.reached, observed = state.observed, needs_recompute = state.needs_recompute, needs_replan = state.needs_replan, marker_reason = NULL,
      last_success = run.finished_at, last_error = NULL, complete_ms = state.complete_ms, merge_ms = state.merge_ms, merge_changes = state.merge_changes,
      complete_bytes = state.complete_bytes, complete_rows = state.complete_rows
  WHERE mqt = state.mqt;
END $$;

-- Wanted is auto, incremental or complete, and why is the reason for complete. A quiet refresh that changes
-- nothing is not recorded. Force lets an inserts-only MQT be recomputed, and lose its history.
CREATE OR REPLACE FUNCTION mqtd_internal.refresh_from_staged(
  target integer, wanted text, quiet boolean, force boolean, why mqtd_internal.why DEFAULT NULL, started_at timestamptz DEFAULT NULL
)
RETURNS mqtd_internal.runs
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  state mqtd_internal.states := mqtd_internal.lock_for_refresh(target);
  definition record;
  attempt record;
  result mqtd_internal.job_result;
  run mqtd_internal.runs;
  tried_merging boolean := started_at IS NOT NULL;
  recomputed boolean;
  recomputed_from timestamptz;
BEGIN
  SELECT relation, method, inserts_only, full_refresh_reason INTO STRICT definition
  FROM mqtd_internal.mqts JOIN mqtd_internal.plans ON mqt = id WHERE id = target;
  run.started_at := coalesce(started_at, clock_timestamp());
  run.cause := why.cause;
  IF state.last_success IS NULL THEN
    PERFORM mqtd_internal.recover_horizons(target);
  ELSIF (state.observed).stamp IS NULL AND pg_trigger_depth() = 0 AND mqtd_internal.has_sleeping_chunk(target) THEN
    state := mqtd_internal.doubt_sleeping_chunks(state);
  END IF;

  -- Each of these is a reason to recompute.
  run.reason := CASE
    WHEN definition.full_refresh_reason IS NOT NULL THEN definition.full_refresh_reason
    WHEN wanted = 'complete' THEN coalesce(why.reason, 'it was asked for')
    WHEN state.last_success IS NULL THEN 'it is the first load'
    WHEN definition.inserts_only THEN state.needs_recompute
  END;
  IF wanted = 'incremental' AND definition.full_refresh_reason IS NOT NULL THEN
    RAISE feature_not_supported USING MESSAGE = format('%s has no incremental plan: %s', definition.relation, run.reason);
  ELSIF run.reason IS NULL THEN
    IF definition.inserts_only THEN
      -- The gap may be an edit of the MQT itself, which its stores can undo.
      IF to_regproc(mqtd_internal.hidden_name(target, 'restore')) IS NOT NULL AND (mqtd_internal.find_gap(target)).gap IS NOT NULL THEN
        result := mqtd_internal.run_job(target, 'restore');
      END IF;
      attempt := mqtd_internal.merge_in_slices(target);
    ELSE
      attempt := mqtd_internal.try_shed_or_merge(target, wanted, CASE WHEN wanted = 'auto' AND definition.method = 'auto' THEN mqtd_internal.auto_limits(
        state, (SELECT sum(mqtd_internal.source_bytes(sources))::bigint FROM mqtd_internal.sources WHERE mqt = target)) END);
    END IF;
    tried_merging := true;
    result := attempt.result;
    run.changes := result.changes;
    run.cause := attempt.error;
    -- A merge that wrote its changes says whether it was mixed.
    IF result.mixed IS NULL THEN
      run.reason := coalesce(result.gap, CASE
        WHEN result.truncated THEN mqtd_internal.explain_marker(state, result.observed)
        WHEN attempt.too_large OR attempt.error IS NULL THEN mqtd_internal.explain_choice(state, result.changes, run.started_at)
        ELSE 'merging the changes raised an error'
      END);
      -- A chunk that is in doubt is routine, like a TRUNCATE.
      IF result.gap IS NOT NULL AND wanted = 'incremental' AND result.gap IS DISTINCT FROM mqtd_internal.chunk_doubt((state.observed).facts, (result.observed).facts) THEN
        RAISE object_not_in_prerequisite_state USING
          MESSAGE = format('%s cannot be refreshed incrementally: %s', definition.relation, result.gap),
          HINT = 'A refresh without --incremental recomputes it.';
      END IF;
    END IF;
  END IF;

  recomputed := run.reason IS NOT NULL;
  recomputed_from := CASE WHEN recomputed THEN clock_timestamp() END;
  IF NOT recomputed THEN
    run.method := CASE WHEN result.mixed THEN 'mixed' ELSE 'incremental' END;
    -- An inserts-only MQT merges across any gap, having nothing better to go by.
    run.reason := CASE WHEN definition.inserts_only
      THEN 'inserts may have been missed: ' || coalesce(result.gap, mqtd_internal.unwatched_inserts((state.observed).facts, (result.observed).facts))
      ELSE result.gap || '; only the groups that it could hold were recomputed' END;
  ELSIF definition.inserts_only AND state.last_success IS NOT NULL AND NOT force THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('%s would have to be recomputed (%s), and it holds history that its source may no longer have',
                       definition.relation, concat(run.reason, ': ' || CASE WHEN run.cause IS NOT NULL THEN mqtd_internal.error_text(target, '22000', run.cause) END)),
      HINT = 'mqtd refresh table --force leaves out the rows that the query fails on; with --complete --force it recomputes everything.';
  ELSIF definition.full_refresh_reason IS NOT NULL THEN
    result := mqtd_internal.run_job(target, 'replace');
    state.needs_recompute := NULL;
    run.method := CASE definition.method WHEN 'append' THEN 'append' ELSE 'complete' END;
    run.changes := 0;
  ELSE
    attempt := mqtd_internal.recompute_planned(state);
    state := attempt.state;
    result := attempt.result;
    run.method := 'complete';
    run.reason := concat_ws('; ', run.reason, nullif(coalesce(state.needs_replan, state.needs_recompute), run.reason));
    run.cause := coalesce(attempt.error, run.cause);
    run.changes := greatest(run.changes, result.changes);
  END IF;

  IF (result.observed).facts <> (state.observed).facts THEN
    PERFORM mqtd_internal.follow_renames(target);
  END IF;
  IF recomputed OR (result.observed).facts <> (state.observed).facts THEN
    PERFORM mqtd_internal.note_ranges(target);
  END IF;
  state.observed := coalesce(result.observed, state.observed);
  state.reached := result.reached;
  IF current_setting('transaction_isolation') <> 'read committed' OR (state.observed).stamp IS NULL THEN
    PERFORM mqtd_internal.check_snapshot(target);
    PERFORM mqtd_internal.check_chunks(sources, (state.observed).facts) FROM mqtd_internal.sources WHERE mqt = target AND capture = 'rows';
  END IF;
  run := ROW(NULL, target, run.started_at, clock_timestamp(), run.method, run.reason, run.cause, run.changes, result.updated, result.deleted, result.inserted, NULL,
    CASE WHEN NOT recomputed THEN result.laps WHEN tried_merging THEN ARRAY[ROW('Try to merge the captured changes', recomputed_from, NULL)::mqtd_internal.lap] END);
  PERFORM mqtd_internal.save_state(state, run, recomputed_from);
  IF mqtd_internal.is_time_to_clear_up(run) THEN
    PERFORM mqtd_internal.clear_up(target);
  END IF;
  IF NOT quiet OR NOT recomputed AND run.reason IS NOT NULL OR run.changes + run.updated + run.deleted + run.inserted > 0 THEN
    PERFORM mqtd_internal.record_run(run);
  END IF;
  RETURN run;
END $$;

-- Refreshes an MQT through its own generated function, which an upgrade replaces together with the rest of its code.
-- Wal_staged is the caller's word that it has staged what the WAL holds. For a whole MQT, mqtd.refresh calls that function itself, with these defaults.
CREATE OR REPLACE FUNCTION mqtd_internal.refresh_table(
  target integer, wanted text DEFAULT 'auto', quiet boolean DEFAULT false, force boolean DEFAULT false, wal_staged boolean DEFAULT false
) RETURNS mqtd_internal.runs
LANGUAGE plpgsql AS $$
DECLARE
  own_function text := mqtd_internal.hidden_name(target, 'refresh');
  run mqtd_internal.runs;
BEGIN
  IF mqtd_internal.is_broken(target) THEN
    PERFORM mqtd_internal.rebind(target);
  END IF;
  IF pg_catalog.to_regproc(own_function) IS NULL THEN
    -- A bare MQT has no such function, unless it has been planned by the time that its state is free.
    PERFORM FROM mqtd_internal.states WHERE mqt = target FOR NO KEY UPDATE;
    IF mqtd_internal.is_bare(target) THEN
      RETURN mqtd_internal.refresh_bare(target, wanted);
    END IF;
  END IF;
  EXECUTE 'SELECT * FROM ' || own_function || '($1, $2, $3, $4)' INTO run USING wanted, quiet, force, wal_staged;
  RETURN run;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.refuse_without_wal(target integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  RAISE feature_not_supported USING MESSAGE = format(
    '%s takes its changes from the WAL, which SQL cannot read; run mqtd refresh table %1$s', (SELECT relation FROM mqtd_internal.mqts WHERE id = target));
END $$;
