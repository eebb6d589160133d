-- What only MQTs of format 1 used.

INSERT INTO mqtd_internal.runs (mqt, started_at, finished_at, method, reason, cause, changes, updated, deleted, inserted, error)
SELECT * FROM mqtd_internal.runs_in_format_1 WHERE mqt IN (SELECT id FROM mqtd_internal.mqts);

DROP VIEW mqtd_internal.runs_in_format_1;
DROP TABLE mqtd_internal.history, mqtd_internal.modes, mqtd_internal.armed;
DROP TYPE IF EXISTS mqtd_internal.outcome;
ALTER TABLE mqtd_internal.mqts DROP COLUMN unplanned, DROP COLUMN whole_rows, DROP COLUMN plan, DROP COLUMN indexed;
ALTER TABLE mqtd_internal.states DROP COLUMN facts, DROP COLUMN invalid, DROP COLUMN outdated;
