-- A domain and a field of a composite type are renamed, and a function that another one calls is replaced.
-- @modes deferred realtime
-- @setup
CREATE DOMAIN amount AS int NOT NULL;
CREATE TYPE place AS (town text);
CREATE FUNCTION inner_rate(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 * 2';
CREATE FUNCTION rate(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT public.inner_rate($1)';
CREATE TABLE bills (id int, due amount);
CREATE TABLE shops (id int, at place);
INSERT INTO bills VALUES (1, 5);
INSERT INTO shops VALUES (1, ROW('Ayr'));
-- @table dues
SELECT other.due FROM bills LEFT JOIN bills other ON other.id = bills.id + 1
-- @table places any-method
SELECT id, to_jsonb(at) AS at FROM shops
-- @table rated any-method
SELECT id, rate(id) FROM bills
-- @step
ALTER DOMAIN amount RENAME TO price;
INSERT INTO bills VALUES (2, 7);
-- @step
ALTER TYPE place RENAME ATTRIBUTE town TO city;
CREATE OR REPLACE FUNCTION inner_rate(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 * 3';
-- @step
DELETE FROM bills WHERE id = 1;
