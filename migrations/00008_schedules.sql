-- +goose Up
SET LOCAL search_path = pg_catalog, pg_temp;
-- What daemons share. A due time, next_refresh, moves on in the transaction of the refresh that meets it.

ALTER TABLE mqtd_internal.states
  -- The schedule that next_refresh was worked out from.
  ADD COLUMN scheduled text NOT NULL DEFAULT '',
  -- How many scheduled refreshes in a row have failed. If any, next_refresh is a retry.
  ADD COLUMN failures integer NOT NULL DEFAULT 0;

-- +goose StatementBegin
-- Tells whether an MQT that follows only its staged changes has nothing to refresh. In doubt it says no.
CREATE FUNCTION mqtd_internal.is_idle(target integer) RETURNS boolean
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  inline boolean;
  number integer;
  staged boolean;
BEGIN
  SELECT refresh <> 'deferred' INTO inline
  FROM mqtd_internal.mqts JOIN mqtd_internal.states ON mqt = id
  WHERE id = target AND unplanned = '' AND last_success IS NOT NULL AND last_error IS NULL;
  IF NOT FOUND OR to_regclass('mqtd_internal.m' || target || '_anchor') IS NULL THEN
    RETURN false;
  ELSIF inline THEN
    RETURN mqtd_internal.is_current(target);
  END IF;
  FOR number IN SELECT sources.number FROM mqtd_internal.sources WHERE mqt = target LOOP
    EXECUTE format('SELECT EXISTS (SELECT FROM mqtd_internal.m%s_s%s_staged)', target, number) INTO staged;
    IF staged THEN
      RETURN false;
    END IF;
  END LOOP;
  RETURN (SELECT gap IS NULL AND facts = before FROM mqtd_internal.inspect(target));
EXCEPTION WHEN OTHERS THEN
  RETURN false;
END $$;

CALL mqtd_internal.seal('is_idle');
-- +goose StatementEnd
