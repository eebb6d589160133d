-- mqtd.subscribe, mqtd.changes and mqtd.unsubscribe, which any role may call.
--
-- Each passes the current user to a function that runs as mqtd's owner. The session's role alone would
-- not do, or a SECURITY DEFINER function could use the privileges of whoever happens to set it off.

-- A member of pg_read_all_data can name the functions below, and so pass them any role.
CREATE OR REPLACE FUNCTION mqtd_internal.check_role(acting name) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF pg_has_role(mqtd_internal.caller(), acting, 'MEMBER') IS NOT TRUE THEN
    RAISE insufficient_privilege USING
      MESSAGE = format('%I cannot act as a subscriber for the role %I, of which it is no member', mqtd_internal.caller(), acting),
      HINT = 'Call this from outside any SECURITY DEFINER function.';
  END IF;
END $$;

-- A subscriber gets every row and column, so its role must be able to read them all. That is checked at each call.
CREATE OR REPLACE FUNCTION mqtd_internal.check_reader(acting name, definition mqtd_internal.mqts) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT has_schema_privilege(acting, (SELECT relnamespace FROM pg_class WHERE oid = definition.relation), 'USAGE') OR EXISTS (
    SELECT FROM mqtd_internal.first_columns(definition.relation, mqtd_internal.result_width(definition.id))
    WHERE has_column_privilege(acting, attrelid, attnum, 'SELECT') IS NOT TRUE)
  THEN
    RAISE insufficient_privilege USING
      MESSAGE = format('permission denied for table %s', definition.relation), HINT = 'A subscriber needs SELECT on all of its columns.';
  ELSIF EXISTS (
    SELECT FROM pg_class, pg_roles
    WHERE pg_class.oid IN (definition.relation, definition.stored) AND relrowsecurity AND rolname = acting
      AND NOT (rolsuper OR rolbypassrls OR pg_has_role(acting, relowner, 'USAGE') AND NOT relforcerowsecurity))
  THEN
    RAISE insufficient_privilege USING
      MESSAGE = format('row-level security on %s applies to %I, and a subscriber gets every row', definition.relation, acting),
      HINT = 'Subscribe as the table''s owner or as a role with BYPASSRLS, or to a table whose query picks the rows that this role may see.';
  END IF;
END $$;

-- Finds a subscriber that belongs to a role, and locks it.
CREATE OR REPLACE FUNCTION mqtd_internal.lock_subscriber(acting name, subscriber_name text, may_be_anothers boolean) RETURNS mqtd_internal.subscribers
LANGUAGE plpgsql AS $$
DECLARE
  subscriber mqtd_internal.subscribers;
BEGIN
  PERFORM mqtd_internal.check_role(acting);
  SELECT * INTO subscriber FROM mqtd_internal.subscribers
  WHERE name = subscriber_name AND (may_be_anothers OR role IN (SELECT rolname FROM pg_roles WHERE rolname = role AND pg_has_role(acting, oid, 'USAGE')))
  FOR NO KEY UPDATE;
  IF FOUND THEN
    RETURN subscriber;
  ELSIF EXISTS (SELECT FROM mqtd_internal.subscribers WHERE name = subscriber_name) THEN
    RAISE insufficient_privilege USING MESSAGE = format('the subscriber %L belongs to another role', subscriber_name), HINT = 'Connect as that role, or choose another name.';
  END IF;
  RAISE undefined_object USING MESSAGE = format('there is no subscriber %L', subscriber_name), HINT = 'mqtd.subscribe starts one. Dropping its table ends it.';
END $$;

-- Locks a subscriber, and its table against DDL, once its role may read that.
CREATE OR REPLACE FUNCTION mqtd_internal.open_subscriber(acting name, subscriber_name text) RETURNS mqtd_internal.subscribers
LANGUAGE plpgsql AS $$
DECLARE
  subscriber mqtd_internal.subscribers := mqtd_internal.lock_subscriber(acting, subscriber_name, false);
  definition mqtd_internal.mqts := (SELECT mqts FROM mqtd_internal.mqts JOIN pg_class ON oid = relation WHERE id = subscriber.mqt AND published);
BEGIN
  IF definition.id IS NULL THEN
    RAISE undefined_table USING MESSAGE = format('the table of the subscriber %L was dropped', subscriber_name);
  END IF;
  EXECUTE format('LOCK ONLY %s IN ACCESS SHARE MODE', definition.stored);
  PERFORM mqtd_internal.check_reader(acting, definition);
  IF mqtd_internal.note('writing', definition.id) <> '' THEN
    RAISE object_in_use USING MESSAGE = format('a trigger on %s cannot take its changes, as some are not logged yet', definition.relation);
  ELSIF EXISTS (SELECT FROM pg_class WHERE oid = definition.stored AND relfilenode <> pg_relation_filenode(oid)) THEN
    PERFORM mqtd_internal.too_old(definition.id);
  ELSIF NOT mqtd_internal.is_logged(definition.id) THEN
    PERFORM mqtd_internal.start_logging(definition.id);
  END IF;
  RETURN subscriber;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.subscribe(acting name, subscribed regclass, subscriber_name text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  definition mqtd_internal.mqts;
  subscriber mqtd_internal.subscribers;
BEGIN
  PERFORM mqtd_internal.check_role(acting);
  IF (subscribed IS NOT NULL AND length(subscriber_name) BETWEEN 1 AND 200) IS NOT TRUE THEN
    RAISE invalid_parameter_value USING MESSAGE = 'a subscriber needs a table, and a name of 1 to 200 characters';
  END IF;
  PERFORM mqtd_internal.restore_definitions();
  SELECT * INTO STRICT definition FROM mqtd_internal.mqts WHERE id = (SELECT mqtd_internal.id_of(subscribed));
  PERFORM mqtd_internal.check_reader(acting, definition);
  EXECUTE format('LOCK ONLY %s IN ACCESS SHARE MODE', definition.stored);
  IF NOT EXISTS (SELECT FROM mqtd_internal.mqts WHERE id = definition.id AND published) THEN
    PERFORM mqtd_internal.too_old(definition.id);
  END IF;
  DELETE FROM mqtd_internal.subscribers
  WHERE name = subscriber_name AND NOT EXISTS (SELECT FROM mqtd_internal.mqts JOIN pg_class ON oid = relation WHERE mqts.id = mqt AND published);
  IF NOT EXISTS (SELECT FROM mqtd_internal.subscribers WHERE name = subscriber_name) THEN
    PERFORM mqtd_internal.start_logging(definition.id);
    INSERT INTO mqtd_internal.subscribers (name, role, mqt, reached, facts, restart)
    VALUES (subscriber_name, acting, definition.id, mqtd_internal.position_now(), mqtd_internal.subscribed_facts(definition.id), 'it has yet to get the whole table')
    ON CONFLICT (name) DO NOTHING;
  END IF;
  subscriber := mqtd_internal.lock_subscriber(acting, subscriber_name, false);
  IF subscriber.mqt <> definition.id THEN
    RAISE duplicate_object USING MESSAGE = format('the subscriber %L follows another table', subscriber_name), HINT = 'Choose another name, or unsubscribe it first.';
  END IF;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.unsubscribe(acting name, subscriber_name text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  subscriber mqtd_internal.subscribers := mqtd_internal.lock_subscriber(acting, subscriber_name, pg_has_role(acting, current_user, 'MEMBER'));
BEGIN
  DELETE FROM mqtd_internal.subscribers WHERE id = subscriber.id;
  PERFORM mqtd_internal.stop_logging(subscriber.mqt);
END $$;

-- The query for what a subscriber gets: the whole table if there is a reason to restart, or else the net changes, with the rows that went first.
CREATE OR REPLACE FUNCTION mqtd_internal.changes_query(subscriber mqtd_internal.subscribers, restart text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  source mqtd_internal.sources := mqtd_internal.own_source(subscriber.mqt);
  width integer := cardinality(source.fields);
  names text := (
    SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum)
    FROM mqtd_internal.mqts, mqtd_internal.first_columns(relation, width) WHERE id = subscriber.mqt);
BEGIN
  IF restart IS NOT NULL THEN
    RETURN format('SELECT 1, to_jsonb(named.*) FROM (SELECT %s FROM ONLY %s) AS named (%s)',
      (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM mqtd_internal.first_columns(source.relation, width)), source.relation, names);
  END IF;
  -- Rows are netted by their text, since jsonb takes 1.0 for 1.00.
  RETURN format($sql$
    SELECT sign(total)::integer, image::jsonb
    FROM (
      SELECT sum(weight) AS total, (SELECT to_jsonb(named.*) FROM (SELECT %2$s) AS named (%3$s))::text COLLATE "C" AS image
      FROM (SELECT -1, unnest(went) FROM %1$s UNION ALL SELECT 1, unnest(came) FROM %1$s) AS logged (weight, item)
      GROUP BY image
    ) AS netted, generate_series(1, abs(total))
    ORDER BY 1, image$sql$,
    mqtd_internal.untaken_rows(subscriber, subscriber.until),
    (SELECT string_agg(format('(item).%I', field), ', ' ORDER BY place) FROM unnest(source.fields) WITH ORDINALITY AS _ (field, place)), names);
END $$;

-- It is STABLE, so that it reads under the snapshot that becomes the subscriber's position.
CREATE OR REPLACE FUNCTION mqtd_internal.delivered_rows(subscriber mqtd_internal.subscribers, restart text) RETURNS TABLE (weight integer, "row" jsonb)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF restart IS NOT NULL AND subscriber.has_copy THEN
    RETURN QUERY VALUES (0, jsonb_build_object('start_again', restart));
  END IF;
  RETURN QUERY EXECUTE mqtd_internal.changes_query(subscriber, restart);
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.take_changes(acting name, subscriber_name text) RETURNS TABLE (weight integer, "row" jsonb)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off AS $$
DECLARE
  subscriber mqtd_internal.subscribers := mqtd_internal.open_subscriber(acting, subscriber_name);
  own_log integer := (mqtd_internal.own_source(subscriber.mqt)).log;
  -- A row that goes must read as it did when it came, whichever connection takes it.
  callers_settings jsonb := mqtd_internal.exchange_settings((SELECT settings - 'search_path' FROM mqtd_internal.mqts WHERE id = subscriber.mqt));
BEGIN
  PERFORM mqtd_internal.drop_foreign_rows(own_log);
  RETURN QUERY EXECUTE format($sql$
    WITH due AS MATERIALIZED (
      SELECT restart, CASE WHEN restart IS NULL THEN $1.until END AS until FROM mqtd_internal.backlog($1, $1.until)
    ), moved AS (
      UPDATE mqtd_internal.subscribers
      SET reached = coalesce(due.until, mqtd_internal.position_now()), until = NULL, restart = NULL, has_copy = true,
          facts = mqtd_internal.subscribed_facts(mqt), last_taken = clock_timestamp()
      FROM due WHERE id = $1.id
    ), own AS (
      UPDATE %s SET taken_by = taken_by || $1.id
      FROM due WHERE xid = pg_current_xact_id() AND $1.id <> ALL (taken_by) AND mqtd_internal.is_beyond(xid, until) IS NOT TRUE
    )
    SELECT * FROM mqtd_internal.delivered_rows($1, (SELECT restart FROM due))$sql$, mqtd_internal.log_object(own_log, 'log')) USING subscriber;
  PERFORM mqtd_internal.exchange_settings(callers_settings);
  PERFORM mqtd_internal.trim_log(own_log);
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.reserve_changes(acting name, subscriber_name text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  subscriber mqtd_internal.subscribers := mqtd_internal.open_subscriber(acting, subscriber_name);
  due record := mqtd_internal.backlog(subscriber, subscriber.until);
BEGIN
  IF due.restart IS NOT NULL THEN
    PERFORM mqtd_internal.restart_subscriber(subscriber.id, due.restart);
  ELSIF due.changes = 0 AND subscriber.until IS NULL THEN
    RETURN false;
  END IF;
  -- If changes were reserved before and never taken, some may have been passed on.
  UPDATE mqtd_internal.subscribers SET until = coalesce(until, mqtd_internal.position_now()), has_copy = has_copy OR until IS DISTINCT FROM NULL
  WHERE id = subscriber.id;
  RETURN true;
END $$;

-- Subscribing takes no grant, so every role gets USAGE on the schema mqtd, once. That must not bring
-- to life a grant that was of no use without it, such as one from default privileges.
DO $$
DECLARE
  statement text;
BEGIN
  IF to_regproc('mqtd.subscribe') IS NOT NULL THEN
    RETURN;
  END IF;
  FOR statement IN
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', object, mqtd_internal.grantee_name(grantee))
    FROM (
      SELECT 'TABLE ' || oid::regclass, relowner, relacl FROM pg_class WHERE relnamespace = 'mqtd'::regnamespace
      UNION ALL
      SELECT 'FUNCTION ' || oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc WHERE pronamespace = 'mqtd'::regnamespace AND prosecdef
    ) AS objects (object, owner, grants), aclexplode(grants)
    WHERE grantee <> owner AND NOT EXISTS (
      SELECT FROM pg_roles
      WHERE rolname !~ '^pg_' AND NOT pg_has_role(oid, owner, 'USAGE') AND has_schema_privilege(oid, 'mqtd', 'USAGE')
        AND CASE grantee WHEN 0 THEN true ELSE pg_has_role(oid, grantee, 'USAGE') END)
  LOOP
    EXECUTE statement;
  END LOOP;
  GRANT USAGE ON SCHEMA mqtd TO PUBLIC;
END $$;

CREATE OR REPLACE FUNCTION mqtd.subscribe(name regclass, subscriber text) RETURNS void
LANGUAGE sql
RETURN mqtd_internal.subscribe(current_user, name, subscriber);
COMMENT ON FUNCTION mqtd.subscribe IS 'Starts a subscription to the changes of a materialized query table, unless it is there.';

CREATE OR REPLACE FUNCTION mqtd.unsubscribe(subscriber text) RETURNS void
LANGUAGE sql
RETURN mqtd_internal.unsubscribe(current_user, subscriber);
COMMENT ON FUNCTION mqtd.unsubscribe IS 'Ends a subscription.';

CREATE OR REPLACE FUNCTION mqtd.changes(subscriber text) RETURNS TABLE (weight integer, "row" jsonb)
LANGUAGE sql
BEGIN ATOMIC
  SELECT * FROM mqtd_internal.take_changes(current_user, subscriber);
END;
COMMENT ON FUNCTION mqtd.changes IS 'Takes the changes since the last committed call: -1 for a row that went, 1 for one that came, and 0 to start again from nothing.';

CREATE OR REPLACE FUNCTION mqtd.reserve_changes(subscriber text) RETURNS boolean
LANGUAGE sql
RETURN mqtd_internal.reserve_changes(current_user, subscriber);
COMMENT ON FUNCTION mqtd.reserve_changes IS 'Tells whether there are changes, and has mqtd.changes give just those until they are taken.';

GRANT EXECUTE ON FUNCTION mqtd.subscribe, mqtd.unsubscribe, mqtd.changes, mqtd.reserve_changes TO PUBLIC;
