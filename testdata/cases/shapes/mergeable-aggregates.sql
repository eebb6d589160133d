-- Aggregates whose states can be combined take duplicates, NULLs and filters, beside other totals and over a join.
-- @setup
CREATE TYPE tally AS (rows int, total numeric);
CREATE FUNCTION tally_add(t tally, x int, y int) RETURNS tally LANGUAGE sql IMMUTABLE RETURN ROW(t.rows + 1, t.total + coalesce(100 / x * y, 0));
CREATE FUNCTION tally_both(a tally, b tally) RETURNS tally LANGUAGE sql IMMUTABLE RETURN ROW(a.rows + b.rows, a.total + b.total);
CREATE FUNCTION tally_text(t tally) RETURNS text LANGUAGE sql IMMUTABLE RETURN t.total::text || ' in ' || t.rows::text;
CREATE AGGREGATE summary(int, int) (SFUNC = tally_add, STYPE = tally, INITCOND = '(0,0)', COMBINEFUNC = tally_both, FINALFUNC = tally_text);
CREATE AGGREGATE product(numeric) (SFUNC = numeric_mul, STYPE = numeric, COMBINEFUNC = numeric_mul);
CREATE AGGREGATE product(float8) (SFUNC = float8mul, STYPE = float8, COMBINEFUNC = float8mul, FINALFUNC = float8um);
CREATE TABLE teams (id int PRIMARY KEY, league text);
CREATE TABLE scores (team int, x int, y int);
INSERT INTO teams VALUES (1, 'a'), (2, 'a'), (3, 'b');
INSERT INTO scores VALUES (1, 1, 2), (1, 2, 5), (1, 2, 5), (2, NULL, 1), (2, 0, 3);
-- @table by_team
SELECT team, summary(x, y) FILTER (WHERE x IS DISTINCT FROM 0), product(y::numeric), product(y::float8) AS negated,
  count(DISTINCT x) AS kinds, max(y) FROM scores GROUP BY team
-- @table by_league
SELECT league, summary(y, 2), regr_count(x, y), round(regr_slope(y, x)::numeric, 6) AS slope, range_intersect_agg(int4range(0, y + 1)) AS shared
FROM scores JOIN teams ON id = team GROUP BY ROLLUP (league)
-- @table overall
SELECT summary(y, x), bit_or(y::bit(4)) FROM scores
-- @step
INSERT INTO scores VALUES (1, 4, 3), (1, 4, 3), (1, 4, 3), (3, 0, NULL), (NULL, 5, 1);
-- @step
INSERT INTO scores VALUES (3, 2, 2), (3, NULL, NULL);
UPDATE teams SET league = 'b' WHERE id = 1;
-- @step
DELETE FROM scores WHERE x = 2 OR x IS NULL;
-- @step
DELETE FROM scores;
-- @step
INSERT INTO scores VALUES (2, 1, 1), (2, 1, 1);
