-- An inserts-only MQT cannot be recomputed, so a backlog that is too large for one merge is merged in slices.
-- A slice is a range of places in the staging table, so no row is read twice.

CREATE OR REPLACE FUNCTION mqtd_internal.add_results(earlier mqtd_internal.job_result, later mqtd_internal.job_result) RETURNS mqtd_internal.job_result
LANGUAGE sql IMMUTABLE
RETURN ROW(coalesce(later.observed, earlier.observed), coalesce(earlier.gap, later.gap), later.truncated, later.mixed OR earlier.mixed IS TRUE,
  later.changes + coalesce(earlier.changes, 0), later.updated + coalesce(earlier.updated, 0),
  later.deleted + coalesce(earlier.deleted, 0), later.inserted + coalesce(earlier.inserted, 0), NULL,
  CASE WHEN earlier.changes IS NULL THEN later.laps
       ELSE ROW('Merge the backlog in slices, up to the last one', (later.laps[1]).ended_at, NULL)::mqtd_internal.lap || later.laps[2:] END)::mqtd_internal.job_result;

-- Returns what try_merge does. Its last merge takes all that is left, so the MQT ends at one snapshot.
-- After an error the caller must fail, which undoes the slices before it.
CREATE OR REPLACE FUNCTION mqtd_internal.merge_in_slices(target integer, OUT result mqtd_internal.job_result, OUT error text, OUT too_large boolean)
LANGUAGE plpgsql AS $$
DECLARE
  attempt record;
  slice int8range;
  width bigint := 1000 * mqtd_internal.places_in_page();
  last_place bigint;
BEGIN
  LOOP
    attempt := mqtd_internal.try_merge(target, ROW(NULL, NULL, slice));
    IF attempt.too_large AND slice IS NULL AND result.changes IS DISTINCT FROM 0 THEN
      last_place := pg_relation_size(mqtd_internal.source_object(target, 1, 'staged')) / current_setting('block_size')::integer * mqtd_internal.places_in_page();
      slice := int8range(0, width);
    ELSIF attempt.too_large AND slice IS NOT NULL AND width > 1 THEN
      width := greatest(width / 8, 1);
      slice := int8range(lower(slice), lower(slice) + width);
    ELSIF (attempt.result).mixed IS NULL THEN
      SELECT attempt.error, attempt.too_large INTO error, too_large;
      result := attempt.result;
      RETURN;
    ELSE
      result := mqtd_internal.add_results(result, attempt.result);
      EXIT WHEN slice IS NULL;
      -- Where rows were few, the next slice can be wider.
      IF (attempt.result).changes = 0 THEN
        width := width * 2;
      END IF;
      slice := CASE WHEN upper(slice) < last_place THEN int8range(upper(slice), upper(slice) + width) END;
    END IF;
  END LOOP;
  too_large := false;
END $$;
