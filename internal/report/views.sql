-- The views in the schema mqtd.

CREATE OR REPLACE FUNCTION mqtd_internal.condition(target integer, OUT state text, OUT detail text, OUT pending_changes bigint, OUT wal_bytes bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  this record;
  has_unstaged_rows boolean;
  shards record;
BEGIN
  SELECT published, refresh, realtime, inserts_only, capture, paused, generator, full_refresh_reason, reads_clock, last_success, last_error INTO this
  FROM mqtd_internal.mqts JOIN mqtd_internal.states ON states.mqt = id JOIN mqtd_internal.plans USING (mqt) WHERE id = target;
  IF NOT this.published THEN
    state := 'creating';
    RETURN;
  ELSIF mqtd_internal.is_broken(target) THEN
    state := 'broken';
    detail := 'a table, column, view or function that its query reads was dropped';
    RETURN;
  END IF;
  IF this.capture = 'logical' THEN
    wal_bytes := mqtd_internal.wal_held();
  END IF;
  pending_changes := mqtd_internal.pending_changes(target);
  IF this.generator = 'none' THEN
    state := CASE WHEN this.last_error IS NOT NULL THEN 'failed' WHEN this.last_success IS NULL THEN 'empty' ELSE 'unplanned' END;
    detail := 'it is recomputed until the daemon or a command has planned it';
    RETURN;
  ELSIF this.generator NOT IN ((TABLE mqtd_internal.generator), 'restored') THEN
    state := CASE WHEN this.last_error IS NULL THEN 'old code' ELSE 'failed' END;
    detail := 'it still runs the code of another mqtd; mqtd install upgrades it';
    RETURN;
  END IF;

  IF this.full_refresh_reason IS NULL AND this.last_success IS NOT NULL THEN
    SELECT gap, truncated OR mqtd_internal.members_changed(target) INTO detail, has_unstaged_rows FROM mqtd_internal.find_gap(target);
    shards := mqtd_internal.shard_standing(target);
    pending_changes := pending_changes + shards.pending;
    detail := coalesce(detail, shards.gap);
    IF this.refresh <> 'deferred' AND detail IS NULL AND NOT mqtd_internal.writers_keep_up(target) THEN
      detail := 'it has changes to catch up with';
    END IF;
    IF NOT this.inserts_only AND mqtd_internal.has_sleeping_chunk(target) THEN
      has_unstaged_rows := true;
      detail := coalesce(detail, CASE WHEN this.realtime OR this.refresh <> 'deferred'
        THEN 'reads run the whole query until the daemon or mqtd refresh table has mended the triggers of a new chunk' END);
    END IF;
  END IF;
  state := CASE
    WHEN this.last_error IS NOT NULL THEN 'failed'
    WHEN this.last_success IS NULL THEN 'empty'
    WHEN detail IS NOT NULL THEN 'gap'
    WHEN this.paused THEN 'paused'
    WHEN pending_changes > 0 OR has_unstaged_rows OR this.reads_clock AND NOT this.realtime THEN 'pending'
    WHEN this.full_refresh_reason IS NOT NULL THEN 'untracked'
    ELSE 'fresh'
  END;
END $$;

-- An error's text, or a stand-in for a caller who may not see the values that it can quote.
CREATE OR REPLACE FUNCTION mqtd_internal.shown_error(id integer, error text, of_feed boolean DEFAULT false) RETURNS text
LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF mqtd_internal.caller_may_read(CASE WHEN of_feed THEN mqtd_internal.feed_object(id, 'query') ELSE mqtd_internal.hidden_name(id, 'query') END) THEN
    RETURN error;
  END IF;
  RETURN 'an error; ' || mqtd_internal.withheld();
END $$;

CREATE OR REPLACE VIEW mqtd.tables AS
SELECT names.name, refresh,
       CASE WHEN method = 'append' THEN method WHEN full_refresh_reason IS NOT NULL THEN 'complete'
            WHEN recomputed_whole IS NOT NULL THEN 'mixed' ELSE 'incremental' END AS method,
       realtime, capture,
       CASE WHEN lateness IS NOT NULL THEN 'late'
            WHEN state = 'fresh' AND capture = 'logical' AND (SELECT mqtd_internal.wal_is_unread()) THEN 'pending' ELSE state END AS state,
       coalesce(detail, lateness) AS detail, pending_changes, last_success,
       CASE WHEN NOT paused AND schedule <> '' THEN next_refresh END AS next_refresh,
       mqtd_internal.shown_error(id, last_error) AS last_error,
       CASE WHEN target_lag IS NULL THEN nullif(schedule, '') END AS schedule, paused,
       coalesce(full_refresh_reason, 'recomputed whole: ' || recomputed_whole) AS reason, wal_bytes, id, lag, target_lag,
       mqtd_internal.bytes_of(id, 'table') AS table_bytes, mqtd_internal.bytes_of(id, 'state') AS state_bytes, mqtd_internal.bytes_of(id, 'log') AS log_bytes,
       created_at
FROM mqtd_internal.mqts
JOIN mqtd_internal.names USING (id)
JOIN mqtd_internal.states ON mqt = id
JOIN mqtd_internal.plans USING (mqt)
CROSS JOIN LATERAL mqtd_internal.condition(id)
CROSS JOIN LATERAL mqtd_internal.timeliness(id, state, detail, pending_changes)
LEFT JOIN LATERAL (
  SELECT string_agg(what #>> '{}', '; ') FROM jsonb_path_query(description, '$.parts[*] ? (@.rule == "recomputed whole").what') AS what
) AS _ (recomputed_whole) ON true
WHERE NOT published OR EXISTS (SELECT FROM pg_class WHERE oid = relation);
COMMENT ON VIEW mqtd.tables IS 'Each materialized query table and its state.';

CREATE OR REPLACE VIEW mqtd.refreshes AS
SELECT name, started_at, finished_at, method, reason || coalesce(': ' || mqtd_internal.shown_error(mqt, cause), '') AS reason,
       changes, updated, deleted, inserted, mqtd_internal.shown_error(mqt, error) AS error, mqt AS table_id, (
         SELECT jsonb_agg(jsonb_build_object('step', step, 'ms', round(extract(epoch FROM took) * 1000, 3), 'rows', rows) ORDER BY position)
         FROM (
           SELECT step, position, ended_at - lag(ended_at, 1, started_at) OVER (ORDER BY position),
                  CASE WHEN position = 1 AND laps IS NOT NULL THEN changes ELSE rows END
           FROM unnest(laps || ROW(
             CASE WHEN method IN ('complete', 'append') THEN 'Run the whole query, and write'
                  WHEN laps IS NULL THEN 'Recompute a part, and write'
                  ELSE 'Write the table and its hidden state' END,
             finished_at, updated + deleted + inserted)::mqtd_internal.lap) WITH ORDINALITY AS lap (step, ended_at, rows, position)
         ) AS steps (step, position, took, rows)
         WHERE error IS NULL AND (laps IS NOT NULL OR method <> 'incremental')
       ) AS steps
FROM mqtd_internal.runs
JOIN mqtd_internal.names ON names.id = mqt;
COMMENT ON VIEW mqtd.refreshes IS 'Past refreshes: about the last thousand of each table.';

-- Kept rows are the source's own, so neither default privileges nor this view may open them past its policies.
DO $$
DECLARE
  grantee text;
BEGIN
  CREATE VIEW mqtd.kept_rows AS SELECT;
  FOR grantee IN
    SELECT DISTINCT mqtd_internal.grantee_name(grants.grantee)
    FROM pg_class, aclexplode(relacl) AS grants WHERE oid = 'mqtd.kept_rows'::regclass AND grants.grantee <> relowner
  LOOP
    EXECUTE 'REVOKE ALL ON mqtd.kept_rows FROM ' || grantee;
  END LOOP;
EXCEPTION WHEN duplicate_table THEN
  NULL;
END $$;

CREATE OR REPLACE VIEW mqtd.kept_rows WITH (security_barrier) AS
SELECT name AS feed, kept_at, mqtd_internal.shown_error(feeds.id, error, true) AS error, whole AS row
FROM mqtd_internal.kept
JOIN mqtd_internal.feeds ON feeds.id = feed AND published
WHERE NOT coalesce(row_security_active(source), false);
COMMENT ON VIEW mqtd.kept_rows IS 'The rows that feeds with --on-error keep have failed on.';

CREATE OR REPLACE FUNCTION mqtd_internal.feed_state(feed mqtd_internal.feeds, kept_rows bigint) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN CASE
    WHEN NOT feed.published THEN 'creating'
    WHEN NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = feed.source AND tgname = mqtd_internal.trigger_name(feed.id, 'feed') AND tgenabled <> 'D') THEN 'broken'
    WHEN feed.generator <> (TABLE mqtd_internal.generator) THEN 'old code'
    -- The server got TimescaleDB after these triggers were made, so they miss an insert straight into a chunk.
    WHEN mqtd_internal.is_hypertable(feed.source) AND EXISTS (
      SELECT FROM pg_trigger
      WHERE tgrelid = feed.source AND tgname = mqtd_internal.trigger_name(feed.id, 'feed_attached') AND pg_get_triggerdef(oid) !~ 'inserts_go_to_chunks') THEN 'broken'
    WHEN kept_rows > 0 THEN 'failed'
    ELSE 'fresh'
  END;
END $$;

CREATE OR REPLACE VIEW mqtd.feeds AS
SELECT 'feed' AS kind, name, (SELECT source::text FROM pg_class WHERE oid = source) AS source,
       (SELECT target::text FROM pg_class WHERE oid = target) AS target, on_error,
       mqtd_internal.feed_state(feeds, kept_rows) AS state, kept_rows,
       mqtd_internal.shown_error(id, (SELECT error FROM mqtd_internal.kept WHERE feed = feeds.id ORDER BY id DESC LIMIT 1), true) AS last_error, id
FROM mqtd_internal.feeds
CROSS JOIN LATERAL (SELECT count(*) FROM mqtd_internal.kept WHERE feed = feeds.id) AS _ (kept_rows)
UNION ALL
SELECT 'inlet', relation::text, NULL, NULL, NULL, 'fresh', 0, NULL, id
FROM mqtd_internal.inlets
JOIN pg_class ON oid = relation;
COMMENT ON VIEW mqtd.feeds IS 'Each feed and inlet, and its state.';
