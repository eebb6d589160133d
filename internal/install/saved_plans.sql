-- An inserts-only MQT cannot be kept right by recomputing, so it has no bare form. Its definition carries the script
-- of its plan instead, which the load of a dump without mqtd_internal runs. That script has the names of the day
-- on which it was planned. They are saved with it, and the tables get them back while it runs.

-- The schema and the name of a relation, and then the names of some of its columns.
CREATE OR REPLACE FUNCTION mqtd_internal.names_of(relation regclass, columns smallint[]) RETURNS text[]
LANGUAGE sql STABLE
RETURN (
  SELECT ARRAY[nspname::text, relname::text]
    || ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = relation AND attnum = ANY (columns) ORDER BY attnum)
  FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = relation);

-- The relations that an inserts-only MQT's script names, each with the columns in use. A dump keeps the order of those, except in an inheritance child.
CREATE OR REPLACE FUNCTION mqtd_internal.named_in_plan(definition mqtd_internal.mqts, query regclass)
RETURNS TABLE (role text, relation regclass, columns smallint[])
LANGUAGE sql STABLE AS $$
  SELECT 'result', definition.relation, ARRAY(
    SELECT attnum FROM pg_catalog.pg_attribute WHERE attrelid = definition.relation AND attnum > 0 AND NOT attisdropped
    ORDER BY attnum LIMIT (SELECT relnatts FROM pg_catalog.pg_class WHERE oid = named_in_plan.query))
  UNION ALL
  SELECT 'source', source.relation, ARRAY(
    SELECT refobjsubid::smallint FROM mqtd_internal.relations_of(named_in_plan.query) AS view
    JOIN pg_catalog.pg_rewrite ON ev_class = view.relation AND view.inlined
    JOIN pg_catalog.pg_depend ON classid = 'pg_catalog.pg_rewrite'::regclass AND objid = pg_rewrite.oid
    WHERE refclassid = 'pg_catalog.pg_class'::regclass AND refobjid = source.relation AND refobjsubid > 0
      AND NOT EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhrelid = source.relation))
  FROM (SELECT min(relation) FROM mqtd_internal.relations_of(named_in_plan.query) WHERE NOT inlined HAVING count(*) = 1) AS source (relation)
$$;

-- What an MQT's definition is to say of its plan: NULL, unless it is inserts-only and has its name. A restored plan has no script, and keeps what was saved.
CREATE OR REPLACE FUNCTION mqtd_internal.plan_to_save(definition mqtd_internal.mqts) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
  script text;
  saved jsonb;
BEGIN
  IF NOT (definition.inserts_only AND definition.published) THEN
    RETURN NULL;
  ELSIF to_regclass(mqtd_internal.definition_view(definition.id)) IS NOT NULL THEN
    EXECUTE format($sql$SELECT nullif(fields -> 'saved_plan', 'null') FROM %s$sql$, mqtd_internal.definition_view(definition.id)) INTO saved;
  END IF;
  SELECT code INTO script FROM mqtd_internal.plans WHERE mqt = definition.id AND code <> '';
  IF NOT FOUND OR script = saved ->> 'script' THEN
    RETURN saved;
  END IF;
  RETURN (
    SELECT jsonb_build_object('script', script, 'names', jsonb_object_agg(role, mqtd_internal.names_of(relation, columns)))
    FROM mqtd_internal.named_in_plan(definition, to_regclass(mqtd_internal.hidden_name(definition.id, 'query'))));
END $$;

-- Gives a relation and some of its columns other names, as names_of lists them. Columns take two passes, since names may have been swapped.
CREATE OR REPLACE FUNCTION mqtd_internal.set_names(relation regclass, columns smallint[], wanted text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  present text[] := mqtd_internal.names_of(relation, columns);
  statement text;
BEGIN
  FOREACH statement IN ARRAY ARRAY(
    SELECT format('ALTER TABLE %s RENAME %I TO %I', relation, old, new)
    FROM generate_subscripts(wanted, 1) AS place, LATERAL (VALUES (1, present[place], 'mqtd_' || place), (2, 'mqtd_' || place, wanted[place])) AS _ (pass, old, new)
    WHERE place > 2 AND present[place] <> wanted[place] AND cardinality(present) = cardinality(wanted) ORDER BY pass)
  LOOP
    EXECUTE statement;
  END LOOP;
  IF present[2] <> wanted[2] THEN
    EXECUTE format('ALTER TABLE %s RENAME TO %I', relation, wanted[2]);
  END IF;
  IF present[1] <> wanted[1] THEN
    EXECUTE format('ALTER TABLE %s SET SCHEMA %I', relation, wanted[1]);
  END IF;
END $$;

-- Gives the relations in an MQT's plan the names that were saved, and returns those that they had.
CREATE OR REPLACE FUNCTION mqtd_internal.exchange_names(definition mqtd_internal.mqts, names jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  named record;
  before jsonb := '{}';
BEGIN
  FOR named IN SELECT * FROM mqtd_internal.named_in_plan(definition, mqtd_internal.query_copy(definition.id)::regclass) LOOP
    before := before || jsonb_build_object(named.role, mqtd_internal.names_of(named.relation, named.columns));
    PERFORM mqtd_internal.set_names(named.relation, named.columns, ARRAY(SELECT jsonb_array_elements_text(names -> named.role)));
  END LOOP;
  RETURN before;
END $$;

-- Puts an inserts-only MQT's generated objects in the place of its stand-ins. The triggers stay, as the script has none for partitions.
CREATE OR REPLACE FUNCTION mqtd_internal.load_saved_plan(definition mqtd_internal.mqts) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1 AS $$
DECLARE
  view_options text := (SELECT array_to_string(reloptions, ', ') FROM pg_class WHERE oid = definition.relation AND relkind = 'v');
  fields jsonb;
  present_names jsonb;
BEGIN
  EXECUTE 'SELECT fields FROM ' || mqtd_internal.definition_view(definition.id) INTO fields;
  PERFORM mqtd_internal.drop_plan(definition.id, ARRAY(SELECT mqtd_internal.hidden_name(definition.id, unnest('{stored, anchor, s%capture}'::text[]))));
  present_names := mqtd_internal.exchange_names(definition, fields #> '{saved_plan, names}');
  PERFORM mqtd_internal.restore_query_view(definition);
  PERFORM mqtd_internal.tie_query(definition.id);
  EXECUTE fields #>> '{saved_plan, script}';
  PERFORM mqtd_internal.exchange_names(definition, present_names);
  IF view_options IS NOT NULL THEN
    EXECUTE format('ALTER VIEW %s SET (%s)', definition.relation, view_options);
  END IF;
  UPDATE mqtd_internal.plans SET generator = 'restored' WHERE mqt = definition.id;
  PERFORM mqtd_internal.restore_sources(definition, fields -> 'sources');
  PERFORM mqtd_internal.record_definition(definition.id);
EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR data_exception THEN
  PERFORM mqtd_internal.refuse_load(format('%s is inserts-only, and the plan that it was dumped with no longer fits: %s', definition.name, SQLERRM));
END $$;
