-- Reading a log, and keeping it small. A row of a log is what one statement did to the source: the rows that went and
-- those that came, with the id of its transaction. Each reader has a position, which tells the transactions that it has yet to read.
-- A refresh in a transaction that has written a source takes those rows too, and adds its MQT to their taken_by.

-- The position of a reader that has read all that the present snapshot sees. Its own transaction stays open, as it may write more.
CREATE OR REPLACE FUNCTION mqtd_internal.position_now() RETURNS mqtd_internal.log_position
LANGUAGE sql STABLE
RETURN ROW(pg_snapshot_xmax(pg_current_snapshot()), ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())) || pg_current_xact_id())::mqtd_internal.log_position;

-- The upper bound only tells the server that such rows are few, so that it uses the log's index.
CREATE OR REPLACE FUNCTION mqtd_internal.is_beyond(xid xid8, reached mqtd_internal.log_position) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN xid >= reached.next AND xid <= '18446744073709551615' OR xid = ANY (reached.open);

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
  FROM mqtd_internal.sources, unnest(ARRAY[mqtd_internal.source_object(mqt, number, 'staged'), mqtd_internal.log_object(log, 'log')]) AS name
  WHERE mqt = target);

-- A reader that has more than this to read is cut loose. Merging that much would be no quicker than recomputing.
CREATE OR REPLACE FUNCTION mqtd_internal.most_unread_bytes(source mqtd_internal.sources) RETURNS bigint
LANGUAGE sql STABLE
RETURN greatest(64000000, (
  SELECT sum(relpages)::bigint * current_setting('block_size')::bigint / 2 FROM mqtd_internal.members(source) JOIN pg_class ON oid = member));

-- Tells whether a log should no longer wait for a reader. One that is being recomputed would only have to start again.
CREATE OR REPLACE FUNCTION mqtd_internal.is_left_behind(source mqtd_internal.sources) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  row_overhead CONSTANT integer := 64;
  unread bigint := 0;
  was_cut boolean := NOT EXISTS (
    SELECT FROM mqtd_internal.states WHERE mqt = source.mqt AND mqtd_internal.new_fact('log', source.relation, source.number, source.cuts::text) = ANY ((observed).facts));
BEGIN
  IF NOT was_cut AND pg_table_size(mqtd_internal.log_object(source.log, 'log')) > 64000000 THEN
    EXECUTE 'SELECT coalesce(sum(pg_column_size(went) + pg_column_size(came) + $1), 0) FROM ' || mqtd_internal.unread_rows(source) INTO unread USING row_overhead;
  END IF;
  IF NOT was_cut AND unread = 0 THEN
    RETURN false;
  END IF;
  RETURN (was_cut OR unread > mqtd_internal.most_unread_bytes(source)) AND NOT EXISTS (
    SELECT FROM pg_locks WHERE relation = to_regclass(mqtd_internal.source_object(source.mqt, source.number, 'staged')) AND mode = 'RowExclusiveLock');
END $$;

-- Deletes the rows that every reader has read. A reader that is left behind gets a gap, in the same transaction.
-- It waits for no one, and does nothing under a snapshot that may be old.
CREATE OR REPLACE FUNCTION mqtd_internal.trim_log(target integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  horizon xid8 := pg_snapshot_xmin(pg_current_snapshot());
  reader record;
  left_behind integer[] := '{}';
  has_rows boolean;
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    RETURN;
  END IF;
  FOR reader IN
    SELECT sources AS source, (SELECT min(xid) FROM unnest((reached).open || (reached).next) AS xid) AS oldest
    FROM mqtd_internal.sources JOIN mqtd_internal.states USING (mqt) WHERE log = target
  LOOP
    IF mqtd_internal.is_left_behind(reader.source) THEN
      left_behind := left_behind || (reader.source).mqt;
    ELSE
      horizon := least(horizon, reader.oldest);
    END IF;
  END LOOP;
  EXECUTE format('SELECT min(xid) < $1 FROM %s', mqtd_internal.log_object(target, 'log')) INTO has_rows USING horizon;
  IF has_rows IS NOT TRUE THEN
    RETURN;
  END IF;
  PERFORM FROM mqtd_internal.logs WHERE id = target FOR NO KEY UPDATE SKIP LOCKED;
  IF NOT FOUND THEN
    RETURN;
  END IF;
  UPDATE mqtd_internal.sources SET cuts = cuts + 1 WHERE log = target AND mqt = ANY (left_behind);
  EXECUTE format('DELETE FROM %s WHERE xid > ''0'' AND xid < $1', mqtd_internal.log_object(target, 'log')) USING horizon;
END $$;

-- After a restore, a log holds the transaction ids of another server. Any that this one has yet to finish would be read again.
CREATE OR REPLACE FUNCTION mqtd_internal.drop_restored_rows(target integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  log integer;
BEGIN
  FOR log IN SELECT sources.log FROM mqtd_internal.sources WHERE mqt = target AND sources.log IS NOT NULL LOOP
    EXECUTE format('DELETE FROM %s WHERE xid <> pg_current_xact_id() AND mqtd_internal.is_beyond(xid, (SELECT mqtd_internal.position_now()))',
      mqtd_internal.log_object(log, 'log'));
  END LOOP;
END $$;
