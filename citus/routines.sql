-- What the coordinator of a Citus cluster needs for all its MQTs. Citus's catalogs are there only where it is installed.

CREATE OR REPLACE FUNCTION mqtd_internal.shard_schema(target integer) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'mqtd_m' || target::text || '_shards';

-- It is NULL for any but a distributed table.
CREATE OR REPLACE FUNCTION mqtd_internal.distribution_column(relation regclass) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT column_to_column_name(logicalrelid, partkey) FROM pg_catalog.pg_dist_partition WHERE logicalrelid = relation AND partkey IS NOT NULL);
END $$;

-- Says why the shards cannot follow a Citus table, if they cannot.
CREATE OR REPLACE FUNCTION mqtd_internal.citus_obstacle(relation regclass) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT CASE
      WHEN partmethod <> 'h' AND repmodel <> 't' THEN 'neither a reference table nor distributed by the hash of a column'
      WHEN repmodel = 'c' THEN 'its shards have several replicas'
      WHEN relkind = 'p' OR relispartition THEN 'it is partitioned, or a partition'
      WHEN relam <> (SELECT oid FROM pg_am WHERE amname = 'heap') THEN 'its storage is columnar, which takes no such trigger as mqtd needs'
      WHEN relpersistence <> 'p' THEN 'it is unlogged'
      WHEN relrowsecurity THEN 'it has row-level security'
      WHEN NOT pg_has_role(relowner, 'USAGE') THEN format('only its owner, %s, may capture its changes', relowner::regrole)
      WHEN relation::text LIKE '%$%' THEN 'its name has a dollar sign'
      WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attgenerated = 'v') THEN 'it has a virtual generated column'
      WHEN EXISTS (SELECT FROM pg_catalog.pg_dist_node WHERE isactive AND noderole = 'primary' AND groupid <> 0 AND NOT hasmetadata)
        THEN 'a worker lacks the metadata that start_metadata_sync_to_all_nodes() sends'
    END
    FROM pg_catalog.pg_dist_partition JOIN pg_class ON oid = logicalrelid WHERE logicalrelid = relation);
END $$;

-- All that the shards' code takes for granted of a source, of which it uses some columns.
CREATE OR REPLACE FUNCTION mqtd_internal.citus_layout(relation regclass, columns text[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
BEGIN
  RETURN concat_ws('; ', mqtd_internal.citus_obstacle(relation),
    (SELECT coalesce('by ' || mqtd_internal.distribution_column(relation), 'reference') FROM pg_dist_partition WHERE logicalrelid = relation),
    (SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = relation AND attname = ANY (columns)));
END $$;

-- How the Citus tables that a query reads are spread, if it reads any. When that changes, it may get a plan that it had not.
CREATE OR REPLACE FUNCTION mqtd_internal.distribution_of(query regclass) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF to_regclass('pg_catalog.pg_dist_shard') IS NOT NULL THEN
    RETURN QUERY
    SELECT concat_ws(' ', relation, colocationid, mqtd_internal.citus_obstacle(relation))
    FROM mqtd_internal.relations_of(query) JOIN pg_catalog.pg_dist_partition ON logicalrelid = relation;
  END IF;
END $$;

-- The facts of one source whose changes the shards take. Its triggers stage nothing while a column in use, its type or that type's schema has another name.
CREATE OR REPLACE FUNCTION mqtd_internal.citus_facts(target integer, number integer, name text, columns text[], layout text) RETURNS mqtd_internal.fact[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  relation regclass := to_regclass(name);
  tickets regclass := to_regclass(mqtd_internal.shard_schema(target) || '.tickets');
  triggers record;
BEGIN
  SELECT string_agg(concat(oid, ':', xmin), ',' ORDER BY tgname) AS versions, string_agg(tgenabled::text, '') AS firings INTO triggers
  FROM pg_trigger WHERE tgrelid = relation AND starts_with(tgname, mqtd_internal.trigger_name(target, 'staged_' || number || '_'));
  IF triggers.firings LIKE '%D%' THEN
    RETURN ARRAY[mqtd_internal.new_fact('triggers off', relation)];
  ELSIF triggers.firings IS DISTINCT FROM 'AAA' OR mqtd_internal.citus_layout(relation, columns) <> layout
    OR NOT mqtd_internal.is_distributed(tickets)
    OR (SELECT count(DISTINCT colocationid) FROM pg_catalog.pg_dist_partition WHERE logicalrelid IN (relation, tickets) AND partmethod = 'h') <> 1
  THEN
    RETURN ARRAY[mqtd_internal.new_fact('distributed', coalesce(relation, (SELECT stored FROM mqtd_internal.mqts WHERE id = target)))];
  END IF;
  RETURN ARRAY[
    mqtd_internal.new_fact('file', relation, number, pg_relation_filenode(relation)::text),
    mqtd_internal.new_fact('triggers', relation, number, triggers.versions || (
      SELECT coalesce(string_agg(concat(' ', pg_attribute.xmin, ':', pg_type.xmin, ':', pg_namespace.xmin), '' ORDER BY attnum), '')
      FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid JOIN pg_namespace ON pg_namespace.oid = typnamespace
      WHERE attrelid = relation AND attname = ANY (columns || mqtd_internal.distribution_column(relation))))];
END $$;

-- A hash of an observation, and of the versions of all catalog rows that its facts come from, here and in citus_facts.
-- While it is the same, so are they, and in a new connection it takes a third of the time.
CREATE OR REPLACE FUNCTION mqtd_internal.citus_stamp(state mqtd_internal.states, observed mqtd_internal.observation) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  relations oid[] := ARRAY[to_regclass(mqtd_internal.shard_schema(state.mqt) || '.tickets'::text)::oid];
  fact mqtd_internal.fact;
  definitions text;
BEGIN
  FOREACH fact IN ARRAY coalesce(observed.facts, '{}') LOOP
    relations := array_append(relations, fact.subject);
  END LOOP;
  IF cardinality(state.views) + cardinality(state.functions) + cardinality(state.enums) > 0 THEN
    definitions := mqtd_internal.definition_facts(state);
  END IF;
  -- A scan of pg_class would have Citus ask of every row whether it is a shard.
  RETURN hashtextextended(concat(observed, definitions, ARRAY(
    SELECT (SELECT concat(xmin, ctid, oid::regclass, pg_has_role(relowner, 'USAGE'::text)) FROM pg_class WHERE oid = relation) FROM unnest(relations) AS relation
    UNION ALL SELECT concat(xmin, ctid, (SELECT concat(xmin, ':', (SELECT xmin FROM pg_namespace WHERE oid = typnamespace)) FROM pg_type WHERE oid = atttypid))
      FROM pg_attribute WHERE attrelid = ANY (relations) AND attnum > 0::smallint
    UNION ALL SELECT concat(xmin, ctid, oid) FROM pg_trigger WHERE tgrelid = ANY (relations)
    UNION ALL SELECT concat(xmin, ctid) FROM pg_dist_partition WHERE logicalrelid::oid = ANY (relations)
    UNION ALL SELECT concat(xmin, ctid) FROM pg_dist_node)), 0::bigint);
END $$;

-- The facts of an MQT's sources on the shards. Other MQTs have none.
CREATE OR REPLACE FUNCTION mqtd_internal.shard_facts(target integer) RETURNS mqtd_internal.fact[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  facts mqtd_internal.fact[] := '{}';
BEGIN
  IF to_regproc(mqtd_internal.hidden_name(target, 'shard_facts')) IS NOT NULL THEN
    EXECUTE 'SELECT ' || mqtd_internal.hidden_name(target, 'shard_facts') || '()' INTO facts;
  END IF;
  RETURN facts;
END $$;

-- The changes that wait on an MQT's shards, and why they do not tell the whole story, if they do not.
CREATE OR REPLACE FUNCTION mqtd_internal.shard_standing(target integer, OUT pending bigint, OUT gap text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  pending := 0;
  IF to_regproc(mqtd_internal.hidden_name(target, 'shard_standing')) IS NULL THEN
    RETURN;
  END IF;
  BEGIN
    EXECUTE format($sql$SELECT pending, CASE WHEN NOT is_current THEN 'a shard was moved, split, truncated or altered' END FROM %s()$sql$,
      mqtd_internal.hidden_name(target, 'shard_standing')) INTO pending, gap;
  EXCEPTION WHEN OTHERS THEN
    gap := 'its shards cannot be read: ' || SQLERRM;
  END;
END $$;

-- Takes off a new schema what default privileges have granted.
CREATE OR REPLACE PROCEDURE mqtd_internal.close_schema(name text)
LANGUAGE plpgsql AS $$
DECLARE
  grantee text;
BEGIN
  FOR grantee IN SELECT DISTINCT mqtd_internal.grantee_name(grants.grantee) FROM pg_namespace, aclexplode(nspacl) AS grants WHERE nspname = name AND grants.grantee <> nspowner LOOP
    EXECUTE format('REVOKE ALL ON SCHEMA %s FROM %s CASCADE', name, grantee);
  END LOOP;
END $$;

-- Distributes an MQT's table by the column at a position, unless it is.
CREATE OR REPLACE PROCEDURE mqtd_internal.distribute_result(target integer, key integer, model text)
LANGUAGE plpgsql SET client_min_messages = error AS $$
BEGIN
  PERFORM create_distributed_table(stored, attname, colocate_with => model)
  FROM mqtd_internal.mqts JOIN pg_attribute ON (attrelid, attnum) = (stored, key)
  WHERE id = target AND NOT mqtd_internal.is_distributed(stored);
END $$;

-- Says whether Citus repeats DDL on its workers until the transaction ends, and returns the settings to go back to.
-- A transaction that came in through a worker holds its locks only there, and the application would queue behind DDL that waits for it.
CREATE OR REPLACE FUNCTION mqtd_internal.propagate_ddl(wanted boolean) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
  IF pg_catalog.to_regclass('pg_catalog.pg_dist_shard') IS NULL THEN
    RETURN '{}';
  ELSIF wanted THEN
    PERFORM mqtd_internal.send_settings(pg_catalog.jsonb_build_object('lock_timeout', pg_catalog.current_setting('lock_timeout')));
  END IF;
  RETURN mqtd_internal.exchange_settings(pg_catalog.jsonb_build_object('citus.enable_ddl_propagation', CASE WHEN wanted THEN 'on' ELSE 'off' END));
END $$;

-- These create and drop hidden objects in their callers' transactions, and Citus must not repeat that on its workers.
-- Only a server that has Citus takes the setting, and that may have come after mqtd.
CREATE OR REPLACE PROCEDURE mqtd_internal.keep_ddl_local()
LANGUAGE plpgsql AS $$
DECLARE
  routine regprocedure;
BEGIN
  IF to_regclass('pg_catalog.pg_dist_shard') IS NULL THEN
    RETURN;
  END IF;
  FOR routine IN
    SELECT oid FROM pg_proc
    WHERE oid = ANY ('{mqtd.refresh, mqtd_internal.restore_definitions}'::regproc[]::oid[])
      AND ('citus.enable_ddl_propagation=off' = ANY (proconfig)) IS NOT TRUE
  LOOP
    EXECUTE format('ALTER FUNCTION %s SET citus.enable_ddl_propagation = off', routine);
  END LOOP;
END $$;

-- Runs DDL on what may be a Citus table.
CREATE OR REPLACE PROCEDURE mqtd_internal.propagate(statement text)
LANGUAGE plpgsql AS $$
DECLARE
  before jsonb := mqtd_internal.propagate_ddl(true);
BEGIN
  EXECUTE statement;
  -- The transaction may be the application's, whose writes on the workers must not inherit a short timeout.
  PERFORM mqtd_internal.exchange_settings(before || mqtd_internal.send_settings(pg_catalog.jsonb_build_object('lock_timeout', reset_val)))
  FROM pg_catalog.pg_settings WHERE name = 'lock_timeout';
END $$;

-- Citus runs a query on its workers under their own settings, such as the time zone. This gives them others until the
-- transaction ends, and returns the coordinator's to go back to.
CREATE OR REPLACE FUNCTION mqtd_internal.send_settings(settings jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  before jsonb := '{}';
  sending text := pg_catalog.current_setting('citus.propagate_set_commands', true);
  setting record;
BEGIN
  IF settings = '{}' OR pg_catalog.to_regclass('pg_catalog.pg_dist_shard') IS NULL THEN
    RETURN before;
  END IF;
  PERFORM pg_catalog.set_config('citus.propagate_set_commands', 'local', true);
  FOR setting IN SELECT * FROM pg_catalog.jsonb_each_text(settings - 'search_path') WHERE pg_catalog.current_setting(key, true) IS NOT NULL OR key LIKE 'mqtd.%' LOOP
    before := before || pg_catalog.jsonb_build_object(setting.key, coalesce(pg_catalog.current_setting(setting.key, true), ''));
    EXECUTE pg_catalog.format('SET LOCAL %s = %L', setting.key, setting.value);
  END LOOP;
  PERFORM pg_catalog.set_config('citus.propagate_set_commands', sending, true);
  RETURN before;
END $$;

-- The settings to send for an MQT's plain query: none, unless that reads a Citus table.
CREATE OR REPLACE FUNCTION mqtd_internal.settings_for_workers(target integer) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF pg_catalog.to_regclass('pg_catalog.pg_dist_shard') IS NULL THEN
    RETURN '{}';
  END IF;
  RETURN coalesce((
    SELECT settings FROM mqtd_internal.mqts
    WHERE id = target AND EXISTS (SELECT FROM mqtd_internal.origins(target) AS origin WHERE mqtd_internal.is_distributed(origin))), '{}');
END $$;

-- Gives a distributed MQT the rows of its plain query.
CREATE OR REPLACE FUNCTION mqtd_internal.overwrite_distributed(target integer) RETURNS mqtd_internal.job_result
LANGUAGE plpgsql AS $$
DECLARE
  stored regclass := (SELECT stored FROM mqtd_internal.mqts WHERE id = target);
  before jsonb := mqtd_internal.send_settings(jsonb_build_object('mqtd.writing_' || target, 'yes'));
  result mqtd_internal.job_result := ROW((mqtd_internal.find_gap(target)).observed, NULL, false, false, 0, 0, 0, 0, NULL, NULL);
  written bigint;
BEGIN
  EXECUTE format('DELETE FROM %s WHERE true', stored);
  GET DIAGNOSTICS written = ROW_COUNT;
  result.deleted := written;
  EXECUTE format('INSERT INTO %s SELECT * FROM mqtd_internal.rows_of(NULL::%s)', stored, mqtd_internal.hidden_name(target, 'query'));
  GET DIAGNOSTICS written = ROW_COUNT;
  result.inserted := written;
  PERFORM mqtd_internal.send_settings(before);
  RETURN result;
END $$;

-- To alter or undistribute a table, Citus drops it and creates it again with the views on it, but not with the functions that return their rows.
CREATE OR REPLACE FUNCTION mqtd_internal.has_lost_code(target integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN to_regclass('pg_catalog.pg_dist_shard') IS NOT NULL AND to_regproc(mqtd_internal.hidden_name(target, 'rows')) IS NULL
    AND NOT mqtd_internal.is_distributed((SELECT stored FROM mqtd_internal.mqts WHERE id = target));
END $$;

-- Recomputes such an MQT as a bare one is.
CREATE OR REPLACE FUNCTION mqtd_internal.replace_without_code(target integer) RETURNS mqtd_internal.job_result
LANGUAGE plpgsql AS $$
DECLARE
  definition mqtd_internal.mqts := (SELECT mqts FROM mqtd_internal.mqts WHERE id = target);
  statement text := mqtd_internal.recomputation(definition);
  result mqtd_internal.job_result := ROW((mqtd_internal.find_gap(target)).observed, NULL, false, false, 0, 0, 0, 0, NULL, NULL);
  callers_settings jsonb := mqtd_internal.exchange_settings(definition.settings);
BEGIN
  EXECUTE statement INTO result.deleted, result.inserted;
  PERFORM mqtd_internal.exchange_settings(callers_settings);
  RETURN result;
END $$;

-- The rows of a table or a view, given its type. Citus plans the statement around the call as one that reads none of its tables.
CREATE OR REPLACE FUNCTION mqtd_internal.rows_of(model anyelement) RETURNS SETOF anyelement
LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY EXECUTE 'TABLE ' || pg_catalog.pg_typeof(model);
END $$;

-- Citus distributes no table that has triggers. The MQTs over it are in a gap from here on, and their next refresh plans them anew.
CREATE OR REPLACE FUNCTION mqtd.drop_triggers(source regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  callers_settings jsonb := mqtd_internal.become_owner();
  needy text;
  statement text;
BEGIN
  SELECT name INTO needy FROM (
    SELECT name FROM mqtd_internal.mqts
    WHERE (refresh <> 'deferred' OR realtime OR inserts_only OR stored = source) AND source IN (SELECT mqtd_internal.origins(id) UNION SELECT stored)
    UNION ALL
    SELECT name FROM mqtd_internal.feeds WHERE feeds.source = drop_triggers.source
  ) AS needy;
  IF FOUND THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('%s cannot do without the triggers on %s', needy, source), HINT = 'Only a plain deferred table can read a Citus table. Alter or drop it first.';
  END IF;
  CALL mqtd_internal.keep_ddl_local();
  FOR statement IN
    SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass)
    FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid AND pronamespace = 'mqtd_internal'::regnamespace
    WHERE tgparentid = 0 AND (tgrelid = source OR tgrelid IN (SELECT relid FROM pg_partition_tree(source)))
  LOOP
    EXECUTE statement;
  END LOOP;
  PERFORM mqtd_internal.exchange_settings(callers_settings);
END $$;
COMMENT ON FUNCTION mqtd.drop_triggers IS 'Takes mqtd''s triggers off a table, so that Citus can distribute it.';
