-- How far MQTs are behind the base tables, and how much room they take.

-- When an MQT was last known to hold all changes to its own sources, or NULL if it holds them now. A change carries
-- no time, so the oldest pending one may have come at any moment since the last refresh began.
CREATE OR REPLACE FUNCTION mqtd_internal.behind_since(target integer, state text, detail text, pending_changes bigint) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT CASE WHEN last_run.finished_at = last_success THEN last_run.started_at ELSE last_success END
    FROM mqtd_internal.mqts JOIN mqtd_internal.states ON states.mqt = id JOIN mqtd_internal.plans USING (mqt)
    LEFT JOIN (SELECT started_at, finished_at FROM mqtd_internal.runs WHERE mqt = target AND error IS NULL ORDER BY id DESC LIMIT 1) AS last_run ON true
    WHERE id = target AND CASE
      WHEN state IN ('creating', 'broken') THEN state = 'broken'
      WHEN realtime THEN false
      WHEN refresh <> 'deferred' THEN detail IS NOT NULL AND state <> 'old code'
      WHEN state NOT IN ('fresh', 'paused') OR pending_changes > 0 OR reads_clock OR full_refresh_reason IS NOT NULL THEN true
      WHEN capture = 'logical' THEN mqtd_internal.wal_is_unread()
      ELSE false
    END);
END $$;

-- An MQT is as far behind as the furthest of itself and those beneath it. One whose method is append counts as a base table.
CREATE OR REPLACE FUNCTION mqtd_internal.timeliness(
  target integer, state text, detail text, pending_changes bigint, OUT lag interval, OUT target_lag interval, OUT lateness text
)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  this record;
  obstacle text;
  since timestamptz := mqtd_internal.behind_since(target, state, detail, pending_changes);
BEGIN
  SELECT reads, schedule, next_refresh, last_success, complete_ms INTO this
  FROM mqtd_internal.mqts JOIN mqtd_internal.states ON mqt = id WHERE id = target;
  target_lag := substring(this.schedule FROM '(?i)\mlag\s+(\S+)')::interval;
  IF this.last_success IS NULL THEN
    RETURN;
  END IF;
  IF this.reads <> '{}' THEN
    WITH RECURSIVE beneath (id, reads) AS (
      SELECT target, this.reads
      UNION SELECT mqts.id, mqts.reads FROM beneath JOIN mqtd_internal.mqts ON mqts.id = ANY (beneath.reads) AND method <> 'append'
    )
    SELECT least(since, min(mqtd_internal.behind_since(id, below.state, below.detail, below.pending_changes))),
           min((SELECT name FROM mqtd_internal.names WHERE names.id = others.id) || ' is ' || below.state) FILTER (WHERE below.state IN ('paused', 'broken'))
    INTO since, obstacle
    FROM (SELECT id FROM beneath WHERE id <> target OFFSET 0) AS others, mqtd_internal.condition(id) AS below;
  END IF;
  lag := greatest(statement_timestamp() - since, interval '0');
  lateness := CASE
    WHEN state NOT IN ('fresh', 'pending', 'untracked') THEN NULL
    WHEN lag > target_lag THEN concat('it is further behind than its target lag', ', and its source ' || obstacle)
    -- A due time moves on only when its refresh commits, so one that is under way gets time to.
    WHEN target_lag IS NULL AND this.schedule <> '' AND lag > interval '0'
     AND this.next_refresh < statement_timestamp() - greatest(5000, 2 * this.complete_ms) * interval '1 millisecond'
    THEN 'its scheduled refresh is overdue'
  END;
END $$;

-- Part is 'table', 'state' or 'log'. Indexes count too. It gives NULL rather than wait for a table that is being rewritten.
CREATE OR REPLACE FUNCTION mqtd_internal.bytes_of(target integer, part text) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
BEGIN
  CASE part
  WHEN 'table' THEN
    RETURN (SELECT pg_total_relation_size(stored) FROM mqtd_internal.mqts WHERE id = target);
  WHEN 'state' THEN
    RETURN (
      SELECT coalesce(sum(pg_total_relation_size(to_regclass(store))), 0)
      FROM mqtd_internal.plans, jsonb_array_elements_text(nullif(description -> 'stores', 'null')) AS store WHERE mqt = target);
  WHEN 'log' THEN
    RETURN mqtd_internal.log_bytes(target);
  END CASE;
EXCEPTION WHEN lock_not_available THEN
  RETURN NULL;
END $$;
