-- Arrays of whole rows, functions of several columns in FROM, explicit collations, and a cast that a join guards.
-- @setup
CREATE TABLE items (id int, kind int, value text, list int[], doc jsonb, word text COLLATE "C");
CREATE TABLE kinds (kind int, numeric boolean);
CREATE FUNCTION halves(n int, OUT low int, OUT high int) IMMUTABLE LANGUAGE sql AS 'SELECT n / 2, n - n / 2';
INSERT INTO kinds VALUES (1, true), (2, false);
INSERT INTO items VALUES (1, 1, '10', '{1,2}', '{"k": 1}', 'B'), (2, 1, '20', '{}', '{}', 'a');
-- @table as_json
SELECT kind, array_to_json(array_agg(r ORDER BY id))::text AS list, array_agg(ROW(id, word) ORDER BY id)::text AS pairs
FROM (SELECT id, kind, word FROM items) r GROUP BY kind
-- @table zipped
SELECT id, z.*, h.* FROM items, unnest(list, list) z (k, v), halves(id) h
-- @table declared
SELECT id, z.* FROM items, ROWS FROM (unnest(list), jsonb_to_record(doc) AS (k int)) z
-- @table collated
SELECT kind, max(value COLLATE "POSIX") < max(word) AS before FROM items GROUP BY kind
-- @table numbers
SELECT n FROM (SELECT kind, value::int AS n FROM items) s JOIN kinds USING (kind) WHERE kinds.numeric
-- @step
INSERT INTO items VALUES (3, 2, 'many', '{3}', '{"k": 3}', 'c'), (4, 1, '40', NULL, NULL, NULL);
-- @step
UPDATE items SET value = 'few', word = 'A' WHERE id = 3;
DELETE FROM items WHERE id = 1;
