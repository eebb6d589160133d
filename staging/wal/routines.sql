-- Capture from the WAL: one publication, called mqtd, and one replication slot for each database.

CREATE OR REPLACE FUNCTION mqtd_internal.lock_wal() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
  LOCK mqtd_internal.wal IN EXCLUSIVE MODE;
  RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER added AFTER INSERT ON mqtd_internal.sources FOR EACH ROW WHEN (NEW.capture = 'wal') EXECUTE FUNCTION mqtd_internal.lock_wal();
CREATE OR REPLACE TRIGGER removed AFTER DELETE ON mqtd_internal.sources FOR EACH ROW WHEN (OLD.capture = 'wal') EXECUTE FUNCTION mqtd_internal.lock_wal();

-- Slots belong to the whole server.
CREATE OR REPLACE FUNCTION mqtd_internal.slot_name() RETURNS text
LANGUAGE sql STABLE
RETURN 'mqtd_' || (SELECT oid FROM pg_database WHERE datname = current_database())::text;

-- The slot, if it can give every change from the stored position on.
CREATE OR REPLACE VIEW mqtd_internal.slot AS
SELECT position, confirmed_flush_lsn AS confirmed, restart_lsn AS oldest
FROM pg_replication_slots, mqtd_internal.wal
WHERE slot_name = mqtd_internal.slot_name() AND wal_status <> 'lost' AND confirmed_flush_lsn <= position;

-- Says why a table's changes must not be taken from the WAL, if they must not.
CREATE OR REPLACE FUNCTION mqtd_internal.wal_obstacle(source oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN CASE
    WHEN EXISTS (SELECT FROM mqtd_internal.mqts WHERE stored = source)
      THEN 'it is a materialized query table, whose changes are needed before they are committed'
    WHEN EXISTS (SELECT FROM pg_class WHERE oid = source AND relkind = 'p') OR EXISTS (SELECT FROM pg_inherits WHERE source IN (inhrelid, inhparent))
      THEN 'it is partitioned or inherited, and new members would not get its replica identity'
    WHEN mqtd_internal.is_distributed(source)
      THEN 'it is a Citus table, whose writes go to its shards'
    WHEN mqtd_internal.is_hypertable(source)
      THEN 'it is a TimescaleDB hypertable, whose writes the WAL has only under its chunks'
    WHEN EXISTS (SELECT FROM pg_class WHERE oid = source AND relpersistence <> 'p')
      THEN 'it is unlogged'
    WHEN EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = source AND prattrs IS NOT NULL)
      THEN 'a publication lists only some of its columns, and REPLICA IDENTITY FULL would make its updates fail'
    WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = source AND attgenerated <> '' AND NOT attisdropped)
      THEN 'it has a generated column, which the WAL leaves out and which can make its updates fail'
  END;
END $$;

-- A source's present columns, and the positions among them of those that its alias view reads.
CREATE OR REPLACE FUNCTION mqtd_internal.layout(source mqtd_internal.sources, OUT names text[], OUT positions integer[])
LANGUAGE sql STABLE AS $$
  SELECT coalesce(array_agg(attname::text ORDER BY attnum), '{}'), coalesce(array_agg(position ORDER BY attnum) FILTER (WHERE attnum IN (
    SELECT refobjsubid
    FROM pg_catalog.pg_rewrite JOIN pg_catalog.pg_depend ON classid = 'pg_catalog.pg_rewrite'::regclass AND objid = pg_rewrite.oid
    WHERE ev_class = to_regclass(mqtd_internal.hidden_name(source.mqt, 's' || source.number)) AND refobjid = source.relation)), '{}')
  FROM (SELECT attname, attnum, (row_number() OVER (ORDER BY attnum))::integer AS position
        FROM pg_catalog.pg_attribute WHERE attrelid = source.relation AND attnum > 0 AND NOT attisdropped) AS columns
$$;

CREATE OR REPLACE FUNCTION mqtd_internal.wal_fact(source mqtd_internal.sources) RETURNS mqtd_internal.fact
LANGUAGE plpgsql STABLE AS $$
DECLARE
  relation oid := source.relation;
BEGIN
  RETURN CASE
    WHEN row_security_active(relation) THEN mqtd_internal.new_fact('rows hidden', relation)
    WHEN mqtd_internal.wal_obstacle(relation) IS NOT NULL THEN mqtd_internal.new_fact('unsafe for wal', relation)
    ELSE coalesce((
      SELECT mqtd_internal.new_fact('published', relation, NULL, concat(pg_publication_rel.oid, ':', pg_publication.xmin))
      FROM pg_publication_rel JOIN pg_publication ON pg_publication.oid = prpubid AND pubname = 'mqtd'
      WHERE prrelid = relation AND prqual IS NULL AND pubinsert AND pubupdate AND pubdelete AND pubtruncate
        AND EXISTS (SELECT FROM mqtd_internal.slot, pg_class WHERE pg_class.oid = relation AND relreplident = 'f')
    ), mqtd_internal.new_fact('not in wal', relation))
  END;
END $$;

-- Follows a change of mqtd's own to the publication, which left nothing out, and so is no gap.
CREATE OR REPLACE FUNCTION mqtd_internal.follow_publication(old_version text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  new_version text := (SELECT xmin FROM pg_publication WHERE pubname = 'mqtd');
BEGIN
  UPDATE mqtd_internal.states SET observed.facts = ARRAY(
    SELECT mqtd_internal.new_fact(kind, subject, part,
      CASE kind WHEN 'published' THEN regexp_replace(version, ':' || old_version || '$', ':' || new_version) ELSE version END, definition)
    FROM unnest((observed).facts) WITH ORDINALITY ORDER BY ordinality)
  WHERE (observed).facts IS NOT NULL AND mqt IN (SELECT mqt FROM mqtd_internal.sources WHERE capture = 'wal');
END $$;

-- The bytes of WAL that the server keeps for the slot.
CREATE OR REPLACE FUNCTION mqtd_internal.wal_held() RETURNS bigint
LANGUAGE sql STABLE
RETURN (SELECT (pg_current_wal_lsn() - restart_lsn)::bigint FROM pg_replication_slots
        WHERE slot_name = mqtd_internal.slot_name() AND NOT pg_is_in_recovery());

-- Tells whether the server has been so quiet between two snapshots that each transaction can be asked after.
CREATE OR REPLACE FUNCTION mqtd_internal.few_transactions_between(earlier pg_snapshot, later pg_snapshot) RETURNS boolean
LANGUAGE sql STABLE
RETURN pg_snapshot_xmax(later)::text::bigint - pg_snapshot_xmax(earlier)::text::bigint BETWEEN 0 AND 100;

-- Tells whether the WAL may hold a change that is not staged yet: any transaction but the reader's own has committed since it was read.
-- It must not look, as decoding from within PL/pgSQL can corrupt the memory of a server process, and so restart the server.
CREATE OR REPLACE FUNCTION mqtd_internal.wal_is_unread() RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  last_read mqtd_internal.wal := (SELECT wal FROM mqtd_internal.wal);
BEGIN
  -- mqtd status sets this when it has just had the WAL read.
  IF current_setting('mqtd.wal_read', true) = 'on' THEN
    RETURN false;
  ELSIF pg_is_in_recovery() OR mqtd_internal.few_transactions_between(last_read.seen, pg_current_snapshot()) IS NOT TRUE THEN
    RETURN true;
  END IF;
  RETURN EXISTS (
    SELECT FROM (
      SELECT pg_snapshot_xip(last_read.seen)::text::bigint
      UNION ALL
      SELECT generate_series(pg_snapshot_xmax(last_read.seen)::text::bigint, pg_snapshot_xmax(pg_current_snapshot())::text::bigint - 1)
    ) AS unseen (xid)
    WHERE xid <> ALL (last_read.own) AND coalesce(pg_xact_status(xid::text::xid8), 'committed') = 'committed');
END $$;
