-- A partition that is dropped or detached takes its rows along unseen. Where the plan can tell which groups
-- they were in, its job m12_shed recomputes those, and merges the rest.

-- Notes the bounds of each partition while it is there, by the member and the version of its link to its parent.
CREATE OR REPLACE FUNCTION mqtd_internal.note_ranges(target integer) RETURNS void
LANGUAGE plpgsql SET DateStyle = ISO SET standard_conforming_strings = on AS $$
BEGIN
  IF to_regproc(mqtd_internal.hidden_name(target, 'shed')) IS NULL THEN
    RETURN;
  END IF;
  UPDATE mqtd_internal.states SET ranges = (
    SELECT jsonb_object_agg(concat(member, ' ', link), bounds)
    FROM mqtd_internal.sources, LATERAL (
      SELECT member, link, ARRAY[nullif(btrim(bounds[1], ''''), 'MINVALUE'), nullif(btrim(bounds[2], ''''), 'MAXVALUE')]
      FROM mqtd_internal.members(sources)
      CROSS JOIN pg_partition_ancestors(member)
      JOIN pg_inherits ON (inhrelid, inhparent) = (relid, sources.relation)
      JOIN pg_class ON pg_class.oid = inhrelid
      CROSS JOIN regexp_match(pg_get_expr(relpartbound, 0), '^FOR VALUES FROM \(([^,]*)\) TO \(([^,]*)\)$') AS bounds
      WHERE bounds IS NOT NULL
      UNION ALL
      SELECT * FROM mqtd_internal.chunk_ranges(sources)
    ) AS ranges (member, link, bounds)
    WHERE mqt = target)
  WHERE mqt = target;
END $$;

-- The range that spans the partitions which a source has lost since the last refresh, if the catalogs show no other gap.
CREATE OR REPLACE FUNCTION mqtd_internal.lost_range(
  target integer, source integer, key_type regtype, observed mqtd_internal.observation, OUT is_known boolean, OUT low text, OUT high text
)
LANGUAGE plpgsql STABLE SET DateStyle = ISO AS $$
DECLARE
  state mqtd_internal.states := (SELECT states FROM mqtd_internal.states WHERE mqt = target);
  before mqtd_internal.fact[] := (state.observed).facts;
  remaining oid[] := mqtd_internal.known_members(observed.facts, source);
  -- A chunk that is in doubt counts too. See chunk_facts.
  gone oid[] := ARRAY(
    SELECT unnest(mqtd_internal.known_members(before, source))
    EXCEPT (SELECT unnest(remaining) EXCEPT SELECT subject FROM mqtd_internal.lost_facts(before, observed.facts) WHERE kind = 'member' AND part IS NULL));
BEGIN
  IF gone = '{}' OR coalesce(state.needs_replan, state.needs_recompute) IS NOT NULL
    OR EXISTS (SELECT FROM unnest(before || observed.facts) WHERE kind < 'member')
    OR EXISTS (
      SELECT FROM mqtd_internal.lost_facts(before, observed.facts)
      WHERE (subject <> ALL (gone) OR kind >= 'view' OR kind = 'member' AND (part <> source OR part = source AND subject = ANY (remaining)))
        -- A new file is no gap where a trigger would have told of a TRUNCATE.
        AND NOT (kind = 'file' AND subject IN (SELECT subject FROM unnest(before) WHERE kind = 'truncate trigger')))
  THEN
    is_known := false;
    RETURN;
  END IF;
  EXECUTE format($sql$
    SELECT every(bounds IS NOT NULL),
           CASE WHEN every(bounds ->> 0 IS NOT NULL) THEN min((bounds ->> 0)::%1$s)::text END,
           CASE WHEN every(bounds ->> 1 IS NOT NULL) THEN max((bounds ->> 1)::%1$s)::text END
    FROM unnest($1) AS _ (bounds)$sql$, key_type)
  INTO is_known, low, high
  USING ARRAY(SELECT state.ranges -> concat(subject, ' ', version) FROM unnest(before) WHERE kind = 'member' AND part = source AND subject = ANY (gone));
END $$;

-- Is try_merge, but first tries to merge across the loss of partitions.
CREATE OR REPLACE FUNCTION mqtd_internal.try_shed_or_merge(
  target integer, wanted text, limits mqtd_internal.merge_limits, OUT result mqtd_internal.job_result, OUT error text, OUT too_large boolean
)
LANGUAGE plpgsql AS $$
DECLARE
  attempt record;
BEGIN
  IF to_regproc(mqtd_internal.hidden_name(target, 'shed')) IS NOT NULL AND mqtd_internal.members_changed(target)
    AND (wanted = 'auto' OR (SELECT gap = mqtd_internal.chunk_doubt((before).facts, (observed).facts) FROM mqtd_internal.find_gap(target)))
  THEN
    BEGIN
      result := mqtd_internal.run_job(target, 'shed');
      IF result.mixed THEN
        RETURN;
      END IF;
    EXCEPTION WHEN OTHERS THEN
      IF NOT mqtd_internal.recoverable(SQLSTATE) THEN
        RAISE;
      END IF;
      error := SQLERRM;
    END;
  END IF;
  attempt := mqtd_internal.try_merge(target, limits);
  result := attempt.result;
  error := coalesce(attempt.error, error);
  too_large := attempt.too_large;
END $$;
