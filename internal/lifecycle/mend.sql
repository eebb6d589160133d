-- What a refresh mends first, with no mqtd process.

CREATE OR REPLACE FUNCTION mqtd_internal.column_types(relation regclass) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(
  SELECT format_type(atttypid, atttypmod) || coalesce(' COLLATE ' || nullif(nullif(attcollation, 0), 100)::regcollation::text, '')
  FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum);

-- Says why a query that was resolved anew cannot be a broken MQT's. Whoever can take a name must not get to run code as mqtd's owner.
CREATE OR REPLACE FUNCTION mqtd_internal.rebinding_obstacle(definition mqtd_internal.mqts, query regclass) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT format('its query gives the types %s now, and the table has %s', mqtd_internal.column_types(query), mqtd_internal.column_types(definition.stored))
  WHERE mqtd_internal.column_types(query) <> mqtd_internal.column_types(definition.stored)
  UNION ALL
  SELECT format('%s belongs to %s', object, rolname)
  FROM (
    SELECT oid::regclass::text, relowner FROM pg_class WHERE oid IN (SELECT relation FROM mqtd_internal.relations_of(query))
    UNION ALL
    SELECT oid::regprocedure::text, proowner FROM pg_proc WHERE oid IN (SELECT mqtd_internal.followed_functions(query))
  ) AS used (object, owner)
  JOIN pg_roles ON oid = owner
  WHERE NOT (rolsuper OR pg_has_role(owner, 'USAGE') OR pg_has_role(owner, current_user, 'MEMBER'))
  UNION ALL
  SELECT format('the policies of %s hide rows, which its grants would show', origin::regclass)
  FROM mqtd_internal.protected_origins(definition.id) AS origin
  WHERE EXISTS (SELECT FROM pg_class, aclexplode(relacl) WHERE oid = definition.relation AND grantee <> relowner AND NOT relrowsecurity)
  UNION ALL
  SELECT 'it would have to become a view, as it reads partitions or a table that is one'
  WHERE definition.refresh <> 'deferred' AND definition.relation = definition.stored AND mqtd_internal.outruns_triggers(query)
  UNION ALL
  SELECT 'its query would read the table itself' WHERE definition.relation IN (SELECT mqtd_internal.origins(definition.id)) OR EXISTS (
    SELECT FROM mqtd_internal.mqts, mqtd_internal.beneath(id) AS lower
    WHERE relation IN (SELECT relation FROM mqtd_internal.relations_of(rebinding_obstacle.query)) AND lower.id = definition.id)
  LIMIT 1
$$;

-- Binds a broken MQT's query to what has its names now, and leaves the MQT bare. It raises an error if it cannot.
CREATE OR REPLACE FUNCTION mqtd_internal.rebind(target integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  definition mqtd_internal.mqts;
  view text;
  query_view regclass;
  obstacle text;
BEGIN
  PERFORM FROM mqtd_internal.states WHERE mqt = target FOR NO KEY UPDATE;
  IF NOT mqtd_internal.is_broken(target) THEN
    RETURN;
  END IF;
  SELECT * INTO STRICT definition FROM mqtd_internal.mqts WHERE id = target;
  view := nullif(definition.relation::text, definition.stored::text);
  BEGIN
    IF definition.inserts_only THEN
      RAISE object_not_in_prerequisite_state USING MESSAGE = 'it holds history that cannot be recomputed';
    ELSIF view IS NOT NULL THEN
      PERFORM mqtd_internal.replace_view(view, definition.stored, 'TABLE ' || definition.stored);
    END IF;
    PERFORM mqtd_internal.drop_plan(target, ARRAY[mqtd_internal.source_object(target, 0, '%'), mqtd_internal.hidden_name(target, 'stored')]);
    query_view := mqtd_internal.create_query_view(target, definition.query, definition.settings);
    obstacle := mqtd_internal.rebinding_obstacle(definition, query_view);
    IF obstacle IS NOT NULL THEN
      RAISE object_not_in_prerequisite_state USING MESSAGE = obstacle;
    END IF;
  EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR data_exception OR object_not_in_prerequisite_state THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('%s is broken: something that its query reads was dropped, and %s', definition.relation, SQLERRM),
      HINT = CASE WHEN definition.inserts_only THEN 'Copy the rows that you need. Then start it again with mqtd alter table --as … --force, or drop it.'
        ELSE 'Create that again, give the table a new query with mqtd alter table, or drop it.' END;
  END;
  PERFORM mqtd_internal.install_bare(target, view);
END $$;

-- ENABLE TRIGGER ALL makes ordinary triggers of those that must fire in replica mode. This gives an MQT's their
-- firing back, and tells whether it did. It leaves alone a trigger that is disabled, or whose table is in use.
CREATE OR REPLACE FUNCTION mqtd_internal.restore_firing(target integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
DECLARE
  statements text;
BEGIN
  SELECT string_agg(format('ALTER TABLE %s ENABLE %s TRIGGER %I', tgrelid::regclass, firing, tgname), '; ' ORDER BY tgrelid) INTO statements
  FROM pg_trigger
  JOIN pg_proc ON pg_proc.oid = tgfoid AND pronamespace = 'mqtd_internal'::regnamespace AND proname <> 'run_feed'
  JOIN (VALUES ('_(replica|replicated_writes)$', 'REPLICA'), ('_(truncate|row|updating|attempting|leaving|recompute|refuse_writes)$', 'ALWAYS')) AS _ (job, firing)
    ON tgname ~ job
  WHERE tgenabled = 'O' AND NOT mqtd_internal.is_chunk(tgrelid) AND tgrelid = ANY (ARRAY(
    SELECT member FROM mqtd_internal.sources, mqtd_internal.members(sources) WHERE mqt = target
    UNION ALL
    SELECT stored FROM mqtd_internal.mqts WHERE id = target));
  EXECUTE coalesce(statements, '');
  RETURN statements IS NOT NULL;
EXCEPTION WHEN lock_not_available OR object_in_use OR insufficient_privilege THEN
  RETURN false;
END $$;

-- Follows a refresh that gave a reason, as one does that meets such triggers. Mending them is a gap of its own.
CREATE OR REPLACE FUNCTION mqtd_internal.mend_triggers(run mqtd_internal.runs) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF mqtd_internal.restore_firing(run.mqt) AND run.method <> 'append' THEN
    PERFORM mqtd_internal.refresh_table(run.mqt);
  END IF;
END $$;

-- An immediate MQT is right again by the end of a TRUNCATE of its own table. Its argument is the MQT's id.
CREATE OR REPLACE FUNCTION mqtd_internal.recompute_truncated() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM mqtd_internal.refresh_as_writer(TG_ARGV[0]::integer, mqtd_internal.because('it was truncated'), false);
  RETURN NULL;
END $$;
