-- An UPDATE that moves a row to another partition fires the row triggers of a delete and an insert.
-- Feeds and inserts-only MQTs must not take that for a new row. The WHEN clause of a trigger is
-- evaluated the moment that a row changes, so they see a move as what it is: one command
-- updates a row, deletes that very row, and inserts another. All but the last only take notes.

-- Has a mark for each delete and insert that was attempted since the last update, by commands at this depth of triggers.
CREATE OR REPLACE FUNCTION mqtd_internal.attempts_topic() RETURNS text
LANGUAGE sql STABLE
RETURN 'attempts_' || pg_trigger_depth()::text;

CREATE OR REPLACE FUNCTION mqtd_internal.note_update(id integer, member oid, place tid) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  -- A move that lost its second half must not pass the next insert off as that.
  IF length(mqtd_internal.note(mqtd_internal.attempts_topic(), id)) >= 2 THEN
    PERFORM mqtd_internal.set_note('moving', id, '');
  END IF;
  PERFORM mqtd_internal.set_note(mqtd_internal.attempts_topic(), id, '');
  RETURN mqtd_internal.set_note('updating', id, concat(member, place)) IS NULL;
END $$;

-- A user's trigger may skip either half of a move. The halves are the first two attempts after the update, and a later one is none of it.
CREATE OR REPLACE FUNCTION mqtd_internal.note_attempt(id integer) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  note text := mqtd_internal.note_name(mqtd_internal.attempts_topic(), id);
BEGIN
  RETURN set_config(note, left(concat(current_setting(note, true), '.'), 3), true) IS NULL;
END $$;

-- Stands for the statements and functions around a function, given its PG_CONTEXT, whose first line is the function's own.
CREATE OR REPLACE FUNCTION mqtd_internal.callers(stack text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN md5(coalesce(substring(stack FROM chr(10) || '.*'), ''));

-- A user's trigger may have skipped one half of the move, and the next insert be another command's. So it notes the number of
-- the next command, and its callers. An insert is the other half only if its command began before that one,
-- and is no command around this one, as in INSERT … VALUES (function_that_deletes()).
CREATE OR REPLACE FUNCTION mqtd_internal.note_delete(id integer, member oid, place tid) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  probe record;
  stack text;
BEGIN
  IF mqtd_internal.note('updating', id) = concat(member, place) AND length(mqtd_internal.note(mqtd_internal.attempts_topic(), id)) <= 1 THEN
    INSERT INTO mqtd_internal.command_probes DEFAULT VALUES RETURNING ctid AS place, cmin AS command INTO probe;
    DELETE FROM mqtd_internal.command_probes WHERE ctid = probe.place;
    GET DIAGNOSTICS stack = PG_CONTEXT;
    PERFORM mqtd_internal.set_note('moving', id, concat(probe.command, ' ', mqtd_internal.callers(stack)));
  END IF;
  RETURN false;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.is_new_row(id integer, member oid, place tid) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  moving text := mqtd_internal.note('moving', id);
  stack text;
  command bigint;
BEGIN
  IF moving = '' OR length(mqtd_internal.note(mqtd_internal.attempts_topic(), id)) > 2 THEN
    RETURN true;
  END IF;
  EXECUTE format('SELECT cmin::text::bigint FROM ONLY %s WHERE ctid = $1', member::regclass) INTO command USING place;
  GET DIAGNOSTICS stack = PG_CONTEXT;
  IF command < split_part(moving, ' ', 1)::bigint AND mqtd_internal.callers(stack) = split_part(moving, ' ', 2) THEN
    RETURN mqtd_internal.set_note('moving', id, '') IS NULL;
  END IF;
  RETURN true;
END $$;
