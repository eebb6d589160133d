-- A sample of one value has no variance, even if that value is NaN or infinite.
-- @setup
CREATE TABLE readings (sensor int, value numeric);
INSERT INTO readings VALUES (1, 'NaN'), (2, 'Infinity'), (2, 1), (3, 2);
-- @table spreads
SELECT sensor, variance(value), stddev(value), var_pop(value) FROM readings GROUP BY sensor
-- @step
DELETE FROM readings WHERE value = 1;
INSERT INTO readings VALUES (1, 1), (4, '-Infinity');
