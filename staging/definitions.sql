-- The views, functions and types that a query uses. Replacing one changes the result with no write.

-- The shape of each source of a query that uses whole rows. Its version tells of a change that was undone, or that rewrote
-- the values and kept the type. The columns of an inserts-only MQT's sources can have no such change.
CREATE OR REPLACE FUNCTION mqtd_internal.source_shapes(target integer) RETURNS TABLE (relation oid, shape text, version text)
LANGUAGE sql STABLE AS $$
  SELECT sources.relation::oid, concat(mqtd_internal.shape(sources.relation), CASE WHEN NOT inserts_only THEN (pg_catalog.pg_identify_object('pg_class'::regclass, sources.relation, 0)).identity END), (
    SELECT md5(string_agg(concat_ws(' ', pg_attribute.xmin, pg_type.xmin, pg_namespace.xmin, pg_collation.xmin), ',' ORDER BY attnum, pg_namespace.oid))
    FROM pg_catalog.pg_attribute
    JOIN pg_catalog.pg_class ON pg_class.oid = attrelid
    JOIN pg_catalog.pg_type ON pg_type.oid = atttypid
    LEFT JOIN pg_catalog.pg_collation ON pg_collation.oid = attcollation
    JOIN pg_catalog.pg_namespace ON pg_namespace.oid IN (relnamespace, typnamespace, collnamespace)
    WHERE attrelid = sources.relation AND attnum > 0 AND NOT inserts_only)
  FROM mqtd_internal.sources
  JOIN mqtd_internal.plans USING (mqt)
  JOIN mqtd_internal.mqts ON id = mqt
  WHERE mqt = target AND plans.whole_rows
  ORDER BY number
$$;

-- Looks up what to watch, and digests what the plan holds a copy of. The digest is empty if it holds nothing.
CREATE OR REPLACE FUNCTION mqtd_internal.watch(INOUT state mqtd_internal.states)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET TimeZone = UTC AS $$
DECLARE
  query regclass := mqtd_internal.hidden_name(state.mqt, 'query');
BEGIN
  state.views := ARRAY(SELECT relation FROM mqtd_internal.relations_of(query) WHERE inlined AND relation <> query);
  state.functions := ARRAY(SELECT mqtd_internal.followed_functions(query));
  state.enums := ARRAY(SELECT mqtd_internal.enums_of(query));
  SELECT coalesce(md5(string_agg(copied, ' ' ORDER BY copied COLLATE "C")), '') INTO state.definitions
  FROM (
    SELECT pg_get_viewdef(unnest(state.views))
    UNION ALL
    SELECT pg_get_viewdef(query) WHERE state.enums <> '{}'
    UNION ALL
    SELECT concat(pg_get_functiondef(oid), ARRAY(SELECT portable FROM mqtd_internal.candidates_in(oid) ORDER BY portable COLLATE "C"))
    FROM pg_proc WHERE oid = ANY (state.functions) AND provolatile <> 'i'
    UNION ALL
    SELECT concat(aggtransfn, aggcombinefn, aggfinalfn, agginitval) FROM pg_aggregate WHERE aggfnoid = ANY (state.functions)
    UNION ALL
    SELECT mqtd_internal.distribution_of(query)
    UNION ALL
    SELECT shape FROM mqtd_internal.source_shapes(state.mqt)
    UNION ALL
    SELECT pg_get_expr(adbin, adrelid)
    FROM mqtd_internal.sources
    JOIN pg_attribute ON attrelid = relation AND attgenerated = 'v'
    JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE mqt = state.mqt
  ) AS _ (copied);
END $$;

-- These two are functions so that a new connection plans them only where it needs them.
CREATE OR REPLACE FUNCTION mqtd_internal.aggregate_parts(aggregate oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT concat_ws(' ', aggtransfn::oid, aggcombinefn::oid, aggfinalfn::oid, agginitval) FROM pg_aggregate WHERE aggfnoid = aggregate);
END $$;

-- Writers may have used another body meanwhile. Each replacement writes this row anew, and a rename does not.
CREATE OR REPLACE FUNCTION mqtd_internal.last_replacement(function oid) RETURNS xid
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT xmin FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = function AND refclassid = 'pg_namespace'::regclass);
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.definition_facts(state mqtd_internal.states) RETURNS mqtd_internal.fact[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  facts mqtd_internal.fact[] := '{}';
  is_inline boolean;
BEGIN
  IF cardinality(state.views) > 0 THEN
    facts := facts || ARRAY(SELECT mqtd_internal.new_fact('view', ev_class, NULL, xmin::text) FROM pg_rewrite WHERE ev_class = ANY (state.views) ORDER BY ev_class, xmin::text);
  END IF;
  IF cardinality(state.functions) > 0 THEN
    is_inline := (SELECT refresh <> 'deferred' FROM mqtd_internal.mqts WHERE id = state.mqt);
    facts := facts || ARRAY(
      SELECT mqtd_internal.new_fact('function', oid, NULL, md5(concat(prosrc, prosqlbody, provolatile, proisstrict, proconfig, proargdefaults,
        CASE WHEN provolatile <> 'i' AND probin IS NULL THEN ARRAY(SELECT bound FROM mqtd_internal.candidates_in(oid) ORDER BY bound COLLATE "C") END,
        CASE WHEN prokind = 'a' THEN mqtd_internal.aggregate_parts(oid) END,
        CASE WHEN is_inline THEN mqtd_internal.last_replacement(oid) END)))
      FROM pg_proc WHERE oid = ANY (state.functions) ORDER BY oid);
  END IF;
  IF cardinality(state.enums) > 0 THEN
    facts := facts || ARRAY(
      SELECT mqtd_internal.new_fact('type', enumtypid, NULL, oid::text, enumlabel) FROM pg_enum WHERE enumtypid = ANY (state.enums)
      UNION ALL
      SELECT mqtd_internal.new_fact('type', oid, NULL, NULL, string_agg(attname, ' ' ORDER BY attnum))
      FROM pg_type JOIN pg_attribute ON attrelid = typrelid WHERE oid = ANY (state.enums) GROUP BY oid
      ORDER BY 1);
  END IF;
  IF state.definitions <> '' THEN
    -- Asking first spares a new connection the planning of a large join.
    IF (SELECT whole_rows FROM mqtd_internal.plans WHERE mqt = state.mqt) THEN
      facts := facts || ARRAY(SELECT mqtd_internal.new_fact('whole row', relation, NULL, version, shape) FROM mqtd_internal.source_shapes(state.mqt));
    END IF;
  END IF;
  RETURN facts;
END $$;

-- All names that the facts of some functions look up. They are stored as text, which takes far less room than a name does.
CREATE OR REPLACE FUNCTION mqtd_internal.names_in(functions oid[]) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT DISTINCT unnest(mqtd_internal.table_words(oid) || ARRAY(SELECT mqtd_internal.called_names(oid)))
    FROM pg_proc WHERE oid = ANY (functions) AND provolatile <> 'i' AND probin IS NULL ORDER BY 1);
END $$;

-- A hash of the versions of the rows that those facts come from. The names may be stale, since replacing a body changes the hash anyway.
CREATE OR REPLACE FUNCTION mqtd_internal.function_stamp(functions oid[], names name[]) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT bit_xor(hashtextextended(concat(version, (SELECT nspname FROM pg_namespace WHERE oid = namespace)), 0))
    FROM (
      SELECT concat('f', xmin, ctid), pronamespace FROM pg_proc WHERE oid = ANY (functions)
      UNION ALL SELECT concat('n', xmin, ctid), pronamespace FROM pg_proc WHERE proname = ANY (names)
      UNION ALL SELECT concat('r', xmin, ctid, (SELECT bit_xor(hashtextextended(concat(xmin, ctid), 0)) FROM pg_attribute WHERE attrelid = oid)), relnamespace
        FROM pg_class WHERE relname = ANY (names) AND relpersistence <> 't'
      UNION ALL SELECT concat('o', xmin, ctid), oprnamespace FROM pg_operator WHERE oid >= mqtd_internal.first_user_oid()
      UNION ALL SELECT concat('c', xmin, ctid), NULL FROM pg_cast WHERE oid >= mqtd_internal.first_user_oid()
      UNION ALL SELECT concat('l', xmin, ctid), collnamespace FROM pg_collation WHERE oid >= mqtd_internal.first_user_oid()
    ) AS rows (version, namespace));
END $$;
