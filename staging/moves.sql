-- An UPDATE that moves a row to another partition fires the row triggers of a delete and an insert.
-- Feeds and inserts-only MQTs must not take that for a new row. The WHEN clause of a trigger is
-- evaluated the moment that a row changes, so three of them see a move as what it is: one command
-- updates a row, deletes that very row, and inserts another. The first two only take notes.

CREATE OR REPLACE FUNCTION mqtd_internal.note_update(id integer, member oid, place tid) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN mqtd_internal.set_note('updating', id, concat(member, place)) IS NULL;
END $$;

-- A later trigger may have skipped the update, and this delete be another command's. So it notes the number of
-- the next command, and only an insert by a command that began before that can be the other half.
CREATE OR REPLACE FUNCTION mqtd_internal.note_delete(id integer, member oid, place tid) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  probe record;
BEGIN
  IF mqtd_internal.note('updating', id) = concat(member, place) THEN
    INSERT INTO mqtd_internal.command_probes DEFAULT VALUES RETURNING ctid AS place, cmin AS command INTO probe;
    DELETE FROM mqtd_internal.command_probes WHERE ctid = probe.place;
    PERFORM mqtd_internal.set_note('moving', id, probe.command::text);
  END IF;
  RETURN false;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.is_new_row(id integer, member oid, place tid) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  moved_before text := mqtd_internal.note('moving', id);
  command bigint;
BEGIN
  IF moved_before = '' THEN
    RETURN true;
  END IF;
  EXECUTE format('SELECT cmin::text::bigint FROM ONLY %s WHERE ctid = $1', member::regclass) INTO command USING place;
  IF command < moved_before::bigint THEN
    RETURN mqtd_internal.set_note('moving', id, '') IS NULL;
  END IF;
  RETURN true;
END $$;
