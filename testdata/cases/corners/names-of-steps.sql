-- Operators that meet in one query must not give a variable and a column the same name.
-- @modes deferred
-- @setup
CREATE TABLE t (id int, k int, v int, at timestamptz);
CREATE TABLE u (k int);
INSERT INTO t SELECT n, n % 2, n, now() FROM generate_series(1, 6) AS n;
-- @table median_of_recent
SELECT k, percentile_disc(0.5) WITHIN GROUP (ORDER BY v) AS low, percentile_cont(0.5) WITHIN GROUP (ORDER BY v) AS middle
FROM t WHERE at > now() - interval '1 day' GROUP BY k
-- @table best_of_unmatched
SELECT id, max(v) OVER (ORDER BY id), sum(v) OVER (ORDER BY id) FROM t WHERE NOT EXISTS (SELECT FROM u WHERE u.k = t.k)
-- @step
INSERT INTO t VALUES (0, 1, 4, now());
DELETE FROM t WHERE id = 2;
-- @step
INSERT INTO u VALUES (1);
