-- A dump may leave out the schema mqtd_internal, which is nearly all of its bulk. The triggers and views that it keeps
-- still name objects of that schema, so loading it must make those first. A dump calls no function, but the server
-- checks a domain when it reads an array constant. So each constant of the type on_load[] holds statements, which run
-- while such a dump is loaded and at no other time. pg_dump's order of types, views, triggers and policies does the rest:
--
--   1. The default of the domain load_start installs mqtd_internal.
--   2. Each definition, each MQT that is a view, and the first trigger of each log create empty stand-ins for the generated objects.
--   3. The policy on load_end drops the stand-ins with their triggers, and makes each MQT a bare one, unless it is inserts-only.
--
-- The table load_end has a row, so that a load can tell whether its dump had data.

-- The script that installs this generator. It is one line, so that it does not bury the rest of a dump. It lacks the comments
-- between statements, and its quotes are not doubled. The tag is spelled in parts, as the script has this function too.
CREATE OR REPLACE FUNCTION mqtd_internal.keep_installer(script text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
  tag CONSTANT text := '$' || 'mqtd_json' || '$';
BEGIN
  EXECUTE format('CREATE OR REPLACE FUNCTION mqtd.installer() RETURNS text LANGUAGE sql AS %L',
    format($sql$SELECT %1$s%2$s%1$s::json #>> '{}'$sql$, tag, to_json(regexp_replace(script, '^(--.*)?\n', '', 'gn'))));
END $$;

SELECT mqtd_internal.keep_installer('') WHERE to_regproc('mqtd.installer') IS NULL;

-- It runs with its caller's privileges, and can become only a role that the caller could.
CREATE OR REPLACE FUNCTION mqtd.run_on_load(statement text, installer text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
  owner name := (SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'mqtd');
  callers_role text := current_setting('role');
  loaded oid[];
  early text;
BEGIN
  IF to_regnamespace('mqtd_internal') IS NULL THEN
    loaded := ARRAY(SELECT objid FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'mqtd'::regnamespace);
    EXECUTE format('CREATE SCHEMA mqtd_internal AUTHORIZATION %I', owner);
    EXECUTE installer;
    -- The dump has yet to create the rest of the schema mqtd.
    FOREACH early IN ARRAY ARRAY(
      SELECT format('DROP %s IF EXISTS %s CASCADE', type, identity) FROM pg_depend, pg_identify_object(classid, objid, 0)
      WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'mqtd'::regnamespace AND deptype = 'n' AND objid <> ALL (loaded))
    LOOP
      EXECUTE early;
    END LOOP;
    EXECUTE format('CREATE TABLE mqtd_internal.loading (); ALTER TABLE mqtd_internal.loading OWNER TO %I', owner);
  END IF;
  IF EXISTS (SELECT FROM pg_class WHERE relname = 'loading' AND relnamespace = to_regnamespace('mqtd_internal')) THEN
    PERFORM set_config('role', owner, true);
    EXECUTE statement;
    PERFORM set_config('role', callers_role, true);
  END IF;
  RETURN true;
END $$;

DO $$
BEGIN
  IF to_regtype('mqtd.on_load') IS NULL THEN
    CREATE DOMAIN mqtd.on_load AS text CHECK (mqtd.run_on_load(VALUE, mqtd.installer()));
  END IF;
  IF to_regtype('mqtd.load_start') IS NULL THEN
    CREATE DOMAIN mqtd.load_start AS mqtd.on_load[] DEFAULT '{""}';
    CREATE TABLE mqtd.load_end ();
    CREATE POLICY finish_load ON mqtd.load_end USING ('{"SELECT mqtd_internal.finish_load()"}'::mqtd.on_load[] IS NULL);
  END IF;
END $$;

INSERT INTO mqtd.load_end SELECT WHERE NOT EXISTS (TABLE mqtd.load_end);

-- The statement that creates a stand-in for a hidden function. One that outlives the load belongs to a broken MQT.
CREATE OR REPLACE FUNCTION mqtd_internal.function_stand_in(function oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off
RETURN format('SELECT mqtd_internal.stand_in(%L)', format('%s(%s) RETURNS %s', function::regproc, pg_get_function_arguments(function), pg_get_function_result(function)));

CREATE OR REPLACE FUNCTION mqtd_internal.stand_in(signature text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE 'CREATE OR REPLACE FUNCTION ' || signature || $sql$ LANGUAGE plpgsql AS 'BEGIN
    RAISE object_not_in_prerequisite_state USING MESSAGE = ''this materialized query table is broken, or its dump was not loaded to the end'';
  END'$sql$;
END $$;

-- What an MQT's own triggers need. A saved plan replaces its anchor in place. A feed needs nothing, as its objects are in the schema mqtd.
CREATE OR REPLACE FUNCTION mqtd_internal.trigger_stand_ins(target integer) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(
  SELECT format('SELECT mqtd_internal.refuse_load(%L)', 'the feed ' || name || ' has not been upgraded yet') FROM mqtd_internal.feeds
  WHERE id = target AND starts_with(mqtd_internal.feed_object(id, 'run'), 'mqtd_internal.')
  UNION ALL
  SELECT format(CASE WHEN inserts_only THEN 'CREATE VIEW %s AS SELECT' ELSE 'CREATE TABLE %s ()' END, mqtd_internal.hidden_name(id, 'anchor'))
  FROM mqtd_internal.mqts WHERE id = target
) || ARRAY(
  SELECT mqtd_internal.function_stand_in(oid) FROM pg_proc
  WHERE pronamespace = 'mqtd_internal'::regnamespace AND prorettype = 'trigger'::regtype AND starts_with(proname, 'm' || target || '_')
    -- This range lets it use an index.
    AND proname BETWEEN ('m' || target || '_')::name AND ('m' || target || 'a')::name
  ORDER BY proname);

-- What the triggers of a log need, given the start of its objects' names. No definition can see to that, as a log may outlive its readers.
CREATE OR REPLACE FUNCTION mqtd_internal.log_stand_ins(prefix text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE 'CREATE TABLE IF NOT EXISTS mqtd_internal.' || prefix || 'log ()';
  PERFORM mqtd_internal.stand_in('mqtd_internal.' || prefix || 'on_' || job || '() RETURNS trigger') FROM unnest('{insert, update, delete, row}'::text[]) AS job;
END $$;

-- An older log has a domain that calls this instead.
CREATE OR REPLACE FUNCTION mqtd_internal.stand_in_for_log(log integer) RETURNS void
LANGUAGE sql
RETURN mqtd_internal.log_stand_ins('l' || log || '_');

DROP FUNCTION IF EXISTS mqtd_internal.follow_log CASCADE;

CREATE OR REPLACE FUNCTION mqtd_internal.refuse_load(reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  RAISE feature_not_supported USING MESSAGE = format('this dump cannot do without the schema mqtd_internal: %s', reason), HINT = 'Dump that schema too.';
END $$;

-- Starts the text of an MQT's view with what it needs, in a WITH query that nothing reads. Its definition would come too late, as that names the view.
CREATE OR REPLACE FUNCTION mqtd_internal.add_stand_ins(view regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
  query text := ltrim(pg_get_viewdef(view));
  rule oid := (SELECT oid FROM pg_rewrite WHERE ev_class = view AND rulename = '_RETURN');
  stand_ins text[];
BEGIN
  IF query IS NULL OR starts_with(query, 'WITH mqtd_stand_ins ') THEN
    RETURN;
  END IF;
  WITH functions AS (
    SELECT oid, prorettype FROM pg_proc
    WHERE oid IN (SELECT refobjid FROM pg_depend WHERE (classid, objid, refclassid) = ('pg_rewrite'::regclass, rule, 'pg_proc'::regclass))
      AND pronamespace = 'mqtd_internal'::regnamespace
  )
  SELECT ARRAY(
    SELECT format('CREATE TABLE IF NOT EXISTS %s (%s)', oid::regclass, string_agg(quote_ident(attname) || ' ' || (mqtd_internal.column_types(oid))[attnum], ', ' ORDER BY attnum))
    FROM pg_class JOIN pg_attribute ON attrelid = oid AND attnum > 0 AND NOT attisdropped
    WHERE relnamespace = 'mqtd_internal'::regnamespace AND (reltype IN (SELECT prorettype FROM functions)
      OR oid IN (SELECT refobjid FROM pg_depend WHERE (classid, objid, refclassid) = ('pg_rewrite'::regclass, rule, 'pg_class'::regclass)))
    GROUP BY oid, relname ORDER BY relname
  ) || ARRAY(SELECT mqtd_internal.function_stand_in(oid) COLLATE "C" FROM functions ORDER BY 1) INTO stand_ins;
  PERFORM mqtd_internal.replace_view(view::text, view, format('WITH mqtd_stand_ins AS (SELECT %L::mqtd.on_load[] AS on_load)', stand_ins)
    || CASE WHEN starts_with(query, 'WITH ') THEN ', ' || substr(query, 6) ELSE ' ' || query END);
END $$;
