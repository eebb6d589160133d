-- A refresh ends by moving an MQT's horizons on. All that writes the MQT leaves out the rows behind them,
-- so that alone freezes those rows. The caller holds the MQT's state, and has stopped its writers.

-- The further of two bounds for each horizon. NULL stands for none.
CREATE OR REPLACE FUNCTION mqtd_internal.further_bounds(horizons mqtd_internal.horizon[], these text[], those text[]) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  further text[];
BEGIN
  EXECUTE (
    SELECT format('SELECT ARRAY[%s]::text[]', string_agg(
      format('CASE WHEN %1$L::%3$s >= %2$L::%3$s THEN %1$L ELSE coalesce(%2$L, %1$L) END', these[place], those[place], type), ', ' ORDER BY place))
    FROM unnest(horizons) WITH ORDINALITY AS _ (expires, test, key, operator, type, bound, place)
  ) INTO further;
  RETURN further;
END $$;

-- Moves horizons on to some bounds, has the operators forget what lies behind, and returns how many rows expired.
CREATE OR REPLACE FUNCTION mqtd_internal.move_horizons(target integer, bounds text[]) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  this record;
  callers_settings jsonb;
  was_writing text := mqtd_internal.note('writing', target);
  expired bigint := 0;
BEGIN
  SELECT horizons, passed, stored, settings INTO STRICT this FROM mqtd_internal.mqts JOIN mqtd_internal.states ON mqt = id WHERE id = target;
  bounds := mqtd_internal.further_bounds(this.horizons, this.passed, bounds);
  IF bounds = this.passed THEN
    RETURN 0;
  END IF;
  UPDATE mqtd_internal.states SET passed = bounds WHERE mqt = target;
  callers_settings := mqtd_internal.exchange_settings(this.settings);
  IF to_regproc(mqtd_internal.hidden_name(target, 'forget')) IS NOT NULL THEN
    EXECUTE 'SELECT ' || mqtd_internal.hidden_name(target, 'forget') || '()';
  END IF;
  IF EXISTS (SELECT FROM unnest(this.horizons) WHERE expires) THEN
    PERFORM mqtd_internal.set_note('writing', target, 'yes');
    EXECUTE format('DELETE FROM ONLY %1$s WHERE ctid = ANY (ARRAY(SELECT ctid FROM ONLY %1$s AS stored (%2$s) WHERE %3$s))',
      this.stored, mqtd_internal.column_aliases(this.stored), mqtd_internal.region(this.horizons, bounds, only_expired => true));
    GET DIAGNOSTICS expired = ROW_COUNT;
    PERFORM mqtd_internal.set_note('writing', target, was_writing);
  END IF;
  PERFORM mqtd_internal.exchange_settings(callers_settings);
  RETURN expired;
END $$;

-- The bounds go by the start of the transaction, or of its statement, so they are no later than a refresh's snapshot.
CREATE OR REPLACE FUNCTION mqtd_internal.present_bounds(definition mqtd_internal.mqts) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  -- As text, a time must read back the same under any settings.
  callers_settings jsonb := mqtd_internal.exchange_settings(definition.settings || '{"DateStyle": "ISO"}');
  bounds text[];
BEGIN
  EXECUTE (
    SELECT format('SELECT ARRAY[%s]', string_agg('(' || bound || ')::text', ', ' ORDER BY place))
    FROM unnest(definition.horizons) WITH ORDINALITY AS _ (expires, test, key, operator, type, bound, place)
  ) INTO bounds;
  PERFORM mqtd_internal.exchange_settings(callers_settings);
  RETURN bounds;
END $$;

-- Comes before a first load. A table that has rows by then was restored without mqtd's own, which tell how far
-- its horizons had come. They can have come no further than they would now, so that keeps every frozen row.
CREATE OR REPLACE FUNCTION mqtd_internal.recover_horizons(target integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  definition mqtd_internal.mqts;
  has_rows boolean;
BEGIN
  SELECT mqts.* INTO definition FROM mqtd_internal.mqts JOIN mqtd_internal.states ON mqt = id
  WHERE id = target AND freeze_when <> '' AND published AND passed IS NULL AND last_success IS NULL;
  IF FOUND THEN
    EXECUTE format('SELECT EXISTS (SELECT FROM ONLY %s)', definition.stored) INTO has_rows;
    PERFORM mqtd_internal.move_horizons(target, mqtd_internal.present_bounds(definition)) WHERE has_rows;
  END IF;
END $$;

-- Follows a refresh. Over an MQT that has yet to be filled, it would freeze the gaps, so there it waits.
CREATE OR REPLACE FUNCTION mqtd_internal.pass_horizons(INOUT run mqtd_internal.runs)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  expired bigint;
BEGIN
  SELECT mqtd_internal.move_horizons(id, mqtd_internal.present_bounds(mqts)) INTO expired FROM mqtd_internal.mqts
  WHERE id = run.mqt AND horizons <> '{}' AND (freeze_when = '' OR reads = '{}' OR NOT EXISTS (
    SELECT FROM mqtd_internal.beneath(run.mqt) AS lower JOIN mqtd_internal.states ON mqt = lower.id WHERE depth > 0 AND last_success IS NULL));
  IF expired > 0 THEN
    run.deleted := run.deleted + expired;
    UPDATE mqtd_internal.runs SET deleted = run.deleted
    WHERE mqt = run.mqt AND id = (SELECT max(id) FROM mqtd_internal.runs WHERE mqt = run.mqt) AND finished_at = run.finished_at;
    IF NOT FOUND THEN
      PERFORM mqtd_internal.record_run(run);
    END IF;
  END IF;
END $$;

-- The query for an MQT's frozen rows, and the live ones of its own query.
CREATE OR REPLACE FUNCTION mqtd_internal.frozen_and_live(target integer) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  query regclass := mqtd_internal.hidden_name(target, 'query');
BEGIN
  RETURN format('SELECT %3$s FROM %1$s AS stored (%3$s) WHERE %4$s UNION ALL SELECT * FROM %2$s AS query (%3$s) WHERE %4$s IS NOT TRUE',
    mqtd_internal.hidden_name(target, 'stored'), query, mqtd_internal.column_aliases(query), mqtd_internal.passed_region(target));
END $$;
