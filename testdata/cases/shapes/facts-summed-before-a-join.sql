-- The statistics say that each shop has many sales, so those are summed by shop before they meet the shops.
-- @setup
CREATE TABLE shops (id int, region text);
INSERT INTO shops VALUES (0, 'north'), (1, 'north'), (1, 'south'), (2, NULL);
CREATE TABLE sales AS SELECT n AS id, nullif(n % 5, 4) AS shop, nullif(n % 9, 0) * 1.5 AS amount FROM generate_series(1, 1500) AS n;
ANALYZE shops, sales;
-- @table regions exact
SELECT region, count(*) AS n, count(amount) AS priced, sum(amount), avg(amount), avg(s.id) AS middle, max(s.id) FILTER (WHERE amount > 3)
FROM sales s LEFT JOIN shops ON shops.id = shop GROUP BY region
-- @table southern
SELECT count(*), sum(amount) FROM sales JOIN shops ON shops.id = shop WHERE region = 'south'
-- @table every_shop
SELECT shops.id, region, count(*) AS n, count(s.id) AS sold, sum(amount), min(amount) FROM shops LEFT JOIN sales s ON shops.id = shop GROUP BY 1, 2
-- @table with_defaults
SELECT region, sum(coalesce(amount, 1)) FROM shops LEFT JOIN sales ON shops.id = shop GROUP BY 1
-- @step
UPDATE shops SET region = 'east' WHERE region = 'south';
UPDATE sales SET amount = 1.255 WHERE id = 1;
-- @step
INSERT INTO shops VALUES (3, 'south');
DELETE FROM sales WHERE shop = 0 OR id = 1 OR id > 900;
