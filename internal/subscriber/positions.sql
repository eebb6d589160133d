-- Each subscriber has a position in its table's log. Where the log cannot tell it all that has changed, it starts again with the whole table.

-- What must stay so for an MQT's log to have every change, and for a logged row to read as it did when a subscriber got it.
CREATE OR REPLACE FUNCTION mqtd_internal.subscribed_facts(target integer) RETURNS mqtd_internal.fact[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  source mqtd_internal.sources := mqtd_internal.own_source(target);
  named regclass := (SELECT relation FROM mqtd_internal.mqts WHERE id = target);
  watched mqtd_internal.states;
BEGIN
  watched.enums := ARRAY(
    SELECT DISTINCT used.oid FROM mqtd_internal.first_columns(named, cardinality(source.fields)), mqtd_internal.types_within(atttypid) AS used
    WHERE typtype IN ('e', 'c') ORDER BY 1);
  RETURN mqtd_internal.trigger_facts(source, source.relation, false) || mqtd_internal.definition_facts(watched) || ARRAY[
    mqtd_internal.new_fact('log', source.relation, NULL, to_regproc(mqtd_internal.source_object(target, 0, 'columns'))::oid::text),
    mqtd_internal.new_fact('whole row', named, NULL, ARRAY(SELECT attname FROM mqtd_internal.first_columns(named, cardinality(source.fields)))::text)];
END $$;

-- Says why a subscriber's position no longer tells what it lacks, if it does not.
CREATE OR REPLACE FUNCTION mqtd_internal.subscriber_gap(subscriber mqtd_internal.subscribers) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  -- The last of a position's open transactions is the one that stored it. Only a restore gives the row a version from before that.
  stored_by numeric := (subscriber.reached).open[cardinality((subscriber.reached).open)]::text;
  version numeric := (SELECT xmin::text FROM mqtd_internal.subscribers WHERE id = subscriber.id);
  wrap CONSTANT numeric := 4294967296;
BEGIN
  IF (version - stored_by % wrap + wrap) % wrap >= wrap / 2 THEN
    RETURN 'the database was restored';
  END IF;
  RETURN (
    SELECT CASE kind
      WHEN 'whole row' THEN 'a column was renamed'
      WHEN 'type' THEN mqtd_internal.explain_fact(lost)
      ELSE 'the database was restored or upgraded, or the triggers that log the changes were off for a time'
    END
    FROM mqtd_internal.lost_facts(subscriber.facts, mqtd_internal.subscribed_facts(subscriber.mqt)) AS lost ORDER BY kind LIMIT 1);
END $$;

-- A FROM item of the log's rows that a subscriber has yet to take, up to a position unless that is NULL.
CREATE OR REPLACE FUNCTION mqtd_internal.untaken_rows(subscriber mqtd_internal.subscribers, until mqtd_internal.log_position) RETURNS text
LANGUAGE sql STABLE
RETURN format('(SELECT * FROM %s WHERE mqtd_internal.is_beyond(xid, %L) AND mqtd_internal.is_beyond(xid, %L) IS NOT TRUE AND %s <> ALL (taken_by)) AS log',
  mqtd_internal.log_object((mqtd_internal.own_source(subscriber.mqt)).log, 'log'), subscriber.reached, until, subscriber.id);

-- Says why a subscriber must get the whole table, or else counts the changes that it has yet to take.
CREATE OR REPLACE FUNCTION mqtd_internal.backlog(
  subscriber mqtd_internal.subscribers, until mqtd_internal.log_position, OUT restart text, OUT changes bigint
)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  restart := coalesce(subscriber.restart, mqtd_internal.subscriber_gap(subscriber));
  IF restart IS NULL THEN
    EXECUTE 'SELECT CASE WHEN bool_or(log.changes = 0) THEN $1 END, coalesce(sum(log.changes), 0) FROM ' || mqtd_internal.untaken_rows(subscriber, until)
    INTO restart, changes USING 'the table was truncated, or got a row too large to log'::text;
  END IF;
END $$;

-- Has a subscriber start again. It gets a position all the same, so that the log waits for it while it reads the whole table.
CREATE OR REPLACE FUNCTION mqtd_internal.restart_subscriber(target integer, reason text) RETURNS void
LANGUAGE sql AS $$
  UPDATE mqtd_internal.subscribers
  SET restart = coalesce(restart, reason), reached = mqtd_internal.position_now(), facts = mqtd_internal.subscribed_facts(mqt) WHERE id = target
$$;

-- The oldest transaction that a log's subscribers may need, for trim_log. It first cuts loose those that are left behind.
CREATE OR REPLACE FUNCTION mqtd_internal.oldest_untaken(target_log integer) RETURNS xid8
LANGUAGE plpgsql AS $$
DECLARE
  source mqtd_internal.sources := (SELECT mqtd_internal.own_source(mqt) FROM mqtd_internal.subscribed_tables WHERE log = target_log);
  everything CONSTANT xid8 := '0';
  found_one record;
  reason text;
  oldest xid8;
BEGIN
  IF source.log IS NULL THEN
    RETURN NULL;
  END IF;
  -- A subscriber that is joining does not show yet.
  IF EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND (classid, objid) = (mqtd_internal.log_lock_class()::oid, source.relation::oid)) THEN
    RETURN everything;
  END IF;
  FOR found_one IN SELECT subscribers AS subscriber, id, reached, mqtd_internal.subscriber_gap(subscribers) AS gap FROM mqtd_internal.subscribers WHERE mqt = source.mqt LOOP
    reason := found_one.gap;
    IF reason IS NULL AND mqtd_internal.has_too_much_to_read(source, mqtd_internal.untaken_rows(found_one.subscriber, NULL)) THEN
      reason := 'it fell so far behind that the log no longer waited for it';
    END IF;
    IF reason IS NULL THEN
      oldest := least(oldest, mqtd_internal.oldest_to_read(target_log, found_one.reached));
      CONTINUE;
    END IF;
    -- It may be catching up right now.
    PERFORM FROM mqtd_internal.subscribers WHERE id = found_one.id AND reached = found_one.reached FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
      RETURN everything;
    END IF;
    PERFORM mqtd_internal.restart_subscriber(found_one.id, reason);
  END LOOP;
  RETURN oldest;
END $$;

-- Hands an MQT's subscribers to the one that replaces it.
CREATE OR REPLACE FUNCTION mqtd_internal.move_subscribers(old integer, new integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE mqtd_internal.subscribers SET mqt = new WHERE mqt = old;
  IF FOUND THEN
    PERFORM mqtd_internal.start_logging(new);
    PERFORM mqtd_internal.restart_subscriber(id, 'the table was rebuilt') FROM mqtd_internal.subscribers WHERE mqt = new;
    PERFORM mqtd_internal.wake_subscribers(new);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.subscriber_state(target integer, OUT state text, OUT pending_changes bigint, OUT detail text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  subscriber mqtd_internal.subscribers := (SELECT subscribers FROM mqtd_internal.subscribers WHERE id = target);
BEGIN
  IF NOT subscriber.has_copy THEN
    state := 'new';
    RETURN;
  END IF;
  SELECT restart, CASE WHEN restart IS NULL THEN changes END INTO detail, pending_changes FROM mqtd_internal.backlog(subscriber, NULL);
  state := CASE WHEN detail IS NOT NULL THEN 'gap' WHEN pending_changes > 0 THEN 'pending' ELSE 'fresh' END;
END $$;

CREATE OR REPLACE VIEW mqtd.subscribers AS
SELECT subscribers.name, relation::text AS table_name, role::text, state, pending_changes, detail, last_taken, mqt AS table_id
FROM mqtd_internal.subscribers
JOIN mqtd_internal.mqts ON mqts.id = mqt AND published
CROSS JOIN LATERAL mqtd_internal.subscriber_state(subscribers.id)
WHERE EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = relation);
COMMENT ON VIEW mqtd.subscribers IS 'Each subscriber, and how far behind its table it is.';
