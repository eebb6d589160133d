-- First rows, extremes and modes keep spares. They are used up, refilled, and outgrown again.
-- @setup
CREATE TABLE lots (id int);
INSERT INTO lots VALUES (0), (1), (1), (7), (NULL);
CREATE TABLE bids AS SELECT n AS id, nullif(n % 3, 2) AS lot, (n / 6)::numeric AS price FROM generate_series(1, 400) AS n;
-- @table top_three
SELECT * FROM (SELECT lot, id, row_number() OVER (PARTITION BY lot ORDER BY price DESC, id) AS n FROM bids) b WHERE n <= 3
-- @table top_prices
SELECT * FROM (SELECT lot, id, dense_rank() OVER (PARTITION BY lot ORDER BY price DESC NULLS LAST) AS n FROM bids) b WHERE 3 > n
-- @table with_ties
SELECT lot, price FROM bids ORDER BY price DESC NULLS LAST FETCH FIRST 2 ROWS WITH TIES
-- @table second_page
SELECT price FROM bids ORDER BY price DESC OFFSET 4 LIMIT 4
-- @table over_rollup
SELECT * FROM (SELECT lot, price, rank() OVER (PARTITION BY lot ORDER BY sum(id) DESC) AS n FROM bids GROUP BY ROLLUP (lot, price)) b WHERE n <= 2
-- @table best_two
SELECT l.id, b.price FROM lots l LEFT JOIN LATERAL (SELECT price FROM bids WHERE lot = l.id ORDER BY price DESC LIMIT 2) b ON true
-- @table extremes
SELECT lot, min(price), max(price), max(ARRAY[id]) AS last, mode() WITHIN GROUP (ORDER BY price DESC) FROM bids GROUP BY lot
-- @step the best go
DELETE FROM bids WHERE id > 395;
-- @step more go than there are spares
DELETE FROM bids WHERE id > 150;
INSERT INTO bids VALUES (500, 0, 1), (501, 7, NULL), (502, 7, 'NaN');
-- @step many copies of one row
INSERT INTO bids SELECT 600, 1, 99 FROM generate_series(1, 90);
-- @step
DELETE FROM bids WHERE ctid IN (SELECT ctid FROM bids WHERE id = 600 LIMIT 89) OR id = 502;
-- @step a key loses all its rows
DELETE FROM bids WHERE lot IS NULL OR id = 600;
-- @step
DELETE FROM bids WHERE id > 1;
