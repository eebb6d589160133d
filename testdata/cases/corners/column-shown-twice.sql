-- A total or a key that the result shows twice changes in both places.
-- @setup
CREATE TABLE stores (id int PRIMARY KEY, region text);
CREATE TABLE sales (id int PRIMARY KEY, store int NOT NULL, amount int NOT NULL);
INSERT INTO stores VALUES (1, 'north'), (2, 'east');
INSERT INTO sales SELECT g, 1 + g % 2, g FROM generate_series(1, 20) AS g;
-- @table same_count
SELECT store, count(*) AS sales, count(*) AS again FROM sales GROUP BY store
-- @table equal_counts
SELECT store, count(*) AS sales, count(amount) AS amounts FROM sales GROUP BY store
-- @table renamed_above
SELECT n AS before, store, n AS after FROM (SELECT store, count(*) AS n FROM sales GROUP BY store) AS counted
-- @table same_key
SELECT store, store AS again, count(*) AS sales FROM sales GROUP BY store
-- @table over_a_join
SELECT region, count(*) AS sales, count(*) AS again FROM sales JOIN stores ON stores.id = store GROUP BY region
-- @table same_rank
SELECT store, amount, rank() OVER w AS place, rank() OVER w AS again FROM sales WINDOW w AS (PARTITION BY store ORDER BY amount)
-- @step
INSERT INTO sales VALUES (21, 1, 5);
-- @step
DELETE FROM sales WHERE id IN (2, 3, 5);
-- @step
UPDATE sales SET store = 2 WHERE id = 4;
-- @step
INSERT INTO sales VALUES (22, 3, 1);
UPDATE stores SET region = 'north' WHERE id = 2;
