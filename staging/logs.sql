-- Reading a log, and keeping it small. A row of a log is what one statement did to the source: the rows that went and
-- those that came, with the id of its transaction. Each reader has a position, which tells the transactions that it has yet to read.
-- A refresh in a transaction that has written a source takes those rows too, and adds its MQT to their taken_by.

-- All that read the logs. An MQT's subscribers count as one reader, its source 0.
CREATE OR REPLACE VIEW mqtd_internal.readers AS
SELECT log, mqt, number, relation, fields FROM mqtd_internal.sources WHERE log IS NOT NULL
UNION ALL
SELECT log, mqt, 0, stored, fields FROM mqtd_internal.subscribed_tables JOIN mqtd_internal.mqts ON id = mqt;

-- The statements that create a log with no fields. Like a staging table, it has rows come and go all the time. Compressing would slow the writer.
CREATE OR REPLACE FUNCTION mqtd_internal.log_creation(log integer) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(
  SELECT format(statement, mqtd_internal.log_object(log, 'log'), mqtd_internal.log_object(log, 'row')) FROM unnest(ARRAY[
    'CREATE TYPE %2$s AS ()',
    $$CREATE TABLE %1$s (
  xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
  -- How many rows went and came. It is 0 for a marker.
  changes integer NOT NULL,
  member oid,
  taken_by integer[] NOT NULL DEFAULT '{}',
  went %2$s[] NOT NULL,
  came %2$s[] NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, autovacuum_analyze_threshold = 2000000000, vacuum_truncate = off)$$,
    'ALTER TABLE %1$s ALTER went SET STORAGE EXTERNAL, ALTER came SET STORAGE EXTERNAL',
    'CREATE INDEX ON %1$s (xid)']) AS statement);

-- Fits a log to the readers that it has now, or drops it if it has none.
CREATE OR REPLACE FUNCTION mqtd_internal.fit_log(target integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  statement text;
BEGIN
  PERFORM FROM mqtd_internal.logs WHERE id = target FOR UPDATE;
  -- An older snapshot may miss a reader. The log then goes on as it is, and takes no value for one that has left.
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    RETURN;
  END IF;
  DELETE FROM mqtd_internal.logs WHERE id = target AND NOT EXISTS (SELECT FROM mqtd_internal.readers WHERE log = target);
  IF FOUND THEN
    CALL mqtd_internal.drop_hidden('l' || target || '_', '{}');
    RETURN;
  END IF;
  EXECUTE coalesce((SELECT format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', relation) FROM mqtd_internal.logs JOIN pg_class ON oid = relation WHERE id = target), '');
  FOREACH statement IN ARRAY ARRAY(SELECT mqtd_internal.log_type_repairs(target)) LOOP
    EXECUTE statement;
  END LOOP;
  FOREACH statement IN ARRAY ARRAY(SELECT mqtd_internal.log_function_repairs(target)) LOOP
    EXECUTE statement;
  END LOOP;
END $$;

-- The position of a reader that has read all that the present snapshot sees. Its own transaction stays open, as it may write more.
-- A snapshot's text ends with the open transactions. Unlike a query of pg_snapshot_xip, reading that lets the server inline this.
CREATE OR REPLACE FUNCTION mqtd_internal.position_now() RETURNS mqtd_internal.log_position
LANGUAGE sql STABLE
RETURN ROW(
  pg_snapshot_xmax(pg_current_snapshot()),
  string_to_array(split_part(pg_current_snapshot()::text, ':', 3), ',')::xid8[] || pg_current_xact_id())::mqtd_internal.log_position;

-- The upper bound only tells the server that such rows are few, so that it uses the log's index.
CREATE OR REPLACE FUNCTION mqtd_internal.is_beyond(xid xid8, reached mqtd_internal.log_position) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN xid >= reached.next AND xid <= '18446744073709551615' OR xid = ANY (reached.open);

-- The oldest transaction that a reader at a position has yet to read. Of those that were open then, only the ones that wrote this log count:
-- any other would hold its rows back for as long as the reader has no cause to move on. One that is still open does not show, so the caller must allow for it.
CREATE OR REPLACE FUNCTION mqtd_internal.oldest_to_read(log integer, reached mqtd_internal.log_position) RETURNS xid8
LANGUAGE plpgsql AS $$
DECLARE
  oldest xid8;
BEGIN
  EXECUTE format('SELECT min(xid) FROM %s WHERE xid = ANY ($1)', mqtd_internal.log_object(log, 'log')) INTO oldest USING reached.open;
  RETURN least(oldest, reached.next);
END $$;

-- A FROM item of the rows that a source has yet to read in its log.
CREATE OR REPLACE FUNCTION mqtd_internal.unread_rows(source mqtd_internal.sources) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN mqtd_internal.log_object(source.log, 'log') || ' AS log JOIN mqtd_internal.states ON mqt = ' || source.mqt::text
  || ' AND mqtd_internal.is_beyond(xid, reached) AND mqt <> ALL (taken_by)';

-- The room that an MQT's staging tables and logs take. Other MQTs may share the logs.
CREATE OR REPLACE FUNCTION mqtd_internal.log_bytes(target integer) RETURNS bigint
LANGUAGE sql STABLE
RETURN (
  SELECT coalesce(sum(pg_total_relation_size(to_regclass(name))), 0)::bigint
  FROM (
    SELECT mqtd_internal.source_object(mqt, number, 'staged') FROM mqtd_internal.sources WHERE mqt = target
    UNION ALL
    SELECT mqtd_internal.log_object(log, 'log') FROM mqtd_internal.readers WHERE mqt = target
  ) AS _ (name));

-- No reader is cut loose for less. One bulk load can leave a table that is refreshed often with a good part of this to read.
-- Subscribers get less, as starting one again only sends it the table.
CREATE OR REPLACE FUNCTION mqtd_internal.kept_bytes(source mqtd_internal.sources) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN CASE source.number WHEN 0 THEN 64000000 ELSE 256000000 END;

-- A reader that has more than this to read is cut loose. Merging that much would be no quicker than recomputing.
CREATE OR REPLACE FUNCTION mqtd_internal.most_unread_bytes(source mqtd_internal.sources) RETURNS bigint
LANGUAGE sql STABLE
RETURN greatest(mqtd_internal.kept_bytes(source), (
  SELECT sum(relpages)::bigint * current_setting('block_size')::bigint / 2 FROM mqtd_internal.members(source) JOIN pg_class ON oid = member));

-- Tells whether a log should no longer wait for a reader, given a FROM item of the rows that it has yet to read.
CREATE OR REPLACE FUNCTION mqtd_internal.has_too_much_to_read(source mqtd_internal.sources, unread_rows text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  row_overhead CONSTANT integer := 64;
  unread bigint;
BEGIN
  IF pg_table_size(mqtd_internal.log_object(source.log, 'log')) <= mqtd_internal.kept_bytes(source) THEN
    RETURN false;
  END IF;
  EXECUTE 'SELECT coalesce(sum(pg_column_size(went) + pg_column_size(came) + $1), 0) FROM ' || unread_rows INTO unread USING row_overhead;
  RETURN unread > mqtd_internal.most_unread_bytes(source);
END $$;

-- One that is being refreshed would only have to start again if it were cut loose.
CREATE OR REPLACE FUNCTION mqtd_internal.is_being_read(source mqtd_internal.sources) RETURNS boolean
LANGUAGE sql
RETURN EXISTS (
  SELECT FROM pg_locks WHERE relation = to_regclass(mqtd_internal.source_object(source.mqt, source.number, 'staged')) AND mode = 'RowExclusiveLock');

-- Deletes the rows that every reader has read. A reader that is left behind gets a gap, in the same transaction.
-- It waits for no one, and does nothing under a snapshot that may be old.
CREATE OR REPLACE FUNCTION mqtd_internal.trim_log(target integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  horizon xid8 := pg_snapshot_xmin(pg_current_snapshot());
  reader record;
  left_behind integer[] := '{}';
  has_rows boolean;
  cut integer;
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    RETURN;
  END IF;
  -- After a cut or a restore, a position means nothing. One snapshot must show the position and whether that is so.
  FOR reader IN
    SELECT sources AS source, reached, mqtd_internal.log_fact(sources) = ANY ((observed).facts) AS has_position
    FROM mqtd_internal.sources JOIN mqtd_internal.states USING (mqt) WHERE log = target
  LOOP
    IF reader.has_position IS NOT TRUE
      OR mqtd_internal.has_too_much_to_read(reader.source, mqtd_internal.unread_rows(reader.source)) AND NOT mqtd_internal.is_being_read(reader.source)
    THEN
      left_behind := left_behind || (reader.source).mqt;
    ELSE
      horizon := least(horizon, mqtd_internal.oldest_to_read(target, reader.reached));
    END IF;
  END LOOP;
  horizon := least(horizon, mqtd_internal.oldest_untaken(target));
  EXECUTE format('SELECT min(xid) < $1 FROM %s', mqtd_internal.log_object(target, 'log')) INTO has_rows USING horizon;
  IF has_rows IS NOT TRUE THEN
    RETURN;
  END IF;
  PERFORM FROM mqtd_internal.logs WHERE id = target FOR NO KEY UPDATE SKIP LOCKED;
  IF NOT FOUND THEN
    RETURN;
  END IF;
  UPDATE mqtd_internal.sources SET cuts = cuts + 1
  WHERE (mqt, number) IN (SELECT mqt, number FROM mqtd_internal.sources WHERE log = target AND mqt = ANY (left_behind) FOR NO KEY UPDATE SKIP LOCKED);
  GET DIAGNOSTICS cut = ROW_COUNT;
  -- One that is locked is rejoining, at a position that does not show yet.
  IF cut >= cardinality(left_behind) THEN
    EXECUTE format('DELETE FROM %s WHERE xid > ''0'' AND xid < $1', mqtd_internal.log_object(target, 'log')) USING horizon;
  END IF;
END $$;

-- After a restore, a log holds the transaction ids of another server. Any that this one has yet to finish would be read again.
CREATE OR REPLACE FUNCTION mqtd_internal.drop_foreign_rows(log integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('DELETE FROM %s WHERE xid <> pg_current_xact_id() AND mqtd_internal.is_beyond(xid, (SELECT mqtd_internal.position_now()))',
    mqtd_internal.log_object(log, 'log'));
END $$;

-- Comes before recomputing an MQT, which may have been cut loose or restored. Writing its rows of sources keeps trim_log from cutting it
-- again meanwhile. It also gives them a version that no restore does: two restores into new servers can number everything else alike.
CREATE OR REPLACE FUNCTION mqtd_internal.rejoin_logs(state mqtd_internal.states) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM mqtd_internal.drop_foreign_rows(log) FROM mqtd_internal.sources WHERE mqt = state.mqt AND log IS NOT NULL;
  UPDATE mqtd_internal.sources SET cuts = cuts
  WHERE mqt = state.mqt AND number IN (
    SELECT number FROM mqtd_internal.sources
    WHERE mqt = state.mqt AND log IS NOT NULL AND (mqtd_internal.log_fact(sources) = ANY ((state.observed).facts)) IS NOT TRUE
    FOR NO KEY UPDATE SKIP LOCKED);
END $$;
