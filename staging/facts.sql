-- What the catalogs say of an MQT's sources. gaps.sql compares that with what they said at its last refresh.

CREATE OR REPLACE FUNCTION mqtd_internal.new_fact(
  kind mqtd_internal.fact_kind, subject oid, part integer DEFAULT NULL, version text DEFAULT NULL, definition text DEFAULT NULL
) RETURNS mqtd_internal.fact
LANGUAGE sql IMMUTABLE
RETURN ROW(kind, subject, part, version, definition)::mqtd_internal.fact;

CREATE OR REPLACE FUNCTION mqtd_internal.membership_facts(source mqtd_internal.sources) RETURNS mqtd_internal.fact[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF mqtd_internal.is_hypertable(source.relation) THEN
    RETURN mqtd_internal.chunk_facts(source);
  END IF;
  RETURN ARRAY(SELECT mqtd_internal.new_fact('member', member, source.number, link) FROM mqtd_internal.members(source) ORDER BY 1);
END $$;

-- The tables of one source that some facts know of.
CREATE OR REPLACE FUNCTION mqtd_internal.known_members(facts mqtd_internal.fact[], source integer) RETURNS oid[]
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN ARRAY(SELECT subject FROM unnest(facts) WHERE kind = 'member' AND part = source);
END $$;

-- Disabling a trigger and enabling it again gives its catalog row a new version.
CREATE OR REPLACE FUNCTION mqtd_internal.trigger_facts(source mqtd_internal.sources, member oid, is_foreign boolean) RETURNS mqtd_internal.fact[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  prefix text := mqtd_internal.capture_prefix(source);
  capturing text[] := CASE source.capture WHEN 'rows' THEN '{row}'::text[] ELSE '{insert, update, delete, replica}' END;
  versions text;
  truncation text;
  working integer;
  is_covered boolean;
BEGIN
  IF source.capture = 'rows' AND mqtd_internal.is_hypertable(source.relation) THEN
    capturing := CASE WHEN member = source.relation THEN '{row, replica}' ELSE capturing END;
    -- A chunk's triggers can be disabled only with its hypertable's, whose replica trigger stands in while they fire only normally.
    -- But a subscription writes straight into the chunk.
    is_covered := member <> source.relation AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = member);
  END IF;
  SELECT string_agg(version, ',' ORDER BY job) FILTER (WHERE job = ANY (capturing)),
         max(version) FILTER (WHERE job IN ('truncate', 'after_truncate') AND tgenabled = 'A'),
         count(*) FILTER (WHERE job = ANY (capturing) AND tgenabled::text = CASE job WHEN 'row' THEN 'A' WHEN 'replica' THEN 'R' ELSE 'O' END)
  INTO versions, truncation, working
  FROM (SELECT substr(tgname, length(prefix) + 1) AS job, CASE WHEN is_covered AND tgenabled = 'O' THEN 'A' ELSE tgenabled END AS tgenabled,
               concat(oid, ':', CASE WHEN is_covered THEN NULL ELSE xmin END) AS version
        FROM pg_trigger WHERE tgrelid = member AND starts_with(tgname, prefix)) AS triggers;
  RETURN array_remove(ARRAY[
    mqtd_internal.new_fact('triggers', member, source.number, versions),
    -- A new partition has none yet, and its file stands in for it.
    CASE WHEN truncation IS NOT NULL THEN mqtd_internal.new_fact('truncate trigger', member, source.number, truncation) END,
    CASE WHEN is_foreign OR working < cardinality(capturing) OR source.capture = 'statements' AND truncation IS NULL
      THEN mqtd_internal.new_fact('triggers off', member) END
  ], NULL);
END $$;

-- A column's definition is all that its catalog row and its default say.
CREATE OR REPLACE FUNCTION mqtd_internal.column_facts(member oid) RETURNS mqtd_internal.fact[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT mqtd_internal.new_fact('column', member, attnum, pg_attribute.xmin::text, hashtext(concat(
      attname, atttypid, atttypmod, attcollation, attnotnull, attidentity, attstorage, attcompression, attstattarget, attoptions, attacl::text,
      atthasmissing, attinhcount, pg_attrdef.oid))::text)
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = member AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
END $$;

-- Only the generated columns that some view reads count.
CREATE OR REPLACE FUNCTION mqtd_internal.generation_facts(source mqtd_internal.sources, members oid[]) RETURNS mqtd_internal.fact[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT mqtd_internal.new_fact('generated column', own.attrelid, own.attnum, pg_attrdef.oid::text)
    FROM pg_attribute AS root
    JOIN pg_attribute AS own ON own.attrelid = ANY (members) AND own.attname = root.attname AND own.attgenerated <> ''
    JOIN pg_attrdef ON (adrelid, adnum) = (own.attrelid, own.attnum)
    WHERE root.attrelid = source.relation AND root.attnum IN (
      SELECT refobjsubid FROM pg_depend WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = source.relation)
    ORDER BY 1);
END $$;

-- While this holds, an MQT's position is one in this server's transactions, and the log has all that lies beyond it.
CREATE OR REPLACE FUNCTION mqtd_internal.log_fact(source mqtd_internal.sources) RETURNS mqtd_internal.fact
LANGUAGE sql STABLE
RETURN (SELECT mqtd_internal.new_fact('log', relation, number, concat(cuts, ':', xmin)) FROM mqtd_internal.sources WHERE (mqt, number) = (source.mqt, source.number));

CREATE OR REPLACE FUNCTION mqtd_internal.triggered_source_facts(source mqtd_internal.sources) RETURNS mqtd_internal.fact[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  members oid[] := ARRAY[source.relation];
  facts mqtd_internal.fact[];
  member record;
BEGIN
  IF source.capture = 'rows' THEN
    facts := mqtd_internal.membership_facts(source);
    members := mqtd_internal.known_members(facts, source.number);
  ELSE
    facts := mqtd_internal.column_facts(source.relation);
    -- An inserts-only MQT has a trigger that waits for its source to become a partition.
    IF (mqtd_internal.is_hypertable(source.relation) OR EXISTS (SELECT FROM pg_inherits WHERE source.relation IN (inhrelid, inhparent))) AND NOT EXISTS (
      SELECT FROM pg_trigger
      WHERE tgrelid = source.relation AND tgname = mqtd_internal.trigger_prefix(source.mqt, source.number) || 'attached' AND pg_partition_root(tgrelid) IS NOT NULL)
    THEN
      facts := facts || mqtd_internal.new_fact('in hierarchy', source.relation);
    END IF;
  END IF;
  IF source.log IS NOT NULL THEN
    facts := facts || mqtd_internal.log_fact(source);
  END IF;
  IF mqtd_internal.is_distributed(source.relation) THEN
    facts := facts || mqtd_internal.new_fact('distributed', source.relation);
  ELSIF row_security_active(source.relation) THEN
    facts := facts || mqtd_internal.new_fact('rows hidden', source.relation);
  ELSIF NOT has_any_column_privilege(source.relation, 'SELECT') THEN
    facts := facts || mqtd_internal.new_fact('reading denied', source.relation);
  END IF;

  FOR member IN SELECT oid, relkind, relpersistence, relfilenode FROM pg_class WHERE oid = ANY (members) AND relkind <> 'p' ORDER BY oid LOOP
    facts := facts || mqtd_internal.trigger_facts(source, member.oid, member.relkind = 'f');
    -- A standby can read neither such a table nor the canary.
    IF member.relpersistence = 'u' AND NOT pg_is_in_recovery() THEN
      facts := facts || mqtd_internal.new_fact(
        (CASE WHEN EXISTS (SELECT FROM mqtd_internal.canaries WHERE mqt = source.mqt) THEN 'unlogged' ELSE 'crashed' END)::mqtd_internal.fact_kind, member.oid);
    END IF;
    IF source.capture = 'rows' THEN
      facts := facts || mqtd_internal.new_fact('file', member.oid, source.number, member.relfilenode::text);
    END IF;
  END LOOP;
  RETURN facts || mqtd_internal.generation_facts(source, members);
END $$;

-- The guard is the two triggers that keep others from writing the MQT itself, or notice when they do.
CREATE OR REPLACE FUNCTION mqtd_internal.guard_fact(target integer) RETURNS mqtd_internal.fact
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT CASE WHEN mqtd_internal.is_hypertable(stored) THEN mqtd_internal.new_fact('in hierarchy', stored)
      WHEN string_agg(tgenabled::text, '' ORDER BY tgname) = 'AR'
      THEN mqtd_internal.new_fact('guard', stored, NULL, string_agg(concat(pg_trigger.oid, ':', pg_trigger.xmin), ',' ORDER BY tgname))
      ELSE mqtd_internal.new_fact('guard off', stored) END
    FROM mqtd_internal.mqts
    LEFT JOIN pg_trigger ON tgrelid = stored AND tgname IN ('mqtd_refuse_writes', 'mqtd_replicated_writes')
    WHERE id = target GROUP BY stored);
END $$;

-- A hash of the definitions, and of the versions of the rows that the facts of plain tables come from. It is much cheaper to work out
-- than those facts, above all in a new connection, where each further catalog, sort or function would cost half a millisecond.
CREATE OR REPLACE FUNCTION mqtd_internal.stamp_of(state mqtd_internal.states, relations oid[], names text[]) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
  stamp bigint;
BEGIN
  -- An empty table can become a hypertable with no change to those rows.
  IF mqtd_internal.has_timescale() THEN
    IF EXISTS (SELECT FROM unnest(relations) AS relation WHERE mqtd_internal.is_hypertable(relation)) THEN
      RETURN NULL;
    END IF;
  END IF;
  stamp := (
    SELECT bit_xor(hashtextextended(version, 0))
    FROM (
      SELECT concat(xmin, ctid, row_security_active(oid), has_any_column_privilege(oid, 'SELECT')) FROM pg_class WHERE oid = ANY (relations)
      UNION ALL SELECT concat('a', xmin, ctid) FROM pg_attribute WHERE attrelid = ANY (relations)
      UNION ALL SELECT concat('i', xmin, ctid) FROM pg_inherits WHERE inhrelid = ANY (relations)
      UNION ALL SELECT concat('t', xmin, ctid, oid) FROM pg_trigger WHERE tgrelid = ANY (relations)
      UNION ALL SELECT concat('s', xmin, ctid) FROM mqtd_internal.sources WHERE mqt = state.mqt
    ) AS rows (version));
  IF cardinality(state.views) + cardinality(state.functions) + cardinality(state.enums) > 0 OR state.definitions <> '' THEN
    -- The facts of functions are slow to work out, so their own stamp stands in for them.
    IF cardinality(state.functions) > 0 THEN
      stamp := stamp # coalesce(mqtd_internal.function_stamp(state.functions, names::name[]), '0');
      state.functions := '{}';
    END IF;
    RETURN hashtextextended(mqtd_internal.definition_facts(state)::text, stamp);
  END IF;
  RETURN stamp;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.observe(state mqtd_internal.states) RETURNS mqtd_internal.observation
LANGUAGE plpgsql STABLE AS $$
DECLARE
  source mqtd_internal.sources;
  observed mqtd_internal.observation;
BEGIN
  observed.facts := mqtd_internal.guard_fact(state.mqt) || mqtd_internal.shard_facts(state.mqt);
  FOR source IN SELECT * FROM mqtd_internal.sources WHERE mqt = state.mqt ORDER BY number LOOP
    IF source.capture = 'wal' THEN
      observed.facts := observed.facts || mqtd_internal.wal_fact(source);
    ELSE
      observed.facts := observed.facts || mqtd_internal.triggered_source_facts(source);
    END IF;
  END LOOP;
  -- A table that once had a child can get another without a change to its own catalog rows.
  IF NOT EXISTS (SELECT FROM unnest(observed.facts) WHERE kind NOT IN ('triggers', 'truncate trigger', 'guard', 'column', 'log'))
    AND NOT EXISTS (SELECT FROM mqtd_internal.sources JOIN pg_class ON oid = relation WHERE mqt = state.mqt AND (capture <> 'statements' OR relhassubclass))
  THEN
    observed.relations := ARRAY(SELECT DISTINCT subject FROM unnest(observed.facts) ORDER BY 1);
    observed.names := mqtd_internal.names_in(state.functions);
    observed.stamp := mqtd_internal.stamp_of(state, observed.relations, observed.names);
  END IF;
  observed.facts := observed.facts || mqtd_internal.definition_facts(state);
  RETURN observed;
END $$;
