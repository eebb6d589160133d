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

-- All that could be the name of a function that another calls.
CREATE OR REPLACE FUNCTION mqtd_internal.called_names(caller oid) RETURNS SETOF name
LANGUAGE sql STABLE AS $$
  SELECT coalesce(hit[1], lower(hit[2]))::name
  FROM pg_catalog.pg_proc
  CROSS JOIN regexp_matches(concat(prosrc, pg_get_function_sqlbody(oid)) COLLATE "C", '(?:"([^"]+)"|([[:alnum:]_$]+))\s*\(', 'g') AS hit
  WHERE oid = caller
$$;

-- A body that is a string records nothing of what it calls, so every user's function that it names counts.
CREATE OR REPLACE FUNCTION mqtd_internal.named_by(caller oid) RETURNS SETOF oid
LANGUAGE sql STABLE AS $$
  SELECT DISTINCT oid
  FROM mqtd_internal.called_names(caller) AS called
  JOIN pg_catalog.pg_proc ON proname = called AND pronamespace <> 'pg_catalog'::regnamespace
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

-- All that could be the name of a table or a column in a body. Only one in SQL may read tables.
CREATE OR REPLACE FUNCTION mqtd_internal.table_words(caller oid) RETURNS name[]
LANGUAGE sql STABLE AS $$
  SELECT mqtd_internal.words_of(prosrc)
  FROM pg_catalog.pg_proc JOIN pg_catalog.pg_language ON pg_language.oid = prolang WHERE pg_proc.oid = caller AND lanname = 'sql'
$$;

-- What initdb made has lower ones.
CREATE OR REPLACE FUNCTION mqtd_internal.first_user_oid() RETURNS oid
LANGUAGE sql IMMUTABLE
RETURN '16384'::oid;

-- What the names in a body can stand for. Bound ties each name to its object, so it shows even two that trade their names.
-- Portable is what a plan relies on, and outlasts a restore, except for a table. function_stamp must cover every row that bound comes from.
-- The server inlines this, so a caller pays only for the column that it reads.
CREATE OR REPLACE FUNCTION mqtd_internal.candidates_in(caller oid) RETURNS TABLE (bound text, portable text)
LANGUAGE sql STABLE AS $$
  SELECT concat_ws('.', (SELECT nspname FROM pg_catalog.pg_namespace WHERE oid = namespace), object), coalesce(signature, concat(namespace::regnamespace, '.', object))
  FROM (
    SELECT pronamespace, concat_ws('.', proname, oid), concat_ws(' ', oid::regprocedure, prorettype::regtype)
    FROM mqtd_internal.named_by(caller) AS named JOIN pg_catalog.pg_proc ON oid = named
    UNION ALL
    SELECT relnamespace, concat_ws('.', relname, oid, attnum, attname), NULL
    FROM mqtd_internal.table_words(caller) AS words
    JOIN pg_catalog.pg_class ON relname = ANY (words) AND relpersistence <> 't'
    LEFT JOIN pg_catalog.pg_attribute ON attrelid = oid AND attnum > 0
      AND (attname = ANY (words) OR words && '{natural,table}' OR (SELECT prosrc ~ '[^(]\*' FROM pg_catalog.pg_proc WHERE oid = caller))
    UNION ALL
    SELECT oprnamespace, concat_ws('.', oprname, oid), concat_ws(' ', oid::regoperator, oprcode::regprocedure)
    FROM pg_catalog.pg_operator WHERE oid >= mqtd_internal.first_user_oid()
    UNION ALL
    SELECT NULL, oid::text, concat_ws(' ', castsource::regtype, casttarget::regtype, castcontext, castmethod, castfunc::regprocedure)
    FROM pg_catalog.pg_cast WHERE oid >= mqtd_internal.first_user_oid()
    UNION ALL
    SELECT collnamespace, concat_ws('.', collname, oid), oid::regcollation::text
    FROM pg_catalog.pg_collation WHERE oid >= mqtd_internal.first_user_oid()
  ) AS candidate (namespace, object, signature)
$$;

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
