-- What a query depends on besides its sources' rows.
-- Planning these queries takes longer than running them, so those that are called often are in PL/pgSQL, which keeps its plans.

-- A view and all that it reads. It does not look into an MQT that is a view, which counts as a table.
-- A query view names its copy, and does not read it.
CREATE OR REPLACE FUNCTION mqtd_internal.relations_of(query regclass) RETURNS TABLE (relation oid, inlined boolean)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY
  WITH RECURSIVE used (relation, inlined) AS (
    SELECT query::oid, true
    UNION
    SELECT pg_class.oid, relkind = 'v' AND NOT EXISTS (SELECT FROM mqtd_internal.mqts WHERE mqts.relation = pg_class.oid)
    FROM used
    JOIN pg_rewrite ON ev_class = used.relation AND inlined
    JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid
    JOIN pg_class ON refclassid = 'pg_class'::regclass AND pg_class.oid = refobjid
    WHERE NOT (starts_with(relname, 'query_') AND relnamespace = to_regnamespace('mqtd'))
  )
  TABLE used;
END $$;

-- The OIDs under some keys of the parse trees of a view and the views in it. pg_depend would
-- leave out what is built in.
CREATE OR REPLACE FUNCTION mqtd_internal.mentioned(query regclass, keys text) RETURNS SETOF oid
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY
  SELECT DISTINCT hit[1]::oid
  FROM pg_rewrite
  CROSS JOIN regexp_matches(ev_action::text, ' :(?:' || keys || ') ([0-9]+)', 'g') AS hit
  WHERE ev_class = ANY (ARRAY(SELECT relation FROM mqtd_internal.relations_of(query) WHERE inlined));
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.functions_of(query regclass) RETURNS SETOF oid
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY
  WITH RECURSIVE called (function) AS (
    SELECT mqtd_internal.mentioned(query, 'funcid|opfuncid|aggfnoid|winfnoid')
    UNION
    SELECT refobjid
    FROM called
    JOIN pg_depend ON classid = 'pg_proc'::regclass AND objid = function AND refclassid = classid
  )
  TABLE called;
END $$;

-- A body that is a string records nothing of what it calls, so every user's function that it names counts.
CREATE OR REPLACE FUNCTION mqtd_internal.named_by(caller oid) RETURNS SETOF oid
LANGUAGE sql STABLE AS $$
  SELECT DISTINCT named.oid
  FROM pg_catalog.pg_proc AS p
  CROSS JOIN regexp_matches(concat(p.prosrc, pg_get_function_sqlbody(p.oid)) COLLATE "C", '(?:"([^"]+)"|([[:alnum:]_$]+))\s*\(', 'g') AS hit
  JOIN pg_catalog.pg_proc AS named ON named.proname = coalesce(hit[1], lower(hit[2]))::name AND named.pronamespace <> 'pg_catalog'::regnamespace
  WHERE p.oid = caller
$$;

-- The functions whose replacement is noticed. The planner trusts the body of no other.
CREATE OR REPLACE FUNCTION mqtd_internal.followed_functions(query regclass) RETURNS SETOF oid
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY
  WITH RECURSIVE called (function) AS (
    SELECT oid FROM pg_proc WHERE oid = ANY (ARRAY(SELECT mqtd_internal.functions_of(query))) AND pronamespace <> 'pg_catalog'::regnamespace
    UNION
    SELECT mqtd_internal.named_by(function) FROM called
  )
  TABLE called;
END $$;

-- All that could be a name in some SQL.
CREATE OR REPLACE FUNCTION mqtd_internal.words_of(source text) RETURNS name[]
LANGUAGE sql IMMUTABLE AS $$
  SELECT ARRAY(SELECT DISTINCT coalesce(hit[1], lower(hit[2]))::name
               FROM regexp_matches(source COLLATE "C", '"([^"]+)"|((?:[\w$]|[^[:ascii:]])+)', 'g') AS hit)
$$;

-- What the names in a body can stand for. A new overload, operator, cast, table or column can change that.
CREATE OR REPLACE FUNCTION mqtd_internal.candidates(caller oid) RETURNS text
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
CREATE OR REPLACE FUNCTION mqtd_internal.enums_of(query regclass) RETURNS SETOF oid
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY
  WITH RECURSIVE used (type) AS (
    SELECT mqtd_internal.mentioned(query, 'vartype|consttype|resulttype|funcresulttype')
    UNION
    SELECT unnest((SELECT ARRAY[typelem, typbasetype] || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid) FROM pg_type WHERE oid = type))
    FROM used
  )
  SELECT oid FROM pg_type
  WHERE oid = ANY (ARRAY(TABLE used)) AND (typtype = 'e' OR (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c');
END $$;

-- An MQT and all the MQTs that it reads, each with the length of a path to it.
CREATE OR REPLACE FUNCTION mqtd_internal.beneath(target integer) RETURNS TABLE (id integer, depth integer)
LANGUAGE sql STABLE AS $$
  WITH RECURSIVE beneath (id, depth) AS (
    SELECT target, 0
    UNION
    SELECT unnest(reads), depth + 1 FROM beneath JOIN mqtd_internal.mqts USING (id)
  )
  TABLE beneath
$$;

-- The relations that the functions in a query may read, as far as their bodies tell.
CREATE OR REPLACE FUNCTION mqtd_internal.read_by_functions(query regclass) RETURNS SETOF oid
LANGUAGE sql STABLE AS $$
  SELECT used.relation
  FROM mqtd_internal.followed_functions(query) AS function
  JOIN pg_catalog.pg_proc ON pg_proc.oid = function
  CROSS JOIN unnest(mqtd_internal.words_of(concat(prosrc, pg_get_function_sqlbody(function)))) AS word
  JOIN pg_catalog.pg_class ON relname = word
  CROSS JOIN mqtd_internal.relations_of(pg_class.oid) AS used
$$;

-- The relations whose rows can end up in an MQT, through other MQTs too. If it has sources, the tables that its functions read are among them.
CREATE OR REPLACE FUNCTION mqtd_internal.origins(target integer) RETURNS SETOF oid
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY
  SELECT DISTINCT relation
  FROM mqtd_internal.beneath(target), mqtd_internal.relations_of(to_regclass(mqtd_internal.hidden_name(id, 'query')))
  WHERE NOT inlined
  UNION
  SELECT relation::oid FROM mqtd_internal.beneath(target) JOIN mqtd_internal.sources ON mqt = id
  UNION
  SELECT mqtd_internal.read_by_functions(to_regclass(mqtd_internal.hidden_name(id, 'query')))
  FROM mqtd_internal.beneath(target)
  WHERE id NOT IN (SELECT mqt FROM mqtd_internal.sources);
END $$;

-- Those of them from which row-level security hides rows.
CREATE OR REPLACE FUNCTION mqtd_internal.protected_origins(target integer) RETURNS SETOF oid
LANGUAGE sql STABLE AS $$
  SELECT oid FROM pg_catalog.pg_class WHERE relrowsecurity AND oid IN (SELECT mqtd_internal.origins(target))
$$;
