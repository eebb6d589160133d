-- A result's rows are found by what seems to be their key. They stay right when that is shared, NULL or 0, or under a unique index.
-- @setup
CREATE TABLE members (id int CONSTRAINT one_each PRIMARY KEY, country int);
CREATE TABLE posts (id int, author int, likes int);
INSERT INTO members SELECT g, g % 2 FROM generate_series(0, 99) AS g;
INSERT INTO posts SELECT g, g % 100, g % 100 + g % 7 FROM generate_series(1, 6000) AS g;
ANALYZE members, posts;
-- @table karma
SELECT author, sum(likes) AS likes, rank() OVER (PARTITION BY country ORDER BY sum(likes) DESC) AS place
FROM posts JOIN members ON members.id = author GROUP BY author, country
-- @table podium
SELECT author, rank() OVER (ORDER BY sum(likes) DESC) <= 3 AS is_on_it FROM posts GROUP BY author
-- @table seats
SELECT author, row_number() OVER (ORDER BY sum(likes), author) AS seat FROM posts GROUP BY author
-- @table countries
SELECT id, country + 1 AS country FROM members
-- @step
SELECT 'CREATE UNIQUE INDEX ON seats (seat)' FROM pg_class WHERE relname = 'seats' AND relkind = 'r' \gexec
INSERT INTO posts VALUES (7001, 10, 9000);
-- @step
INSERT INTO posts VALUES (7002, NULL, 70), (7003, 20, 300);
-- @step
INSERT INTO posts VALUES (7004, 0, 9500), (7005, 30, -5000);
-- @step
ALTER TABLE members DROP CONSTRAINT one_each;
INSERT INTO members VALUES (40, 1), (42, 0), (44, 0), (44, 0);
-- @step
INSERT INTO posts VALUES (7006, 2, 9900), (7007, 3, 9900);
-- @step
UPDATE members SET country = 1 - country WHERE id IN (40, 44);
DELETE FROM posts WHERE id = 7006;
-- @step
DELETE FROM members WHERE id = 42;
INSERT INTO members VALUES (42, 1);
DELETE FROM posts WHERE author IS NULL OR author = 0;
