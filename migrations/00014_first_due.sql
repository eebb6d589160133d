-- A row has a transaction's first write merged into a commit MQT as the transaction commits. No one else ever sees it.
CREATE UNLOGGED TABLE mqtd_internal.first_due (mqt integer NOT NULL)
WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off);
