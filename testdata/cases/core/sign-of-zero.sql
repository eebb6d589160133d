-- 0 and -0 are equal, so a change from one to the other must not be netted away.
-- @setup
CREATE TABLE readings (id int, wide float8, narrow float4);
INSERT INTO readings VALUES (1, '0', '0'), (1, '0', '0'), (2, '-0', '-0'), (3, 'NaN', 'Infinity');
-- @table wide_ones
SELECT id, wide::text AS shown FROM readings
-- @table narrow_ones
SELECT narrow::text AS shown, count(*) AS n FROM readings GROUP BY 1
-- @step
UPDATE readings SET wide = -wide, narrow = -narrow;
-- @step
DELETE FROM readings WHERE id = 2; INSERT INTO readings VALUES (2, '-0', '-0'), (1, '0', '0');
-- @step
UPDATE readings SET wide = abs(wide), narrow = abs(narrow);
