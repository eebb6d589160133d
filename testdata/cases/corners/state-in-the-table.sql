-- Tables that show all that their last operator would store, under awkward names and a unique index of the user's.
-- @setup
CREATE TABLE plays (id int, "Song" text, listener int, seconds numeric);
INSERT INTO plays SELECT n, 'song ' || n % 7, n % 40, n % 13 * 1.5 FROM generate_series(1, 300) AS n;
CREATE TABLE songs AS SELECT 'song ' || n AS title FROM generate_series(0, 8) AS n;
-- @table counted
SELECT count(seconds) AS "Timed", "Song", count(*) AS "All of them" FROM plays GROUP BY "Song"
-- @table total
SELECT count(*) FROM plays
-- @table listed
SELECT listener, string_agg(id::text, ',' ORDER BY id) AS ids FROM plays GROUP BY listener
-- @table ranked
SELECT rank() OVER (PARTITION BY "Song" ORDER BY seconds DESC) AS "Place", "Song", seconds AS "Length" FROM plays
-- @table shares
SELECT id, listener, count(*) OVER (PARTITION BY listener) AS of FROM plays
-- @table numbered
SELECT row_number() OVER (ORDER BY id, listener) AS n, id, listener FROM plays
-- @table looked_up
SELECT title, (SELECT count(*) FROM plays WHERE "Song" < title) AS before FROM songs
-- @step a count that stays as it is
UPDATE plays SET seconds = seconds + 1 WHERE id < 20;
-- @step groups come and go
DELETE FROM plays WHERE "Song" = 'song 3' OR listener = 5;
INSERT INTO plays VALUES (1, NULL, NULL, NULL), (1, NULL, NULL, NULL), (400, 'song 8', 7, 2.50);
-- @step values swap under a unique index
SELECT 'CREATE UNIQUE INDEX ON numbered (n)' FROM pg_class WHERE relname = 'numbered' AND relkind = 'r' \gexec
UPDATE plays SET id = 301 - id, seconds = NULL WHERE id IN (10, 291);
UPDATE songs SET title = 'song 9' WHERE title = 'song 0';
-- @step all go
DELETE FROM plays WHERE true;
-- @step one comes
INSERT INTO plays VALUES (1, 'song 1', 1, 1);
