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

-- The bytes of WAL that the server keeps for the slot.
CREATE OR REPLACE FUNCTION mqtd_internal.wal_held() RETURNS bigint
LANGUAGE sql STABLE
RETURN (SELECT (pg_current_wal_lsn() - restart_lsn)::bigint FROM pg_replication_slots
        WHERE slot_name = mqtd_internal.slot_name() AND NOT pg_is_in_recovery());

-- Tells whether the WAL may hold a change to a source that is not staged yet. It looks, unless that would take long,
-- someone else is reading, or the server is one that can crash when a connection decodes again after an error.
CREATE OR REPLACE FUNCTION mqtd_internal.wal_is_unread() RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  most_bytes CONSTANT bigint := 100000000;
  version integer := current_setting('server_version_num');
BEGIN
  IF pg_is_in_recovery() OR mqtd_internal.wal_held() > most_bytes
    OR version < (CASE version / 10000 WHEN 15 THEN 150015 WHEN 16 THEN 160011 WHEN 17 THEN 170007 ELSE 180001 END)
  THEN
    RETURN true;
  END IF;
  RETURN EXISTS (
    SELECT FROM pg_logical_slot_peek_binary_changes(mqtd_internal.slot_name(), NULL, 1, 'proto_version', '1', 'publication_names', 'mqtd'));
EXCEPTION WHEN OTHERS THEN
  RETURN true;
END $$;
