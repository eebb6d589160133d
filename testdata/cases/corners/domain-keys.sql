-- Keys whose types are domains, over a number, an extension's type, a composite and an array.
-- @setup
CREATE EXTENSION citext;
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN id AS int NOT NULL;
CREATE DOMAIN word AS citext;
CREATE DOMAIN place AS pair;
CREATE DOMAIN route AS int[];
CREATE TABLE t (id id, word word, place place, route route, v int);
INSERT INTO t VALUES (1, 'a', '(1,x)', '{1}', 1), (2, NULL, NULL, NULL, 2), (2, 'b', '(,)', '{}', 3);
-- @table by_id
SELECT id, sum(v) FROM t GROUP BY id HAVING sum(v) > 1
-- @table by_all
SELECT word, place, route, max(v) FROM t GROUP BY 1, 2, 3
-- @table firsts
SELECT DISTINCT ON (id) id, word, v FROM t ORDER BY id, v
-- @step
UPDATE t SET v = v + 1;
-- @step
DELETE FROM t WHERE v = 3;
INSERT INTO t VALUES (3, 'c', '(1,x)', '{1}', 9);
