-- A query that uses a table's whole row does not keep its columns from being dropped or given other types, so
-- neither may its plan. Such a plan reads the table through a function's text, and checks the table's shape instead.

-- The names and types of a table's columns, from the server's caches. An old snapshot would find old ones in the catalog tables.
CREATE OR REPLACE FUNCTION mqtd_internal.shape(relation regclass) RETURNS text
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
  nulls text := format('SELECT (NULL::%s).*', relation);
  names text;
  plan json;
BEGIN
  EXECUTE format('SELECT ARRAY(SELECT json_object_keys(to_json(r.*))) FROM (%s) AS r', nulls) INTO names;
  EXECUTE 'EXPLAIN (VERBOSE, FORMAT JSON) ' || nulls INTO plan;
  RETURN md5(names || (plan #>> '{0, Plan, Output}'));
EXCEPTION WHEN insufficient_privilege THEN
  RETURN '';
END $$;

-- Raises an error unless a table has the name and the shape that a plan was made for. It is called IMMUTABLE so that a
-- statement pays for it only when it is planned, which it is again when the table is altered.
CREATE OR REPLACE FUNCTION mqtd_internal.keeps_shape(relation regclass, name text, shape text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF relation IS DISTINCT FROM to_regclass(name) OR mqtd_internal.shape(relation) <> shape THEN
    RAISE undefined_column USING MESSAGE = format('%s has another name or other columns than when the query was planned', relation);
  END IF;
  RETURN true;
END $$;
