-- +goose Up
SET LOCAL search_path = pg_catalog, pg_temp;

-- +goose StatementBegin
CREATE FUNCTION mqtd_internal.condition(target integer, OUT state text, OUT detail text, OUT pending_changes bigint, OUT wal_bytes bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  mqt record;
  truncated boolean;
BEGIN
  SELECT published, refresh, capture, unplanned, paused, last_success, last_error INTO mqt
  FROM mqtd_internal.mqts JOIN mqtd_internal.states ON states.mqt = id WHERE id = target;
  IF NOT mqt.published THEN
    state := 'creating';
    RETURN;
  ELSIF to_regclass('mqtd_internal.m' || target || '_anchor') IS NULL THEN
    state := 'broken'; detail := 'a table, column, view or function that its query reads was dropped';
    RETURN;
  END IF;
  IF mqt.capture = 'logical' THEN
    wal_bytes := mqtd_internal.wal_held();
  END IF;
  pending_changes := mqtd_internal.pending_changes(target);
  IF mqt.unplanned = '' AND mqt.last_success IS NOT NULL THEN
    SELECT gap, found.truncated OR mqtd_internal.hierarchy_changed(target) INTO detail, truncated FROM mqtd_internal.inspect(target) AS found;
    IF mqt.refresh <> 'deferred' AND detail IS NULL AND NOT mqtd_internal.is_current(target) THEN
      detail := 'it has changes to catch up with';
    END IF;
  END IF;
  state := CASE
    WHEN mqt.last_error IS NOT NULL THEN 'failed'
    WHEN mqt.last_success IS NULL THEN 'empty'
    WHEN detail IS NOT NULL THEN 'gap'
    WHEN mqt.paused THEN 'paused'
    WHEN pending_changes > 0 OR truncated THEN 'pending'
    WHEN mqt.unplanned <> '' THEN 'untracked'
    ELSE 'fresh'
  END;
END $$;

-- A relation's name as a user would type it, or the one it had if it is gone.
CREATE VIEW mqtd_internal.names AS
SELECT id, CASE WHEN published AND EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = relation) THEN relation::text ELSE name END AS name
FROM mqtd_internal.mqts;

CREATE VIEW mqtd.tables AS
SELECT names.name, refresh,
       CASE WHEN method = 'auto' THEN CASE unplanned WHEN '' THEN 'incremental' ELSE 'complete' END ELSE method END AS method,
       realtime, capture, state, detail, pending_changes, last_success,
       CASE WHEN NOT paused AND schedule <> '' THEN next_refresh END AS next_refresh, last_error,
       nullif(schedule, '') AS schedule, paused, nullif(unplanned, '') AS reason, wal_bytes, id
FROM mqtd_internal.mqts
JOIN mqtd_internal.names USING (id)
JOIN mqtd_internal.states ON mqt = id
CROSS JOIN LATERAL mqtd_internal.condition(id);
COMMENT ON VIEW mqtd.tables IS 'Each materialized query table and its state.';

CREATE VIEW mqtd.refreshes AS
SELECT name, started_at, finished_at, method, reason, changes, updated, deleted, inserted, error, mqt AS table_id
FROM mqtd_internal.history
JOIN mqtd_internal.names ON names.id = mqt;
COMMENT ON VIEW mqtd.refreshes IS 'Past refreshes: about the last thousand of each table.';

CALL mqtd_internal.seal('');
-- Whoever may read mqtd.tables calls it through that view, and no one else can name it.
GRANT EXECUTE ON FUNCTION mqtd_internal.condition TO PUBLIC;
-- +goose StatementEnd
