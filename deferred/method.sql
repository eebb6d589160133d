-- The choice between merging and recomputing. A refresh merges unless the changes are plainly too many, and gives a merge
-- up once it has cost most of what recomputing would. So it takes less than twice the quicker method, with no past merge to go by.

-- The size of a source, with all its members.
CREATE OR REPLACE FUNCTION mqtd_internal.source_bytes(source mqtd_internal.sources) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT sum(pg_relation_size(member)) FROM mqtd_internal.members(source));
END $$;

-- What recomputing would take now that the sources have so many bytes. Reading what they have gained costs at least 2 ms a megabyte.
-- For greatest(), a new connection would first read every operator class.
CREATE OR REPLACE FUNCTION mqtd_internal.recompute_ms(complete_ms double precision, complete_bytes bigint, bytes bigint) RETURNS double precision
LANGUAGE sql IMMUTABLE
RETURN complete_ms + coalesce(int8larger(bytes - complete_bytes, '0'), '0') *
  coalesce(float8larger('0.000002', complete_ms / (complete_bytes + '10000000')), '0');

-- What merging one more change takes. Changes get cheaper in bulk, so it counts half of what they did in the last large merge.
CREATE OR REPLACE FUNCTION mqtd_internal.change_ms(merge_ms double precision, merge_changes bigint) RETURNS double precision
LANGUAGE sql IMMUTABLE
RETURN greatest(0.002::float8, CASE WHEN merge_changes >= 5000 THEN merge_ms / merge_changes / 2 END);

-- The most changes that are worth merging: fewer than would take as long as recomputing, and than four for every ten rows of the sources.
-- alwaysMerged, in quick_merge.go, has the same least.
CREATE OR REPLACE FUNCTION mqtd_internal.most_changes(recompute_ms double precision, change_ms double precision, source_rows bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN greatest(5000, least(recompute_ms / change_ms, source_rows * 0.4::float8))::bigint;

-- How many rows the sources have, going by the last recompute. Updating every row doubles their size, so only more than that counts
-- as growth. A few rows tell nothing of their size, and then it is NULL.
CREATE OR REPLACE FUNCTION mqtd_internal.source_rows(complete_rows bigint, complete_bytes bigint, bytes bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN CASE
  WHEN bytes / 2 < complete_bytes THEN complete_rows
  WHEN complete_rows >= 1000 THEN (complete_rows::float8 * bytes / nullif(complete_bytes, 0))::bigint
END;

-- When a merge is given up. The fixed part lets a small table's merge start up in a new connection.
CREATE OR REPLACE FUNCTION mqtd_internal.merge_deadline(recompute_ms double precision) RETURNS timestamptz
LANGUAGE sql
RETURN clock_timestamp() + ('0.7' * recompute_ms + '90') * interval '1 millisecond';

CREATE OR REPLACE FUNCTION mqtd_internal.auto_limits(state mqtd_internal.states, bytes bigint) RETURNS mqtd_internal.merge_limits
LANGUAGE plpgsql AS $$
DECLARE
  recompute_ms double precision := mqtd_internal.recompute_ms(state.complete_ms, state.complete_bytes, bytes);
BEGIN
  RETURN ROW(
    mqtd_internal.most_changes(recompute_ms, mqtd_internal.change_ms(state.merge_ms, state.merge_changes),
                               mqtd_internal.source_rows(state.complete_rows, state.complete_bytes, bytes)),
    mqtd_internal.merge_deadline(recompute_ms), NULL::int8range);
END $$;

-- Says what a refresh expected when it chose to recompute, after a merge that found too many changes or was given up.
CREATE OR REPLACE FUNCTION mqtd_internal.explain_choice(state mqtd_internal.states, changes bigint, started_at timestamptz) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  recompute_ms bigint := mqtd_internal.recompute_ms(state.complete_ms, state.complete_bytes,
    (SELECT sum(mqtd_internal.source_bytes(sources))::bigint FROM mqtd_internal.sources WHERE mqt = state.mqt));
BEGIN
  IF changes IS NULL THEN
    RETURN format('merging was given up after %s ms, and recomputing should take about %s ms',
      round(date_part('epoch', clock_timestamp() - started_at) * 1000), recompute_ms);
  END IF;
  RETURN format('%s changes are too many, as merging them would take over %s ms, and recomputing should take about %s ms',
    changes, round(changes * mqtd_internal.change_ms(state.merge_ms, state.merge_changes)), recompute_ms);
END $$;
