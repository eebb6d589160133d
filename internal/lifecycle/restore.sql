-- A dump of the schema alone has every object, and none of the rows in mqtd's own tables. The first write, refresh or
-- command that misses those puts them back, from the views that repeat them.

-- The view installation repeats which migrations have run, and which generator is installed.
CREATE OR REPLACE FUNCTION mqtd_internal.follow_installation() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF mqtd_internal.note('restoring', 0) = '' THEN
    EXECUTE format('CREATE OR REPLACE VIEW mqtd_internal.installation AS SELECT %L::bigint[] AS migrations, %L::text AS generator',
      ARRAY(SELECT version_id FROM mqtd_internal.migrations ORDER BY 1), (TABLE mqtd_internal.generator));
  END IF;
  RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER follow_installation AFTER INSERT ON mqtd_internal.migrations EXECUTE FUNCTION mqtd_internal.follow_installation();
CREATE OR REPLACE TRIGGER follow_installation AFTER INSERT OR UPDATE ON mqtd_internal.generators EXECUTE FUNCTION mqtd_internal.follow_installation();

-- MQTs and feeds get their views as they are upgraded, and an inlet has no code to upgrade.
SELECT mqtd_internal.record_definition(id) FROM mqtd_internal.inlets;

-- A snapshot from before mqtd was installed sees none of its rows either, but nor does it see this function.
CREATE OR REPLACE FUNCTION mqtd_internal.awaits_restore() RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN NOT EXISTS (SELECT FROM mqtd_internal.migrations)
    AND EXISTS (SELECT FROM pg_catalog.pg_proc WHERE oid = 'mqtd_internal.awaits_restore'::regproc);
END $$;

-- Puts the sources of an MQT that has its generated code back on record.
CREATE OR REPLACE FUNCTION mqtd_internal.restore_sources(definition mqtd_internal.mqts, sources jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  source mqtd_internal.sources;
BEGIN
  FOR source IN SELECT * FROM jsonb_populate_recordset(NULL::mqtd_internal.sources, sources) LOOP
    EXECUTE 'SELECT ' || mqtd_internal.source_object(source.mqt, source.number, 'table') || '()' INTO source.relation;
    source.cuts := 0;
    INSERT INTO mqtd_internal.logs SELECT source.log, source.relation, source.alone, source.capture WHERE source.log IS NOT NULL ON CONFLICT DO NOTHING;
    INSERT INTO mqtd_internal.sources SELECT (source).*;
  END LOOP;
  UPDATE mqtd_internal.states SET (views, functions, enums, definitions) = (SELECT views, functions, enums, definitions FROM mqtd_internal.watch(states))
  WHERE mqt = definition.id;
  IF definition.refresh <> 'deferred' THEN
    PERFORM mqtd_internal.set_duty(definition.id, 'recompute');
  END IF;
END $$;

-- Its generated code works as it is. The generator is marked, so that the next command makes the rest of the plan's record.
CREATE OR REPLACE FUNCTION mqtd_internal.restore_mqt(definition mqtd_internal.mqts, plan jsonb, sources jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  is_bare boolean := plan ->> 'generator' = 'none';
BEGIN
  INSERT INTO mqtd_internal.mqts OVERRIDING SYSTEM VALUE SELECT (definition).*;
  INSERT INTO mqtd_internal.states (mqt, needs_recompute) VALUES (definition.id, CASE WHEN NOT is_bare THEN 'it was restored without its rows' END);
  INSERT INTO mqtd_internal.plans (mqt, generator, code, state_hash, full_refresh_reason, whole_rows, reads_clock, description, indexed)
  SELECT definition.id, generator, '', state_hash, full_refresh_reason, whole_rows, reads_clock, coalesce(description, '{}'), true
  FROM jsonb_populate_record(NULL::mqtd_internal.plans, plan);
  IF NOT is_bare AND NOT mqtd_internal.is_broken(definition.id) THEN
    PERFORM mqtd_internal.restore_sources(definition, sources);
  END IF;
END $$;

-- A first load would throw away what is staged for an inserts-only MQT, and its source may no longer have those rows.
-- So this loads it while the source's alias shows none, and leaves them all to be merged.
CREATE OR REPLACE FUNCTION mqtd_internal.load_before_inserts(definition mqtd_internal.mqts) RETURNS void
LANGUAGE plpgsql SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1 AS $$
DECLARE
  staged text := mqtd_internal.source_object(definition.id, 1, 'staged');
  alias regclass := mqtd_internal.hidden_name(definition.id, 's1');
  replace_alias text := format('CREATE OR REPLACE VIEW %s %s AS %s', alias,
    (SELECT 'WITH (' || array_to_string(reloptions, ', ') || ')' FROM pg_class WHERE oid = alias), rtrim(pg_get_viewdef(alias), ';'));
  rows text[];
  run mqtd_internal.runs;
BEGIN
  -- An inline one is over an inlet, which shows no rows anyway, and its waiting writers may have locked the alias.
  IF definition.refresh = 'deferred' THEN
    EXECUTE replace_alias || ' LIMIT 0';
  END IF;
  EXECUTE format('WITH taken AS (DELETE FROM %s AS staged WHERE true RETURNING ROW(staged.*)::text) SELECT ARRAY(TABLE taken)', staged) INTO rows;
  run := mqtd_internal.refresh_table(definition.id, 'complete');
  IF definition.refresh = 'deferred' THEN
    -- Locking writers out would deadlock with one that has staged rows, and waits for this restore.
    IF run.changes > 0 THEN
      RAISE serialization_failure USING MESSAGE = format('the source of %s was written during its first load', definition.relation), HINT = 'Try again.';
    END IF;
    EXECUTE replace_alias;
  END IF;
  EXECUTE format('INSERT INTO %1$s SELECT (item::%1$s).* FROM unnest($1) AS item', staged) USING rows;
END $$;

-- ENABLE TRIGGER ALL leaves no trigger that fires always. So this tells that a source may have got rows which were not staged.
CREATE OR REPLACE FUNCTION mqtd_internal.had_triggers_off(source mqtd_internal.sources) RETURNS boolean
LANGUAGE sql STABLE AS $$
  SELECT NOT EXISTS (
    SELECT FROM pg_catalog.pg_trigger
    WHERE tgrelid = source.relation AND tgenabled = 'A' AND tgfoid = pg_catalog.to_regproc(mqtd_internal.source_object(source.mqt, source.number, 'capture')))
$$;

-- Gives each MQT, feed and inlet its rows. Has_plans tells whether the dump had their generated objects.
CREATE OR REPLACE FUNCTION mqtd_internal.restore_rows(has_plans boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET IntervalStyle = postgres AS $$
DECLARE
  view regclass;
  saved record;
BEGIN
  INSERT INTO mqtd.load_end SELECT WHERE NOT EXISTS (TABLE mqtd.load_end);
  INSERT INTO mqtd_internal.used_ids
  SELECT substring(typname FROM '\d+')::integer FROM pg_type WHERE typnamespace = 'mqtd'::regnamespace AND typname ~ '^definition_\d+$'
  UNION
  SELECT substring(relname FROM '\d+')::integer FROM pg_class WHERE relnamespace = 'mqtd_internal'::regnamespace AND relname ~ '^[mfl]\d+_'
  ORDER BY 1
  ON CONFLICT DO NOTHING;
  PERFORM setval('mqtd_internal.mqts_id_seq', greatest(pg_sequence_last_value('mqtd_internal.mqts_id_seq'), max(id)))
  FROM mqtd_internal.used_ids WHERE id < 100000 HAVING count(*) > 0;

  FOR view IN SELECT oid FROM pg_class WHERE relnamespace = 'mqtd'::regnamespace AND relname ~ '^definition_\d+$' LOOP
    EXECUTE 'TABLE ' || view INTO saved;
    CASE saved.fields ->> 'kind'
    WHEN 'mqts' THEN
      PERFORM mqtd_internal.restore_mqt(
        jsonb_populate_record(NULL::mqtd_internal.mqts,
          saved.fields || jsonb_build_object('relation', saved.relation, 'stored', saved.stored, 'paused', false, 'created_at', now())),
        saved.fields -> 'plan' || CASE WHEN has_plans THEN '{}' ELSE '{"generator": "none"}' END::jsonb, saved.fields -> 'sources');
    WHEN 'feeds' THEN
      INSERT INTO mqtd_internal.feeds
      SELECT * FROM jsonb_populate_record(NULL::mqtd_internal.feeds, saved.fields || jsonb_build_object('source', saved.relation, 'target', saved.stored));
    WHEN 'inlets' THEN
      IF to_regclass(saved.fields ->> 'relation') IS NOT NULL THEN
        INSERT INTO mqtd_internal.inlets SELECT * FROM jsonb_populate_record(NULL::mqtd_internal.inlets, saved.fields);
      END IF;
    END CASE;
  END LOOP;
END $$;

-- It tells whether there was anything to do.
CREATE OR REPLACE FUNCTION mqtd_internal.restore_definitions() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET IntervalStyle = postgres AS $$
DECLARE
  had_data boolean;
BEGIN
  IF NOT mqtd_internal.awaits_restore() THEN
    RETURN false;
  END IF;
  -- The key makes others wait for this transaction, and then find the work done.
  INSERT INTO mqtd_internal.routines VALUES ('restored', '') ON CONFLICT DO NOTHING;
  IF NOT FOUND THEN
    RETURN NOT mqtd_internal.awaits_restore();
  END IF;
  PERFORM mqtd_internal.set_note('restoring', 0, 'yes');
  INSERT INTO mqtd_internal.migrations (version_id, is_applied) SELECT unnest(migrations), true FROM mqtd_internal.installation;
  INSERT INTO mqtd_internal.generators (hash) SELECT generator FROM mqtd_internal.installation;
  INSERT INTO mqtd_internal.wal VALUES (NULL);
  had_data := EXISTS (TABLE mqtd.load_end);
  PERFORM mqtd_internal.restore_rows(true);
  PERFORM mqtd_internal.restore_subscribed_tables();
  PERFORM mqtd_internal.set_note('restoring', 0, '');
  PERFORM mqtd_internal.load_before_inserts(mqts) FROM mqtd_internal.mqts JOIN mqtd_internal.sources ON mqt = id
  WHERE sources.relation IN (SELECT relation FROM mqtd_internal.inlets)
    OR inserts_only AND refresh = 'deferred' AND number = 1 AND NOT had_data AND NOT mqtd_internal.had_triggers_off(sources);
  RETURN true;
END $$;

-- Makes an MQT's query view from the copy, with the names that its table has for the columns.
CREATE OR REPLACE FUNCTION mqtd_internal.restore_query_view(definition mqtd_internal.mqts) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1 AS $$
DECLARE
  copy regclass := mqtd_internal.query_copy(definition.id);
  statement text := format('CREATE VIEW %s (%s) AS %s', mqtd_internal.hidden_name(definition.id, 'query'),
    (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM mqtd_internal.first_columns(definition.stored, (SELECT relnatts FROM pg_class WHERE oid = copy))),
    mqtd_internal.query_text(copy));
  loaders_settings jsonb := mqtd_internal.exchange_settings(jsonb_build_object('search_path', definition.settings ->> 'search_path'));
BEGIN
  EXECUTE statement;
  PERFORM mqtd_internal.exchange_settings(loaders_settings);
END $$;

-- Makes a working MQT of a definition and its stand-ins. One that was dumped without its query, or without the plan that it needs, stays broken.
CREATE OR REPLACE FUNCTION mqtd_internal.replace_stand_ins(definition mqtd_internal.mqts) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  view text := nullif(definition.relation::text, definition.stored::text);
BEGIN
  IF to_regclass(mqtd_internal.query_copy(definition.id)) IS NULL OR definition.inserts_only AND NOT definition.published THEN
    EXECUTE format('DROP %s %s CASCADE', CASE WHEN definition.inserts_only THEN 'VIEW' ELSE 'TABLE' END, mqtd_internal.hidden_name(definition.id, 'anchor'));
    RETURN;
  ELSIF view IS NOT NULL THEN
    PERFORM mqtd_internal.replace_view(view, definition.stored, 'TABLE ' || definition.stored);
  END IF;
  IF definition.inserts_only THEN
    PERFORM mqtd_internal.load_saved_plan(definition);
    RETURN;
  END IF;
  PERFORM mqtd_internal.drop_plan(definition.id, ARRAY[mqtd_internal.hidden_name(definition.id, 'stored')]);
  PERFORM mqtd_internal.restore_query_view(definition);
  IF definition.refresh <> 'deferred' AND view IS NULL AND mqtd_internal.outruns_triggers(mqtd_internal.hidden_name(definition.id, 'query')::regclass) THEN
    PERFORM mqtd_internal.refuse_load(definition.name || ' needs its plan to follow a partition or an inheritance tree');
  END IF;
  PERFORM mqtd_internal.install_bare(definition.id, view);
END $$;

-- Says what history a dump without mqtd_internal would lose, if any. One of the schema alone has none.
CREATE OR REPLACE FUNCTION mqtd_internal.history_left_out(has_data boolean) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT name || CASE WHEN inserts_only THEN ' is inserts-only, and that schema has its history' ELSE ' may have frozen rows, and only that schema tells which' END
  FROM mqtd_internal.mqts
  WHERE (inserts_only OR freeze_when <> '') AND (pg_catalog.pg_relation_size(stored) > 0 OR has_data AND (inserts_only OR relation <> stored))
  UNION ALL
  SELECT 'that schema has the rows that the feed ' || name || ' has kept' FROM mqtd_internal.feeds WHERE has_data AND on_error = 'keep'
  LIMIT 1
$$;

-- Ends the load of a dump that left out mqtd_internal; see on_load.sql. A deferred MQT waits for its refresh, as a materialized view does.
-- An inserts-only one cannot, as its first load would forget the rows that came and went before it.
CREATE OR REPLACE FUNCTION mqtd_internal.finish_load() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  has_data boolean := EXISTS (TABLE mqtd.load_end);
  log text;
  definition mqtd_internal.mqts;
BEGIN
  DROP TABLE mqtd_internal.loading;
  FOREACH log IN ARRAY ARRAY(SELECT substring(relname FROM '\d+') FROM pg_class WHERE relnamespace = 'mqtd_internal'::regnamespace AND relname ~ '^l\d+_log$') LOOP
    CALL mqtd_internal.drop_hidden('l' || log || '_', '{}');
    EXECUTE 'DROP DOMAIN IF EXISTS mqtd.log_' || log;
  END LOOP;
  PERFORM mqtd_internal.set_note('restoring', 0, 'yes');
  PERFORM mqtd_internal.restore_rows(false);
  PERFORM mqtd_internal.set_note('restoring', 0, '');
  PERFORM mqtd_internal.refuse_load(reason) FROM mqtd_internal.history_left_out(has_data) AS reason WHERE reason IS NOT NULL;
  FOR definition IN SELECT * FROM mqtd_internal.mqts LOOP
    PERFORM mqtd_internal.replace_stand_ins(definition);
  END LOOP;
  FOR definition IN
    SELECT * FROM mqtd_internal.mqts WHERE (refresh <> 'deferred' OR realtime OR inserts_only) AND NOT mqtd_internal.is_broken(id)
    ORDER BY (SELECT max(depth) FROM mqtd_internal.beneath(id)), id
  LOOP
    BEGIN
      PERFORM mqtd_internal.refresh_table(definition.id, 'complete');
    EXCEPTION WHEN OTHERS THEN
      RAISE WARNING 'could not fill %: %', definition.name, SQLERRM;
    END;
  END LOOP;
END $$;

-- Refreshes every MQT that SQL can, each after those that it reads. It runs with its caller's privileges.
CREATE OR REPLACE FUNCTION mqtd.refresh_all() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  name regclass;
BEGIN
  PERFORM mqtd_internal.restore_definitions();
  FOR name IN
    SELECT relation FROM mqtd_internal.mqts JOIN pg_class ON oid = relation
    WHERE published AND id NOT IN (SELECT mqt FROM mqtd_internal.sources WHERE capture = 'wal')
    ORDER BY (SELECT max(depth) FROM mqtd_internal.beneath(id)), id
  LOOP
    PERFORM mqtd.refresh(name);
  END LOOP;
END $$;
COMMENT ON FUNCTION mqtd.refresh_all IS 'Refreshes every materialized query table, but those that take their changes from the WAL.';
