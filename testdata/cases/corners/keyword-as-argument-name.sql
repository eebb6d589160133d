-- An argument's name may need quotes.
-- @modes deferred
-- @setup
CREATE TABLE bills (payer text, due int);
CREATE FUNCTION moved(n int, "offset" int, "Scale" int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN (n + "offset") * "Scale"; END';
-- @table owed
SELECT payer, sum(moved(due, "Scale" => 2, "offset" => 1)) AS due FROM bills GROUP BY payer
-- @step
INSERT INTO bills VALUES ('a', 1), ('a', 2), ('b', 4);
