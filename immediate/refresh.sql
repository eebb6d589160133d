-- The refresh of an immediate or commit MQT is a deferred one, with its writers kept out.

CREATE OR REPLACE FUNCTION mqtd_internal.writers_keep_up(target integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM mqtd_internal.duties WHERE mqt = target AND duty = 'merge')
    AND NOT mqtd_internal.members_changed(target)
    AND (SELECT gap IS NULL AND NOT truncated AND NOT mqtd_internal.has_new_trigger(before, observed) FROM mqtd_internal.find_gap(target));
END $$;

-- Tells whether the stored rows are the query's, going by the inline MQTs beneath too. A new partition that is empty changes nothing.
CREATE OR REPLACE FUNCTION mqtd_internal.has_current_rows(target integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  seen record;
  joined regclass;
  has_rows boolean;
BEGIN
  FOR seen IN
    SELECT id, duty, find_gap.*
    FROM (SELECT DISTINCT id FROM mqtd_internal.beneath(target) JOIN mqtd_internal.mqts USING (id) WHERE refresh <> 'deferred' AND NOT inserts_only) AS inline
    LEFT JOIN mqtd_internal.duties ON mqt = id, mqtd_internal.find_gap(id)
  LOOP
    IF seen.duty IS DISTINCT FROM 'merge' OR seen.gap IS NOT NULL OR seen.truncated OR mqtd_internal.note('postponed', seen.id) <> ''
      OR mqtd_internal.has_sleeping_chunk(seen.id)
    THEN
      RETURN false;
    END IF;
    CONTINUE WHEN seen.observed = seen.before;
    FOR joined IN SELECT subject FROM mqtd_internal.lost_facts((seen.observed).facts, (seen.before).facts) WHERE kind = 'member' AND part IS NOT NULL LOOP
      EXECUTE format('SELECT EXISTS (SELECT FROM %s)', mqtd_internal.own_rows(joined)) INTO has_rows;
      IF has_rows THEN
        RETURN false;
      END IF;
    END LOOP;
  END LOOP;
  RETURN true;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.duty_after_refresh(target integer) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT CASE WHEN coalesce(needs_replan, needs_recompute) IS NULL THEN 'merge' ELSE 'recompute' END FROM mqtd_internal.states WHERE mqt = target);

-- A refresh under an old snapshot would overlook what writers have merged since. Each of them has changed a store,
-- or left a row in the table of locks, where validating a constraint is the one read that sees all commits.
CREATE OR REPLACE FUNCTION mqtd_internal.check_no_writer_unseen(target integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  store text;
BEGIN
  PERFORM FROM mqtd_internal.duties WHERE mqt = target FOR KEY SHARE;
  FOR store IN
    SELECT jsonb_array_elements_text(description -> 'stores') FROM mqtd_internal.plans
    WHERE mqt = target AND to_regproc(mqtd_internal.hidden_name(target, 'add')) IS NOT NULL
  LOOP
    EXECUTE format('SELECT count(*) FROM (SELECT FROM %s FOR SHARE) AS unchanged', store);
  END LOOP;
  EXECUTE format('DELETE FROM %1$s WHERE true; ALTER TABLE %1$s ADD CONSTRAINT empty CHECK (false); ALTER TABLE %1$s DROP CONSTRAINT empty',
    mqtd_internal.hidden_name(target, 'locks'));
EXCEPTION WHEN check_violation THEN
  PERFORM mqtd_internal.too_old(target);
END $$;

-- Stops the writers, refreshes, and has them merge from then on.
CREATE OR REPLACE FUNCTION mqtd_internal.refresh_stopping_writers(target integer, wanted text, quiet boolean, force boolean, why mqtd_internal.why DEFAULT NULL)
RETURNS mqtd_internal.runs
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  run mqtd_internal.runs;
BEGIN
  PERFORM mqtd_internal.lock_for_refresh(target, mqtd_internal.hidden_name(target, 'locks'));
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    PERFORM mqtd_internal.check_no_writer_unseen(target);
  END IF;
  run := mqtd_internal.refresh_from_staged(target, wanted, quiet, force, why);
  PERFORM mqtd_internal.set_duty(target, mqtd_internal.duty_after_refresh(target));
  RETURN run;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.refresh_unless_kept_up(target integer, wanted text, quiet boolean, force boolean) RETURNS mqtd_internal.runs
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
  IF wanted <> 'complete' AND mqtd_internal.writers_keep_up(target) AND NOT mqtd_internal.has_sleeping_chunk(target) THEN
    UPDATE mqtd_internal.states SET last_error = NULL
    WHERE mqt = (SELECT mqt FROM mqtd_internal.states WHERE mqt = target AND last_error IS NOT NULL FOR NO KEY UPDATE SKIP LOCKED);
    RETURN ROW(NULL, target, clock_timestamp(), clock_timestamp(), 'incremental', 'its writers keep it up to date', NULL, 0, 0, 0, 0, NULL, NULL)::mqtd_internal.runs;
  END IF;
  RETURN mqtd_internal.refresh_stopping_writers(target, wanted, quiet, force);
END $$;

-- Refreshes while the writers only stage. It takes the parameters of refresh_table.
CREATE OR REPLACE FUNCTION mqtd_internal.refresh_beside_writers(target integer, wanted text, quiet boolean, force boolean, wal_staged boolean)
RETURNS mqtd_internal.runs
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM mqtd_internal.lock_for_refresh(target);
  -- Another refresh may have finished catching up first, and set the writers to work.
  IF EXISTS (SELECT FROM mqtd_internal.duties WHERE mqt = target AND duty = 'stage') THEN
    RETURN mqtd_internal.refresh_from_staged(target, wanted, quiet, force);
  END IF;
  RETURN mqtd_internal.refresh_table(target, wanted, quiet, force);
END $$;

-- A refresh within a writer's transaction, whose error must say what failed. Given a reason, it recomputes, or else merges an inserts-only MQT in slices.
-- Where writers take turns, it locks only their one key: the writers that wait for that key have a lock on the
-- table of locks, and asking for all of that table would deadlock with them.
CREATE OR REPLACE FUNCTION mqtd_internal.refresh_as_writer(target integer, why mqtd_internal.why, takes_turns boolean) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = on AS $$
DECLARE
  wanted text := CASE WHEN why.reason IS NULL OR (SELECT inserts_only FROM mqtd_internal.mqts WHERE id = target) THEN 'auto' ELSE 'complete' END;
BEGIN
  IF takes_turns THEN
    EXECUTE format('INSERT INTO %s VALUES ($1, pg_current_xact_id()) ON CONFLICT (lock_key) DO UPDATE SET xid = excluded.xid', mqtd_internal.hidden_name(target, 'locks'))
    USING mqtd_internal.whole_table_key();
    PERFORM mqtd_internal.refresh_from_staged(target, wanted, false, false, why);
    UPDATE mqtd_internal.duties SET duty = mqtd_internal.duty_after_refresh(target) WHERE mqt = target;
  ELSIF why.reason IS NOT NULL OR NOT mqtd_internal.writers_keep_up(target) THEN
    -- A writer cannot let go of its locks. If it tried again and again, as a refresh does, the server would not see that it is deadlocked.
    EXECUTE format('LOCK %s IN ACCESS SHARE MODE; LOCK %s IN EXCLUSIVE MODE', mqtd_internal.hidden_name(target, 'anchor'), mqtd_internal.hidden_name(target, 'locks'));
    PERFORM mqtd_internal.refresh_stopping_writers(target, wanted, false, false, why);
  END IF;
EXCEPTION WHEN OTHERS THEN
  PERFORM mqtd_internal.fail_write(target, SQLSTATE, SQLERRM);
END $$;
