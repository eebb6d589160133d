-- Rows move into and out of conditions that capture tests, under a writer's odd settings.
-- Conditions that can fail are left to the refresh, which never sees a bad row that was mended.
-- @modes deferred realtime
-- @setup
CREATE TABLE t (id int, tg_op text, day date, at timestamptz, flag boolean, code varchar(8), amount numeric(8,2), pattern text);
CREATE TABLE u (id int, size int);
INSERT INTO t VALUES (1, 'in', '2026-02-01', '2026-02-01 00:30+00', true, 'a', 1, 'a%'), (2, 'out', '2026-01-02', '2026-01-31 23:30+00', NULL, 'a\b', 5, '%');
INSERT INTO u VALUES (1, 1), (2, 2);
-- @table by_text
SELECT id FROM t WHERE tg_op = 'in' AND code IN ('a', 'it''s') AND tg_op LIKE 'i%'
-- @table by_backslash
SELECT id FROM t WHERE code = 'a\b'
-- @table by_time
SELECT id FROM t WHERE day >= '2026-02-01' OR at < '2026-02-01 00:00+00'
-- @table across_zones
SELECT id FROM t WHERE day < at
-- @table by_truth
SELECT id FROM t WHERE NOT flag OR flag IS NULL AND amount > 2
-- @table twice
SELECT a.id, b.id AS other FROM t a JOIN t b ON a.id <> b.id WHERE a.amount < 2 AND b.amount > 4.5
-- @table once_unfiltered
SELECT a.id, b.id AS other FROM t a LEFT JOIN t b ON a.id <> b.id AND b.flag
-- @table either
SELECT t.id FROM t JOIN u USING (id) WHERE amount < 2 AND size = 1 OR amount > 4 AND size IS NULL
-- @table can_fail
SELECT id FROM t WHERE 10 / amount > 3 AND tg_op LIKE pattern
-- @step
SET DateStyle = 'SQL, DMY';
SET TimeZone = 'Pacific/Auckland';
UPDATE t SET id = 3 - id;
INSERT INTO t VALUES (3, 'in', '2026-02-01', '2026-01-31 23:30+00', false, 'it''s', 0, '\');
UPDATE t SET amount = 1, pattern = '%' WHERE id = 3;
SET standard_conforming_strings = off;
UPDATE t SET id = id + 10 WHERE amount = 5;
-- @step
UPDATE t SET tg_op = CASE tg_op WHEN 'in' THEN 'out' ELSE 'in' END, flag = NOT coalesce(flag, false), amount = 6 - amount, day = day - 1, code = 'a';
UPDATE u SET size = nullif(size, 2);
-- @step
DELETE FROM t WHERE id <> 2;
