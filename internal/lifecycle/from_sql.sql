-- mqtd.create_table and mqtd.drop_table, for migrations. They run with their caller's privileges.

-- Becomes mqtd's owner, whose DDL Citus leaves on its coordinator, until the transaction ends. It returns the settings to go back to.
CREATE OR REPLACE FUNCTION mqtd_internal.become_owner() RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  owner name := (SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'mqtd_internal');
BEGIN
  RETURN CASE WHEN owner = current_user THEN '{}' ELSE mqtd_internal.exchange_settings(jsonb_build_object('role', owner)) END
    || mqtd_internal.propagate_ddl(false);
END $$;

-- The settings under which a new MQT's query is evaluated, as catalog.CurrentSettings has them.
CREATE OR REPLACE FUNCTION mqtd_internal.current_settings(schemas name[], timezone text) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  callers_zone jsonb := mqtd_internal.exchange_settings(jsonb_build_object('TimeZone', coalesce(timezone, current_setting('TimeZone'))));
  settings jsonb;
BEGIN
  SELECT jsonb_object_agg(name, coalesce(nullif(current_setting(name, true), ''), fallback)) INTO settings
  FROM (
    SELECT unnest('{TimeZone, DateStyle, IntervalStyle, bytea_output, lc_monetary, lc_numeric, lc_time, default_text_search_config,
                    xmlbinary, xmloption, timezone_abbreviations, quote_all_identifiers, transform_null_equals}'::text[]), ''
    UNION ALL
    VALUES ('pg_trgm.similarity_threshold', '0.3'), ('pg_trgm.word_similarity_threshold', '0.6'), ('pg_trgm.strict_word_similarity_threshold', '0.5')
  ) AS pinned (name, fallback);
  PERFORM mqtd_internal.exchange_settings(callers_zone);
  RETURN settings || jsonb_build_object(
    'search_path', (SELECT concat_ws(', ', 'pg_catalog', string_agg(quote_ident(schema), ', '), 'pg_temp') FROM unnest(schemas) AS schema WHERE schema !~ '^pg_'),
    'extra_float_digits', '1', 'standard_conforming_strings', 'on', 'array_nulls', 'on', 'row_security', 'off', 'gin_fuzzy_search_limit', '0');
END $$;

-- Says what is wrong with a new MQT's options, whatever its query.
CREATE OR REPLACE FUNCTION mqtd_internal.fault_of_options(new mqtd_internal.mqts) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE
  WHEN num_nulls(new.name, new.query, new.refresh, new.method, new.realtime, new.capture, new.inserts_only) > 0
    THEN 'only schedule, lag, depends_on, timeout, timezone, freeze and expire may be NULL'
  WHEN new.refresh NOT IN ('deferred', 'immediate', 'commit') THEN 'refresh must be deferred, immediate or commit'
  WHEN new.method NOT IN ('auto', 'incremental', 'complete', 'append') THEN 'method must be auto, incremental, complete or append'
  WHEN new.capture NOT IN ('trigger', 'logical') THEN 'capture must be trigger or logical'
  WHEN new.inserts_only THEN 'an inserts-only table must capture from its first moment, which takes a plan; use mqtd create table or mqtd apply'
  WHEN new.refresh <> 'deferred' AND new.realtime THEN 'an immediate or commit table has no pending changes for realtime to add; leave one out'
  WHEN new.method IN ('complete', 'append') AND (new.refresh <> 'deferred' OR new.realtime OR new.capture = 'logical')
    THEN 'the method ' || new.method || ' captures no changes, so it goes only with a plain deferred table'
  WHEN new.capture = 'logical' AND (new.refresh <> 'deferred' OR new.realtime)
    THEN 'logical capture sees a change only after it has committed, too late for a real-time, immediate or commit table; leave one out'
  WHEN new.method = 'append' AND new.freeze_when <> '' THEN 'the method append never changes a row, so freeze has nothing to do; leave one out'
  WHEN new.timeout < interval '0' THEN 'the timeout is negative'
  WHEN new.schedule !~* '^\s*($|(every|after|lag)\s+\S|@|(\S+\s+){4}\S)' THEN 'the schedule must be a cron line, or like ''every 5s'' or ''after 10 minutes'''
END;

-- Says why a new MQT cannot keep its promise with its query, as far as that shows without a plan.
CREATE OR REPLACE FUNCTION mqtd_internal.fault_of_query(new mqtd_internal.mqts, query regclass) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT 'the query has no columns; select at least one' FROM pg_class WHERE oid = query AND relnatts = 0
  UNION ALL
  SELECT format('a table over the inlet %s is inserts-only; use mqtd create table or mqtd apply', relation)
  FROM mqtd_internal.inlets WHERE relation IN (SELECT mqtd_internal.possible_sources(query))
  UNION ALL
  SELECT format('refresh => %L cannot follow %s, which changes without a write; use a deferred table', new.refresh, what)
  FROM (
    SELECT proname || '()' FROM pg_proc
    WHERE oid IN (SELECT mqtd_internal.functions_of(query)) AND pronamespace = 'pg_catalog'::regnamespace
      AND (provolatile = 'v' OR proname IN ('now', 'statement_timestamp', 'transaction_timestamp'))
    UNION ALL
    SELECT 'the clock or the session' FROM mqtd_internal.relations_of(query) JOIN pg_rewrite ON ev_class = relation AND inlined
    WHERE strpos(ev_action::text, '{SQLVALUEFUNCTION ') > 0
    UNION ALL
    SELECT oid::regclass::text FROM pg_class
    WHERE oid IN (SELECT mqtd_internal.possible_sources(query)) AND (relkind IN ('m', 'f', 'S') OR oid IN (SELECT relation FROM mqtd_internal.mqts WHERE realtime))
  ) AS moving (what)
  WHERE new.refresh <> 'deferred'
  UNION ALL
  SELECT format('%s is a Citus table, which only a plain deferred table can read', source) FROM mqtd_internal.possible_sources(query) AS source
  WHERE (new.refresh <> 'deferred' OR new.realtime) AND mqtd_internal.is_distributed(source)
  UNION ALL
  -- The query's own select list comes after those of its subqueries, and numbers what it groups by.
  SELECT format('freeze must go by the columns that the query groups by, and %I is none; mqtd create table can tell more', attname)
  FROM unnest(new.horizons), mqtd_internal.mentioned_columns(test || ' ' || key) AS tested
  JOIN pg_attribute ON (attrelid, attnum) = (query, tested) JOIN pg_rewrite ON ev_class = query
  WHERE NOT expires AND ev_action::text ~ '^\(\{QUERY [^{]* :has(Aggs|WindowFuncs) true'
    AND substring(ev_action::text FROM '.* :resno ' || attnum || ' :resname ' || CASE WHEN attname ~ '^[a-z_]+$' THEN attname ELSE '[^:]+' END || ' :ressortgroupref (\d+)') = '0'
  LIMIT 1
$$;

-- An outer join or the like can leave a NULL in a column whose domain forbids it, and a dump with such a row does not load.
-- Other MQTs are then recomputed, but history would be lost. This says so, if a query has such a column.
CREATE OR REPLACE FUNCTION mqtd_internal.fault_of_history(query regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  shown record;
BEGIN
  FOR shown IN
    SELECT attname, atttypid::regtype AS domain, typbasetype::regtype AS base FROM pg_attribute JOIN pg_type ON oid = atttypid AND typtype = 'd'
    WHERE attrelid = query AND EXISTS (
      SELECT FROM mqtd_internal.relations_of(query) JOIN pg_rewrite ON ev_class = relation AND inlined
      WHERE ev_action::text ~ ' :jointype [123] | :subLinkType 4 |\{(GROUPINGSET|WINDOWFUNC) ')
    ORDER BY attnum
  LOOP
    EXECUTE 'SELECT NULL::' || shown.domain;
  END LOOP;
  RETURN NULL;
EXCEPTION WHEN integrity_constraint_violation THEN
  RETURN format('the query may leave a NULL in %1$I, which its domain %2$s forbids, so a backup of its history would not load; have it show %1$I::%3$s',
    shown.attname, shown.domain, shown.base);
END $$;

-- Checks a new MQT's name as SQL spells it, and returns its schema and its own name.
CREATE OR REPLACE FUNCTION mqtd_internal.place_for(name text, default_schema name) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  parts text[] := parse_ident(name);
  publication text;
BEGIN
  parts := CASE cardinality(parts) WHEN 1 THEN default_schema::text || parts ELSE parts END;
  IF cardinality(parts) > 2 OR parts[1] IS NULL OR parts[1] ~ '^(mqtd$|mqtd_internal$|pg_)' OR parts[2] <> parts[2]::name::text THEN
    RAISE invalid_name USING MESSAGE = format('%s cannot be the name of a table', name), HINT = 'Give a schema of your own and a name of at most 63 bytes, as in public.sales.';
  ELSIF to_regclass(format('%I.%I', parts[1], parts[2])) IS NOT NULL THEN
    RAISE duplicate_table USING MESSAGE = format('the name %s is taken; choose another, or drop what has it', name);
  END IF;
  SELECT pubname INTO publication FROM pg_publication
  WHERE pubname NOT IN (TABLE mqtd_internal.accepted_publications) AND (puballtables OR oid IN (
    SELECT pnpubid FROM pg_publication_namespace JOIN pg_namespace ON pg_namespace.oid = pnnspid WHERE nspname IN ('mqtd_internal', parts[1])));
  IF FOUND THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('the publication %s would take in the tables that mqtd creates, and stop every subscriber that lacks them', publication),
      HINT = 'Publish a list of tables instead, or run mqtd install --force to go on regardless.';
  END IF;
  RETURN parts;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.id_of(name regclass) RETURNS integer
LANGUAGE plpgsql STABLE AS $$
DECLARE
  target integer := (SELECT id FROM mqtd_internal.mqts WHERE relation = id_of.name AND published);
BEGIN
  IF target IS NULL THEN
    RAISE wrong_object_type USING MESSAGE = format('%s is not a materialized query table', name), HINT = 'The view mqtd.tables lists them.';
  END IF;
  RETURN target;
END $$;

-- Drops an MQT, or what DROP … CASCADE has left of one.
CREATE OR REPLACE FUNCTION mqtd_internal.remove(target integer, behaviour text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  named record;
BEGIN
  PERFORM FROM mqtd_internal.states WHERE mqt = target FOR NO KEY UPDATE;
  SELECT oid::regclass AS relation, relkind INTO named FROM mqtd_internal.mqts LEFT JOIN pg_class ON oid = relation WHERE id = target FOR UPDATE OF mqts;
  PERFORM mqtd_internal.untie(target);
  IF named.relkind = 'v' THEN
    EXECUTE format('DROP VIEW %s %s', named.relation, behaviour);
  END IF;
  PERFORM mqtd_internal.drop_plan(target, '{}');
  IF named.relkind = 'r' THEN
    CALL mqtd_internal.propagate(format('DROP TABLE %s %s', named.relation, behaviour));
  END IF;
  DELETE FROM mqtd_internal.runs WHERE mqt = target;
  UPDATE mqtd_internal.mqts SET depends_on = array_remove(depends_on, target) WHERE target = ANY (depends_on);
  DELETE FROM mqtd_internal.mqts WHERE id = target;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.create_bare(new mqtd_internal.mqts, default_schema name, no_data boolean) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  fault text := mqtd_internal.fault_of_options(new);
  full_name text;
  query_view regclass;
  table_name text;
  statement text;
BEGIN
  IF fault IS NULL THEN
    full_name := format('%I.%I', VARIADIC mqtd_internal.place_for(new.name, default_schema));
    query_view := mqtd_internal.create_query_view(nextval('mqtd_internal.mqts_id_seq')::integer, new.query, new.settings);
    new.id := mqtd_internal.id_for_mqt(concat_ws('.', VARIADIC parse_ident(full_name)), query_view);
    EXECUTE format('ALTER VIEW %s RENAME TO m%s_query', query_view, new.id);
    new.horizons := mqtd_internal.resolve_horizons(new.id, new.freeze_when, new.expire_when, new.settings);
    fault := coalesce(mqtd_internal.fault_of_query(new, query_view),
      CASE WHEN new.method = 'append' OR new.freeze_when <> '' THEN mqtd_internal.fault_of_history(query_view) END);
  END IF;
  IF fault IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = format('cannot create %s: %s', new.name, fault);
  END IF;

  table_name := CASE WHEN new.realtime OR new.refresh <> 'deferred' AND mqtd_internal.outruns_triggers(query_view)
    THEN mqtd_internal.hidden_name(new.id, 'stored') ELSE full_name END;
  EXECUTE format('CREATE TABLE %1$s WITH (fillfactor = 90) AS TABLE %2$s WITH NO DATA; ALTER TABLE %1$s REPLICA IDENTITY FULL', table_name, query_view);
  INSERT INTO mqtd_internal.mqts (id, relation, stored, name, query, refresh, method, realtime, capture, schedule, depends_on, timeout, inserts_only, settings, published,
                                  freeze_when, expire_when, horizons)
  OVERRIDING SYSTEM VALUE
  VALUES (new.id, table_name::regclass, table_name::regclass, new.name, new.query, new.refresh, new.method, new.realtime, new.capture,
          new.schedule, new.depends_on, new.timeout, false, new.settings, true, new.freeze_when, new.expire_when, new.horizons);
  INSERT INTO mqtd_internal.states (mqt) VALUES (new.id);
  PERFORM mqtd_internal.install_bare(new.id, nullif(full_name, table_name));
  PERFORM mqtd_internal.set_default_comment(full_name::regclass);

  -- Default privileges must not open to all what row-level security keeps from some.
  FOR statement IN
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', full_name, mqtd_internal.grantee_name(grantee))
    FROM pg_class, aclexplode(relacl)
    WHERE oid = full_name::regclass AND grantee <> relowner AND EXISTS (
      SELECT mqtd_internal.protected_origins(new.id) UNION ALL SELECT oid FROM pg_class WHERE relrowsecurity AND oid IN (SELECT mqtd_internal.possible_sources(query_view)))
  LOOP
    EXECUTE statement;
  END LOOP;
  IF no_data IS NOT TRUE THEN
    PERFORM mqtd_internal.refresh_inputs(new.id, 0) WHERE new.freeze_when <> '';
    PERFORM mqtd_internal.refresh_bare(new.id, 'auto');
  END IF;
  RETURN full_name;
END $$;

-- It sets no search_path, since the query and the name are the caller's.
CREATE OR REPLACE FUNCTION mqtd.create_table(
  name text, query text, refresh text DEFAULT 'deferred', method text DEFAULT 'auto', realtime boolean DEFAULT false, capture text DEFAULT 'trigger',
  schedule text DEFAULT NULL, depends_on regclass[] DEFAULT NULL, timeout interval DEFAULT NULL, timezone text DEFAULT NULL,
  inserts_only boolean DEFAULT false, no_data boolean DEFAULT false, lag interval DEFAULT NULL, freeze text DEFAULT NULL, expire text DEFAULT NULL
) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
  schemas pg_catalog.name[] := pg_catalog.current_schemas(false);
  callers_role pg_catalog.jsonb := mqtd_internal.become_owner();
  new mqtd_internal.mqts;
  created pg_catalog.regclass;
BEGIN
  PERFORM mqtd_internal.restore_definitions();
  PERFORM mqtd_internal.remove(id, 'CASCADE') FROM mqtd_internal.mqts WHERE published AND NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = relation);
  new.name := name;
  new.query := pg_catalog.rtrim(query, E'; \t\r\n');
  new.refresh := pg_catalog.lower(refresh);
  new.method := pg_catalog.lower(method);
  new.realtime := realtime;
  new.capture := pg_catalog.lower(capture);
  new.schedule := coalesce(nullif(schedule, 'none'), '');
  IF lag IS NOT NULL THEN
    IF new.schedule <> '' OR new.method = 'append' OR lag NOT BETWEEN '100 ms' AND '10 years' THEN
      RAISE invalid_parameter_value USING MESSAGE = 'a lag must be at least 100 ms, and goes with neither a schedule nor the method append';
    END IF;
    new.schedule := 'lag ' || pg_catalog.trim_scale(extract(epoch FROM lag)) || 's';
  END IF;
  new.depends_on := ARRAY(SELECT mqtd_internal.id_of(awaited) FROM pg_catalog.unnest(depends_on) AS awaited);
  new.timeout := coalesce(timeout, '0');
  new.inserts_only := inserts_only;
  new.freeze_when := coalesce(nullif(pg_catalog.btrim("freeze", E' \t\r\n'), 'none'), '');
  new.expire_when := coalesce(nullif(pg_catalog.btrim(expire, E' \t\r\n'), 'none'), '');
  new.settings := mqtd_internal.current_settings(schemas, timezone);
  created := mqtd_internal.create_bare(new, schemas[1], no_data);
  PERFORM mqtd_internal.exchange_settings(callers_role);
  RETURN created;
END $$;
COMMENT ON FUNCTION mqtd.create_table IS 'Creates and fills a materialized query table. It is recomputed until mqtd has planned it.';

CREATE OR REPLACE FUNCTION mqtd.drop_table(name regclass, cascade boolean DEFAULT false, force boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  callers_role jsonb := mqtd_internal.become_owner();
  target integer;
  holder regclass;
  doomed record;
BEGIN
  PERFORM mqtd_internal.restore_definitions();
  target := mqtd_internal.id_of(name);
  SELECT relation INTO holder FROM mqtd_internal.mqts
  WHERE (method = 'append' OR inserts_only OR freeze_when <> '') AND (id = target OR cascade AND target IN (SELECT lower.id FROM mqtd_internal.beneath(mqts.id) AS lower));
  IF FOUND AND force IS NOT TRUE THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('cannot drop %s: %s holds history that cannot be recomputed', name, holder), HINT = 'Pass force => true to lose it.';
  END IF;
  FOR doomed IN
    SELECT mqts.id, relation
    FROM mqtd_internal.mqts, mqtd_internal.beneath(id) AS lower WHERE lower.id = target AND published
    GROUP BY mqts.id ORDER BY max(depth) DESC
  LOOP
    IF doomed.id <> target AND cascade IS NOT TRUE THEN
      RAISE dependent_objects_still_exist USING MESSAGE = format('cannot drop %s: %s reads it', name, doomed.relation), HINT = 'Drop that first, or pass cascade => true.';
    END IF;
    PERFORM mqtd_internal.remove(doomed.id, CASE WHEN cascade THEN 'CASCADE' ELSE 'RESTRICT' END);
  END LOOP;
  PERFORM mqtd_internal.exchange_settings(callers_role);
END $$;
COMMENT ON FUNCTION mqtd.drop_table IS 'Drops a materialized query table and all that was installed for it.';

CREATE OR REPLACE FUNCTION mqtd.query_of(name regclass) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM mqtd_internal.restore_definitions();
  RETURN (SELECT query FROM mqtd_internal.mqts WHERE relation = query_of.name AND published);
END $$;
COMMENT ON FUNCTION mqtd.query_of IS 'The query of a materialized query table as it was given, or NULL for any other relation.';

-- Refreshes a native materialized view, without stopping its readers where the server can.
CREATE OR REPLACE FUNCTION mqtd_internal.refresh_native(view regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  statement text := format('REFRESH MATERIALIZED VIEW %s %s', (
    SELECT 'CONCURRENTLY' FROM pg_class JOIN pg_index ON indrelid = oid
    WHERE oid = view AND relispopulated AND indisunique AND indisvalid AND indexprs IS NULL AND indpred IS NULL LIMIT 1), view);
BEGIN
  -- Its functions may count on the application's search_path, which is safe only if the caller has these privileges anyway.
  IF mqtd_internal.caller_is_owner() THEN
    SET LOCAL search_path TO DEFAULT;
  END IF;
  EXECUTE statement;
EXCEPTION WHEN OTHERS THEN
  IF mqtd_internal.caller_may_read(view::text) THEN
    RAISE;
  END IF;
  RAISE USING ERRCODE = SQLSTATE, MESSAGE = format('could not refresh %s: the error %s; %s', view, SQLSTATE, mqtd_internal.withheld());
END $$;
