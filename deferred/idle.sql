-- Tells whether an MQT that follows only its staged changes has nothing to refresh. In doubt it says no.
CREATE OR REPLACE FUNCTION mqtd_internal.is_idle(target integer) RETURNS boolean
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  IF mqtd_internal.is_broken(target) OR NOT EXISTS (
    SELECT FROM mqtd_internal.plans JOIN mqtd_internal.states USING (mqt)
    WHERE mqt = target AND full_refresh_reason IS NULL AND last_success IS NOT NULL AND last_error IS NULL)
  THEN
    RETURN false;
  END IF;
  RETURN NOT mqtd_internal.has_staged_rows(target) AND (SELECT gap IS NULL AND NOT changed FROM mqtd_internal.find_gap(target))
    AND NOT mqtd_internal.has_sleeping_chunk(target) AND (SELECT pending = 0 AND gap IS NULL FROM mqtd_internal.shard_standing(target));
EXCEPTION WHEN OTHERS THEN
  RETURN false;
END $$;
