-- What daemons share. A due time, next_refresh, moves on in the transaction of the refresh that meets it.

ALTER TABLE mqtd_internal.states
  -- The schedule that next_refresh was worked out from.
  ADD COLUMN scheduled text NOT NULL DEFAULT '',
  -- How many scheduled refreshes in a row have failed. If any, next_refresh is a retry.
  ADD COLUMN failures integer NOT NULL DEFAULT 0;
