-- +goose Up
SET LOCAL search_path = pg_catalog, pg_temp;
-- What generated SQL calls.

-- +goose StatementBegin
-- Lasts until the calling function returns, as that function sets plan_cache_mode itself.
CREATE FUNCTION mqtd_internal.plan_afresh() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
  RETURN pg_catalog.set_config('plan_cache_mode', 'force_custom_plan', true);
END $$;

CREATE FUNCTION mqtd_internal.missing_row() RETURNS tid
LANGUAGE plpgsql AS $$
BEGIN
  RAISE data_corrupted USING MESSAGE = 'a row that should leave the table is not in it';
END $$;

-- Tells whether recomputing may succeed where merging raised an error: not after a conflict, a
-- lack of resources or an operator's intervention.
CREATE FUNCTION mqtd_internal.recoverable(code text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN left(code, 2) NOT IN ('25', '40', '53', '55', '57', '58');

CREATE FUNCTION mqtd_internal.refuse_write() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RAISE wrong_object_type USING
    MESSAGE = format('cannot change materialized query table %s', TG_RELID::regclass),
    HINT = 'Change the tables that its query reads.';
END $$;

-- The present names of the columns that a function selects, as a select list over the alias r.
-- It is called IMMUTABLE so that a trigger pays for it only when its plan is made, and it reads
-- no catalog table, since an old snapshot would show it old names.
CREATE FUNCTION mqtd_internal.select_list(columns regproc) RETURNS text
LANGUAGE sql IMMUTABLE SET quote_all_identifiers = off
RETURN substring(pg_get_function_sqlbody(columns) FROM 'AS mqtd_first(.*),\s+0 AS mqtd_last');

-- The rows of tables that have joined a hierarchy, as changes of the given type.
CREATE FUNCTION mqtd_internal.member_rows(change anyelement, columns regproc, members oid[], known oid[]) RETURNS SETOF anyelement
LANGUAGE plpgsql STABLE AS $$
DECLARE
  member regclass;
BEGIN
  FOR member IN SELECT unnest(members) EXCEPT SELECT unnest(known) LOOP
    RETURN QUERY EXECUTE format('SELECT (ROW(%s)::%s).* FROM ONLY %s AS r',
      '1' || regexp_replace(mqtd_internal.select_list(columns), '(r\.(?:"(?:[^"]|"")*"|\w+)) AS \w+', '\1', 'g'), pg_typeof(change), member);
  END LOOP;
END $$;

-- Takes every grant, default privileges' too, off the objects whose names start with a prefix.
-- Tables get a replica identity, or a publication FOR ALL TABLES would stop their deletes.
CREATE PROCEDURE mqtd_internal.seal(prefix text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  statement text;
BEGIN
  FOR statement IN
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', object, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM (
      SELECT 'TABLE ' || oid::regclass, relowner, relacl FROM pg_class
      WHERE relnamespace = 'mqtd_internal'::regnamespace AND starts_with(relname, prefix)
      UNION ALL
      SELECT 'ROUTINE ' || oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
      WHERE pronamespace = 'mqtd_internal'::regnamespace AND starts_with(proname, prefix)
      UNION ALL
      SELECT 'SCHEMA mqtd_internal', nspowner, nspacl FROM pg_namespace WHERE nspname = 'mqtd_internal'
    ) AS objects (object, owner, grants)
    CROSS JOIN aclexplode(grants)
    WHERE grantee <> owner
    UNION ALL
    SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL', oid::regclass) FROM pg_class
    WHERE relnamespace = 'mqtd_internal'::regnamespace AND starts_with(relname, prefix) AND relkind = 'r' AND relreplident = 'd'
      AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;

-- A restore applies the new database's default privileges, and one without privileges lets everyone refresh.
CREATE FUNCTION mqtd_internal.leaks() RETURNS SETOF text
LANGUAGE sql STABLE AS $$
  SELECT DISTINCT 'REVOKE ALL ON SCHEMA mqtd_internal FROM ' || CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END || ' CASCADE'
  FROM pg_catalog.pg_namespace, pg_catalog.aclexplode(nspacl) WHERE nspname = 'mqtd_internal' AND grantee <> nspowner
  UNION ALL
  SELECT 'REVOKE ALL ON FUNCTION mqtd.refresh FROM PUBLIC'
  FROM pg_catalog.pg_proc WHERE oid = pg_catalog.to_regproc('mqtd.refresh') AND proacl IS NULL
$$;

-- Drops the objects whose names start with a prefix, except some (for functions, patterns), and the triggers that call them.
CREATE PROCEDURE mqtd_internal.dismantle(prefix text, kept text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
  statement text;
BEGIN
  FOREACH statement IN ARRAY ARRAY(
    SELECT format('DROP ROUTINE IF EXISTS %s CASCADE', oid::regprocedure) FROM pg_proc
    WHERE pronamespace = 'mqtd_internal'::regnamespace AND starts_with(proname, prefix) AND NOT proname LIKE ANY (kept)
  ) || ARRAY(
    SELECT format('DROP %s IF EXISTS %s CASCADE', CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'r' THEN 'TABLE' ELSE 'TYPE' END, oid::regclass) FROM pg_class
    WHERE relnamespace = 'mqtd_internal'::regnamespace AND starts_with(relname, prefix) AND relkind IN ('v', 'r', 'c') AND relname <> ALL (kept)
    ORDER BY relkind DESC
  ) LOOP
    EXECUTE statement;
  END LOOP;
END $$;
-- +goose StatementEnd
