-- mqtd.refresh, the stand-in for REFRESH MATERIALIZED VIEW.

-- Within a statement that writes a source, some changes are in the source but not yet staged. A merge would count
-- them twice. An inserts-only MQT never reads its source. An immediate or commit one is left to its writer, unless it is
-- broken, or its marks show that the doubt is unfounded. A writer freezes nothing, and the caller may be about to delete raw rows.
CREATE OR REPLACE FUNCTION mqtd_internal.refresh_after_writes(target integer, wanted text, depth integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  definition record;
  run mqtd_internal.runs;
BEGIN
  SELECT refresh, inserts_only, freeze_when, last_success INTO definition FROM mqtd_internal.mqts JOIN mqtd_internal.states ON mqt = id WHERE id = target;
  IF NOT (definition.inserts_only AND definition.last_success IS NOT NULL) AND mqtd_internal.is_within_write(target, depth) THEN
    IF definition.refresh = 'deferred' THEN
      PERFORM mqtd_internal.refresh_table(target, 'complete');
      PERFORM mqtd_internal.stage_marker(target, 'it was last refreshed from within a statement that wrote to a source');
      RETURN;
    ELSIF NOT (mqtd_internal.is_broken(target) OR mqtd_internal.writes_have_ended(target)) THEN
      IF definition.freeze_when <> '' THEN
        RAISE object_in_use USING
          MESSAGE = format('cannot freeze rows of %s while a statement may be writing one of its sources', (SELECT name FROM mqtd_internal.names WHERE id = target)),
          HINT = 'Refresh it before the transaction writes them.';
      END IF;
      RETURN;
    END IF;
  END IF;
  run := mqtd_internal.refresh_table(target, wanted);
  IF run.reason IS NOT NULL THEN
    PERFORM mqtd_internal.mend_triggers(run);
  END IF;
END $$;

-- Brings the MQTs beneath one that freezes up to date, since nothing freezes past them. It passes over those that
-- are paused or empty, and those that SQL cannot refresh.
CREATE OR REPLACE FUNCTION mqtd_internal.refresh_inputs(target integer, callers integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  lower record;
BEGIN
  FOR lower IN
    SELECT id, relation FROM mqtd_internal.beneath(target) JOIN mqtd_internal.mqts USING (id) JOIN mqtd_internal.states ON mqt = id
    WHERE depth > 0 AND method <> 'append' AND capture <> 'logical' AND NOT paused AND last_success IS NOT NULL
    GROUP BY id, relation ORDER BY max(depth) DESC, id
  LOOP
    BEGIN
      PERFORM mqtd_internal.refresh_after_writes(lower.id, 'auto', callers) FROM mqtd_internal.condition(lower.id)
      WHERE mqtd_internal.behind_since(lower.id, state, detail, pending_changes) IS NOT NULL;
    EXCEPTION WHEN OTHERS THEN
      RAISE USING ERRCODE = SQLSTATE, MESSAGE = format('could not refresh %s: %s', lower.relation, mqtd_internal.error_text(lower.id, SQLSTATE, SQLERRM));
    END;
  END LOOP;
END $$;

-- Does all that mqtd.refresh must before it refreshes an MQT. It gives the MQT's id, or NULL for a native view.
CREATE OR REPLACE FUNCTION mqtd_internal.prepare_refresh(named regclass, given_method text, callers integer) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
  target integer := (SELECT id FROM mqtd_internal.mqts WHERE relation = named AND published);
BEGIN
  IF given_method IS NULL OR lower(given_method) NOT IN ('auto', 'incremental', 'complete') THEN
    RAISE invalid_parameter_value USING MESSAGE = format('unknown method %L: use auto, incremental or complete', given_method);
  END IF;
  IF target IS NULL THEN
    PERFORM mqtd_internal.restore_definitions();
    target := (SELECT id FROM mqtd_internal.mqts WHERE relation = named AND published);
  END IF;
  IF target IS NULL AND NOT EXISTS (SELECT FROM pg_class WHERE oid = named AND relkind = 'm') THEN
    RAISE wrong_object_type USING MESSAGE = format('%s is not a materialized query table', named), HINT = 'The view mqtd.tables lists them.';
  ELSIF EXISTS (SELECT FROM mqtd_internal.mqts WHERE id = target AND freeze_when <> '' AND reads <> '{}') THEN
    PERFORM mqtd_internal.refresh_inputs(target, callers);
  END IF;
  RETURN target;
END $$;

-- Later runs of this file keep the grants that users have made.
DO $$
BEGIN
  CREATE FUNCTION mqtd.refresh(name regclass, method text DEFAULT 'auto') RETURNS void LANGUAGE sql AS '';
  REVOKE ALL ON FUNCTION mqtd.refresh FROM PUBLIC;
EXCEPTION WHEN duplicate_function THEN
  NULL;
END $$;

CREATE OR REPLACE FUNCTION mqtd.refresh(name regclass, method text DEFAULT 'auto') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  target integer;
  -- The commonest call needs no preparing. It does here what refresh_table would, as a new connection pays for each function that it loads.
  own_function regproc;
  stack text;
  callers integer;
  run mqtd_internal.runs;
BEGIN
  -- Each operator has exactly its operands' types. To find any other, a new connection reads all operators of that name.
  SELECT id, to_regproc(mqtd_internal.hidden_name(id, 'refresh')) INTO target, own_function FROM mqtd_internal.mqts
  WHERE relation::oid = refresh.name::oid AND published AND freeze_when = '' AND NOT mqtd_internal.is_broken(id)
    AND refresh.method = 'auto' AND pg_current_xact_id_if_assigned() IS NULL;
  IF own_function IS NULL THEN
    -- The stack has a line for this function, and more for whatever called it.
    GET DIAGNOSTICS stack = PG_CONTEXT;
    callers := cardinality(string_to_array(stack, E'\n')) - 1;
    target := mqtd_internal.prepare_refresh(name, method, callers);
    IF target IS NULL THEN
      PERFORM mqtd_internal.refresh_native(name);
      RETURN;
    END IF;
  END IF;
  BEGIN
    IF own_function IS NOT NULL THEN
      EXECUTE format('SELECT * FROM %s(''auto'', false, false, false)', own_function) INTO run;
    ELSIF pg_current_xact_id_if_assigned() IS NULL THEN
      run := mqtd_internal.refresh_table(target, lower(method));
    ELSE
      PERFORM mqtd_internal.refresh_after_writes(target, lower(method), callers);
    END IF;
    IF run.reason IS NOT NULL THEN
      PERFORM mqtd_internal.mend_triggers(run);
    END IF;
  EXCEPTION WHEN OTHERS THEN
    IF mqtd_internal.error_text(target, SQLSTATE, SQLERRM) = SQLERRM THEN
      RAISE;
    END IF;
    RAISE USING ERRCODE = SQLSTATE, MESSAGE = format('could not refresh %s: %s', name, mqtd_internal.error_text(target, SQLSTATE, SQLERRM));
  END;
END $$;
COMMENT ON FUNCTION mqtd.refresh IS 'Refreshes one materialized query table, or a native materialized view. The method is auto, incremental or complete.';
