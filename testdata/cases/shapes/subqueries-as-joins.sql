-- Subqueries become joins only where that computes nothing which could fail, and gives each row what it had.
-- @setup
CREATE TABLE shelves (id bigint, code varchar(5), open boolean);
CREATE TABLE boxes (shelf int, code varchar(5), size int, price numeric);
INSERT INTO shelves VALUES (1, 'a', true), (1, 'a', true), (2, 'b', false), (3, NULL, true), (NULL, 'c', NULL);
INSERT INTO boxes VALUES (1, 'a', 2, 1.5), (1, 'b', 4, NULL), (2, 'b', 5, 2), (9, 'z', 0, 3), (NULL, NULL, 0, 4);
-- @table cards
SELECT id, (SELECT count(*) FROM boxes WHERE shelf = s.id) AS boxes, (SELECT sum(price) FROM boxes WHERE s.id = shelf AND size > 2) AS worth,
       (SELECT count(*) + 1 FROM boxes WHERE code = s.code AND s.open) AS coded, NOT EXISTS (SELECT FROM boxes WHERE shelf = s.id) AS empty,
       (SELECT size FROM boxes WHERE shelf = s.id ORDER BY price DESC, size LIMIT 1) AS dearest
FROM shelves s
-- @table guarded
SELECT id, (SELECT sum(100 / size) FROM boxes WHERE shelf = s.id) AS shares,
       CASE WHEN id = 1 THEN (SELECT 100 / count(*) FROM boxes WHERE shelf = s.id) END AS each_box
FROM shelves s
-- @table laterals
SELECT s.id, t.n, t.mean, c.code, c.sizes
FROM shelves s
CROSS JOIN LATERAL (SELECT count(*) AS n, avg(size) AS mean FROM boxes WHERE shelf = s.id) t
LEFT JOIN LATERAL (SELECT code, sum(size) AS sizes FROM boxes WHERE shelf = s.id GROUP BY code) c ON c.sizes > 2
-- @table either_way
SELECT id, size FROM shelves s, boxes b WHERE shelf = id AND open AND size > 2 OR shelf = id AND price > 1 OR shelf = id AND open AND price IS NULL
-- @step
INSERT INTO boxes VALUES (3, 'c', 1, 1), (8, 'a', 0, NULL);
UPDATE shelves SET open = true WHERE id = 2;
-- @step
DELETE FROM boxes WHERE shelf = 2 OR size = 4;
INSERT INTO shelves VALUES (4, 'z', true);
