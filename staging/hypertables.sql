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
  IF NOT mqtd_internal.has_timescale() THEN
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

-- mqtd finds an MQT's rows by their ctids, which would repeat from chunk to chunk. Its guard keeps only a table with rows from becoming a hypertable.
CREATE OR REPLACE FUNCTION mqtd_internal.refuse_hypertable(target integer) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
  result regclass;
BEGIN
  IF mqtd_internal.has_timescale() THEN
    SELECT stored INTO result FROM mqtd_internal.mqts WHERE id = target AND mqtd_internal.is_hypertable(stored);
  END IF;
  IF result IS NOT NULL THEN
    RAISE feature_not_supported USING MESSAGE = format('%s has become a hypertable, which a materialized query table cannot be; drop it and create it again', result);
  END IF;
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

-- TimescaleDB's row of each chunk, as the snapshot shows it. Up to 2.28, the catalog has their names.
CREATE OR REPLACE FUNCTION mqtd_internal.chunk_rows() RETURNS TABLE (member oid, is_sealed boolean, row_version text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = '_timescaledb_catalog.chunk'::regclass AND attname = 'relid') THEN
    RETURN QUERY SELECT relid::oid, mqtd_internal.is_sealed(status), concat(xmin, ctid) FROM _timescaledb_catalog.chunk;
  ELSE
    RETURN QUERY
    SELECT pg_class.oid, mqtd_internal.is_sealed(status), concat(chunk.xmin, chunk.ctid) FROM _timescaledb_catalog.chunk
    JOIN pg_namespace ON nspname = schema_name JOIN pg_class ON (relname, relnamespace) = (table_name, pg_namespace.oid);
  END IF;
END $$;

-- A hypertable's facts of the kind member. To lose one with no part is a doubt: that chunk's rows may have changed unseen.
--
-- TRUNCATE of a compressed chunk empties only the compressed table, and fires no trigger. Decompressing and compressing it then
-- leaves just what one compression does. So a fact has the compressed table's file, or else the version of the chunk's catalog row.
-- The fact with the part 0 says that a chunk is sealed. It matters only to plans, so to lose it is no gap.
CREATE OR REPLACE FUNCTION mqtd_internal.chunk_facts(source mqtd_internal.sources) RETURNS mqtd_internal.fact[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  row_trigger name := mqtd_internal.capture_prefix(source) || 'row';
BEGIN
  -- Creating or unsealing a chunk waits for no reader, and the server drops the plans that this outdates only when it takes a new lock.
  PERFORM pg_relation_size('pg_transform');
  RETURN ARRAY(
    SELECT fact
    FROM (SELECT * FROM mqtd_internal.members(source) FULL JOIN mqtd_internal.chunk_rows() USING (member) OFFSET 0) AS chunks
    LEFT JOIN _timescaledb_catalog.compression_settings ON relid = member
    LEFT JOIN pg_class AS compressed ON compressed.oid = compress_relid
    CROSS JOIN LATERAL (
      SELECT mqtd_internal.new_fact('member', member, source.number, link, (SELECT string_agg(oid::text, ',' ORDER BY oid) FROM mqtd_internal.chunk_bounds(member)))
      UNION ALL
      SELECT mqtd_internal.new_fact('member', member, NULL, relfilenode::text, coalesce(compressed.oid::text, row_version))
      UNION ALL
      -- The transaction that made a file truncates it in place. So this one ends with that transaction.
      SELECT mqtd_internal.new_fact('member', member, NULL, NULL, pg_relation_size(compressed.oid)::text) WHERE age(compressed.xmin) <= 0
      UNION ALL
      SELECT mqtd_internal.new_fact('member', member, NULL, NULL, 'asleep') FROM pg_trigger
      WHERE (tgrelid, tgname, tgenabled) = (member, row_trigger, 'O') AND member <> source.relation
      UNION ALL
      SELECT mqtd_internal.new_fact('member', member, 0) WHERE is_sealed
    ) AS facts (fact)
    WHERE link IS NOT NULL
    ORDER BY 1);
END $$;

-- Says why a chunk that is still there is in doubt, if one is.
CREATE OR REPLACE FUNCTION mqtd_internal.chunk_doubt(before mqtd_internal.fact[], now mqtd_internal.fact[]) RETURNS text
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
  RETURN (
    SELECT mqtd_internal.explain_fact(lost) FROM mqtd_internal.lost_facts(before, now) AS lost
    WHERE kind = 'member' AND part IS NULL AND mqtd_internal.is_chunk(subject) ORDER BY subject, definition LIMIT 1);
END $$;

-- An inserts-only MQT never reads a chunk. So it misses what any new one got in replica mode, however soon its triggers woke.
CREATE OR REPLACE FUNCTION mqtd_internal.unwatched_inserts(before mqtd_internal.fact[], now mqtd_internal.fact[]) RETURNS text
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
  RETURN (
    SELECT mqtd_internal.explain_fact(mqtd_internal.new_fact('member', member, NULL, NULL, 'asleep'))
    FROM (
      SELECT unnest(mqtd_internal.known_members(now, 1))
      EXCEPT (SELECT unnest(mqtd_internal.known_members(before, 1))
              EXCEPT SELECT subject FROM mqtd_internal.lost_facts(before, now) WHERE kind = 'member' AND definition IN ('asleep', 'slept'))
    ) AS unwatched (member)
    WHERE mqtd_internal.is_chunk(member) ORDER BY member LIMIT 1);
END $$;

-- Tells whether the last refresh left an MQT with a chunk whose triggers slept in replica mode.
CREATE OR REPLACE FUNCTION mqtd_internal.has_sleeping_chunk(target integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT mqtd_internal.has_timescale() THEN
    RETURN false;
  END IF;
  RETURN EXISTS (SELECT FROM mqtd_internal.states, unnest((observed).facts) WHERE mqt = target AND kind = 'member' AND definition = 'asleep');
END $$;

-- Nothing tells of a statement that names such a chunk. So a refresh puts it in doubt, by a fact that cannot hold.
-- Writers leave that to the refresh, or each of them would recompute. Readers run the whole query meanwhile.
CREATE OR REPLACE FUNCTION mqtd_internal.doubt_sleeping_chunks(INOUT state mqtd_internal.states)
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE mqtd_internal.states SET observed.facts = ARRAY(
    SELECT CASE WHEN kind = 'member' AND definition = 'asleep' THEN mqtd_internal.new_fact(kind, subject, part, version, 'slept') ELSE fact END
    FROM unnest((observed).facts) AS fact)
  WHERE mqt = state.mqt RETURNING * INTO state;
END $$;

-- Tells a feed's triggers that their table has become a hypertable. That has rows of its own only while create_hypertable moves
-- them to chunks, which fires row triggers. This is called IMMUTABLE so that it runs once for each statement.
CREATE OR REPLACE FUNCTION mqtd_internal.inserts_go_to_chunks(source regclass) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  is_empty boolean := false;
BEGIN
  IF mqtd_internal.is_hypertable(source) THEN
    EXECUTE format('SELECT NOT EXISTS (SELECT FROM ONLY %s)', source) INTO is_empty;
  END IF;
  RETURN is_empty;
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
        WHEN kind = 'member' AND part IS NULL AND version IS NOT NULL THEN pg_relation_filenode(definition::oid)::text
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
