-- A single value bounds rows through a row comparison, an array and a subquery, and turns to and from NULL.
-- @setup
CREATE TABLE t (a int, b int, list int[]);
CREATE TABLE w (x int);
INSERT INTO t VALUES (5, 5, '{1}'), (1, 0, '{2}'), (NULL, 1, NULL);
-- @table by_row
SELECT a FROM t, (SELECT max(x) AS m FROM w) z WHERE (a, b) > (z.m, 0)
-- @table by_subquery_in_a_row
SELECT a FROM t WHERE (a, b) > ((SELECT max(x) FROM w), 0)
-- @table by_array
SELECT a FROM t WHERE a = ANY (ARRAY(SELECT x FROM w ORDER BY 1))
-- @table within_a_subquery
SELECT a FROM t, (SELECT max(x) AS m FROM w) z WHERE EXISTS (SELECT FROM unnest(list) e WHERE e = z.m)
-- @table guarded
SELECT a, CASE WHEN b > 0 AND (SELECT count(*) FROM w) > 0 THEN (10 / (SELECT count(*) FROM w))::text ELSE 'none' END AS share FROM t
-- @step
INSERT INTO w VALUES (1);
-- @step
INSERT INTO w VALUES (5), (NULL);
-- @step
DELETE FROM w;
