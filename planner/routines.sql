-- What the steps of a plan call.

-- Lasts until the calling function returns, as that function sets plan_cache_mode itself.
CREATE OR REPLACE FUNCTION mqtd_internal.plan_afresh() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
  RETURN pg_catalog.set_config('plan_cache_mode', 'force_custom_plan', true);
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
