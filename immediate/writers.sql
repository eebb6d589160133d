-- How the writers of an immediate or commit MQT keep out of each other's way. Each such MQT has a table of locks,
-- m12_locks. A writer locks the row for each key that it changes, and a refresh locks the whole table.

CREATE OR REPLACE FUNCTION mqtd_internal.set_duty(target integer, new_duty text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('LOCK %1$s IN EXCLUSIVE MODE; DELETE FROM %1$s WHERE true; '
    'INSERT INTO %1$s VALUES (mqtd_internal.whole_table_key(), pg_current_xact_id())', mqtd_internal.hidden_name(target, 'locks'));
  DELETE FROM mqtd_internal.duties WHERE mqt = target;
  INSERT INTO mqtd_internal.duties VALUES (target, new_duty);
  -- This changes nothing, but has the server make anew every plan that holds the answer of takes_merges.
  EXECUTE format('ALTER TABLE %s SET (fillfactor = 50)', mqtd_internal.hidden_name(target, 'locks'));
END $$;

-- The duty, for a writer that holds a lock on the table of locks.
CREATE OR REPLACE FUNCTION mqtd_internal.duty(target integer) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  current text;
BEGIN
  IF current_setting('transaction_isolation') = 'read committed' THEN
    SELECT duty INTO current FROM mqtd_internal.duties WHERE mqt = target;
    IF NOT FOUND THEN
      PERFORM mqtd_internal.restore_definitions();
      SELECT duty INTO current FROM mqtd_internal.duties WHERE mqt = target;
    END IF;
    RETURN current;
  END IF;
  SELECT duty INTO current FROM mqtd_internal.duties WHERE mqt = target FOR KEY SHARE;
  IF NOT FOUND THEN
    IF mqtd_internal.restore_definitions() THEN
      RETURN mqtd_internal.duty(target);
    END IF;
    PERFORM mqtd_internal.too_old(target);
  END IF;
  PERFORM mqtd_internal.check_snapshot(target);
  RETURN current;
END $$;

-- The same as a test that costs a writer nothing. It is called IMMUTABLE so that its answer becomes part of a plan, which then depends on the table of locks.
CREATE OR REPLACE FUNCTION mqtd_internal.takes_merges(target integer, locks regclass) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN mqtd_internal.duty(target) = 'merge';
END $$;

-- The key of a writer that has the whole MQT to itself. No group and no process has it.
CREATE OR REPLACE FUNCTION mqtd_internal.whole_table_key() RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN 2147483647;

-- A key that no other open transaction has, under which a writer that only inserts shows that it has written.
-- It is the process's own, unless a transaction that the process has prepared still holds that.
CREATE OR REPLACE FUNCTION mqtd_internal.own_key() RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
  advisory_class CONSTANT integer := 1836151909;
  above_every_pid CONSTANT integer := 4194304;
  key integer := -pg_backend_pid();
BEGIN
  WHILE NOT pg_try_advisory_xact_lock(advisory_class, key) LOOP
    key := key - above_every_pid;
  END LOOP;
  RETURN key;
END $$;

-- One statement can change several sources, through cascades, CTEs and triggers. A note holds one
-- mark for each statement under way, and changes are merged only when the last has ended.
-- It runs for every statement, so it saves the cost of pinning the search_path, and names everything with its schema.
-- The server starts each expression anew in every transaction, even a bare NULL. So triggers return NEW, which is no expression.
CREATE OR REPLACE FUNCTION mqtd_internal.statement_begins() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
  note pg_catalog.text := mqtd_internal.note_name_from('statements', TG_ARGV[0]);
BEGIN
  note := pg_catalog.set_config(note, coalesce(pg_catalog.current_setting(note, true), '') OPERATOR(pg_catalog.||) '.', true);
  RETURN NEW;
END $$;

-- Tells whether the marks prove that no statement is writing an MQT's sources. None is made in replica mode, through a
-- source's parent, or on a member that lacks the trigger. Within a trigger, its statement's mark may be gone already.
CREATE OR REPLACE FUNCTION mqtd_internal.writes_have_ended(target integer) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  RETURN pg_trigger_depth() = 0 AND mqtd_internal.note('statements', target) = '' AND current_setting('session_replication_role') <> 'replica'
    AND NOT EXISTS (SELECT FROM mqtd_internal.sources JOIN pg_inherits ON inhrelid = relation WHERE mqt = target)
    AND NOT EXISTS (
      SELECT FROM mqtd_internal.sources, mqtd_internal.members(sources)
      WHERE mqt = target AND member IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock')
        AND NOT EXISTS (
          SELECT FROM pg_trigger
          WHERE tgrelid = member AND tgname = mqtd_internal.trigger_name(target, number::text || '_begin') AND tgenabled IN ('O', 'A')));
END $$;

-- Tells whether users have put something on an MQT's table that can refuse a row. It is called IMMUTABLE so that a writer pays for it
-- only when its plan is made. That is once for each connection, and small queries are planned far sooner than one large one.
CREATE OR REPLACE FUNCTION mqtd_internal.may_refuse(target integer, key smallint[]) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  result oid := (SELECT stored FROM mqtd_internal.mqts WHERE id = target);
  added pg_index;
BEGIN
  PERFORM mqtd_internal.refuse_hypertable(target);
  FOR added IN SELECT * FROM pg_index WHERE indrelid = result LOOP
    CONTINUE WHEN starts_with((pg_identify_object('pg_class'::regclass, added.indexrelid, 0)).name, 'mqtd_');
    IF added.indexprs IS NOT NULL OR added.indpred IS NOT NULL OR added.indisexclusion THEN
      RETURN true;
    END IF;
    CONTINUE WHEN NOT added.indisunique;
    -- It refuses nothing if it compares, in the usual way, columns in which no two rows agree.
    IF key = '{}' OR NOT key <@ ARRAY(
      SELECT attnum FROM unnest(added.indkey::smallint[], added.indclass::oid[], added.indcollation::oid[]) AS part (attnum, class, collating)
      JOIN pg_attribute USING (attnum) JOIN pg_opclass ON pg_opclass.oid = class
      WHERE attrelid = result AND opcdefault AND collating = attcollation)
    THEN
      RETURN true;
    END IF;
  END LOOP;
  -- Foreign keys have triggers.
  RETURN row_security_active(result)
    OR EXISTS (SELECT FROM pg_class WHERE oid = result AND relchecks > 0)
    OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = result AND NOT starts_with(tgname, 'mqtd_'))
    OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = result AND attnum > 0 AND (attnotnull OR attgenerated <> ''));
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.fail_write(target integer, code text, message text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  RAISE USING ERRCODE = code, MESSAGE = format('could not maintain %s: %s',
    (SELECT relation FROM mqtd_internal.mqts WHERE id = target), mqtd_internal.error_text(target, code, message));
END $$;
