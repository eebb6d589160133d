-- An MQT's definition as schema. The view mqtd.definition_12 repeats its row of mqts, and query_copies.sql its query,
-- so a dump of the schema alone has them, even one that leaves out mqtd_internal.
-- That view depends on the MQT's relation, both query views on it, and all else that names a source on the hidden one.
-- So DROP … CASCADE of the relation takes away whatever could block a change to a source.

CREATE OR REPLACE FUNCTION mqtd_internal.definition_view(id integer) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'mqtd.definition_' || id::text;

-- Citus copies a view to its workers unless it depends on a table that only the coordinator has.
CREATE OR REPLACE FUNCTION mqtd_internal.stays_local() RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN to_regclass('pg_catalog.pg_dist_shard') IS NULL THEN '' ELSE $$ WHERE 'mqtd.load_end'::regclass IS NOT NULL$$ END;

-- For a feed, relation and stored are its source and its target, and its fields are left out, as they hold OIDs.
-- An inlet has neither relation, so that it can be dropped as before.
CREATE OR REPLACE FUNCTION mqtd_internal.record_definition(target integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET IntervalStyle = postgres AS $$
#variable_conflict use_variable
DECLARE
  view text := mqtd_internal.definition_view(target);
  statement text;
BEGIN
  SELECT format('CREATE OR REPLACE VIEW %s AS SELECT %L::regclass AS relation, %L::regclass AS stored, %L::jsonb AS fields, %L::mqtd.on_load[] AS on_load' || mqtd_internal.stays_local(),
                view, relation, stored, fields, mqtd_internal.trigger_stand_ins(target))
  INTO statement
  FROM (
    SELECT relation, stored, to_jsonb(mqts) - '{relation, stored, paused, created_at}'::text[] || jsonb_build_object(
      'kind', 'mqts', 'saved_plan', mqtd_internal.plan_to_save(mqts),
      'plan', (
        SELECT jsonb_build_object('generator', CASE generator WHEN 'none' THEN 'none' ELSE 'restored' END, 'state_hash', state_hash,
                                  'full_refresh_reason', full_refresh_reason, 'whole_rows', whole_rows, 'reads_clock', reads_clock,
                                  'description', jsonb_build_object('stores', coalesce(nullif(description -> 'stores', 'null'), '[]')))
        FROM mqtd_internal.plans WHERE mqt = id),
      'sources', ARRAY(SELECT to_jsonb(sources) - '{relation, cuts, layout, positions}'::text[] FROM mqtd_internal.sources WHERE mqt = id ORDER BY number))
    FROM mqtd_internal.mqts WHERE id = target
    UNION ALL
    SELECT source, feeds.target, to_jsonb(feeds) - '{source, target}'::text[] || '{"kind": "feeds", "fields": ""}' FROM mqtd_internal.feeds WHERE id = target
    UNION ALL
    SELECT NULL, NULL, to_jsonb(inlets) || '{"kind": "inlets"}' FROM mqtd_internal.inlets WHERE id = target
  ) AS defined (relation, stored, fields)
  WHERE relation IS NULL OR EXISTS (SELECT FROM pg_class WHERE oid = relation) AND EXISTS (SELECT FROM pg_class WHERE oid = stored);
  IF FOUND THEN
    EXECUTE statement;
    PERFORM mqtd_internal.name_query_copy(target);
  END IF;
END $$;

-- Lets an MQT's relation be dropped without CASCADE. To drop the view instead would lock the hidden objects before the sources, against the order of writers.
CREATE OR REPLACE FUNCTION mqtd_internal.untie(target integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF to_regclass(mqtd_internal.definition_view(target)) IS NOT NULL THEN
    EXECUTE 'CREATE OR REPLACE VIEW ' || mqtd_internal.definition_view(target)
      || ' AS SELECT NULL::regclass AS relation, NULL::regclass AS stored, NULL::jsonb AS fields, NULL::mqtd.on_load[] AS on_load' || mqtd_internal.stays_local();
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
