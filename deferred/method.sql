-- The choice between merging and recomputing.

-- Says why recomputing would be quicker than merging some changes, if it would. It goes by the last merge and the last recomputation.
CREATE OR REPLACE FUNCTION mqtd_internal.weigh_methods(changes bigint, merge_changes bigint, merge_ms double precision, complete_ms double precision)
RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  -- Below this a merge is never worth second thoughts.
  trifling_ms CONSTANT double precision := 250;
  -- What one change costs at the least, and at the most when nothing better is known.
  least_ms CONSTANT double precision := 0.002;
  most_ms CONSTANT double precision := 0.02;
  -- About what a merge costs before its first change, in a new connection.
  fixed_ms CONSTANT double precision := 15;
  each_ms double precision := greatest(merge_ms - fixed_ms, merge_ms / 2) / greatest(merge_changes, 1);
  expected_ms double precision := greatest(changes * least_ms, CASE
    WHEN changes <= merge_changes THEN merge_ms * changes / greatest(merge_changes, 1)
    ELSE merge_ms + (changes - merge_changes) * least(each_ms, most_ms)
  END);
BEGIN
  IF expected_ms > greatest(trifling_ms, complete_ms) THEN
    RETURN format('merging %s changes would take about %s ms, and recomputing took %s ms', changes, round(expected_ms), round(complete_ms));
  END IF;
  RETURN NULL;
END $$;

-- Counting the changes takes time too, so it is left out after a quick merge with little staged since.
CREATE OR REPLACE FUNCTION mqtd_internal.merge_is_too_costly(state mqtd_internal.states) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF state.merge_ms > 250 OR EXISTS (
    SELECT FROM mqtd_internal.sources WHERE mqt = state.mqt AND mqtd_internal.log_bytes(mqt) > 400000)
  THEN
    RETURN mqtd_internal.weigh_methods(mqtd_internal.pending_changes(state.mqt), state.merge_changes, state.merge_ms, state.complete_ms);
  END IF;
  RETURN NULL;
END $$;

-- When a merge is given up. By then it has cost nearly what recomputing does, so the refresh takes less than twice the quicker method.
CREATE OR REPLACE FUNCTION mqtd_internal.merge_deadline(state mqtd_internal.states) RETURNS timestamptz
LANGUAGE sql
RETURN clock_timestamp() + greatest(state.complete_ms * 0.8, 250) * interval '1 millisecond';
