-- Statements of the sizes at which capture starts to pack rows and starts a second pack, and rows too large for one.
-- @modes deferred realtime
-- @setup
CREATE TABLE t (id int, kind int, note text, doc json);
-- @table sums
SELECT kind, count(*), sum(id) FROM t GROUP BY kind
-- @table notes
SELECT kind, sum(length(note)) AS letters, count(doc) AS docs FROM t WHERE id < 2000 GROUP BY kind
-- @table all_rows
SELECT count(*) FROM t
-- @step one short of a pack
INSERT INTO t SELECT n, n % 3, 'n' || n, '{}' FROM generate_series(1, 499) n;
INSERT INTO t SELECT n, n % 3, NULL, NULL FROM generate_series(1, 500) n;
-- @step a pack of one
INSERT INTO t SELECT n, n % 5, 'n', '[1]' FROM generate_series(1, 501) n;
-- @step a pack that starts among the old rows, and one among the new
UPDATE t SET kind = kind + 1;
UPDATE t SET id = id + 1 WHERE id <= 100;
-- @step a long value, and a compressed one
INSERT INTO t SELECT n, 7, CASE n WHEN 600 THEN repeat('long', 100) END FROM generate_series(1, 700) n;
INSERT INTO t SELECT n, 8, CASE n WHEN 600 THEN repeat('x', 3000) END FROM generate_series(1, 700) n;
-- @step two packs
INSERT INTO t SELECT n, n % 11 FROM generate_series(1, 125502) n;
DELETE FROM t WHERE id BETWEEN 400 AND 3000;
