-- A query over whole rows lets its source's columns change type, name or number, as a materialized view does.
-- @modes deferred realtime
-- @setup
CREATE TABLE lines (id int, basket int, memo varchar(3) COLLATE "C", price numeric(4, 1), legacy int);
CREATE TABLE baskets (id int, owner text);
INSERT INTO lines VALUES (1, 1, 'a', 1.5, 0), (2, 2, 'b', 2, 0);
INSERT INTO baskets VALUES (1, 'ann');
-- @table contents any-method
SELECT owner, jsonb_agg(lines ORDER BY lines.id) AS lines FROM lines JOIN baskets ON baskets.id = basket GROUP BY owner
-- @table sizes any-method
SELECT basket, count(*) AS n FROM lines GROUP BY basket
-- @step a wider column
ALTER TABLE lines ALTER memo TYPE varchar(20), ALTER price TYPE numeric(9, 3);
INSERT INTO lines VALUES (3, 1, 'longer than three', 12345.678, 0);
-- @step only the other side is written
ALTER TABLE lines ALTER price TYPE int;
INSERT INTO baskets VALUES (2, 'bo');
-- @step a column goes
ALTER TABLE lines DROP legacy;
UPDATE lines SET memo = 'c' WHERE id = 1;
-- @step there and back
ALTER TABLE lines RENAME memo TO note;
UPDATE lines SET note = 'd', basket = 2 WHERE id = 3;
ALTER TABLE lines RENAME note TO memo;
INSERT INTO lines VALUES (4, 2, 'e', 4);
-- @step the same type with other values
ALTER TABLE lines ALTER price TYPE int USING price + 1;
DELETE FROM lines WHERE id = 4;
-- @step another table takes its name
ALTER TABLE lines RENAME TO items;
CREATE TABLE lines (LIKE items);
INSERT INTO baskets VALUES (1, 'cy');
