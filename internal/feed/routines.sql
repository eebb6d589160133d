-- What the triggers of feeds and inlets run.

-- Runs a feed over a batch. Given the whole rows too, it halves a batch that fails until it has
-- found the rows at fault, and keeps those.
CREATE OR REPLACE FUNCTION mqtd_internal.deliver(target integer, batch anyarray, whole json[]) RETURNS void
LANGUAGE plpgsql SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1 AS $$
DECLARE
  half integer := cardinality(batch) / 2;
  feed record;
  detail text;
  violated text;
BEGIN
  EXECUTE 'SELECT ' || mqtd_internal.feed_object(target, 'run') || '($1)' USING batch;
EXCEPTION WHEN OTHERS THEN
  IF whole IS NULL OR left(SQLSTATE, 2) = '53' OR NOT mqtd_internal.recoverable(SQLSTATE) THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, violated = CONSTRAINT_NAME;
    SELECT name, source INTO feed FROM mqtd_internal.feeds WHERE id = deliver.target;
    -- The batch is the caller's own, but what the query looks up is not.
    IF NOT mqtd_internal.caller_may_read(mqtd_internal.feed_object(target, 'query'), feed.source) THEN
      RAISE USING ERRCODE = SQLSTATE, CONSTRAINT = violated, MESSAGE = format('feed %s failed with the error %s; %s', feed.name, SQLSTATE, mqtd_internal.withheld());
    END IF;
    RAISE USING ERRCODE = SQLSTATE, DETAIL = detail, CONSTRAINT = violated, MESSAGE = format('feed %s failed: %s', feed.name, SQLERRM);
  ELSIF half = 0 THEN
    INSERT INTO mqtd_internal.kept (feed, error, used, whole) VALUES (target, SQLERRM, batch[1]::text, whole[1]);
  ELSE
    PERFORM mqtd_internal.deliver(target, batch[:half], whole[:half]), mqtd_internal.deliver(target, batch[half + 1:], whole[half + 1:]);
  END IF;
END $$;

-- A query for a table's rows as a feed takes them: what it uses of each, and if asked the whole.
CREATE OR REPLACE FUNCTION mqtd_internal.feed_rows(target integer, source text, whole boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN format('SELECT ROW(mqtd_used.*)::%s AS used, %s AS whole FROM %s AS r, LATERAL (SELECT true%s) AS mqtd_used',
    mqtd_internal.feed_object(target, 'row'), CASE WHEN whole THEN 'row_to_json(r.*)' ELSE 'NULL::json' END, source,
    mqtd_internal.select_list(mqtd_internal.feed_object(target, 'columns')::regproc));
END $$;

-- A query that delivers such rows, in batches well within what an array can hold.
CREATE OR REPLACE FUNCTION mqtd_internal.delivery(target integer, rows text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN format($sql$
  SELECT count(delivered) FROM (
    SELECT mqtd_internal.deliver(%s, array_agg(used), array_agg(whole) FILTER (WHERE whole IS NOT NULL)) AS delivered
    FROM (SELECT *, sum(pg_column_size(used) + coalesce(pg_column_size(whole), 0)) OVER (ROWS UNBOUNDED PRECEDING) / 100000000 AS batch
          FROM (%s) AS rows) AS numbered
    GROUP BY batch
  ) AS batches$sql$, target, rows);

-- Its arguments are the feed's id; fail, keep or hold; and whether the query looks other tables up.
-- A writer with an old snapshot could not read them from a table.
CREATE OR REPLACE FUNCTION mqtd_internal.run_feed() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1 AS $$
DECLARE
  target integer := TG_ARGV[0];
  rows text := mqtd_internal.feed_rows(target, CASE TG_LEVEL WHEN 'ROW' THEN '(SELECT ($1).*)' ELSE 'mqtd_new' END, TG_ARGV[1] <> 'fail');
  is_source boolean;
BEGIN
  -- Someone may have copied the trigger to another table, whose values the feed's types would cut short.
  EXECUTE format('SELECT $1 = source OR source IN (SELECT pg_partition_ancestors($1)) OR mqtd_internal.hypertable_of($1) = source FROM %s() AS source',
    mqtd_internal.feed_object(target, 'source'))
  INTO is_source USING TG_RELID::regclass;
  IF is_source IS NOT TRUE THEN
    RETURN NULL;
  ELSIF TG_ARGV[1] = 'hold' THEN
    EXECUTE format('INSERT INTO mqtd_internal.kept (feed, used, whole) SELECT %s, used::text, whole FROM (%s) AS rows', target, rows) USING NEW;
  ELSIF TG_ARGV[1] = 'fail' AND TG_LEVEL = 'ROW' AND (NOT TG_ARGV[2]::boolean OR mqtd_internal.caller_is_owner()) THEN
    -- To name the feed in an error would cost a subtransaction for each row.
    EXECUTE format('SELECT %s(ARRAY[used]) FROM (%s) AS rows', mqtd_internal.feed_object(target, 'run'), rows) USING NEW;
  ELSE
    EXECUTE mqtd_internal.delivery(target, rows) USING NEW;
  END IF;
  RETURN NULL;
END $$;

-- An inlet's row is gone before its statement ends. Feeds and MQTs still find it in the transition table.
-- While one of those is broken, the row stays, as its copy would be lost.
CREATE OR REPLACE FUNCTION mqtd_internal.empty_inlet() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM mqtd_internal.feeds WHERE source = TG_RELID::regclass AND to_regproc(mqtd_internal.feed_object(id, 'run')) IS NULL)
    AND NOT EXISTS (
      SELECT FROM mqtd_internal.sources JOIN mqtd_internal.mqts ON id = mqt
      WHERE sources.relation = TG_RELID::regclass
        AND CASE WHEN mqtd_internal.is_broken(id) THEN EXISTS (SELECT FROM pg_class WHERE oid = mqts.relation) END)
  THEN
    EXECUTE format('DELETE FROM %s WHERE ctid = $1', TG_RELID::regclass) USING NEW.ctid;
  END IF;
  RETURN NULL;
END $$;
