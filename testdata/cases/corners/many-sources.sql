-- A query may read more tables than a function may have arguments.
-- @modes deferred immediate
-- @setup
SELECT format('CREATE TABLE t%s (v int)', n) FROM generate_series(0, 100) AS n \gexec
SELECT 'CREATE VIEW everything AS ' || string_agg('TABLE t' || n, ' UNION ALL ') FROM generate_series(0, 100) AS n \gexec
-- @table totals
SELECT v, count(*) FROM everything GROUP BY v
-- @step
INSERT INTO t0 VALUES (1), (2);
INSERT INTO t100 VALUES (1);
-- @step
DELETE FROM t0 WHERE v = 1;
