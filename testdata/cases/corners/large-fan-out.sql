-- One changed row joins to more rows than a merge holds, so they are streamed into the aggregates.
-- @setup
CREATE TABLE regions (id int, name text);
CREATE TABLE stores (id int, region int, share int);
CREATE TABLE sales (store int, amount int);
INSERT INTO regions VALUES (1, 'north'), (2, 'south');
INSERT INTO stores VALUES (1, 1, 0), (2, 2, 5), (3, 2, 1);
INSERT INTO sales SELECT 1 + (n % 100 = 0)::int, 1 + n % 50 FROM generate_series(1, 12000) AS n;
-- @table totals
SELECT name, count(*), sum(amount), max(amount), count(DISTINCT amount) AS kinds
FROM sales JOIN stores ON stores.id = store JOIN regions ON regions.id = region GROUP BY name
-- @table quotients
SELECT region, sum(1000 / (amount - share * 60 + 60)) FROM stores LEFT JOIN sales ON stores.id = store GROUP BY region
-- @table medians
SELECT region, percentile_disc(0.5) WITHIN GROUP (ORDER BY amount) FROM sales JOIN stores ON stores.id = store GROUP BY region
-- @step
UPDATE regions SET name = 'far north' WHERE id = 1;
-- @step
INSERT INTO sales VALUES (1, 60);
-- @step the new share with the deleted sale would divide by zero
WITH gone AS (DELETE FROM sales WHERE amount >= 50) UPDATE stores SET share = 2, region = 2 WHERE id = 1;
-- @step
DELETE FROM stores WHERE id = 1;
