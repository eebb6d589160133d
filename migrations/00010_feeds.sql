-- +goose Up
SET LOCAL search_path = pg_catalog, pg_temp;

-- Feeds, inlets and MQTs draw their ids from one sequence, which is the order in which their
-- triggers fire. The hidden objects of feed 12 are named f12_….
CREATE TABLE mqtd_internal.feeds (
  id integer PRIMARY KEY,
  name text NOT NULL UNIQUE,
  query text NOT NULL,
  source regclass NOT NULL,
  target regclass NOT NULL,
  on_error text NOT NULL,
  settings jsonb NOT NULL,
  -- The source's columns that make up the type f12_row, which holds what the query uses of a row.
  fields text NOT NULL DEFAULT '',
  applied boolean NOT NULL,
  -- Unset until its backfill is done.
  published boolean NOT NULL
);

CREATE TABLE mqtd_internal.inlets (
  id integer PRIMARY KEY DEFAULT nextval('mqtd_internal.mqts_id_seq'),
  relation regclass NOT NULL,
  columns text NOT NULL,
  applied boolean NOT NULL
);

-- Rows that a feed failed on or, with no error, that wait for its backfill to end. Used is the text
-- of an f12_row, and is NULL once that type has changed.
CREATE TABLE mqtd_internal.kept (
  id bigint GENERATED ALWAYS AS IDENTITY,
  feed integer NOT NULL,
  kept_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  error text,
  used text,
  whole json NOT NULL,
  PRIMARY KEY (feed, id)
);

-- +goose StatementBegin
-- Runs a feed over a batch. Given the whole rows too, it halves a batch that fails until it has
-- found the rows at fault, and keeps those.
CREATE FUNCTION mqtd_internal.deliver(target integer, batch anyarray, whole json[]) RETURNS void
LANGUAGE plpgsql SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1 AS $$
DECLARE
  half integer := cardinality(batch) / 2;
  detail text;
  violated text;
BEGIN
  EXECUTE format('SELECT mqtd_internal.f%s_run($1)', target) USING batch;
EXCEPTION WHEN OTHERS THEN
  IF whole IS NULL OR NOT mqtd_internal.recoverable(SQLSTATE) THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, violated = CONSTRAINT_NAME;
    RAISE USING ERRCODE = SQLSTATE, DETAIL = detail, CONSTRAINT = violated,
      MESSAGE = format('feed %s failed: %s', (SELECT name FROM mqtd_internal.feeds WHERE id = deliver.target), SQLERRM);
  ELSIF half = 0 THEN
    INSERT INTO mqtd_internal.kept (feed, error, used, whole) VALUES (target, SQLERRM, batch[1]::text, whole[1]);
  ELSE
    PERFORM mqtd_internal.deliver(target, batch[:half], whole[:half]), mqtd_internal.deliver(target, batch[half + 1:], whole[half + 1:]);
  END IF;
END $$;

-- A query for a table's rows as a feed takes them: what it uses of each, and if asked the whole.
CREATE FUNCTION mqtd_internal.feed_rows(target integer, source text, whole boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN format('SELECT ROW(mqtd_used.*)::mqtd_internal.f%s_row AS used, %s AS whole FROM %s AS r, LATERAL (SELECT true%s) AS mqtd_used',
    target, CASE WHEN whole THEN 'row_to_json(r.*)' ELSE 'NULL::json' END, source, mqtd_internal.select_list(format('mqtd_internal.f%s_columns', target)::regproc));
END $$;

-- A query that delivers such rows, in batches well within what an array can hold.
CREATE FUNCTION mqtd_internal.delivery(target integer, rows text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN format($sql$
  SELECT count(delivered) FROM (
    SELECT mqtd_internal.deliver(%s, array_agg(used), array_agg(whole) FILTER (WHERE whole IS NOT NULL)) AS delivered
    FROM (SELECT *, sum(pg_column_size(used) + coalesce(pg_column_size(whole), 0)) OVER (ROWS UNBOUNDED PRECEDING) / 100000000 AS batch
          FROM (%s) AS rows) AS numbered
    GROUP BY batch
  ) AS batches$sql$, target, rows);

-- Its arguments are the feed's id and fail, keep or hold. A writer with an old snapshot could
-- not read them from a table.
CREATE FUNCTION mqtd_internal.feed() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1 AS $$
DECLARE
  target integer := TG_ARGV[0];
  rows text := mqtd_internal.feed_rows(target, CASE TG_LEVEL WHEN 'ROW' THEN '(SELECT ($1).*)' ELSE 'mqtd_new' END, TG_ARGV[1] <> 'fail');
BEGIN
  IF TG_ARGV[1] = 'hold' THEN
    EXECUTE format('INSERT INTO mqtd_internal.kept (feed, used, whole) SELECT %s, used::text, whole FROM (%s) AS rows', target, rows) USING NEW;
  ELSIF TG_ARGV[1] = 'fail' AND TG_LEVEL = 'ROW' THEN
    -- To name the feed in an error would cost a subtransaction for each row.
    EXECUTE format('SELECT mqtd_internal.f%s_run(ARRAY[used]) FROM (%s) AS rows', target, rows) USING NEW;
  ELSE
    EXECUTE mqtd_internal.delivery(target, rows) USING NEW;
  END IF;
  RETURN NULL;
END $$;

-- An inlet's row is gone before its statement ends. Feeds and MQTs still find it in the transition table.
CREATE FUNCTION mqtd_internal.empty_inlet() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  EXECUTE format('DELETE FROM %s WHERE ctid = $1', TG_RELID::regclass) USING NEW.ctid;
  RETURN NULL;
END $$;

-- Deletes the staged rows of an inserts-only MQT on which its query raises a data error, and says which.
CREATE FUNCTION mqtd_internal.drop_faulty(target integer) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
  staged text := format('mqtd_internal.m%s_s1_staged', target);
  change regtype := format('mqtd_internal.m%s_s1_change', target);
  others text := repeat(', NULL', (SELECT count(*)::integer - 1 FROM mqtd_internal.sources WHERE mqt = target));
  fields text := (SELECT string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute JOIN pg_type ON attrelid = typrelid WHERE pg_type.oid = change);
  place tid;
  shown text;
BEGIN
  FOR place IN EXECUTE 'SELECT ctid FROM ' || staged LOOP
    BEGIN
      EXECUTE format('SELECT mqtd_internal.m%s_changes(ROW(ARRAY[ROW(%s)::%s]%s)::mqtd_internal.m%s_input) FROM %s WHERE ctid = $1', target, fields, change, others, target, staged) USING place;
    EXCEPTION WHEN data_exception OR plpgsql_error THEN
      EXECUTE format('DELETE FROM %s WHERE ctid = $1 RETURNING ROW(%s)::text', staged, regexp_replace(fields, '^mqtd_weight,?', '')) INTO shown USING place;
      RETURN NEXT shown || ': ' || SQLERRM;
    END;
  END LOOP;
END $$;

CREATE VIEW mqtd.kept_rows AS
SELECT name AS feed, kept_at, error, whole AS row
FROM mqtd_internal.kept
JOIN mqtd_internal.feeds ON feeds.id = feed AND published;
COMMENT ON VIEW mqtd.kept_rows IS 'The rows that feeds with --on-error keep have failed on.';

CREATE VIEW mqtd.feeds AS
SELECT 'feed' AS kind, name, (SELECT source::text FROM pg_class WHERE oid = source) AS source,
       (SELECT target::text FROM pg_class WHERE oid = target) AS target, on_error,
       CASE
         WHEN NOT published THEN 'creating'
         WHEN NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = source AND tgname = 'mqtd_' || lpad(id::text, 7, '0') || '_feed' AND tgenabled <> 'D') THEN 'broken'
         WHEN kept_rows > 0 THEN 'failed'
         ELSE 'fresh'
       END AS state,
       kept_rows, (SELECT error FROM mqtd_internal.kept WHERE feed = feeds.id ORDER BY id DESC LIMIT 1) AS last_error, id
FROM mqtd_internal.feeds
CROSS JOIN LATERAL (SELECT count(*) FROM mqtd_internal.kept WHERE feed = feeds.id) AS _ (kept_rows)
UNION ALL
SELECT 'inlet', relation::text, NULL, NULL, NULL, 'fresh', 0, NULL, id
FROM mqtd_internal.inlets
JOIN pg_class ON oid = relation;
COMMENT ON VIEW mqtd.feeds IS 'Each feed and inlet, and its state.';

CALL mqtd_internal.seal('');
GRANT EXECUTE ON FUNCTION mqtd_internal.condition TO PUBLIC;
-- Kept rows are the source's own, so default privileges must not open them.
DO $$
DECLARE
  grantee text;
BEGIN
  FOR grantee IN
    SELECT DISTINCT CASE grants.grantee WHEN 0 THEN 'PUBLIC' ELSE grants.grantee::regrole::text END
    FROM pg_class, aclexplode(relacl) AS grants WHERE oid = 'mqtd.kept_rows'::regclass AND grants.grantee <> relowner
  LOOP
    EXECUTE 'REVOKE ALL ON mqtd.kept_rows FROM ' || grantee;
  END LOOP;
END $$;
-- +goose StatementEnd
