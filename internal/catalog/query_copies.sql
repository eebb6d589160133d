-- Each MQT's query is there twice: as its hidden query view, and as a copy such as mqtd.query_12_by_store. The copy is for dumps
-- that leave out mqtd_internal, and it has the table's name for the errors in which the server says what depends on a source.
-- The copy depends on the MQT's definition, and the hidden view on the copy, so that a restore makes them in that order.

CREATE OR REPLACE FUNCTION mqtd_internal.query_copy(id integer) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  stem name := 'query_' || id;
BEGIN
  RETURN coalesce(
    (SELECT oid::regclass::text FROM pg_class
     WHERE relname >= stem AND relname < (stem || 'a')::name AND relname ~ ('^' || stem || '(_|$)') AND relnamespace = 'mqtd'::regnamespace LIMIT 1),
    'mqtd.' || stem);
END $$;

-- Has the copy's name end in the one that the MQT has now.
CREATE OR REPLACE FUNCTION mqtd_internal.name_query_copy(target integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  EXECUTE coalesce((
    SELECT format('ALTER VIEW %s RENAME TO %I', copy.oid::regclass, wanted)
    FROM mqtd_internal.mqts
    JOIN pg_class AS own ON own.oid = relation
    JOIN pg_class AS copy ON copy.oid = to_regclass(mqtd_internal.query_copy(target))
    CROSS JOIN CAST('query_' || target || '_' || translate(own.relname, '()', '__') AS name) AS wanted
    WHERE id = target AND published AND copy.relname <> wanted), '');
END $$;

-- Has a query depend on what a constant names, through a WITH query that nothing reads.
CREATE OR REPLACE FUNCTION mqtd_internal.tied(query text, constant text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN (
  SELECT CASE WHEN opening IS NULL THEN 'WITH ' || tie || ' ' || query ELSE opening || tie || ', ' || substr(query, length(opening) + 1) END
  FROM (SELECT substring(query FROM '^WITH (?:RECURSIVE )?'), 'mqtd_definition AS (SELECT ' || constant || ' AS tie)') AS _ (opening, tie));

-- The text of a query view or its copy, without that.
CREATE OR REPLACE FUNCTION mqtd_internal.query_text(view regclass) RETURNS text
LANGUAGE sql STABLE SET quote_all_identifiers = off
RETURN ltrim(regexp_replace(regexp_replace(pg_get_viewdef(view),
  '^( WITH (?:RECURSIVE )?)mqtd_definition AS \([^)]*\), ', '\1'),
  '^ WITH mqtd_definition AS \([^)]*\)', ''), E' \n');

-- Makes the copy anew, and then ties the query view to it. A query that does not read back the same is left as it is.
CREATE OR REPLACE FUNCTION mqtd_internal.copy_query(target integer) RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1
SET standard_conforming_strings = on SET array_nulls = on SET transform_null_equals = off SET client_min_messages = warning AS $$
DECLARE
  view text := mqtd_internal.hidden_name(target, 'query');
  copy text := mqtd_internal.query_copy(target);
  query text := mqtd_internal.query_text(view::regclass);
  operators oid[] := ARRAY(SELECT mqtd_internal.mentioned(view::regclass, 'opno') ORDER BY 1);
  statements text := format($sql$
    CREATE OR REPLACE VIEW %1$s WITH (security_invoker = true) AS %3$s;
    DROP VIEW IF EXISTS %2$s;
    CREATE VIEW %2$s WITH (security_invoker = true) AS %4$s;
    CREATE OR REPLACE VIEW %1$s WITH (security_invoker = true) AS %5$s$sql$,
    view, copy, query, mqtd_internal.tied(query, 'NULL::' || mqtd_internal.definition_view(target)), mqtd_internal.tied(query, quote_literal(copy) || '::regclass'));
BEGIN
  -- The server prints no schema for the equality behind USING, NULLIF and IS DISTINCT FROM.
  PERFORM set_config('search_path', settings ->> 'search_path', true) FROM mqtd_internal.mqts WHERE id = target;
  EXECUTE statements;
  SET LOCAL search_path = pg_catalog, pg_temp;
  IF mqtd_internal.query_text(view::regclass) <> query OR ARRAY(SELECT mqtd_internal.mentioned(view::regclass, 'opno') ORDER BY 1) <> operators THEN
    RAISE invalid_object_definition;
  END IF;
  PERFORM mqtd_internal.name_query_copy(target);
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR feature_not_supported THEN
  NULL;
END $$;

-- The hidden views and functions of an MQT whose dependency on a column is stored before that of its copy.
CREATE OR REPLACE FUNCTION mqtd_internal.ahead_of_copy(target integer) RETURNS TABLE (view regclass, function oid)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  copy_rule oid := (SELECT oid FROM pg_rewrite WHERE ev_class = to_regclass(mqtd_internal.query_copy(target)));
BEGIN
  RETURN QUERY
  SELECT DISTINCT pg_class.oid::regclass, pg_proc.oid
  FROM pg_depend AS named
  JOIN pg_depend AS other USING (refclassid, refobjid, refobjsubid)
  LEFT JOIN pg_rewrite ON (pg_rewrite.tableoid, pg_rewrite.oid) = (other.classid, other.objid)
  LEFT JOIN pg_class ON pg_class.oid = ev_class
  LEFT JOIN pg_proc ON (pg_proc.tableoid, pg_proc.oid) = (other.classid, other.objid)
  WHERE named.classid = 'pg_rewrite'::regclass AND named.objid = copy_rule AND refobjsubid > 0 AND other.ctid < named.ctid
    AND coalesce(relnamespace, pronamespace) = 'mqtd_internal'::regnamespace AND coalesce(relname, proname) ~ ('^m' || target || '_');
END $$;

-- When the server refuses to change a column's type, it names only the dependant that is stored first. That is the copy, which is made
-- first, unless later ones fell into holes that a vacuum left. Then all are made again, further on. The MQT's writers must be kept out.
CREATE OR REPLACE FUNCTION mqtd_internal.put_copy_first(target integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1 AS $$
DECLARE
  tries CONSTANT integer := 5;
  statement text;
BEGIN
  FOR try IN 1..tries LOOP
    EXIT WHEN NOT EXISTS (SELECT FROM mqtd_internal.ahead_of_copy(target));
    PERFORM mqtd_internal.copy_query(target);
    FOREACH statement IN ARRAY ARRAY(
      SELECT coalesce(pg_get_functiondef(function), format('CREATE OR REPLACE VIEW %s WITH (security_invoker = true) AS %s', view, pg_get_viewdef(view)))
      FROM mqtd_internal.ahead_of_copy(target) WHERE view IS DISTINCT FROM mqtd_internal.hidden_name(target, 'query')::regclass)
    LOOP
      EXECUTE statement;
    END LOOP;
  END LOOP;
END $$;

-- Records an MQT's definition, and has its query view depend on that.
CREATE OR REPLACE FUNCTION mqtd_internal.tie_query(target integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM mqtd_internal.record_definition(target);
  IF NOT EXISTS (
    SELECT FROM pg_depend JOIN pg_rewrite ON classid = 'pg_rewrite'::regclass AND oid = objid
    WHERE ev_class = mqtd_internal.hidden_name(target, 'query')::regclass
      AND refclassid = 'pg_class'::regclass AND refobjid = to_regclass(mqtd_internal.query_copy(target)))
  THEN
    PERFORM mqtd_internal.copy_query(target);
    PERFORM mqtd_internal.put_copy_first(target);
  END IF;
END $$;
