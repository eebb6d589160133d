-- First rows are kept while new rows compete, and found again when one of them leaves.
-- @setup
CREATE TABLE bids (id int, lot int, price numeric);
INSERT INTO bids VALUES (1, 1, 10), (2, 1, 20), (3, NULL, 5), (3, NULL, 5);
-- @table best exact
SELECT DISTINCT ON (lot) lot, price FROM bids ORDER BY lot, price DESC, id
-- @table top_three
SELECT id, price FROM bids ORDER BY price DESC, id LIMIT 3
-- @step
INSERT INTO bids VALUES (4, 1, 15), (5, 2, 30), (5, 2, 30), (6, NULL, 6);
-- @step
UPDATE bids SET price = 20.0 WHERE id = 2;
DELETE FROM bids WHERE ctid = (SELECT min(ctid) FROM bids WHERE id = 5);
-- @step
DELETE FROM bids WHERE id IN (2, 6);
INSERT INTO bids VALUES (7, 1, 1);
