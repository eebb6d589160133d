-- +goose Up
SET LOCAL search_path = pg_catalog, pg_temp;
-- What a query depends on besides its sources' rows.

-- +goose StatementBegin
-- A view and all that it reads. It does not look into a real-time MQT, which counts as a table.
CREATE FUNCTION mqtd_internal.relations_of(query regclass) RETURNS TABLE (relation oid, inlined boolean)
LANGUAGE sql STABLE AS $$
  WITH RECURSIVE used (relation, inlined) AS (
    SELECT query::oid, true
    UNION
    SELECT pg_class.oid, relkind = 'v' AND NOT EXISTS (SELECT FROM mqtd_internal.mqts WHERE mqts.relation = pg_class.oid)
    FROM used
    JOIN pg_catalog.pg_rewrite ON ev_class = used.relation AND inlined
    JOIN pg_catalog.pg_depend ON classid = 'pg_catalog.pg_rewrite'::regclass AND objid = pg_rewrite.oid
    JOIN pg_catalog.pg_class ON refclassid = 'pg_catalog.pg_class'::regclass AND pg_class.oid = refobjid
  )
  TABLE used
$$;

-- The OIDs under some keys of the parse trees of a view and the views in it. pg_depend would
-- leave out what is built in.
CREATE FUNCTION mqtd_internal.mentioned(query regclass, keys text) RETURNS SETOF oid
LANGUAGE sql STABLE AS $$
  SELECT DISTINCT hit[1]::oid
  FROM mqtd_internal.relations_of(query)
  JOIN pg_catalog.pg_rewrite ON ev_class = relation AND inlined
  CROSS JOIN regexp_matches(ev_action::text, ' :(?:' || keys || ') ([0-9]+)', 'g') AS hit
$$;

CREATE FUNCTION mqtd_internal.functions_of(query regclass) RETURNS SETOF oid
LANGUAGE sql STABLE AS $$
  WITH RECURSIVE called (function) AS (
    SELECT mqtd_internal.mentioned(query, 'funcid|opfuncid|aggfnoid|winfnoid')
    UNION
    SELECT refobjid
    FROM called
    JOIN pg_catalog.pg_depend ON classid = 'pg_catalog.pg_proc'::regclass AND objid = function AND refclassid = classid
  )
  TABLE called
$$;

-- A body that is a string records nothing of what it calls, so every user's function that it names counts.
CREATE FUNCTION mqtd_internal.named_by(caller oid) RETURNS SETOF oid
LANGUAGE sql STABLE AS $$
  SELECT DISTINCT named.oid
  FROM pg_catalog.pg_proc AS p
  CROSS JOIN regexp_matches(concat(p.prosrc, pg_get_function_sqlbody(p.oid)) COLLATE "C", '(?:"([^"]+)"|([[:alnum:]_$]+))\s*\(', 'g') AS hit
  JOIN pg_catalog.pg_proc AS named ON named.proname = coalesce(hit[1], lower(hit[2]))::name AND named.pronamespace <> 'pg_catalog'::regnamespace
  WHERE p.oid = caller
$$;

-- The functions whose replacement is noticed. The planner trusts the body of no other.
CREATE FUNCTION mqtd_internal.followed_functions(query regclass) RETURNS SETOF oid
LANGUAGE sql STABLE AS $$
  WITH RECURSIVE called (function) AS (
    SELECT oid FROM pg_catalog.pg_proc WHERE oid IN (SELECT mqtd_internal.functions_of(query)) AND pronamespace <> 'pg_catalog'::regnamespace
    UNION
    SELECT mqtd_internal.named_by(function) FROM called
  )
  TABLE called
$$;

-- All that could be a name in some SQL.
CREATE FUNCTION mqtd_internal.words_of(source text) RETURNS name[]
LANGUAGE sql IMMUTABLE AS $$
  SELECT ARRAY(SELECT DISTINCT coalesce(hit[1], lower(hit[2]))::name
               FROM regexp_matches(source COLLATE "C", '"([^"]+)"|((?:[\w$]|[^[:ascii:]])+)', 'g') AS hit)
$$;

-- What the names in a body can stand for. A new overload, operator, cast, table or column can change that.
CREATE FUNCTION mqtd_internal.candidates(caller oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  first_user_oid CONSTANT oid := 16384;
  -- Only a body in SQL may read tables.
  body text := (SELECT prosrc FROM pg_catalog.pg_proc JOIN pg_catalog.pg_language ON pg_language.oid = prolang WHERE pg_proc.oid = caller AND lanname = 'sql');
  words name[] := mqtd_internal.words_of(body);
  takes_every_column boolean := body ~ '[^(]\*' OR words && '{natural,table}';
BEGIN
  RETURN concat_ws(' ',
    ARRAY(SELECT nspname || '.' || proname FROM mqtd_internal.named_by(caller) AS named
          JOIN pg_catalog.pg_proc ON pg_proc.oid = named JOIN pg_catalog.pg_namespace ON pg_namespace.oid = pronamespace ORDER BY 1),
    ARRAY(SELECT concat_ws('.', pg_class.oid, nspname, relname, attnum, attname)
          FROM pg_catalog.pg_class
          JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace
          LEFT JOIN pg_catalog.pg_attribute ON attrelid = pg_class.oid AND attnum > 0 AND (attname = ANY (words) OR takes_every_column)
          WHERE relname = ANY (words) AND relpersistence <> 't' ORDER BY pg_class.oid, attnum),
    (SELECT count(*) FROM pg_catalog.pg_operator WHERE oid >= first_user_oid),
    (SELECT count(*) FROM pg_catalog.pg_cast WHERE oid >= first_user_oid));
END $$;

-- Enums, and composite types, whose fields' names can show in a result just as labels can.
CREATE FUNCTION mqtd_internal.enums_of(query regclass) RETURNS SETOF oid
LANGUAGE sql STABLE AS $$
  WITH RECURSIVE used (type) AS (
    SELECT mqtd_internal.mentioned(query, 'vartype|consttype|resulttype|funcresulttype')
    UNION
    SELECT part
    FROM used
    JOIN pg_catalog.pg_type ON pg_type.oid = type
    CROSS JOIN unnest(ARRAY[typelem, typbasetype] || ARRAY(SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid = typrelid)) AS part
  )
  SELECT oid FROM used JOIN pg_catalog.pg_type ON oid = type WHERE typtype = 'e' OR typrelid IN (SELECT oid FROM pg_catalog.pg_class WHERE oid = typrelid AND relkind = 'c')
$$;

-- Looks up what to watch, and digests what the plan holds a copy of. The digest is empty if it holds nothing.
CREATE FUNCTION mqtd_internal.watch(INOUT state mqtd_internal.states)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET TimeZone = UTC AS $$
DECLARE
  query regclass := format('mqtd_internal.m%s_query', state.mqt);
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
    SELECT pg_get_functiondef(oid) || mqtd_internal.candidates(oid) FROM pg_proc WHERE oid = ANY (state.functions) AND provolatile <> 'i'
    UNION ALL
    SELECT shape FROM mqtd_internal.row_shapes(state.mqt)
    UNION ALL
    SELECT pg_get_expr(adbin, adrelid)
    FROM mqtd_internal.sources
    JOIN pg_attribute ON attrelid = relation AND attgenerated = 'v'
    JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE mqt = state.mqt
  ) AS _ (copied);
END $$;
-- +goose StatementEnd
