-- Changes that are small, or look small, and cost a merge much. SCALE=1 is a million sales.
-- @setup
\set scale 0.01
\getenv scale SCALE
SELECT (1000000 * :scale)::int AS sales \gset
CREATE TABLE stores AS SELECT n AS id, rpad(n::text, 100, 'x') AS name FROM generate_series(1, 10) AS n;
-- One store has nearly all sales.
CREATE TABLE sales AS
SELECT n AS id, CASE WHEN n % 100 = 0 THEN 2 + n / 100 % 9 ELSE 1 END AS store, n % 1000 AS product, n % 9973 AS amount,
       now() - n * interval '60 days' / :sales AS at
FROM generate_series(1, :sales) AS n;
CREATE TABLE pages AS SELECT n AS id, n % 100 AS folder, repeat(md5(n::text), 50) AS body FROM generate_series(1, :sales / 20) AS n;
ALTER TABLE stores ADD PRIMARY KEY (id);
ALTER TABLE sales ADD PRIMARY KEY (id);
CREATE INDEX ON sales (store);
CREATE INDEX ON sales (at);
ANALYZE;
-- @table fan_out
SELECT name, count(*), sum(amount) FROM sales JOIN stores ON stores.id = store GROUP BY name
-- @table five_clocks
SELECT product, count(*) FILTER (WHERE at > now() - interval '7 days') AS a, count(*) FILTER (WHERE at > now() - interval '14 days') AS b,
       count(*) FILTER (WHERE at > now() - interval '21 days') AS c, count(*) FILTER (WHERE at > now() - interval '28 days') AS d,
       count(*) FILTER (WHERE at > now() - interval '35 days') AS e
FROM sales GROUP BY product
-- @table skewed_top
SELECT * FROM (SELECT store, id, amount, row_number() OVER (PARTITION BY store ORDER BY amount DESC, id) AS place FROM sales) AS ranked WHERE place <= 10
-- @table rank_over_rollup
SELECT * FROM (
  SELECT *, rank() OVER (PARTITION BY store ORDER BY total DESC) AS place
  FROM (SELECT store, product, amount / 100 AS band, sum(amount) AS total FROM sales GROUP BY ROLLUP (store, product, amount / 100)) AS totals
) AS ranked WHERE place <= 100
-- @table wide_rows
SELECT id, folder, upper(body) AS body FROM pages
-- @step a-store-renamed
UPDATE stores SET name = upper(name) WHERE id = 1;
-- @step 1%
UPDATE sales SET amount = amount + 1 WHERE id % 100 = 1;
UPDATE pages SET folder = folder + 1 WHERE id % 100 = 1;
-- @step 10%
UPDATE sales SET amount = amount + 1 WHERE id % 10 = 2;
UPDATE pages SET folder = folder + 1 WHERE id % 10 = 2;
