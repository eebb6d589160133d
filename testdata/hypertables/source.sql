-- Rows reach a hypertable through its root and straight into a chunk, before and after compression is enabled.
-- @setup
CREATE TABLE bills (yr int NOT NULL, id int, payer text, due int, UNIQUE (yr, id));
SELECT create_hypertable('bills', by_range('yr', 1));
CREATE FUNCTION chunk(yr int) RETURNS regclass LANGUAGE sql RETURN (SELECT show_chunks('bills', older_than => yr + 1, newer_than => yr));
-- @table owed
SELECT payer, sum(due) AS due, max(yr) AS latest FROM bills GROUP BY payer
-- @table ends
SELECT time_bucket(2, yr) AS years, first(due, yr * 1000 + id), last(payer, yr * 1000 + id) FROM bills GROUP BY 1
-- @table middle
SELECT yr, percentile_disc(0.5) WITHIN GROUP (ORDER BY due), string_agg(payer, '' ORDER BY id) FROM bills GROUP BY yr
-- @step
INSERT INTO bills VALUES (2025, 1, 'a', 1), (2026, 2, 'a', 2), (2025, 3, 'b', 4), (2026, 4, 'b', 8);
-- @step
SELECT chunk(2026) \gset
INSERT INTO :chunk VALUES (2026, 5, 'c', 16);
UPDATE :chunk SET due = due + 1;
-- @step
MERGE INTO bills USING (VALUES (2025, 1), (2025, 3), (2027, 6)) AS paid (yr, id) ON (bills.yr, bills.id) = (paid.yr, paid.id)
WHEN MATCHED AND payer = 'a' THEN DELETE
WHEN MATCHED THEN UPDATE SET due = 0
WHEN NOT MATCHED THEN INSERT VALUES (yr, id, 'd', 32);
-- @step
COPY bills FROM STDIN (FORMAT csv);
2025,7,a,64
2028,8,e,128
\.
-- @step
ALTER TABLE bills SET (timescaledb.compress, timescaledb.compress_segmentby = 'payer', timescaledb.compress_orderby = 'yr, id');
SELECT compress_chunk(chunk) FROM show_chunks('bills') AS chunk;
-- @step the first rows that compressed chunks get
INSERT INTO bills VALUES (2026, 20, 'h', 6);
COPY bills FROM STDIN (FORMAT csv);
2027,21,i,7
\.
-- @step
INSERT INTO bills VALUES (2025, 7, 'a', 5), (2026, 9, 'b', 3), (2029, 10, 'a', 1) ON CONFLICT (yr, id) DO UPDATE SET due = bills.due + excluded.due;
INSERT INTO bills VALUES (2026, 2, 'z', 999) ON CONFLICT DO NOTHING;
-- @step an upsert that only decompresses
SELECT compress_chunk(chunk(2027));
INSERT INTO bills VALUES (2027, 6, 'd', 1), (2026, 22, 'a', 1) ON CONFLICT (yr, id) DO UPDATE SET due = 0 WHERE false;
-- @step whole batches
DELETE FROM bills WHERE payer = 'b';
UPDATE bills SET payer = 'f' WHERE payer = 'c';
-- @step
SELECT chunk(2028) \gset
DELETE FROM :chunk WHERE payer = 'e';
-- @step a chunk that is compressed before any refresh has seen it
BEGIN;
INSERT INTO bills VALUES (2030, 11, 'a', 7), (2030, 12, 'g', 9);
SELECT compress_chunk(chunk(2030));
COMMIT;
-- @step
UPDATE bills SET due = due + 1 WHERE yr = 2030;
