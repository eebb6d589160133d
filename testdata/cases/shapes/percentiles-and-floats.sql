-- Percentiles step from their last answer, and floats of every size leave a sum as they entered it.
-- @setup
CREATE TABLE runs AS SELECT n AS id, n % 2 AS track, (n * 7 % 23) / 4::float8 AS seconds, n * interval '1 minute' AS pause FROM generate_series(1, 60) AS n;
-- @table middles
SELECT track, percentile_cont(0.5) WITHIN GROUP (ORDER BY seconds) AS median, percentile_disc(0.9) WITHIN GROUP (ORDER BY seconds DESC) AS quick,
       percentile_cont(0.33) WITHIN GROUP (ORDER BY pause) FILTER (WHERE id > 5) AS pause, array_agg(DISTINCT id % 5) AS lanes
FROM runs GROUP BY track
-- @table ends
SELECT percentile_disc(0) WITHIN GROUP (ORDER BY id) AS first, percentile_cont(1) WITHIN GROUP (ORDER BY id) AS last FROM runs
-- @table totals
SELECT track, sum(seconds), avg(seconds * 3), stddev(seconds), var_pop(seconds::real) FILTER (WHERE abs(seconds) BETWEEN 1e-9 AND 1e9) FROM runs GROUP BY track
-- @step
INSERT INTO runs VALUES (61, 0, 1e100, NULL), (62, 1, -1e-5, NULL), (63, 2, 5e-324, NULL), (64, 3, 0.1, NULL), (65, 3, 0.2, NULL), (66, NULL, NULL, NULL);
-- @step
DELETE FROM runs WHERE id = 61 OR seconds BETWEEN 2 AND 4;
-- @step
INSERT INTO runs VALUES (67, 0, 'NaN', NULL), (68, 1, '-Infinity', NULL);
-- @step
DELETE FROM runs WHERE id > 3;
-- @step
DELETE FROM runs WHERE true;
