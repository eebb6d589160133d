-- A value made from texts of different collations has none, and most uses need none.
-- @setup
CREATE TABLE staff (team int, code text COLLATE "C", name text COLLATE "POSIX");
INSERT INTO staff VALUES (1, 'b', 'Kari'), (2, 'c', 'Per');
-- @table rosters
SELECT team, length(string_agg(code || name, ',')) AS width, count(code || name) AS named FROM staff GROUP BY team
-- @table labels
SELECT team, label COLLATE "C" AS label FROM (SELECT team, code || name AS label FROM staff) AS labelled
-- @table either
SELECT team, length(word) AS width FROM (SELECT team, code AS word FROM staff UNION ALL SELECT team, name FROM staff) AS words
-- @table letters
SELECT team, ascii(letter) AS number FROM staff, unnest(ARRAY[code, name]) AS letter
-- @table previous
SELECT team, length(lag(code || name) OVER (PARTITION BY team ORDER BY code)) AS width FROM staff
-- @table looked_up
SELECT team, length((SELECT a.code || b.name FROM staff AS b WHERE b.team = a.team ORDER BY b.code LIMIT 1)) AS width FROM staff AS a
-- @step
INSERT INTO staff VALUES (1, 'a', 'Ola');
-- @step
UPDATE staff SET name = 'Pernille' WHERE team = 2;
DELETE FROM staff WHERE code = 'b';
