-- Ids are in the names of triggers, and so in every dump. Those of MQTs and logs are drawn from names, so that a dump
-- is the same whatever the order of creation. None is drawn twice, as old snapshots and cached plans may still hold it.
-- Inlets and trials count up from 1.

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

-- Triggers fire in the order of their ids. So an MQT's is in a block above those of the MQTs that it reads,
-- and an inline one's is also above the feeds and the MQTs of its mode on its sources. Name is qualified.
CREATE OR REPLACE FUNCTION mqtd_internal.new_mqt_id(name text, refresh text, query regclass) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  block CONSTANT integer := 100000;
  -- A trigger's name has room for seven digits.
  last_block CONSTANT integer := 90;
  sources regclass[] := ARRAY(SELECT mqtd_internal.possible_sources(query));
  highest_read integer := (SELECT coalesce(max(id), 0) FROM mqtd_internal.mqts WHERE relation = ANY (sources));
  highest_beside integer := (
    SELECT max(id) FROM (
      SELECT id FROM mqtd_internal.feeds WHERE source = ANY (sources)
      UNION ALL
      SELECT id FROM mqtd_internal.mqts WHERE CASE WHEN mqts.refresh = new_mqt_id.refresh
        THEN sources && ARRAY(SELECT mqtd_internal.possible_sources(to_regclass(mqtd_internal.hidden_name(id, 'query')))) END
    ) AS beside
    WHERE new_mqt_id.refresh <> 'deferred');
BEGIN
  RETURN mqtd_internal.take_id(greatest(
    least(highest_read / block + 1, last_block) * block + mqtd_internal.hash_below(name, block), highest_read + 1, highest_beside + 1));
END $$;

-- A feed comes after all that there is.
CREATE OR REPLACE FUNCTION mqtd_internal.new_feed_id() RETURNS integer
LANGUAGE sql
RETURN mqtd_internal.take_id(greatest((SELECT max(id) + 1 FROM mqtd_internal.mqts), (SELECT max(id) + 1 FROM mqtd_internal.feeds), 100000));

CREATE OR REPLACE FUNCTION mqtd_internal.new_log_id(source regclass) RETURNS integer
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off
RETURN mqtd_internal.take_id(10000000 + mqtd_internal.hash_below(source::text, 10000000));
