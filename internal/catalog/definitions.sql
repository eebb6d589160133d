-- An MQT's definition as schema. The view mqtd.definition_12 repeats its row of mqts, and mqtd.query_12 its query view,
-- so a dump of the schema alone has them, even one that leaves out mqtd_internal.
-- The first depends on the MQT's relation, both query views on it, and all else that names a source on the hidden one.
-- So DROP … CASCADE of the relation takes away whatever could block a change to a source.

CREATE OR REPLACE FUNCTION mqtd_internal.definition_view(id integer) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'mqtd.definition_' || id::text;

CREATE OR REPLACE FUNCTION mqtd_internal.query_copy(id integer) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'mqtd.query_' || id::text;

-- For a feed, relation and stored are its source and its target. An inlet has neither, so that it can be dropped as before.
CREATE OR REPLACE FUNCTION mqtd_internal.record_definition(target integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET IntervalStyle = postgres AS $$
#variable_conflict use_variable
DECLARE
  view text := mqtd_internal.definition_view(target);
  statement text;
BEGIN
  SELECT format('CREATE OR REPLACE VIEW %s AS SELECT %L::regclass AS relation, %L::regclass AS stored, %L::jsonb AS fields, %L::mqtd.on_load[] AS on_load',
                view, relation, stored, fields, mqtd_internal.trigger_stand_ins(target))
  INTO statement
  FROM (
    SELECT relation, stored, to_jsonb(mqts) - '{relation, stored, paused, created_at}'::text[] || jsonb_build_object(
      'kind', 'mqts',
      'plan', (
        SELECT jsonb_build_object('generator', CASE generator WHEN 'none' THEN 'none' ELSE 'restored' END, 'state_hash', state_hash,
                                  'full_refresh_reason', full_refresh_reason, 'whole_rows', whole_rows, 'reads_clock', reads_clock)
        FROM mqtd_internal.plans WHERE mqt = id),
      'sources', ARRAY(SELECT to_jsonb(sources) - '{relation, cuts, layout, positions}'::text[] FROM mqtd_internal.sources WHERE mqt = id ORDER BY number))
    FROM mqtd_internal.mqts WHERE id = target
    UNION ALL
    SELECT source, feeds.target, to_jsonb(feeds) - '{source, target}'::text[] || '{"kind": "feeds"}' FROM mqtd_internal.feeds WHERE id = target
    UNION ALL
    SELECT NULL, NULL, to_jsonb(inlets) || '{"kind": "inlets"}' FROM mqtd_internal.inlets WHERE id = target
  ) AS defined (relation, stored, fields)
  WHERE relation IS NULL OR EXISTS (SELECT FROM pg_class WHERE oid = relation) AND EXISTS (SELECT FROM pg_class WHERE oid = stored);
  IF FOUND THEN
    EXECUTE statement;
  END IF;
END $$;

-- Lets an MQT's relation be dropped without CASCADE. To drop the view instead would lock the hidden objects before the sources, against the order of writers.
CREATE OR REPLACE FUNCTION mqtd_internal.untie(target integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF to_regclass(mqtd_internal.definition_view(target)) IS NOT NULL THEN
    EXECUTE 'CREATE OR REPLACE VIEW ' || mqtd_internal.definition_view(target)
      || ' AS SELECT NULL::regclass AS relation, NULL::regclass AS stored, NULL::jsonb AS fields, NULL::mqtd.on_load[] AS on_load';
  END IF;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.follow_definition() RETURNS trigger
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
  IF TG_OP = 'DELETE' THEN
    EXECUTE 'DROP VIEW IF EXISTS ' || mqtd_internal.definition_view(OLD.id) || ' CASCADE';
  ELSIF mqtd_internal.note('restoring', 0) = '' THEN
    PERFORM mqtd_internal.record_definition(NEW.id);
  END IF;
  RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER follow_definition AFTER INSERT OR UPDATE OR DELETE ON mqtd_internal.mqts
FOR EACH ROW EXECUTE FUNCTION mqtd_internal.follow_definition();
CREATE OR REPLACE TRIGGER follow_definition AFTER INSERT OR UPDATE OR DELETE ON mqtd_internal.feeds
FOR EACH ROW EXECUTE FUNCTION mqtd_internal.follow_definition();
CREATE OR REPLACE TRIGGER follow_definition AFTER INSERT OR UPDATE OR DELETE ON mqtd_internal.inlets
FOR EACH ROW EXECUTE FUNCTION mqtd_internal.follow_definition();

-- The text of a query view, without what tie_query has added.
CREATE OR REPLACE FUNCTION mqtd_internal.query_text(view regclass) RETURNS text
LANGUAGE sql STABLE SET quote_all_identifiers = off
RETURN ltrim(regexp_replace(regexp_replace(pg_get_viewdef(view),
  '^( WITH (?:RECURSIVE )?)mqtd_definition AS \([^)]*\), ', '\1'),
  '^ WITH mqtd_definition AS \([^)]*\)', ''), E' \n');

-- Has an MQT's query view depend on its definition, through a WITH query that nothing reads. That names a
-- row type, as a relation would count as a source. A query that does not read back the same is left as it is.
CREATE OR REPLACE FUNCTION mqtd_internal.tie_query(target integer) RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1
SET standard_conforming_strings = on SET array_nulls = on SET transform_null_equals = off SET client_min_messages = warning AS $$
DECLARE
  view regclass := mqtd_internal.hidden_name(target, 'query');
  query text;
  tied text;
  operators oid[];
  tie text := format('mqtd_definition AS (SELECT NULL::%s AS tie)', mqtd_internal.definition_view(target));
BEGIN
  PERFORM mqtd_internal.record_definition(target);
  IF EXISTS (SELECT FROM pg_depend JOIN pg_rewrite ON classid = 'pg_rewrite'::regclass AND oid = objid
             WHERE ev_class = view AND refclassid = 'pg_type'::regclass AND refobjid = to_regtype(mqtd_internal.definition_view(target)))
  THEN
    RETURN;
  END IF;
  query := mqtd_internal.query_text(view);
  operators := ARRAY(SELECT mqtd_internal.mentioned(view, 'opno') ORDER BY 1);
  tied := CASE WHEN starts_with(query, 'WITH ') THEN regexp_replace(query, '^WITH (RECURSIVE )?', '\&' || tie || ', ') ELSE 'WITH ' || tie || ' ' || query END;
  BEGIN
    -- The server prints no schema for the equality behind USING, NULLIF and IS DISTINCT FROM.
    PERFORM set_config('search_path', settings ->> 'search_path', true) FROM mqtd_internal.mqts WHERE id = target;
    EXECUTE format('CREATE OR REPLACE VIEW %s WITH (security_invoker = true) AS %s', mqtd_internal.hidden_name(target, 'query'), tied);
    EXECUTE format('DROP VIEW IF EXISTS %1$s; CREATE VIEW %1$s WITH (security_invoker = true) AS %2$s', mqtd_internal.query_copy(target), tied);
    SET LOCAL search_path = pg_catalog, pg_temp;
    IF mqtd_internal.query_text(view) <> query OR ARRAY(SELECT mqtd_internal.mentioned(view, 'opno') ORDER BY 1) <> operators THEN
      RAISE invalid_object_definition;
    END IF;
  EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR feature_not_supported THEN
    NULL;
  END;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.default_comment() RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'A materialized query table: mqtd keeps it equal to its query, and refuses other writes. See mqtd.tables.';

-- Gives a relation the comment that says what it is, unless it has one. With wanted unset, it takes that comment away.
CREATE OR REPLACE FUNCTION mqtd_internal.set_default_comment(relation regclass, wanted boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  comment text := obj_description(relation, 'pg_class');
BEGIN
  IF wanted AND comment IS NULL OR NOT wanted AND comment = mqtd_internal.default_comment() THEN
    EXECUTE format('COMMENT ON %s %s IS %L',
      (SELECT CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'TABLE' END FROM pg_class WHERE oid = relation),
      relation, CASE WHEN wanted THEN mqtd_internal.default_comment() END);
  END IF;
END $$;

-- Tells whether an MQT has only its definition, and is kept right by recomputing. No generator has planned it.
CREATE OR REPLACE FUNCTION mqtd_internal.is_bare(target integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM mqtd_internal.plans WHERE mqt = target AND generator = 'none');
END $$;
