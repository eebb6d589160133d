-- An MQT that has subscribers has a log of its own rows, as it would for an MQT above it, and with which it shares that log.
-- Together, its subscribers are the reader that names the columns in use. That reader counts as the MQT's source 0.

-- The same as a row of sources, for the routines that take one.
CREATE OR REPLACE FUNCTION mqtd_internal.own_source(target integer) RETURNS mqtd_internal.sources
LANGUAGE plpgsql STABLE AS $$
DECLARE
  source mqtd_internal.sources;
BEGIN
  SELECT mqt, number, relation, true, 'statements', log, fields
  INTO source.mqt, source.number, source.relation, source.alone, source.capture, source.log, source.fields
  FROM mqtd_internal.readers WHERE (mqt, number) = (target, 0);
  RETURN source;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.first_columns(relation regclass, how_many integer) RETURNS SETOF pg_catalog.pg_attribute
LANGUAGE sql STABLE AS $$
  SELECT * FROM pg_catalog.pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum LIMIT how_many
$$;

-- How many columns an MQT's query has, unless it is broken. Users may have added others to its table.
CREATE OR REPLACE FUNCTION mqtd_internal.result_width(target integer) RETURNS integer
LANGUAGE sql STABLE
RETURN (SELECT relnatts FROM pg_class WHERE oid = to_regclass(mqtd_internal.hidden_name(target, 'query')));

-- Tells whether an MQT's log gets every change to its rows.
CREATE OR REPLACE FUNCTION mqtd_internal.is_logged(target integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  source mqtd_internal.sources := mqtd_internal.own_source(target);
BEGIN
  RETURN source.log IS NOT NULL AND to_regproc(mqtd_internal.source_object(target, 0, 'columns')) IS NOT NULL
    AND (cardinality(source.fields) = mqtd_internal.result_width(target)) IS NOT FALSE
    AND NOT EXISTS (SELECT FROM unnest(mqtd_internal.trigger_facts(source, source.relation, false)) WHERE kind = 'triggers off');
END $$;

-- With a table's OID, it names the advisory lock under which the table's log gains a reader, as in catalog.FindLog.
CREATE OR REPLACE FUNCTION mqtd_internal.log_lock_class() RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN 1836151916;

-- Waits for whatever is writing an MQT, and keeps others out. The application must not queue behind it, so where
-- that writes the table, it lets go and tries again. A caller's own lock_timeout is obeyed instead.
CREATE OR REPLACE FUNCTION mqtd_internal.stop_writers(definition mqtd_internal.mqts) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  patience text := current_setting('lock_timeout');
  tries integer := CASE WHEN patience = '0' AND definition.refresh <> 'deferred' THEN 100 ELSE 0 END;
BEGIN
  LOOP
    BEGIN
      PERFORM set_config('lock_timeout', CASE WHEN tries > 0 THEN '100ms' ELSE patience END, true);
      EXECUTE format('LOCK ONLY %s IN SHARE ROW EXCLUSIVE MODE', definition.stored);
      PERFORM set_config('lock_timeout', patience, true);
      RETURN;
    EXCEPTION WHEN lock_not_available THEN
      tries := tries - 1;
      IF tries <= 0 THEN
        RAISE lock_not_available USING
          MESSAGE = format('could not subscribe to %s, as another transaction is writing it', definition.relation), HINT = 'Try again when that has ended.';
      END IF;
      PERFORM pg_sleep(0.2);
    END;
  END LOOP;
END $$;

-- A column's type and collation, without its domain.
CREATE OR REPLACE FUNCTION mqtd_internal.base_declaration(attribute pg_catalog.pg_attribute) RETURNS text
LANGUAGE sql STABLE AS $$
  WITH RECURSIVE types (type, modifier) AS (
    SELECT attribute.atttypid, attribute.atttypmod
    UNION ALL
    SELECT typbasetype, typtypmod FROM types JOIN pg_catalog.pg_type ON oid = type AND typtype = 'd'
  )
  SELECT pg_catalog.concat(pg_catalog.format_type(type, modifier), ' COLLATE ' || nullif(nullif(attribute.attcollation, 0), 100)::regcollation)
  FROM types JOIN pg_catalog.pg_type ON oid = type AND typtype <> 'd'
$$;

-- Gives each column of an MQT its name in a log, which may have it already.
CREATE OR REPLACE FUNCTION mqtd_internal.fields_in_log(definition mqtd_internal.mqts, target_log integer) RETURNS text[]
LANGUAGE sql STABLE AS $$
  WITH known AS (
    SELECT DISTINCT (pg_catalog.parse_ident(name))[1] AS column_name, field
    FROM pg_catalog.unnest(mqtd_internal.log_readers(target_log)) AS reader, mqtd_internal.reader_columns(reader)
  ), taken AS (
    SELECT coalesce(max(substring(field FROM '^field_(\d{1,9})$')::integer), 0) AS last
    FROM (
      SELECT attname::text FROM pg_catalog.pg_attribute WHERE attrelid = mqtd_internal.log_object(target_log, 'row')::regclass
      UNION ALL SELECT pg_catalog.unnest(fields) FROM mqtd_internal.readers WHERE log = target_log
    ) AS _ (field)
  )
  SELECT ARRAY(
    SELECT coalesce((SELECT min(field) FROM known WHERE column_name = attname), 'field_' || last + attnum)
    FROM mqtd_internal.first_columns(definition.stored, mqtd_internal.result_width(definition.id)), taken ORDER BY attnum)
$$;

-- Creates what a log asks of a reader: the types of its columns, and the functions that follow renames.
CREATE OR REPLACE FUNCTION mqtd_internal.create_own_source(definition mqtd_internal.mqts) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE (
    SELECT format($sql$
      CREATE TYPE %1$s_change AS (mqtd_weight integer, %3$s);
      CREATE FUNCTION %1$s_columns() RETURNS void LANGUAGE sql
      BEGIN ATOMIC
        SELECT 0 AS mqtd_first, %4$s, 0 AS mqtd_last FROM %2$s AS r, (SELECT) AS other;
      END;
      CREATE FUNCTION %1$s_table() RETURNS regclass LANGUAGE sql IMMUTABLE RETURN %2$L::regclass$sql$,
      mqtd_internal.hidden_name(definition.id, 's0'), definition.stored,
      string_agg(format('column_%s %s', attnum, mqtd_internal.base_declaration(attribute)), ', ' ORDER BY attnum),
      string_agg(format('r.%I AS mqtd_%s', attname, attnum), ', ' ORDER BY attnum))
    FROM mqtd_internal.first_columns(definition.stored, mqtd_internal.result_width(definition.id)) AS attribute);
  CALL mqtd_internal.make_private('^m' || definition.id || '_s0_');
END $$;

-- Gives an MQT those triggers of its log that it lacks. Installing this file fills in the list, from staging.OwnLogTriggers.
CREATE OR REPLACE FUNCTION mqtd_internal.create_log_triggers(source mqtd_internal.sources) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  statement text;
BEGIN
  FOREACH statement IN ARRAY ARRAY(
    SELECT format(creation, source.log, source.relation) FROM (VALUES {own_log_triggers}) AS wanted (name, creation)
    WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = source.relation AND tgname = format(name, source.log)))
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.wake_subscribers(target integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
BEGIN
  -- A transaction that has notified cannot be prepared, and the writers of an inline MQT are the application's.
  PERFORM pg_notify('mqtd_changes', relation::text) FROM mqtd_internal.mqts
  WHERE id = target AND (refresh = 'deferred' OR current_setting('max_prepared_transactions') = '0');
END $$;

-- Its argument is the MQT's id.
CREATE OR REPLACE FUNCTION mqtd_internal.note_logged() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM mqtd_internal.wake_subscribers(TG_ARGV[0]::integer);
  RETURN NULL;
END $$;

-- Has an MQT's changes logged from now on, unless they are. Either way, it keeps the log from being trimmed or dropped until the transaction ends.
CREATE OR REPLACE FUNCTION mqtd_internal.start_logging(target integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  definition mqtd_internal.mqts := (SELECT mqts FROM mqtd_internal.mqts WHERE id = target);
  own_log integer;
  statement text;
  callers_settings jsonb;
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    RAISE feature_not_supported USING
      MESSAGE = format('a subscriber would miss what was written to %s since this transaction began', definition.relation), HINT = 'Use READ COMMITTED this once.';
  END IF;
  PERFORM pg_advisory_xact_lock(mqtd_internal.log_lock_class(), definition.stored::oid::integer);
  IF mqtd_internal.is_logged(target) THEN
    RETURN;
  ELSIF mqtd_internal.is_distributed(definition.stored) THEN
    RAISE feature_not_supported USING MESSAGE = format('%s is a distributed table, whose changes stay on its shards', definition.relation),
      HINT = 'Subscribe to a table over it whose columns leave out the distribution column.';
  ELSIF mqtd_internal.result_width(target) IS NULL THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE = format('%s is broken: something that its query reads was dropped', definition.relation);
  END IF;
  SELECT id INTO own_log FROM mqtd_internal.logs WHERE (relation, alone, capture) = (definition.stored, false, 'statements') ORDER BY id FOR NO KEY UPDATE;
  PERFORM mqtd_internal.stop_writers(definition);
  callers_settings := mqtd_internal.propagate_ddl(false);
  IF own_log IS NULL THEN
    INSERT INTO mqtd_internal.logs VALUES (mqtd_internal.new_log_id(definition.stored), definition.stored, false, 'statements') RETURNING id INTO own_log;
    EXECUTE array_to_string(mqtd_internal.log_creation(own_log), '; ');
    CALL mqtd_internal.make_private('^l' || own_log || '_');
  END IF;
  CALL mqtd_internal.drop_hidden('m' || target || '_s0_', '{}');
  INSERT INTO mqtd_internal.subscribed_tables VALUES (target, own_log, mqtd_internal.fields_in_log(definition, own_log))
  ON CONFLICT (mqt) DO UPDATE SET (log, fields) = (excluded.log, excluded.fields);
  PERFORM mqtd_internal.create_own_source(definition);
  PERFORM mqtd_internal.fit_log(own_log);
  PERFORM mqtd_internal.create_log_triggers(mqtd_internal.own_source(target));
  -- The condition makes the trigger go with the reader.
  EXECUTE format($sql$
    CREATE TRIGGER wake_subscribers AFTER INSERT ON %1$s FOR EACH ROW WHEN (%2$s() IS NOT NULL) EXECUTE FUNCTION mqtd_internal.note_logged(%3$L);
    ALTER TABLE %1$s ENABLE ALWAYS TRIGGER wake_subscribers$sql$,
    mqtd_internal.log_object(own_log, 'log'), mqtd_internal.source_object(target, 0, 'table'), target);
  FOREACH statement IN ARRAY ARRAY(SELECT mqtd_internal.unprotected_tables()) LOOP
    EXECUTE statement;
  END LOOP;
  PERFORM mqtd_internal.restore_firing(target);
  PERFORM mqtd_internal.exchange_settings(callers_settings);
  IF NOT mqtd_internal.is_logged(target) THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('the triggers that log the changes to %s are disabled', definition.relation), HINT = 'Enable them again.';
  END IF;
END $$;

-- Stops logging an MQT for subscribers if it has none. Dropping a trigger stops the table's readers, so it hardly waits, and may leave that for later.
CREATE OR REPLACE FUNCTION mqtd_internal.stop_logging(target integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
BEGIN
  IF current_setting('transaction_isolation') = 'read committed' AND NOT EXISTS (SELECT FROM mqtd_internal.subscribers WHERE mqt = target) THEN
    PERFORM pg_advisory_xact_lock(mqtd_internal.log_lock_class(), stored::oid::integer) FROM mqtd_internal.mqts WHERE id = target;
    DELETE FROM mqtd_internal.subscribed_tables WHERE mqt = target AND NOT EXISTS (SELECT FROM mqtd_internal.subscribers WHERE mqt = target);
  END IF;
EXCEPTION WHEN lock_not_available OR object_in_use THEN
  NULL;
END $$;

-- It runs too when the MQT is dropped.
CREATE OR REPLACE FUNCTION mqtd_internal.leave_log() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  callers_settings jsonb := mqtd_internal.propagate_ddl(false);
BEGIN
  PERFORM mqtd_internal.fit_log(OLD.log);
  CALL mqtd_internal.drop_hidden('m' || OLD.mqt || '_s0_', '{}');
  PERFORM mqtd_internal.exchange_settings(callers_settings);
  RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER leave_log AFTER DELETE ON mqtd_internal.subscribed_tables FOR EACH ROW EXECUTE FUNCTION mqtd_internal.leave_log();

-- A dump of the schema alone has the logs, and not their subscribers. On record again, those logs are trimmed, and then dropped.
CREATE OR REPLACE FUNCTION mqtd_internal.restore_subscribed_tables() RETURNS void
LANGUAGE sql AS $$
  WITH found AS (
    SELECT id, stored, substring(tgrelid::regclass::text FROM 'l(\d+)_log')::integer AS log
    FROM mqtd_internal.mqts
    JOIN pg_catalog.pg_depend ON refclassid = 'pg_catalog.pg_proc'::regclass AND refobjid = pg_catalog.to_regproc(mqtd_internal.source_object(id, 0, 'table'))
    JOIN pg_catalog.pg_trigger ON classid = 'pg_catalog.pg_trigger'::regclass AND oid = objid
  ), logs AS (
    INSERT INTO mqtd_internal.logs SELECT log, stored, false, 'statements' FROM found ON CONFLICT DO NOTHING
  )
  INSERT INTO mqtd_internal.subscribed_tables SELECT id, log, '{}' FROM found ON CONFLICT DO NOTHING
$$;
