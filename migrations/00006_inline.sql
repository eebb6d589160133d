-- +goose Up
SET LOCAL search_path = pg_catalog, pg_temp;
-- What immediate and commit MQTs share. Each has a guard table, in which writers lock the slots
-- that they change, and which a refresh locks whole.

-- +goose StatementBegin
CREATE FUNCTION mqtd_internal.set_mode(target integer, new_mode text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('LOCK mqtd_internal.m%s_guard IN EXCLUSIVE MODE', target);
  EXECUTE format('DELETE FROM mqtd_internal.m%s_guard', target);
  DELETE FROM mqtd_internal.modes WHERE mqt = target;
  INSERT INTO mqtd_internal.modes VALUES (target, new_mode);
END $$;

-- The mode, for a writer that holds a lock on the guard table.
CREATE FUNCTION mqtd_internal.mode(target integer) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  current text;
BEGIN
  IF current_setting('transaction_isolation') = 'read committed' THEN
    SELECT mode INTO current FROM mqtd_internal.modes WHERE mqt = target;
    RETURN current;
  END IF;
  SELECT mode INTO current FROM mqtd_internal.modes WHERE mqt = target FOR KEY SHARE;
  IF NOT FOUND THEN
    PERFORM mqtd_internal.too_old(target);
  END IF;
  PERFORM mqtd_internal.check_snapshot(target);
  RETURN current;
END $$;

CREATE FUNCTION mqtd_internal.is_current(target integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM mqtd_internal.modes WHERE mqt = target AND mode = 'merge')
    AND NOT mqtd_internal.hierarchy_changed(target)
    AND (SELECT gap IS NULL AND NOT truncated FROM mqtd_internal.inspect(target));
END $$;

CREATE FUNCTION mqtd_internal.hierarchy_changed(target integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT unnest(mqtd_internal.member_facts(sources)) FROM mqtd_internal.sources WHERE mqt = target AND capture = 'rows' ORDER BY 1)
      <> ARRAY(SELECT fact FROM mqtd_internal.states, unnest(facts) AS fact WHERE mqt = target AND starts_with(fact, 'member ') ORDER BY 1);
END $$;

-- A refresh under an old snapshot would overlook what writers have merged since. Each of them has
-- left its mark in the guard table, and validating a constraint is the one read that sees all commits.
CREATE FUNCTION mqtd_internal.check_writers_seen(target integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    PERFORM FROM mqtd_internal.modes WHERE mqt = target FOR KEY SHARE;
    EXECUTE format('DELETE FROM mqtd_internal.m%s_guard', target);
    EXECUTE format('ALTER TABLE mqtd_internal.m%s_guard ADD CONSTRAINT empty CHECK (false)', target);
    EXECUTE format('ALTER TABLE mqtd_internal.m%s_guard DROP CONSTRAINT empty', target);
  END IF;
EXCEPTION WHEN check_violation THEN
  PERFORM mqtd_internal.too_old(target);
END $$;

-- Tells whether no other writer can be merging: all only stage, or this one has a join's only slot.
CREATE FUNCTION mqtd_internal.writers_kept_out(target integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  has_slot boolean;
BEGIN
  EXECUTE format('SELECT EXISTS (SELECT FROM mqtd_internal.m%s_guard WHERE slot = $1 AND xid = pg_current_xact_id())', target)
  INTO has_slot USING mqtd_internal.only_slot();
  RETURN has_slot OR EXISTS (SELECT FROM mqtd_internal.modes WHERE mqt = target AND mode = 'stage');
END $$;

-- The slot of an MQT whose writers all take turns. No key and no process has it.
CREATE FUNCTION mqtd_internal.only_slot() RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN 2147483647;

-- A refresh within a writer's transaction, whose error must say what failed. Given a reason, it recomputes.
-- Where writers take turns, it takes just their slot: those who wait for that have a lock on the
-- guard table, so asking for all of it would deadlock.
CREATE FUNCTION mqtd_internal.refresh_inline(target integer, reason text, in_turn boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF in_turn THEN
    EXECUTE format('INSERT INTO mqtd_internal.m%s_guard VALUES ($1, pg_current_xact_id()) ON CONFLICT (slot) DO UPDATE SET xid = excluded.xid', target)
    USING mqtd_internal.only_slot();
  END IF;
  PERFORM mqtd_internal.refresh(target, CASE WHEN reason IS NULL THEN 'auto' ELSE 'complete' END, catching_up => in_turn, reason => reason);
  IF in_turn THEN
    UPDATE mqtd_internal.modes SET mode = CASE WHEN coalesce(outdated, invalid) IS NULL THEN 'merge' ELSE 'recompute' END
    FROM mqtd_internal.states WHERE modes.mqt = target AND states.mqt = target;
  END IF;
EXCEPTION WHEN OTHERS THEN
  PERFORM mqtd_internal.fail_write(target, SQLSTATE, SQLERRM);
END $$;

-- Tells whether users have put something on an MQT's table that can refuse a row. It is called
-- IMMUTABLE so that a writer pays for it only when its plan is made; it only picks an error's wording.
CREATE FUNCTION mqtd_internal.can_refuse(target integer) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN EXISTS (
    SELECT FROM mqtd_internal.mqts, LATERAL (
      SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = stored AND (indisunique OR indexprs IS NOT NULL)
      UNION ALL SELECT conname FROM pg_constraint WHERE conrelid = stored
      UNION ALL SELECT tgname FROM pg_trigger WHERE tgrelid = stored
      UNION ALL SELECT attname FROM pg_attribute WHERE attrelid = stored AND attnum > 0 AND attnotnull
    ) AS added (object)
    WHERE id = target AND NOT starts_with(object, 'mqtd_'));
END $$;

CREATE FUNCTION mqtd_internal.fail_write(target integer, code text, message text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  RAISE USING ERRCODE = code,
    MESSAGE = format('could not maintain %s: %s', (SELECT relation FROM mqtd_internal.mqts WHERE id = target), message);
END $$;

-- One statement can change several sources, through cascades, CTEs and triggers. A setting holds
-- one mark for each statement under way, and changes are merged only when the last has ended.
CREATE FUNCTION mqtd_internal.begin_statement() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
  marks pg_catalog.text := pg_catalog.set_config(TG_ARGV[0], pg_catalog.concat(pg_catalog.current_setting(TG_ARGV[0], true), '.'), true);
BEGIN
  RETURN NULL;
END $$;

CREATE FUNCTION mqtd_internal.arm(target integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM mqtd_internal.armed WHERE xid = pg_current_xact_id() AND mqt = target) THEN
    RETURN;
  END IF;
  -- SET CONSTRAINTS ALL IMMEDIATE would otherwise fire it in the middle of this statement.
  SET CONSTRAINTS mqtd_internal.settle DEFERRED;
  IF current_setting('session_replication_role') = 'replica' THEN
    PERFORM mqtd_internal.arm_subscriber(target);
  ELSE
    INSERT INTO mqtd_internal.armed (mqt) VALUES (target);
  END IF;
END $$;

-- From PostgreSQL 16, a subscription that acts as a table's less privileged owner may defer no
-- trigger. Rather than stop replication, it has all writers only stage until a refresh catches up.
CREATE FUNCTION mqtd_internal.arm_subscriber(target integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM mqtd_internal.modes WHERE mqt = target AND mode = 'stage') THEN
    EXECUTE format('LOCK mqtd_internal.m%s_guard IN ROW EXCLUSIVE MODE', target);
    IF mqtd_internal.mode(target) = 'stage' THEN
      RETURN;
    END IF;
  END IF;
  BEGIN
    INSERT INTO mqtd_internal.armed (mqt) VALUES (target);
  EXCEPTION WHEN insufficient_privilege THEN
    PERFORM mqtd_internal.set_mode(target, 'stage');
  END;
END $$;

-- An MQT's place in the order of creation, but after all that it reads, which an alter may have made anew.
CREATE FUNCTION mqtd_internal.place(target integer) RETURNS integer[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    WITH RECURSIVE beneath (id, depth) AS (
      SELECT target, 0
      UNION
      SELECT unnest(reads), depth + 1 FROM beneath JOIN mqtd_internal.mqts USING (id)
    )
    SELECT ARRAY[max(id), max(depth), target] FROM beneath);
END $$;

-- Merges what a transaction has staged, for one MQT after another in their places.
-- All transactions then take their locks in one order.
CREATE FUNCTION mqtd_internal.settle() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  targets integer[];
  target integer;
BEGIN
  IF pg_trigger_depth() > 1 THEN
    -- A trigger has run SET CONSTRAINTS, and its statement is not over.
    DELETE FROM mqtd_internal.armed WHERE (xid, mqt) = (NEW.xid, NEW.mqt);
    IF FOUND THEN
      PERFORM mqtd_internal.arm(NEW.mqt);
    END IF;
    RETURN NULL;
  END IF;
  LOOP
    targets := ARRAY(SELECT mqt FROM mqtd_internal.armed WHERE xid = NEW.xid ORDER BY mqt);
    EXIT WHEN targets = '{}';
    target := targets[1];
    IF cardinality(targets) > 1 AND (mqtd_internal.place(target))[1] > target THEN
      SELECT mqt INTO target FROM unnest(targets) AS mqt ORDER BY mqtd_internal.place(mqt) LIMIT 1;
    END IF;
    DELETE FROM mqtd_internal.armed WHERE (xid, mqt) = (NEW.xid, target);
    -- The transaction may have dropped a source since.
    CONTINUE WHEN to_regclass('mqtd_internal.m' || target || '_anchor') IS NULL;
    -- If a statement is under way after all, it will find its mark gone and ask for a recomputation.
    PERFORM set_config('mqtd.m' || target, '', true);
    EXECUTE 'SELECT mqtd_internal.m' || target || '_settle()';
  END LOOP;
  RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER settle AFTER INSERT ON mqtd_internal.armed
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION mqtd_internal.settle();
ALTER TABLE mqtd_internal.armed ENABLE ALWAYS TRIGGER settle;
-- +goose StatementEnd
