-- A bare MQT has only its definition. Like a materialized view it is right by recomputing, which needs no
-- planner. A real-time one is a view of its query, and the writers of an inline one recompute it after each statement.

-- Sets some settings until the transaction ends, and returns what they were.
CREATE OR REPLACE FUNCTION mqtd_internal.exchange_settings(settings jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  before jsonb := (SELECT pg_catalog.jsonb_object_agg(key, pg_catalog.current_setting(key, true)) FROM pg_catalog.jsonb_each_text(settings));
BEGIN
  PERFORM pg_catalog.set_config(key, value, true) FROM pg_catalog.jsonb_each_text(settings) WHERE value IS DISTINCT FROM before ->> key;
  RETURN before;
END $$;

-- The statement that writes the difference between an MQT's table and its query, or appends the query's rows.
CREATE OR REPLACE FUNCTION mqtd_internal.recomputation(definition mqtd_internal.mqts) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  query text := mqtd_internal.hidden_name(definition.id, 'query');
  rows text := CASE mqtd_internal.settings_for_workers(definition.id) WHEN '{}' THEN query ELSE format('mqtd_internal.rows_of(NULL::%s)', query) END;
  names text;
  aliases text;
BEGIN
  SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum), string_agg('column_' || attnum, ', ' ORDER BY attnum) INTO names, aliases
  FROM pg_attribute WHERE attrelid = definition.stored AND attnum BETWEEN 1 AND (SELECT relnatts FROM pg_class WHERE oid = query::regclass);
  RETURN format($sql$
    WITH fresh AS (
      SELECT *, row_number() OVER (PARTITION BY image) AS copy
      FROM (SELECT *, ROW(%4$s)::text COLLATE "C" AS image FROM (SELECT * FROM %1$s OFFSET 0) AS query (%4$s) WHERE %6$s IS NOT TRUE) AS rows
    ), held AS (
      SELECT *, row_number() OVER (PARTITION BY image) AS copy
      FROM (SELECT ctid AS place, ROW(%4$s)::text COLLATE "C" AS image FROM ONLY %2$s AS stored (%4$s) WHERE %5$L AND %6$s IS NOT TRUE) AS rows
    ), difference AS MATERIALIZED (
      SELECT * FROM fresh FULL JOIN held USING (image, copy) WHERE fresh.copy IS NULL OR held.copy IS NULL
    ), deleted AS (
      DELETE FROM ONLY %2$s WHERE ctid = ANY (ARRAY(SELECT place FROM difference WHERE place IS NOT NULL)) RETURNING 1
    ), inserted AS (
      INSERT INTO %2$s (%3$s) SELECT %4$s FROM difference WHERE place IS NULL AND (SELECT count(*) FROM deleted) >= 0 RETURNING 1
    )
    SELECT (SELECT count(*) FROM deleted), (SELECT count(*) FROM inserted)$sql$,
    rows, definition.stored, names, aliases, definition.method <> 'append', mqtd_internal.passed_region(definition.id));
END $$;

-- Updating the state makes recomputations take turns, and gives one under an older snapshot a serialization failure.
CREATE OR REPLACE FUNCTION mqtd_internal.recompute_bare(target integer) RETURNS mqtd_internal.runs
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  definition mqtd_internal.mqts;
  statement text;
  run mqtd_internal.runs;
  callers_settings jsonb;
  workers_settings jsonb;
  was_writing text := mqtd_internal.note('writing', target);
BEGIN
  run.started_at := clock_timestamp();
  PERFORM mqtd_internal.recover_horizons(target);
  UPDATE mqtd_internal.states SET last_success = run.started_at, last_error = NULL, needs_recompute = NULL WHERE mqt = target;
  SELECT * INTO STRICT definition FROM mqtd_internal.mqts WHERE id = target;
  IF mqtd_internal.is_distributed(definition.stored) THEN
    RAISE feature_not_supported USING MESSAGE = format('%s is a distributed table that has lost its plan; run mqtd refresh table %1$s', definition.relation);
  END IF;
  PERFORM mqtd_internal.refuse_hypertable(target);
  statement := mqtd_internal.recomputation(definition);
  PERFORM mqtd_internal.set_note('writing', target, 'yes');
  workers_settings := mqtd_internal.send_settings(mqtd_internal.settings_for_workers(target));
  callers_settings := mqtd_internal.exchange_settings(definition.settings);
  EXECUTE statement INTO run.deleted, run.inserted;
  PERFORM mqtd_internal.exchange_settings(callers_settings);
  PERFORM mqtd_internal.send_settings(workers_settings);
  PERFORM mqtd_internal.set_note('writing', target, was_writing);
  run.mqt := target;
  run.method := CASE definition.method WHEN 'append' THEN 'append' ELSE 'complete' END;
  run.reason := 'it has no plan yet';
  run.changes := 0;
  run.updated := 0;
  run.finished_at := clock_timestamp();
  RETURN run;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.refresh_bare(target integer, wanted text) RETURNS mqtd_internal.runs
LANGUAGE plpgsql AS $$
DECLARE
  inputs_until timestamptz := mqtd_internal.inputs_until(target);
  run mqtd_internal.runs;
BEGIN
  IF wanted = 'incremental' THEN
    RAISE feature_not_supported USING
      MESSAGE = format('%s has no incremental plan yet', (SELECT relation FROM mqtd_internal.mqts WHERE id = target)),
      HINT = 'The daemon or any mqtd command makes one.';
  END IF;
  run := mqtd_internal.recompute_bare(target);
  PERFORM mqtd_internal.record_run(run);
  RETURN mqtd_internal.pass_horizons(run, inputs_until);
END $$;

-- Its argument is the MQT's id.
CREATE OR REPLACE FUNCTION mqtd_internal.recompute_for_writer() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  target integer := TG_ARGV[0];
BEGIN
  IF mqtd_internal.note('writing', target) <> '' THEN
    RETURN NULL;
  END IF;
  PERFORM mqtd_internal.restore_definitions();
  IF NOT mqtd_internal.is_bare(target) THEN
    PERFORM mqtd_internal.too_old(target);
  END IF;
  PERFORM mqtd_internal.recompute_bare(target);
  RETURN NULL;
EXCEPTION WHEN OTHERS THEN
  RAISE USING ERRCODE = SQLSTATE, MESSAGE = format('could not maintain %s: %s',
    (SELECT relation FROM mqtd_internal.mqts WHERE id = target), mqtd_internal.error_text(target, SQLSTATE, SQLERRM));
END $$;

-- The tables and MQTs that a query may read. With no parser at hand, any that a function's body names counts.
CREATE OR REPLACE FUNCTION mqtd_internal.possible_sources(query regclass) RETURNS SETOF regclass
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY
  WITH named AS (
    SELECT pg_class.oid, relkind = 'v' AND pg_class.oid NOT IN (SELECT relation FROM mqtd_internal.mqts) AS is_view
    FROM pg_proc
    JOIN pg_class ON relname = ANY (mqtd_internal.words_of(concat(prosrc, pg_get_function_sqlbody(pg_proc.oid))))
    WHERE pg_proc.oid = ANY (ARRAY(SELECT mqtd_internal.followed_functions(query))) AND provolatile <> 'i' AND probin IS NULL
      AND relkind IN ('r', 'p', 'v') AND relpersistence <> 't' AND pg_has_role(relowner, 'USAGE')
      AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema', 'mqtd', 'mqtd_internal')
  )
  SELECT relation::regclass FROM (SELECT query::oid UNION SELECT oid FROM named WHERE is_view) AS views (view), mqtd_internal.relations_of(view) WHERE NOT inlined
  UNION
  SELECT oid::regclass FROM named WHERE NOT is_view;
END $$;

-- Tells whether a query's rows can change with no statement trigger of its sources firing.
CREATE OR REPLACE FUNCTION mqtd_internal.outruns_triggers(query regclass) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
  SELECT FROM pg_class WHERE oid IN (SELECT mqtd_internal.possible_sources(query))
    AND (relkind <> 'r' OR mqtd_internal.is_hypertable(oid) OR EXISTS (SELECT FROM pg_inherits WHERE oid IN (inhrelid, inhparent))));

CREATE OR REPLACE FUNCTION mqtd_internal.create_bare_view(definition mqtd_internal.mqts, name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  rows text := mqtd_internal.hidden_name(definition.id, 'current');
BEGIN
  EXECUTE format('CREATE FUNCTION %s() RETURNS SETOF %s LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L',
    rows, definition.stored, format($body$
DECLARE
  callers_settings jsonb := mqtd_internal.exchange_settings(%2$L);
BEGIN
  RETURN QUERY %3$s;
  PERFORM mqtd_internal.exchange_settings(callers_settings);
EXCEPTION WHEN OTHERS THEN
  IF mqtd_internal.is_broken(%1$s) THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE = 'this materialized query table is broken: something that its query reads was dropped';
  END IF;
  RAISE USING ERRCODE = SQLSTATE, MESSAGE = mqtd_internal.error_text(%1$s, SQLSTATE, SQLERRM);
END$body$, definition.id, definition.settings, CASE definition.horizons
      WHEN '{}' THEN 'TABLE ' || mqtd_internal.hidden_name(definition.id, 'query') ELSE format('EXECUTE mqtd_internal.frozen_and_live(%s)', definition.id) END));
  PERFORM mqtd_internal.replace_view(name, definition.stored, format('SELECT * FROM %s()', rows));
  PERFORM mqtd_internal.add_stand_ins(name::regclass);
END $$;

-- Creates a view with the columns of a table, or replaces one and keeps its options and the names of its columns.
CREATE OR REPLACE FUNCTION mqtd_internal.replace_view(name text, model regclass, query text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  EXECUTE format('CREATE OR REPLACE VIEW %s (%s) %s AS %s', name,
    (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
     WHERE attrelid = coalesce(to_regclass(name), model) AND attnum > 0 AND NOT attisdropped),
    (SELECT 'WITH (' || array_to_string(reloptions, ', ') || ')' FROM pg_class WHERE oid = to_regclass(name)), query);
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.create_bare_triggers(definition mqtd_internal.mqts) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  source regclass;
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    RAISE feature_not_supported USING
      MESSAGE = format('%s would miss what others have written since this transaction began', definition.name), HINT = 'Use READ COMMITTED.';
  END IF;
  -- Its own table has them too, for a TRUNCATE. A logical subscriber's apply worker runs no query, and fires only row triggers.
  FOR source IN SELECT mqtd_internal.possible_sources(mqtd_internal.hidden_name(definition.id, 'query')::regclass) UNION SELECT definition.stored ORDER BY 1 LOOP
    EXECUTE format($sql$
      CREATE TRIGGER %1$I AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON %3$s FOR EACH STATEMENT
      WHEN (%4$L::regclass IS NOT NULL) EXECUTE FUNCTION mqtd_internal.recompute_for_writer(%5$L);
      CREATE TRIGGER %2$I AFTER INSERT OR UPDATE OR DELETE ON %3$s FOR EACH ROW
      WHEN (%4$L::regclass IS NOT NULL AND current_query() IS NULL) EXECUTE FUNCTION mqtd_internal.recompute_for_writer(%5$L);
      ALTER TABLE %3$s ENABLE ALWAYS TRIGGER %1$I, ENABLE REPLICA TRIGGER %2$I$sql$,
      mqtd_internal.trigger_name(definition.id, 'recompute'), mqtd_internal.trigger_name(definition.id, 'replica'),
      source, mqtd_internal.hidden_name(definition.id, 'anchor'), definition.id);
  END LOOP;
END $$;

-- Installs the little that a bare MQT needs besides its query view and its table. View names the view that it is, if it is one.
CREATE OR REPLACE FUNCTION mqtd_internal.install_bare(target integer, view text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  definition mqtd_internal.mqts := (SELECT mqts FROM mqtd_internal.mqts WHERE id = target);
  query_view regclass := mqtd_internal.hidden_name(target, 'query');
  holds_history boolean := definition.method = 'append' OR definition.freeze_when <> '';
  statement text;
BEGIN
  PERFORM mqtd_internal.tie_query(target);
  EXECUTE format($sql$
    CREATE VIEW %1$s AS SELECT FROM %2$s, %3$s WHERE false;
    CREATE OR REPLACE TRIGGER mqtd_refuse_writes BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %3$s FOR EACH STATEMENT %6$s
    EXECUTE FUNCTION mqtd_internal.guard_deferred(%4$L, %5$L);
    CREATE OR REPLACE TRIGGER mqtd_replicated_writes AFTER INSERT OR UPDATE OR DELETE ON %3$s FOR EACH ROW
    WHEN (current_setting('session_replication_role') = 'replica') EXECUTE FUNCTION mqtd_internal.guard_deferred(%4$L, %5$L);
    ALTER TABLE %3$s ENABLE ALWAYS TRIGGER mqtd_refuse_writes, ENABLE REPLICA TRIGGER mqtd_replicated_writes$sql$,
    mqtd_internal.hidden_name(target, 'anchor'), query_view, definition.stored, target, holds_history::text,
    CASE WHEN holds_history THEN 'WHEN (mqtd_internal.require_owner())' END);
  -- The workers could not run these. Its plan brings others.
  IF mqtd_internal.is_distributed(definition.stored) THEN
    EXECUTE format('DROP TRIGGER mqtd_refuse_writes ON %1$s; DROP TRIGGER mqtd_replicated_writes ON %1$s', definition.stored);
  END IF;
  IF view IS NOT NULL THEN
    PERFORM mqtd_internal.create_bare_view(definition, view);
  ELSIF definition.refresh <> 'deferred' THEN
    PERFORM mqtd_internal.create_bare_triggers(definition);
  END IF;
  CALL mqtd_internal.make_private('^m' || target || '_');
  IF view IS NOT NULL THEN
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', mqtd_internal.hidden_name(target, 'current'));
  END IF;

  INSERT INTO mqtd_internal.plans (mqt, generator, code, state_hash, full_refresh_reason, whole_rows, reads_clock, description, indexed)
  VALUES (target, 'none', '', '', 'it has no plan yet', false, false, '{}', true)
  ON CONFLICT (mqt) DO UPDATE SET (generator, code, state_hash, full_refresh_reason, whole_rows, reads_clock, description, indexed) =
    ('none', '', '', excluded.full_refresh_reason, false, false, '{}', true);
  UPDATE mqtd_internal.states SET observed = NULL, needs_replan = NULL, needs_recompute = NULL WHERE mqt = target;
  UPDATE mqtd_internal.mqts SET relation = coalesce(view::regclass, stored), reads = ARRAY(
    SELECT id FROM mqtd_internal.mqts JOIN mqtd_internal.relations_of(query_view) AS used ON used.relation IN (mqts.relation, stored) ORDER BY id)
  WHERE id = target;
  FOREACH statement IN ARRAY ARRAY(SELECT mqtd_internal.unprotected_tables()) LOOP
    EXECUTE statement;
  END LOOP;
END $$;

-- Drops all that was installed for an MQT but its guard, and the hidden objects whose names are like some patterns.
CREATE OR REPLACE FUNCTION mqtd_internal.drop_plan(target integer, kept text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  index regclass;
  logs_read integer[] := ARRAY(SELECT log FROM mqtd_internal.sources WHERE mqt = target AND log IS NOT NULL ORDER BY log);
  left_log integer;
BEGIN
  CALL mqtd_internal.drop_hidden('m' || target || '_', kept);
  FOR index IN SELECT oid FROM pg_class WHERE relkind = 'i' AND starts_with(relname, 'mqtd_m' || target || '_index_') LOOP
    EXECUTE 'DROP INDEX ' || index;
  END LOOP;
  DELETE FROM mqtd_internal.sources WHERE mqt = target;
  DELETE FROM mqtd_internal.duties WHERE mqt = target;
  DELETE FROM mqtd_internal.canaries WHERE mqt = target;
  FOREACH left_log IN ARRAY logs_read LOOP
    PERFORM mqtd_internal.fit_log(left_log);
  END LOOP;
END $$;

-- Has the server resolve a query under some settings, as an MQT's query view.
CREATE OR REPLACE FUNCTION mqtd_internal.create_query_view(target integer, query text, settings jsonb) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  view text := mqtd_internal.hidden_name(target, 'query');
  callers_settings jsonb := mqtd_internal.exchange_settings(settings);
  trial refcursor;
  is_statement boolean;
BEGIN
  -- A cursor takes one statement only, and checks that this role may read every row. It runs nothing until it is read.
  OPEN trial FOR EXECUTE query;
  CLOSE trial;
  is_statement := true;
  EXECUTE 'CREATE VIEW ' || view || ' AS ' || query;
  PERFORM mqtd_internal.exchange_settings(callers_settings);
  RETURN view;
EXCEPTION WHEN invalid_cursor_definition OR syntax_error THEN
  IF SQLSTATE = '42601' AND is_statement IS NULL THEN
    RAISE;
  END IF;
  RAISE invalid_parameter_value USING MESSAGE = 'the query must be a single SELECT that writes nothing';
END $$;
