-- How the writers of an immediate or commit MQT keep out of each other's way. Each such MQT has a table of locks,
-- m12_locks. A writer locks the row for each key that it changes, and a refresh locks the whole table.

CREATE OR REPLACE FUNCTION mqtd_internal.set_duty(target integer, new_duty text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('LOCK %1$s IN EXCLUSIVE MODE; DELETE FROM %1$s WHERE true', mqtd_internal.hidden_name(target, 'locks'));
  DELETE FROM mqtd_internal.duties WHERE mqt = target;
  INSERT INTO mqtd_internal.duties VALUES (target, new_duty);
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

-- The one key of an MQT whose writers all take turns. No group and no process has it.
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
CREATE OR REPLACE FUNCTION mqtd_internal.statement_begins() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  note text := mqtd_internal.note_name('statements', TG_ARGV[0]::integer);
BEGIN
  note := set_config(note, concat(current_setting(note, true), '.'), true);
  RETURN NULL;
END $$;

-- Takes away a statement's mark, and returns how many statements were under way, this one included.
-- It returns 0 if the mark is gone, as when something was merged meanwhile.
CREATE OR REPLACE FUNCTION mqtd_internal.statement_ends(target integer) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
  note text := mqtd_internal.note_name('statements', target);
  marks text := coalesce(current_setting(note, true), '');
BEGIN
  note := set_config(note, substr(marks, 2), true);
  RETURN length(marks);
END $$;

-- Tells whether users have put something on an MQT's table that can refuse a row. It is called
-- IMMUTABLE so that a writer pays for it only when its plan is made; it only picks an error's wording.
CREATE OR REPLACE FUNCTION mqtd_internal.can_refuse(target integer) RETURNS boolean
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

CREATE OR REPLACE FUNCTION mqtd_internal.fail_write(target integer, code text, message text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  RAISE USING ERRCODE = code, MESSAGE = format('could not maintain %s: %s',
    (SELECT relation FROM mqtd_internal.mqts WHERE id = target), mqtd_internal.error_text(target, code, message));
END $$;
