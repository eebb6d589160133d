-- What every worker has for one MQT. Each MQT's schema gets a copy, under its own name in place of mqtd_shards.

CREATE TYPE mqtd_shards.lap AS (step text, ended_at timestamptz, rows bigint);

-- This node's copy of a reference table, if it has one.
CREATE FUNCTION mqtd_shards.own_copy(whole regclass) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN to_regclass(shard_name(whole, get_shard_id_for_distribution_column(whole)));
END $$;

-- Counts the staged changes to a reference table that a ticket has not taken.
CREATE FUNCTION mqtd_shards.count_untaken(staged text, taken uuid[]) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
  total bigint;
BEGIN
  EXECUTE format('SELECT count(*) FROM %s WHERE mqtd_batch NOT IN (SELECT unnest($1))', mqtd_shards.own_copy(staged::regclass)) INTO total USING taken;
  RETURN total;
END $$;

-- The part of a distributed or reference table that lies beside a shard of the tickets.
CREATE FUNCTION mqtd_shards.beside(shard bigint, whole regclass) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT to_regclass(CASE WHEN cardinality(parse_ident(name)) = 1 THEN 'public.' ELSE '' END || name)
    FROM pg_dist_shard AS part, pg_dist_shard AS own, LATERAL (SELECT shard_name(whole, part.shardid)) AS _ (name)
    WHERE part.logicalrelid = whole AND own.shardid = shard AND (part.shardminvalue IS NULL OR part.shardminvalue = own.shardminvalue));
END $$;

-- A shard without a ticket may be getting its first one in another connection, unless it has no rows at all.
CREATE FUNCTION mqtd_shards.is_empty(shard bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  spread regclass;
  has_rows boolean;
BEGIN
  FOR spread IN SELECT whole FROM mqtd_shards.tables() JOIN pg_dist_partition ON logicalrelid = whole AND partmethod = 'h' LOOP
    EXECUTE format('SELECT EXISTS (TABLE %s)', mqtd_shards.beside(shard, spread)) INTO has_rows;
    IF has_rows THEN
      RETURN false;
    END IF;
  END LOOP;
  RETURN true;
END $$;

-- Deletes from this node's copy the staged changes to a reference table that all its shards have taken. One that comes
-- here later is recomputed. To delete them through Citus would keep the transaction from joining any reference table afterwards.
CREATE FUNCTION mqtd_shards.forget_taken(staged text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  own regclass := mqtd_shards.own_copy(staged::regclass);
BEGIN
  IF pg_try_advisory_xact_lock('pg_class'::regclass::oid::integer, own::oid::integer) THEN
    EXECUTE (
      SELECT concat(format('DELETE FROM %s WHERE true', own), string_agg(format(
        ' AND (mqtd_batch IN (SELECT unnest(taken) FROM %1$s) OR (SELECT mqtd_shards.is_empty(%2$s) WHERE NOT EXISTS (TABLE %1$s)))',
        shard_name(logicalrelid, shardid), shardid), ''))
      FROM pg_dist_shard JOIN pg_dist_placement USING (shardid) JOIN pg_dist_local_group USING (groupid)
      WHERE logicalrelid = 'mqtd_shards.tickets'::regclass);
  END IF;
END $$;

-- Changes when one of a shard's tables is moved, split, truncated or rewritten, or a trigger of the MQT on it is touched.
-- It is NULL while one of those triggers is off.
CREATE FUNCTION mqtd_shards.facts(shard bigint, tables regclass[]) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN (
    SELECT CASE WHEN bool_and(tgenabled IN ('A', 'R')) THEN md5(concat(
      shard, ' ', 'mqtd_shards.tickets'::regclass::oid, ARRAY(SELECT pg_relation_filenode(unnest(tables))),
      string_agg(concat(pg_trigger.oid, ':', pg_trigger.xmin), ',' ORDER BY pg_trigger.oid)))
    END
    FROM pg_trigger
    WHERE tgrelid = ANY (tables::oid[]) AND starts_with(tgfoid::regproc::text, 'mqtd_shards.'));
END $$;

-- A move, a TRUNCATE and a rewrite show to snapshots that should not see them yet.
CREATE FUNCTION mqtd_shards.check_snapshot(tables regclass[]) RETURNS void
LANGUAGE plpgsql STABLE SET citus.override_table_visibility = off AS $$
BEGIN
  IF EXISTS (SELECT FROM unnest(tables) AS part WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = part AND relfilenode = pg_relation_filenode(part))) THEN
    RAISE serialization_failure USING MESSAGE = 'could not serialize access: a shard was moved or rebuilt after this snapshot was taken', HINT = 'Retry the transaction.';
  END IF;
END $$;

-- Gives a shard its code, in place of any that is left from when it was last on this worker.
CREATE FUNCTION mqtd_shards.create_code(shard bigint) RETURNS void
LANGUAGE plpgsql SET citus.enable_ddl_propagation = off SET client_min_messages = warning SET check_function_bodies = off AS $$
DECLARE
  prefix text := 'shard_' || shard || '_';
  statement text;
  named record;
  code text := replace(replace(mqtd_shards.code(), 'mqtd_shards.shard_', 'mqtd_shards.' || prefix), 'mqtd_shards."shard"', shard::text);
BEGIN
  FOREACH statement IN ARRAY ARRAY(
    SELECT format('DROP ROUTINE IF EXISTS %s CASCADE', oid::regprocedure) FROM pg_proc
    WHERE pronamespace = 'mqtd_shards'::regnamespace AND starts_with(proname, prefix)
  ) || ARRAY(
    SELECT format('DROP %s IF EXISTS %s CASCADE', CASE relkind WHEN 'v' THEN 'VIEW' ELSE 'TYPE' END, oid::regclass) FROM pg_class
    WHERE relnamespace = 'mqtd_shards'::regnamespace AND starts_with(relname, prefix) AND relkind IN ('v', 'c')
  ) LOOP
    EXECUTE statement;
  END LOOP;
  FOR named IN SELECT format('mqtd_shards."%s"', name) AS token, mqtd_shards.beside(shard, whole)::text AS part FROM mqtd_shards.tables() LOOP
    IF named.part IS NULL THEN
      RAISE undefined_table USING MESSAGE = format('shard %s lacks its part of %s', shard, named.token);
    END IF;
    code := replace(replace(code, quote_literal(named.token), quote_literal(named.part)), named.token, named.part);
  END LOOP;
  EXECUTE code;
END $$;

-- Fires once on each shard of the table calls. The lock outlasts a crash in a prepared transaction, whose outcome the next refresh must wait for.
CREATE FUNCTION mqtd_shards.refresh_shard() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  shard bigint := substring(TG_TABLE_NAME FROM '\d+$');
BEGIN
  PERFORM pg_advisory_xact_lock('pg_class'::regclass::oid::integer, TG_RELID::integer);
  PERFORM mqtd_shards.check_not_splitting(TG_RELID);
  IF to_regproc(format('mqtd_shards.shard_%s_watched', shard)) IS NULL THEN
    PERFORM mqtd_shards.create_code(shard);
  END IF;
  EXECUTE format('SELECT mqtd_shards.shard_%s_refresh($1)', shard) USING TG_OP = 'UPDATE';
  RETURN NULL;
END $$;

-- Tells whether a ticket still fits its shard.
CREATE FUNCTION mqtd_shards.is_current(shard bigint, facts text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN (facts = mqtd_shards.facts(shard, ARRAY(SELECT mqtd_shards.beside(shard, whole) FROM mqtd_shards.tables() WHERE watched))) IS TRUE;
END $$;
