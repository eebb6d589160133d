-- A TimescaleDB hypertable is a source whose members, its chunks, come and go. They are its inheritance children, and get
-- its row triggers as partitions do. This file has what sets them apart:
--
--   * A chunk may keep rows in a second, compressed table. Compressing and decompressing fire no trigger, and change no row.
--   * Queries skip the ordinary table of a chunk that is sealed, with all its rows compressed. A write unseals it.
--   * Splitting and merging move rows between chunks, and fire no trigger.
--   * A new chunk's triggers do not fire in replica mode, until they are enabled again through the hypertable.

-- It is NULL for any table but a chunk.
CREATE OR REPLACE FUNCTION mqtd_internal.hypertable_of(chunk oid) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF to_regclass('_timescaledb_catalog.hypertable') IS NULL THEN
    RETURN NULL;
  END IF;
  RETURN (SELECT inhparent FROM pg_inherits WHERE inhrelid = chunk AND mqtd_internal.is_hypertable(inhparent));
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.is_chunk(member oid) RETURNS boolean
LANGUAGE sql STABLE
RETURN mqtd_internal.hypertable_of(member) IS NOT NULL;

CREATE OR REPLACE FUNCTION mqtd_internal.holds_continuous_aggregate(source oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT mqtd_internal.is_hypertable(source) OR to_regclass('timescaledb_information.continuous_aggregates') IS NULL THEN
    RETURN false;
  END IF;
  RETURN EXISTS (
    SELECT FROM timescaledb_information.continuous_aggregates
    WHERE ARRAY[materialization_hypertable_schema::text, materialization_hypertable_name::text]
      = (pg_identify_object_as_address('pg_class'::regclass, source, 0)).object_names);
END $$;

-- A FROM item of a member's own rows. On a chunk, ONLY would leave out those that are compressed.
CREATE OR REPLACE FUNCTION mqtd_internal.own_rows(member regclass) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN mqtd_internal.is_chunk(member) THEN '' ELSE 'ONLY ' END || member::text;

-- The constraints that bound a chunk, one for each dimension. Splitting or merging it replaces them.
CREATE OR REPLACE FUNCTION mqtd_internal.chunk_bounds(chunk oid) RETURNS SETOF pg_catalog.pg_constraint
LANGUAGE sql STABLE AS $$
  SELECT * FROM pg_catalog.pg_constraint WHERE conrelid = chunk AND contype = 'c' AND conislocal AND conname ~ '^constraint_[0-9]+$'
$$;

-- The column by whose ranges a hypertable is cut into chunks, or NULL.
CREATE OR REPLACE FUNCTION mqtd_internal.chunk_key(source oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT mqtd_internal.is_hypertable(source) THEN
    RETURN NULL;
  END IF;
  RETURN (
    SELECT CASE WHEN partitioning_func IS NULL THEN column_name END
    FROM _timescaledb_catalog.dimension JOIN _timescaledb_catalog.hypertable ON hypertable.id = hypertable_id
    WHERE ARRAY[schema_name::text, table_name::text] = (pg_identify_object_as_address('pg_class'::regclass, source, 0)).object_names
    ORDER BY dimension.id LIMIT 1);
END $$;

-- The lower and the upper bound of each chunk on that column, as note_ranges has them for partitions.
CREATE OR REPLACE FUNCTION mqtd_internal.chunk_ranges(source mqtd_internal.sources) RETURNS TABLE (member oid, link text, bounds text[])
LANGUAGE sql STABLE AS $$
  SELECT member, link, ARRAY[pg_catalog.btrim(bounds[1], ''''), pg_catalog.btrim(bounds[2], '''')]
  FROM mqtd_internal.chunk_key(source.relation) AS key
  JOIN pg_catalog.pg_attribute ON attrelid = source.relation AND attname = key
  CROSS JOIN mqtd_internal.members(source)
  CROSS JOIN mqtd_internal.chunk_bounds(member)
  CROSS JOIN pg_catalog.regexp_match(pg_catalog.replace(pg_catalog.pg_get_expr(conbin, conrelid), '(' || pg_catalog.quote_ident(key) || ' ', '('),
    $re$^[(][(]>= ('[^']*'|[0-9]+)[^)]*[)] AND [(]< ('[^']*'|[0-9]+)[^)]*[)][)]\Z$re$) AS bounds
  WHERE bounds IS NOT NULL
$$;

-- The flags of a chunk's status are 1 for compressed, and 8 for partly so.
CREATE OR REPLACE FUNCTION mqtd_internal.is_sealed(status integer) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN status & 9 = 1;

-- This goes by no snapshot, and nor do plans.
CREATE OR REPLACE FUNCTION mqtd_internal.is_sealed_now(chunk oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT mqtd_internal.is_chunk(chunk) THEN
    RETURN false;
  END IF;
  RETURN mqtd_internal.is_sealed(_timescaledb_functions.chunk_status(chunk));
END $$;

-- Those that the snapshot shows as sealed. Up to 2.28, the catalog has their names.
CREATE OR REPLACE FUNCTION mqtd_internal.sealed_chunks() RETURNS SETOF oid
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = '_timescaledb_catalog.chunk'::regclass AND attname = 'relid') THEN
    RETURN QUERY SELECT relid::oid FROM _timescaledb_catalog.chunk WHERE mqtd_internal.is_sealed(status);
  ELSE
    RETURN QUERY
    SELECT pg_class.oid FROM _timescaledb_catalog.chunk
    JOIN pg_namespace ON nspname = schema_name JOIN pg_class ON (relname, relnamespace) = (table_name, pg_namespace.oid)
    WHERE mqtd_internal.is_sealed(status);
  END IF;
END $$;

-- A hypertable's facts of the kind member. Those with no part are about a chunk's compressed table, as TRUNCATE of a compressed chunk
-- empties only that, and fires no trigger. One fact holds while there is no such table or it has its first file. The other holds
-- while it stays, as a table that has gone may have been emptied before. So compressing a chunk loses neither.
-- The fact with the part 0 says that a chunk is sealed. It matters only to plans, so to lose it is no gap.
CREATE OR REPLACE FUNCTION mqtd_internal.chunk_facts(source mqtd_internal.sources) RETURNS mqtd_internal.fact[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  -- Creating or unsealing a chunk waits for no reader, and the server drops the plans that this outdates only when it takes a new lock.
  PERFORM pg_relation_size('pg_transform');
  RETURN ARRAY(
    SELECT fact
    FROM mqtd_internal.members(source)
    LEFT JOIN _timescaledb_catalog.compression_settings ON relid = member
    LEFT JOIN pg_class AS compressed ON compressed.oid = compress_relid
    CROSS JOIN LATERAL (
      SELECT mqtd_internal.new_fact('member', member, source.number, link, (SELECT string_agg(oid::text, ',' ORDER BY oid) FROM mqtd_internal.chunk_bounds(member)))
      UNION ALL
      SELECT mqtd_internal.new_fact('member', member) WHERE (relfilenode <> compressed.oid) IS NOT TRUE
      UNION ALL
      SELECT mqtd_internal.new_fact('member', member, NULL, relfilenode::text, compressed.oid::text) WHERE compressed.oid IS NOT NULL
    ) AS facts (fact)
    UNION ALL
    SELECT mqtd_internal.new_fact('member', member, 0) FROM (SELECT member FROM mqtd_internal.members(source) INTERSECT SELECT mqtd_internal.sealed_chunks()) AS sealed
    ORDER BY 1);
END $$;

-- Raises 40001 if the chunks may not show the rows that they had under the snapshot of some facts. TimescaleDB reads its catalog
-- as it is now, and compresses rows so that every snapshot sees them. A chunk that was merely created since has no rows to show.
CREATE OR REPLACE FUNCTION mqtd_internal.check_chunks(source mqtd_internal.sources, facts mqtd_internal.fact[]) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
  seen oid[];
  present oid[];
BEGIN
  IF source.alone OR NOT mqtd_internal.is_hypertable(source.relation) THEN
    RETURN;
  END IF;
  seen := array_remove(mqtd_internal.known_members(facts, source.number), source.relation::oid);
  EXECUTE coalesce((SELECT format('SELECT ARRAY(SELECT %s.show_chunks($1)::oid)', extnamespace::regnamespace) FROM pg_extension WHERE extname = 'timescaledb'), 'SELECT NULL')
  INTO present USING source.relation;
  IF EXISTS (SELECT FROM (SELECT unnest(seen) EXCEPT SELECT unnest(present)) AS gone (chunk) WHERE chunk NOT IN (SELECT ftrelid FROM pg_foreign_table))
    OR EXISTS (
      SELECT FROM unnest(facts)
      WHERE subject IN (SELECT unnest(seen)) AND version <> coalesce(CASE
        WHEN kind = 'file' AND version <> '0' THEN pg_relation_filenode(subject)::text
        WHEN kind = 'member' AND part IS NULL THEN pg_relation_filenode(definition::oid)::text
        ELSE version END, ''))
    OR EXISTS (
      SELECT FROM (SELECT unnest(present) EXCEPT SELECT unnest(seen)) AS unseen (chunk)
      WHERE pg_relation_filenode(chunk) IS DISTINCT FROM chunk OR EXISTS (
        SELECT FROM pg_class JOIN pg_type ON pg_type.oid = reltype LEFT JOIN pg_inherits ON inhrelid = pg_class.oid
        WHERE pg_class.oid = chunk AND (pg_type.xmin = pg_inherits.xmin) IS NOT TRUE))
  THEN
    PERFORM mqtd_internal.too_old(source.mqt);
  END IF;
  IF EXISTS (
    SELECT FROM (SELECT unnest(seen) EXCEPT SELECT unnest(mqtd_internal.known_members(facts, 0)) OFFSET 0) AS unsealed (chunk)
    WHERE mqtd_internal.is_sealed_now(chunk))
  THEN
    PERFORM mqtd_internal.too_old(source.mqt);
  END IF;
END $$;

-- Follows a statement on a hypertable in replica mode, and has its readers recomputed if a chunk's row trigger may have slept through it.
-- Its arguments are log or mqt, and the id of that.
CREATE OR REPLACE FUNCTION mqtd_internal.note_replica_write() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  reader integer := TG_ARGV[1];
BEGIN
  IF current_setting('transaction_isolation') = 'read committed' AND NOT EXISTS (
    SELECT FROM pg_inherits JOIN pg_trigger ON tgrelid = inhrelid
    WHERE inhparent = TG_RELID AND tgname = regexp_replace(TG_NAME, 'replica$', 'row')::name AND tgenabled = 'O')
  THEN
    RETURN NULL;
  ELSIF TG_ARGV[0] = 'log' THEN
    EXECUTE format('INSERT INTO %s (changes, went, came) VALUES (0, ''{}'', ''{}'')', mqtd_internal.log_object(reader, 'log'));
  ELSIF EXISTS (SELECT FROM mqtd_internal.mqts WHERE id = reader AND inserts_only) THEN
    RAISE WARNING '% may miss what is written to a new chunk of % in replica mode', (SELECT relation FROM mqtd_internal.mqts WHERE id = reader), TG_RELID::regclass;
  ELSE
    PERFORM mqtd_internal.make_due(reader, true);
  END IF;
  RETURN NULL;
END $$;
