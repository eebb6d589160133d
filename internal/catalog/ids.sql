-- Ids are in the names of triggers, and so in every dump. They are drawn from names, so that a dump
-- is the same whatever the order of creation. None is drawn twice, as old snapshots and cached plans may still hold it.
-- Trials count up from 1.

-- Takes the first id from some point on that has never been used.
CREATE OR REPLACE FUNCTION mqtd_internal.take_id(INOUT candidate integer)
LANGUAGE plpgsql AS $$
BEGIN
  LOOP
    INSERT INTO mqtd_internal.used_ids VALUES (candidate) ON CONFLICT DO NOTHING;
    EXIT WHEN FOUND;
    candidate := candidate + 1;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.hash_below(name text, bound integer) RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN ('x' || left(md5(name), 7))::bit(28)::integer % bound;

-- Triggers fire in the order of their ids. So an MQT's is in a block above those of the MQTs that it reads. Name is qualified.
CREATE OR REPLACE FUNCTION mqtd_internal.id_for_mqt(name text, query regclass) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  block CONSTANT integer := 100000;
  -- A trigger's name has room for seven digits, and inlets and feeds have the blocks above this one.
  last_block CONSTANT integer := 90;
  highest_read integer := (SELECT coalesce(max(id), 0) FROM mqtd_internal.mqts WHERE relation IN (SELECT mqtd_internal.possible_sources(id_for_mqt.query)));
BEGIN
  RETURN mqtd_internal.take_id(greatest(least(highest_read / block + 1, last_block) * block + mqtd_internal.hash_below(name, block), highest_read + 1));
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.id_for_inlet(inlet regclass) RETURNS integer
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off
RETURN mqtd_internal.take_id(9300000 + mqtd_internal.hash_below(inlet::text, 100000));

-- A feed comes after the MQTs, which it may look up. It also comes after the feeds that its source has, as it may look up their targets.
CREATE OR REPLACE FUNCTION mqtd_internal.id_for_feed(name text, fed_by regclass) RETURNS integer
LANGUAGE sql
RETURN mqtd_internal.take_id(greatest(9500000 + mqtd_internal.hash_below(name, 100000), (
  SELECT max(id) + 1 FROM mqtd_internal.feeds
  WHERE coalesce(pg_partition_root(source), source) = coalesce(pg_partition_root(fed_by), fed_by))));

CREATE OR REPLACE FUNCTION mqtd_internal.new_log_id(source regclass) RETURNS integer
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off
RETURN mqtd_internal.take_id(10000000 + mqtd_internal.hash_below(source::text, 10000000));
