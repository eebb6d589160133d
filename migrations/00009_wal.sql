-- +goose Up
SET LOCAL search_path = pg_catalog, pg_temp;
-- Capture from the WAL: one publication, called mqtd, and one slot for each database.

-- Transactions that committed before this position have been staged. It is NULL while there is no
-- slot to go with it. Whoever reads the WAL, or changes what is read, locks this table first.
CREATE TABLE mqtd_internal.wal (position pg_lsn);
INSERT INTO mqtd_internal.wal VALUES (NULL);

-- The replica identity that each published source had before, to put back.
CREATE TABLE mqtd_internal.identities (
  relation regclass PRIMARY KEY,
  identity "char" NOT NULL,
  index regclass
);

ALTER TABLE mqtd_internal.sources
  -- The table's columns when the WAL was last read, and the positions in that list of those in use.
  ADD COLUMN layout text[],
  ADD COLUMN positions integer[],
  -- Why it has triggers although the WAL was asked for.
  ADD COLUMN obstacle text;

-- +goose StatementBegin
CREATE FUNCTION mqtd_internal.lock_wal() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
  LOCK mqtd_internal.wal IN EXCLUSIVE MODE;
  RETURN NULL;
END $$;
CREATE TRIGGER added AFTER INSERT ON mqtd_internal.sources FOR EACH ROW WHEN (NEW.capture = 'wal') EXECUTE FUNCTION mqtd_internal.lock_wal();
CREATE TRIGGER removed AFTER DELETE ON mqtd_internal.sources FOR EACH ROW WHEN (OLD.capture = 'wal') EXECUTE FUNCTION mqtd_internal.lock_wal();

-- Slots belong to the whole server.
CREATE FUNCTION mqtd_internal.slot_name() RETURNS text
LANGUAGE sql STABLE
RETURN 'mqtd_' || (SELECT oid FROM pg_database WHERE datname = current_database())::text;

-- The slot, if it can give every change from the stored position on.
CREATE VIEW mqtd_internal.slot AS
SELECT position, confirmed_flush_lsn AS confirmed, restart_lsn AS oldest
FROM pg_replication_slots, mqtd_internal.wal
WHERE slot_name = mqtd_internal.slot_name() AND wal_status <> 'lost' AND confirmed_flush_lsn <= position;

-- Says why a table's changes must not be taken from the WAL, if they must not.
CREATE FUNCTION mqtd_internal.wal_obstacle(source oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN CASE
    WHEN EXISTS (SELECT FROM mqtd_internal.mqts WHERE stored = source)
      THEN 'it is a materialized query table, whose changes are needed before they are committed'
    WHEN EXISTS (SELECT FROM pg_class WHERE oid = source AND relkind = 'p') OR EXISTS (SELECT FROM pg_inherits WHERE source IN (inhrelid, inhparent))
      THEN 'it is partitioned or inherited, and new members would not get its replica identity'
    WHEN EXISTS (SELECT FROM pg_class WHERE oid = source AND relpersistence <> 'p')
      THEN 'it is unlogged'
    WHEN EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = source AND prattrs IS NOT NULL)
      THEN 'a publication lists only some of its columns, and REPLICA IDENTITY FULL would make its updates fail'
    WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = source AND attgenerated <> '' AND NOT attisdropped)
      THEN 'it has a generated column, which the WAL leaves out and which can make its updates fail'
  END;
END $$;

-- A source's present columns, and the positions among them of those that its alias view reads.
CREATE FUNCTION mqtd_internal.layout(source mqtd_internal.sources, OUT names text[], OUT positions integer[])
LANGUAGE sql STABLE AS $$
  SELECT coalesce(array_agg(attname::text ORDER BY attnum), '{}'), coalesce(array_agg(position ORDER BY attnum) FILTER (WHERE attnum IN (
    SELECT refobjsubid
    FROM pg_catalog.pg_rewrite JOIN pg_catalog.pg_depend ON classid = 'pg_catalog.pg_rewrite'::regclass AND objid = pg_rewrite.oid
    WHERE ev_class = to_regclass(format('mqtd_internal.m%s_s%s', source.mqt, source.number)) AND refobjid = source.relation)), '{}')
  FROM (SELECT attname, attnum, (row_number() OVER (ORDER BY attnum))::integer AS position
        FROM pg_catalog.pg_attribute WHERE attrelid = source.relation AND attnum > 0 AND NOT attisdropped) AS columns
$$;

CREATE FUNCTION mqtd_internal.wal_facts(source mqtd_internal.sources) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  relation oid := source.relation;
BEGIN
  RETURN ARRAY[CASE
    WHEN row_security_active(relation) THEN 'hidden ' || relation
    WHEN mqtd_internal.wal_obstacle(relation) IS NOT NULL THEN 'unsafe ' || relation
    WHEN NOT EXISTS (SELECT FROM mqtd_internal.slot, pg_class WHERE oid = relation AND relreplident = 'f') THEN 'unread ' || relation
    ELSE coalesce((SELECT concat_ws(' ', 'published', relation, pg_publication_rel.oid, pg_publication.xmin)
                   FROM pg_publication_rel JOIN pg_publication ON pg_publication.oid = prpubid AND pubname = 'mqtd'
                   WHERE prrelid = relation AND prqual IS NULL AND pubinsert AND pubupdate AND pubdelete AND pubtruncate), 'unread ' || relation)
  END];
END $$;

-- The bytes of WAL that the server keeps for the slot.
CREATE FUNCTION mqtd_internal.wal_held() RETURNS bigint
LANGUAGE sql STABLE
RETURN (SELECT (pg_current_wal_lsn() - restart_lsn)::bigint FROM pg_replication_slots
        WHERE slot_name = mqtd_internal.slot_name() AND NOT pg_is_in_recovery());

CALL mqtd_internal.seal('');
GRANT EXECUTE ON FUNCTION mqtd_internal.condition TO PUBLIC;
-- +goose StatementEnd
