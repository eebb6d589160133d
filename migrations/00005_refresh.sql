-- +goose Up
SET LOCAL search_path = pg_catalog, pg_temp;
-- The refresh of one MQT. It picks among three generated functions: m12_merge works from the
-- staged changes, m12_rebuild recomputes through the plan, and m12_replace through the plain query.

-- +goose StatementBegin
CREATE TYPE mqtd_internal.outcome AS (
  facts text[],
  gap text,
  truncated boolean,
  mixed boolean,
  changes bigint,
  updated bigint,
  deleted bigint,
  inserted bigint
);

CREATE FUNCTION mqtd_internal.run(target integer, job text) RETURNS mqtd_internal.outcome
LANGUAGE plpgsql AS $$
DECLARE
  outcome mqtd_internal.outcome;
  writing text := current_setting('mqtd.writing', true);
BEGIN
  PERFORM set_config('mqtd.writing', target::text, true);
  EXECUTE format('SELECT * FROM mqtd_internal.m%s_%s()', target, job) INTO outcome;
  PERFORM set_config('mqtd.writing', writing, true);
  RETURN outcome;
END $$;

-- Locks an MQT's sources against DDL, its writers if asked, and its state. While it waits for one
-- lock it must not sit on another that the application wants, so it lets go and tries again. A
-- caller's own lock_timeout is obeyed instead, and after a while it waits, so that a true deadlock shows.
CREATE FUNCTION mqtd_internal.take_turn(target integer, stop_writers boolean) RETURNS mqtd_internal.states
LANGUAGE plpgsql AS $$
DECLARE
  state mqtd_internal.states;
  patience text := current_setting('lock_timeout');
  tries integer := CASE patience WHEN '0' THEN 50 ELSE 0 END;
BEGIN
  LOOP
    BEGIN
      PERFORM set_config('lock_timeout', CASE WHEN tries > 0 THEN '100ms' ELSE patience END, true);
      EXECUTE format('LOCK mqtd_internal.m%s_anchor IN ACCESS SHARE MODE', target);
      IF stop_writers THEN
        EXECUTE format('LOCK mqtd_internal.m%s_guard IN EXCLUSIVE MODE', target);
      END IF;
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

CREATE FUNCTION mqtd_internal.pending_changes(target integer) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
  total bigint;
BEGIN
  EXECUTE (SELECT 'SELECT 0' || coalesce(string_agg(format(' + (SELECT coalesce(sum(greatest(mqtd_weight, 1)), 0) FROM mqtd_internal.m%s_s%s_staged)', mqt, number), ''), '')
           FROM mqtd_internal.sources WHERE mqt = target) INTO total;
  RETURN total;
END $$;

-- Says why recomputing would be quicker than merging, if it would.
CREATE FUNCTION mqtd_internal.too_costly(state mqtd_internal.states) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  -- Below this a merge is never worth second thoughts.
  trifling_ms CONSTANT double precision := 250;
  -- What one change costs at the least, and at the most when nothing better is known.
  least_ms CONSTANT double precision := 0.002;
  most_ms CONSTANT double precision := 0.02;
  -- About what a merge costs before its first change, in a new connection.
  fixed_ms CONSTANT double precision := 15;
  changes bigint := mqtd_internal.pending_changes(state.mqt);
  each_ms double precision := greatest(state.merge_ms - fixed_ms, state.merge_ms / 2) / greatest(state.merge_changes, 1);
  expected_ms double precision;
BEGIN
  expected_ms := greatest(changes * least_ms, CASE
    WHEN changes <= state.merge_changes THEN state.merge_ms * changes / greatest(state.merge_changes, 1)
    ELSE state.merge_ms + (changes - state.merge_changes) * least(each_ms, most_ms)
  END);
  IF expected_ms > greatest(trifling_ms, state.complete_ms) THEN
    RETURN format('merging %s changes would take about %s ms, and recomputing took %s ms', changes, round(expected_ms), round(state.complete_ms));
  END IF;
  RETURN NULL;
END $$;

-- Recomputes an MQT. If its plan fails or no longer fits, the plain query still gives the right rows.
CREATE FUNCTION mqtd_internal.recompute(INOUT state mqtd_internal.states, OUT outcome mqtd_internal.outcome)
LANGUAGE plpgsql AS $$
DECLARE
  planned text := state.definitions;
  facts text[] := mqtd_internal.facts(state);
  fact text;
  failure text;
BEGIN
  FOREACH fact IN ARRAY ARRAY(SELECT mqtd_internal.leaks()) LOOP
    EXECUTE fact;
  END LOOP;
  state := mqtd_internal.watch(state);
  FOREACH fact IN ARRAY state.facts LOOP
    -- A rename changes the digest too, but loses no fact.
    IF fact ~ '^(view|function|label|shape|generated) ' AND fact <> ALL (facts) AND state.definitions <> planned THEN
      state.outdated := mqtd_internal.cause(fact);
    END IF;
  END LOOP;
  FOREACH fact IN ARRAY facts LOOP
    IF fact ~ '^(hierarchy|unsafe) ' THEN
      state.outdated := mqtd_internal.cause(fact);
    ELSIF starts_with(fact, 'crashed ') THEN
      INSERT INTO mqtd_internal.canaries VALUES (state.mqt) ON CONFLICT DO NOTHING;
    END IF;
  END LOOP;
  UPDATE mqtd_internal.states SET (views, functions, enums, definitions) = (state.views, state.functions, state.enums, state.definitions)
  WHERE mqt = state.mqt;

  state.invalid := NULL;
  IF state.outdated IS NULL THEN
    BEGIN
      outcome := mqtd_internal.run(state.mqt, 'rebuild');
      RETURN;
    EXCEPTION WHEN OTHERS THEN
      IF NOT mqtd_internal.recoverable(SQLSTATE) THEN
        RAISE;
      END IF;
      -- Class 42 and 3F mean that something the plan names was renamed or moved.
      failure := 'its plan failed: ' || SQLERRM;
      IF left(SQLSTATE, 2) IN ('42', '3F') OR SQLSTATE = '22P02' AND state.enums <> '{}' THEN
        state.outdated := failure;
      ELSE
        state.invalid := failure;
      END IF;
    END;
  END IF;
  outcome := mqtd_internal.run(state.mqt, 'replace');
END $$;

-- Merges the staged changes. If that cannot be done, reason says why and nothing has changed.
CREATE FUNCTION mqtd_internal.merge(target integer, OUT outcome mqtd_internal.outcome, OUT reason text, OUT is_gap boolean)
LANGUAGE plpgsql AS $$
BEGIN
  is_gap := false;
  outcome := mqtd_internal.run(target, 'merge');
  is_gap := outcome.gap IS NOT NULL;
  reason := coalesce(outcome.gap, CASE WHEN outcome.truncated THEN 'a source was truncated' END);
EXCEPTION WHEN OTHERS THEN
  IF NOT mqtd_internal.recoverable(SQLSTATE) THEN
    RAISE;
  END IF;
  reason := 'merging the changes raised an error: ' || SQLERRM;
END $$;

-- Wanted is auto, incremental or complete. For an immediate or commit MQT it stops the writers and
-- has them merge from then on, unless it is only catching up. A quiet refresh that changes nothing
-- stays out of the history.
CREATE FUNCTION mqtd_internal.refresh(
  target integer, wanted text, catching_up boolean DEFAULT false, quiet boolean DEFAULT false, reason text DEFAULT 'it was asked for'
) RETURNS mqtd_internal.history
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  mqt record;
  state mqtd_internal.states;
  outcome mqtd_internal.outcome;
  result record;
  run mqtd_internal.history;
  stop_writers boolean;
  took_ms double precision;
  missed text;
BEGIN
  SELECT relation, refresh, method, capture, inserts_only, unplanned INTO STRICT mqt FROM mqtd_internal.mqts WHERE id = target;
  IF to_regclass(format('mqtd_internal.m%s_anchor', target)) IS NULL THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('%s is broken: something that its query reads was dropped', mqt.relation),
      HINT = 'Give it a new query with mqtd alter table, or drop it with mqtd drop table.';
  END IF;
  IF wanted = 'incremental' AND mqt.unplanned <> '' THEN
    RAISE feature_not_supported USING MESSAGE = format('%s has no incremental plan: %s', mqt.relation, mqt.unplanned);
  END IF;
  IF mqt.capture = 'logical' AND current_setting('mqtd.wal', true) IS DISTINCT FROM 'staged' THEN
    IF EXISTS (SELECT FROM mqtd_internal.sources WHERE sources.mqt = target AND capture = 'wal') THEN
      RAISE feature_not_supported USING
        MESSAGE = format('%s takes its changes from the WAL, which SQL cannot read; run mqtd refresh table %1$s', mqt.relation);
    END IF;
  END IF;
  stop_writers := mqt.refresh <> 'deferred' AND NOT catching_up;
  IF stop_writers AND wanted <> 'complete' AND mqtd_internal.is_current(target) THEN
    UPDATE mqtd_internal.states SET last_error = NULL
    WHERE states.mqt = (SELECT failed.mqt FROM mqtd_internal.states AS failed WHERE failed.mqt = target AND last_error IS NOT NULL FOR NO KEY UPDATE SKIP LOCKED);
    RETURN ROW(NULL, target, clock_timestamp(), clock_timestamp(), 'incremental', 'its writers keep it up to date', 0, 0, 0, 0, NULL)::mqtd_internal.history;
  END IF;
  state := mqtd_internal.take_turn(target, stop_writers);
  -- Another refresh may have finished catching up first, and set the writers to work.
  IF catching_up AND mqt.refresh <> 'deferred' THEN
    IF NOT mqtd_internal.writers_kept_out(target) THEN
      stop_writers := true; state := mqtd_internal.take_turn(target, true);
    END IF;
  END IF;
  IF stop_writers THEN
    PERFORM mqtd_internal.check_writers_seen(target);
  END IF;
  run.started_at := clock_timestamp();

  IF mqt.unplanned <> '' THEN
    run.reason := mqt.unplanned;
  ELSIF wanted = 'complete' THEN
    run.reason := reason;
  ELSIF state.last_success IS NULL THEN
    run.reason := 'it is the first load';
  ELSIF mqt.inserts_only THEN
    run.reason := state.invalid;
  -- Weighing the methods takes time too, so it is left out after a quick merge with little staged since.
  ELSIF wanted = 'auto' AND mqt.method = 'auto' AND (state.merge_ms > 250 OR EXISTS (
    SELECT FROM mqtd_internal.sources
    WHERE sources.mqt = target AND pg_table_size(format('mqtd_internal.m%s_s%s_staged', target, number)::regclass) > 400000
  )) THEN
    run.reason := mqtd_internal.too_costly(state);
  END IF;
  IF run.reason IS NULL THEN
    result := mqtd_internal.merge(target);
    outcome := result.outcome; run.reason := result.reason;
    IF mqt.inserts_only AND outcome.mixed IS NOT NULL THEN
      missed := 'inserts may have been missed: ' || outcome.gap; run.reason := NULL;
    ELSIF result.is_gap AND wanted = 'incremental' THEN
      RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('%s cannot be refreshed incrementally: %s', mqt.relation, run.reason),
        HINT = 'A refresh without --incremental recomputes it.';
    END IF;
    run.changes := outcome.changes;
  END IF;

  -- A new plan has nothing to lose: it comes with a new table, or was forced.
  IF run.reason IS NOT NULL AND mqt.inserts_only AND state.invalid IS DISTINCT FROM 'its plan is new'
    AND current_setting('mqtd.force', true) IS DISTINCT FROM 'on' THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('%s would have to be recomputed (%s), and it holds history that its source may no longer have', mqt.relation, run.reason),
      HINT = 'mqtd refresh table --force leaves out the rows that the query fails on; with --complete --force it recomputes everything.';
  END IF;

  IF run.reason IS NULL THEN
    run.method := CASE WHEN outcome.mixed THEN 'mixed' ELSE 'incremental' END;
  ELSE
    IF mqt.unplanned <> '' THEN
      outcome := mqtd_internal.run(target, 'replace');
      state.invalid := NULL;
    ELSE
      result := mqtd_internal.recompute(state);
      state := result.state; outcome := result.outcome;
      run.reason := concat_ws('; ', run.reason, nullif(coalesce(state.outdated, state.invalid), run.reason));
    END IF;
    run.method := CASE mqt.method WHEN 'append' THEN 'append' ELSE 'complete' END;
    run.changes := coalesce(run.changes, 0) + outcome.changes;
  END IF;
  IF current_setting('transaction_isolation') <> 'read committed' OR array_to_string(outcome.facts, ',') LIKE '%member %' THEN
    PERFORM mqtd_internal.check_snapshot(target);
  END IF;
  IF stop_writers THEN
    PERFORM mqtd_internal.set_mode(target, CASE WHEN coalesce(state.outdated, state.invalid) IS NULL THEN 'merge' ELSE 'recompute' END);
  END IF;

  run := ROW(NULL, target, run.started_at, clock_timestamp(), run.method, run.reason, run.changes, outcome.updated, outcome.deleted, outcome.inserted, NULL);
  took_ms := date_part('epoch', run.finished_at - run.started_at) * 1000;
  IF run.reason IS NOT NULL THEN
    -- A slow merge is slowly forgiven, as the index that it lacked may be there by now.
    state.complete_ms := took_ms; state.merge_ms := state.merge_ms * 0.9;
  ELSIF run.changes > 0 THEN
    state.merge_ms := took_ms; state.merge_changes := run.changes;
  END IF;
  UPDATE mqtd_internal.states
  SET facts = coalesce(outcome.facts, '{}'), invalid = state.invalid, outdated = state.outdated, last_success = run.finished_at, last_error = NULL,
      complete_ms = state.complete_ms, merge_ms = state.merge_ms, merge_changes = state.merge_changes
  WHERE states.mqt = target;
  run.reason := coalesce(run.reason, missed);
  IF NOT quiet OR missed IS NOT NULL OR run.changes + run.updated + run.deleted + run.inserted > 0 THEN
    PERFORM mqtd_internal.record(run);
  END IF;
  RETURN run;
END $$;

-- Adds a run to the history, which keeps about the last thousand of each MQT.
CREATE FUNCTION mqtd_internal.record(run mqtd_internal.history) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO mqtd_internal.history (mqt, started_at, finished_at, method, reason, changes, updated, deleted, inserted, error)
  VALUES (run.mqt, run.started_at, run.finished_at, run.method, run.reason, run.changes, run.updated, run.deleted, run.inserted, run.error);
  -- The clock stands in for random(), whose sequence the caller may have seeded.
  IF date_part('microseconds', run.finished_at)::integer % 53 = 0 THEN
    DELETE FROM mqtd_internal.history
    WHERE mqt = run.mqt AND id IN (SELECT id FROM mqtd_internal.history WHERE mqt = run.mqt ORDER BY id DESC OFFSET 1000 FOR UPDATE SKIP LOCKED);
  END IF;
END $$;

-- Tells whether the statement under way may be one that writes a source.
CREATE FUNCTION mqtd_internal.writing_source(target integer) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  RETURN (pg_trigger_depth() > 0 OR current_query() ~* '^\s*(with|insert|update|delete|merge)\M') AND EXISTS (
    SELECT FROM pg_locks JOIN mqtd_internal.sources ON mqt = target
    WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock' AND pg_locks.relation IN (SELECT member FROM mqtd_internal.members(sources)));
END $$;

CREATE FUNCTION mqtd.refresh(name regclass, method text DEFAULT 'auto') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  target integer;
  rereads_nothing boolean;
  wanted text := lower(method);
BEGIN
  IF wanted IS NULL OR wanted NOT IN ('auto', 'incremental', 'complete') THEN
    RAISE invalid_parameter_value USING MESSAGE = format('unknown method %L: use auto, incremental or complete', method);
  END IF;
  SELECT id, inserts_only INTO target, rereads_nothing FROM mqtd_internal.mqts WHERE relation = refresh.name AND published;
  IF NOT FOUND THEN
    RAISE wrong_object_type USING MESSAGE = format('%s is not a materialized query table', name), HINT = 'The view mqtd.tables lists them.';
  END IF;
  -- Within a statement that writes a source, some changes are in the table but not yet staged.
  IF NOT rereads_nothing AND pg_current_xact_id_if_assigned() IS NOT NULL THEN
    IF mqtd_internal.writing_source(target) THEN
      IF (SELECT mqts.refresh FROM mqtd_internal.mqts WHERE id = target) = 'deferred' THEN
        PERFORM mqtd_internal.refresh(target, 'complete');
        UPDATE mqtd_internal.states SET invalid = 'it was last refreshed from within a statement that wrote to a source' WHERE mqt = target;
      END IF;
      RETURN;
    END IF;
  END IF;
  PERFORM mqtd_internal.refresh(target, wanted);
END $$;
COMMENT ON FUNCTION mqtd.refresh IS 'Refreshes one materialized query table. The method is auto, incremental or complete.';
REVOKE ALL ON FUNCTION mqtd.refresh FROM PUBLIC;
-- +goose StatementEnd
