-- Windows are recomputed around each change, which may be at an end, among NULLs, or in a new partition.
-- @setup
CREATE TABLE entries AS
SELECT n AS id, n % 2 AS account, timestamptz '2024-01-20' + n * interval '3 days' AS at, (n % 7 - 3)::numeric AS amount, n / 10::float8 AS share
FROM generate_series(1, 40) AS n;
-- @table balances exact
SELECT id, sum(amount) OVER w, avg(amount) OVER w, max(amount) OVER w, sum(share) OVER w AS shares, count(amount) OVER w, row_number() OVER w
FROM entries WINDOW w AS (PARTITION BY account ORDER BY at, id)
-- @table neighbours
SELECT id, lag(amount, 2) OVER w, lead(at) OVER w, sum(amount) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS opening
FROM entries WINDOW w AS (ORDER BY at DESC NULLS LAST, id)
-- @table monthly
SELECT id, count(*) OVER (PARTITION BY account ORDER BY at RANGE BETWEEN interval '1 month' PRECEDING AND interval '1 week' FOLLOWING) FROM entries
-- @table standings
SELECT id, rank() OVER (ORDER BY amount DESC), dense_rank() OVER (ORDER BY amount, account) FROM entries
-- @table by_rows
SELECT id, rank() OVER (PARTITION BY (account, id % 3) ORDER BY (amount, at) DESC NULLS LAST) FROM entries
-- @table in_arrival_order
SELECT id, row_number() OVER () FROM (SELECT id FROM entries ORDER BY at, id) e
-- @table numbered
SELECT count(*) = count(DISTINCT n) AND count(*) = max(n) AS dense, sum(id) FROM (SELECT id, row_number() OVER () AS n FROM entries) e
-- @step only the scale changes
UPDATE entries SET amount = round(amount, 2) WHERE id = 11;
-- @step a row moves
UPDATE entries SET at = at + interval '20 days' WHERE id = 4;
DELETE FROM entries WHERE id IN (1, 11, 40);
-- @step
INSERT INTO entries VALUES (41, 0, NULL, 'NaN', 1), (42, 0, 'infinity', NULL, 2), (43, NULL, '2024-01-01', 1, 3), (44, NULL, '2025-01-01', 2, 4);
-- @step
DELETE FROM entries WHERE id BETWEEN 10 AND 41;
