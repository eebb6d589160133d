-- The guard on an MQT's own table.

-- Lets mqtd's own writes pass, and refuses those of others. A session in replica mode, such as a test
-- suite's cleaner, expects no trigger to object, so there the MQT is recomputed instead, if it can be.
-- The same goes for a TRUNCATE, with which test suites empty every table.
CREATE OR REPLACE FUNCTION mqtd_internal.note_edit(target integer, edited regclass, holds_history boolean, operation text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF mqtd_internal.note('writing', target) <> '' THEN
    RETURN false;
  ELSIF holds_history AND operation IN ('TRUNCATE', 'DELETE') THEN
    RAISE wrong_object_type USING
      MESSAGE = format('cannot change materialized query table %s, which holds history that cannot be recomputed', edited),
      HINT = 'To delete old rows, give it an --expire condition with mqtd alter table.';
  ELSIF holds_history OR operation <> 'TRUNCATE' AND current_setting('session_replication_role') <> 'replica' THEN
    RAISE wrong_object_type USING
      MESSAGE = format('cannot change materialized query table %s', edited),
      HINT = 'Change the tables that its query reads.';
  END IF;
  PERFORM mqtd_internal.restore_definitions();
  UPDATE mqtd_internal.states SET needs_recompute = CASE operation WHEN 'TRUNCATE' THEN 'it was truncated' ELSE 'it was written to in replica mode' END
  WHERE mqt = target AND needs_recompute IS NULL;
  RETURN true;
END $$;

-- A member of pg_read_all_data can read the secret in a note's name, so a note alone must not open history. A trigger's
-- condition, unlike its function, is evaluated as the writer, and all of mqtd's own writes are its owner's.
CREATE OR REPLACE FUNCTION mqtd_internal.require_owner() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT pg_has_role((SELECT nspowner FROM pg_namespace WHERE nspname = 'mqtd_internal'), 'MEMBER') THEN
    RAISE wrong_object_type USING MESSAGE = 'cannot change a materialized query table, and this one holds history that cannot be recomputed';
  END IF;
  RETURN true;
END $$;

-- Its arguments are the MQT's id, and whether it holds history.
CREATE OR REPLACE FUNCTION mqtd_internal.guard_deferred() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  -- Looking first spares a refresh in a new connection the loading of another function.
  IF (current_setting(mqtd_internal.note_name_from('writing', TG_ARGV[0]), true) <> '') IS NOT TRUE THEN
    PERFORM mqtd_internal.note_edit(TG_ARGV[0]::integer, TG_RELID, TG_ARGV[1]::boolean, TG_OP);
  END IF;
  RETURN NULL;
END $$;
