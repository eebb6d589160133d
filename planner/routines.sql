-- What the steps of a plan call.

-- Lasts until the calling function returns, as that function sets plan_cache_mode itself.
CREATE OR REPLACE FUNCTION mqtd_internal.plan_afresh() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
  RETURN pg_catalog.set_config('plan_cache_mode', 'force_custom_plan', true);
END $$;

-- Small changes reuse one plan for each step, since planning would cost more than running it.
-- From the first step that gives many rows, each is planned for its real sizes.
CREATE OR REPLACE FUNCTION mqtd_internal.are_many(rows integer) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN rows > 40;

-- Adds a step to the laps. It stops a merge whose time is up before the next step is planned.
CREATE OR REPLACE FUNCTION mqtd_internal.end_step(laps mqtd_internal.lap[], step text, rows integer, deadline timestamptz) RETURNS mqtd_internal.lap[]
LANGUAGE plpgsql AS $$
BEGIN
  IF mqtd_internal.are_many(rows) THEN
    PERFORM mqtd_internal.plan_afresh();
  END IF;
  IF clock_timestamp() > deadline THEN
    RAISE SQLSTATE '54M01' USING MESSAGE = format('the step "%s" outran the merge''s budget of time', step);
  END IF;
  RETURN array_append(laps, ROW(step, clock_timestamp(), rows)::mqtd_internal.lap);
END $$;

-- Two UPDATEs can swap values, which a unique index refuses unless it holds all of the key that they keep, or nothing else.
-- But to delete a row and insert it again would take along the rows that refer to it, which is worse than a refresh that fails.
CREATE OR REPLACE FUNCTION mqtd_internal.refuses_updates(index oid, key smallint[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  indexed oid := (
    SELECT indrelid FROM pg_index, LATERAL (SELECT (indkey::int2[])[0:indnkeyatts - 1]) AS _ (columns)
    WHERE indexrelid = index AND (indisexclusion OR NOT (columns @> key OR columns <@ key AND indpred IS NULL)));
BEGIN
  IF indexed IS NULL THEN
    RETURN false;
  END IF;
  RETURN NOT EXISTS (
    SELECT FROM pg_trigger
    WHERE tgrelid = indexed AND tgfoid IN ('"RI_FKey_cascade_del"'::regproc, '"RI_FKey_setnull_del"'::regproc, '"RI_FKey_setdefault_del"'::regproc));
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.missing_row() RETURNS tid
LANGUAGE plpgsql AS $$
BEGIN
  RAISE data_corrupted USING MESSAGE = 'a row that should leave the table is not in it';
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.fixed_time(value text) RETURNS text
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
  IF value COLLATE "C" ~* '(now|today|tomorrow|yesterday)' THEN
    RAISE SQLSTATE 'MQ002' USING MESSAGE = 'a source holds a word such as ''now'' as a time, so the result moves with the clock';
  END IF;
  RETURN value;
END $$;

-- The same for a value whose texts a function may cast to times. Most such texts are no times at all, so the word alone is not enough.
CREATE OR REPLACE FUNCTION mqtd_internal.fixed_times(value anyelement) RETURNS anyelement
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  part text;
BEGIN
  IF value::text COLLATE "C" ~* 'now|today|tomorrow|yesterday|\\u00[4-7]' THEN
    FOR part IN SELECT leaf #>> '{}' FROM jsonb_path_query(to_jsonb(value), 'strict $.** ? (@.type() == "string")') AS _ (leaf) LOOP
      CONTINUE WHEN part COLLATE "C" !~* '(^|[^a-z])(now|today|tomorrow|yesterday)($|[^a-z])';
      BEGIN
        -- A bracket starts an array, a range, a row or a document, whose parts may be times.
        PERFORM part::timestamptz WHERE part COLLATE "C" !~ '^\s*[[({<"]';
        PERFORM mqtd_internal.fixed_time(part);
      EXCEPTION WHEN data_exception THEN
        NULL;
      END;
    END LOOP;
  END IF;
  RETURN value;
END $$;
