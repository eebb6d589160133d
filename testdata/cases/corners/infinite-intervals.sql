-- An infinite interval, which PostgreSQL has from 17 on, goes into a sum but cannot be subtracted from it.
-- @setup
CREATE TABLE waits (id int, k int, span interval);
CREATE VIEW longest AS
SELECT (CASE WHEN current_setting('server_version_num')::int >= 170000 THEN 'infinity' ELSE '9000 years' END)::interval AS span;
INSERT INTO waits VALUES (1, 1, '1 day'), (2, 2, '2 hours');
INSERT INTO waits SELECT 3, 1, span FROM longest;
-- @table totals
SELECT k, sum(span), avg(span) FROM waits GROUP BY k
-- @step
DELETE FROM waits WHERE id = 3;
-- @step
INSERT INTO waits SELECT n, 2, -span FROM longest, generate_series(4, 5) AS n;
-- @step
DELETE FROM waits WHERE id = 4;
-- @step
UPDATE waits SET span = -span WHERE id = 5;
-- @step
DELETE FROM waits WHERE k = 2;
