-- Distinct values that an index finds again, and first rows of long groups.
-- @setup
CREATE TABLE visits AS SELECT n % 3 AS site, nullif(n / 4, 7) AS visitor, nullif(n % 997, 5) AS seconds FROM generate_series(1, 6000) AS n;
CREATE INDEX ON visits (visitor);
ANALYZE visits;
-- @table people
SELECT nullif(site, 2) AS site, count(DISTINCT visitor) AS people, sum(DISTINCT visitor) AS ids, max(seconds), min(seconds) FROM visits GROUP BY 1
-- @table lingering
SELECT count(DISTINCT visitor) FILTER (WHERE site > 0) AS people, count(DISTINCT visitor) AS all_people FROM visits WHERE seconds > 500
-- @table longest
SELECT * FROM (SELECT site, seconds, dense_rank() OVER (PARTITION BY site ORDER BY seconds DESC) AS place FROM visits) AS v WHERE place <= 3
-- @step a visitor's rows go one by one
DELETE FROM visits WHERE visitor = 200 AND site = 0 OR visitor = 201;
-- @step they come, twice, and move
INSERT INTO visits VALUES (2, 9000, 600), (2, 9000, 601), (1, NULL, 1), (1, 200, 999);
UPDATE visits SET site = 2 WHERE visitor BETWEEN 130 AND 140;
-- @step more of the first rows go than were kept
DELETE FROM visits WHERE seconds > 900 OR seconds < 100 OR seconds IS NULL;
