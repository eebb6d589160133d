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

-- The time up to which an MQT's rows held all changes to the base tables, at some moment. Infinity stands for the present.
-- One whose method is append counts as a base table.
CREATE OR REPLACE FUNCTION mqtd_internal.caught_up_until(target integer, moment timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
  this record;
  since timestamptz;
BEGIN
  SELECT method, refresh = 'deferred' AND NOT realtime AS lags, reads, last_success INTO this
  FROM mqtd_internal.mqts JOIN mqtd_internal.states ON mqt = id WHERE id = target;
  IF this.last_success IS NULL THEN
    RETURN '-infinity';
  ELSIF this.method = 'append' THEN
    RETURN 'infinity';
  ELSIF this.lags AND EXISTS (SELECT FROM mqtd_internal.runs WHERE mqt = target AND error IS NULL AND finished_at > moment AND updated + deleted + inserted > 0) THEN
    SELECT coalesce(max(started_at), '-infinity') INTO since FROM mqtd_internal.runs WHERE mqt = target AND error IS NULL AND finished_at <= moment;
  ELSE
    SELECT mqtd_internal.behind_since(target, state, detail, pending_changes) INTO since FROM mqtd_internal.condition(target);
  END IF;
  RETURN least(since, moment, (SELECT min(mqtd_internal.caught_up_until(lower, least(since, moment))) FROM unnest(this.reads) AS lower));
END $$;

-- The same for all MQTs that one which freezes reads, or NULL. It comes before that one's refresh, as they may move on during it.
CREATE OR REPLACE FUNCTION mqtd_internal.inputs_until(target integer) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
  RETURN (SELECT min(mqtd_internal.caught_up_until(lower, 'infinity')) FROM mqtd_internal.mqts, unnest(reads) AS lower WHERE id = target AND freeze_when <> '');
END $$;

-- A bound, with a moment in the place of the clock.
CREATE OR REPLACE FUNCTION mqtd_internal.bound_at(bound text, moment timestamptz) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT string_agg(CASE WHEN NOT mqtd_internal.mentions_clock(token) THEN token ELSE format('to_timestamp(%s)::%s', extract(epoch FROM moment), CASE
    WHEN token = 'CURRENT_DATE' THEN 'date'
    WHEN token ~ '^(CURRENT_TIME|LOCALTIME)' THEN lower(regexp_replace(token, '^(CURRENT_|LOCAL)', '')) || CASE WHEN token ~ '^CURRENT' THEN ' with time zone' ELSE '' END
    ELSE 'timestamptz' END) END, '' ORDER BY place)
  FROM regexp_matches(bound, $re$'(?:[^']|'')*'|"(?:[^"]|"")*"|\w+(?:\(\d*\))?|.$re$, 'g') WITH ORDINALITY AS _ (hit, place), unnest(hit) AS token
$$;

-- Over stale MQTs, a row that froze would keep a stale value. So it freezes only what a refresh would have when those
-- were last up to date, and nothing if that was before the MQT was made.
CREATE OR REPLACE FUNCTION mqtd_internal.safe_bounds(definition mqtd_internal.mqts, inputs_until timestamptz) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
  horizon mqtd_internal.horizon;
BEGIN
  IF inputs_until < greatest(now(), definition.created_at) THEN
    FOR place IN 1 .. cardinality(definition.horizons) LOOP
      horizon := definition.horizons[place];
      CONTINUE WHEN horizon.expires;
      horizon.bound := CASE WHEN inputs_until < definition.created_at THEN 'NULL' ELSE mqtd_internal.bound_at(horizon.bound, inputs_until) END;
      definition.horizons[place] := horizon;
    END LOOP;
  END IF;
  RETURN mqtd_internal.present_bounds(definition);
END $$;

-- Follows a refresh.
CREATE OR REPLACE FUNCTION mqtd_internal.pass_horizons(INOUT run mqtd_internal.runs, inputs_until timestamptz)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  expired bigint;
BEGIN
  SELECT mqtd_internal.move_horizons(id, mqtd_internal.safe_bounds(mqts, inputs_until)) INTO expired FROM mqtd_internal.mqts
  WHERE id = run.mqt AND horizons <> '{}';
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
