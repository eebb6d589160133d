-- A query that locks rows has no plan, but a materialized view accepts it.
-- @modes deferred
-- @setup
CREATE TABLE t (id int);
INSERT INTO t VALUES (1), (2);
-- @table locked any-method
SELECT id FROM t FOR UPDATE
-- @step
UPDATE t SET id = id + 1;
