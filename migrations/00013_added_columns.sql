-- For each column of an inserts-only MQT, the number of the alter that added it, or 0. NULL stands for all 0.
ALTER TABLE mqtd_internal.mqts ADD added_by integer[];
