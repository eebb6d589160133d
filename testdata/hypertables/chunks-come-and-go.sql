-- All of these move rows, or take them away, and fire no trigger.
-- @setup
CREATE TABLE bills (yr int NOT NULL, payer text, due int);
SELECT create_hypertable('bills', by_range('yr', 10));
ALTER TABLE bills SET (timescaledb.compress, timescaledb.compress_segmentby = 'payer', timescaledb.compress_orderby = 'yr');
CREATE FUNCTION chunk(yr int) RETURNS regclass LANGUAGE sql RETURN (
  SELECT format('%I.%I', chunk_schema, chunk_name)::regclass FROM timescaledb_information.chunks WHERE yr >= range_start_integer AND yr < range_end_integer);
INSERT INTO bills SELECT n, chr(97 + n % 3), n FROM generate_series(1950, 2029) AS n;
-- @table owed any-method
SELECT payer, sum(due) AS due FROM bills GROUP BY payer
-- @table yearly any-method
SELECT yr, sum(due) AS due FROM bills GROUP BY yr
-- @step
CREATE TABLE late (LIKE bills);
INSERT INTO late VALUES (2031, 'c', 8);
CALL attach_chunk('bills', 'late', '{"yr": [2030, 2040]}');
-- @step
CALL detach_chunk('late');
INSERT INTO late VALUES (2032, 'z', 99);
-- @step
CALL attach_chunk('bills', 'late', '{"yr": [2030, 2040]}');
UPDATE late SET due = due + 1;
-- @step
CALL detach_chunk('late');
UPDATE late SET due = 16;
CALL attach_chunk('bills', 'late', '{"yr": [2030, 2040]}');
-- @step
UPDATE bills SET due = 1 WHERE yr < 1965;
SELECT drop_chunks('bills', older_than => 1960);
-- @step
CALL split_chunk(chunk(2020), 2025);
-- @step
UPDATE bills SET due = due + 1 WHERE yr > 2010;
CALL merge_chunks(chunk(2020), chunk(2025));
-- @step
CALL split_chunk(chunk(2020), 2025);
UPDATE bills SET due = due + 1 WHERE yr > 2010;
CALL merge_chunks(chunk(2020), chunk(2025));
-- @step
INSERT INTO bills VALUES (2045, 'a', 5);
CALL merge_chunks(chunk(2030), chunk(2040));
-- @step
SELECT reorder_chunk(chunk(2010), 'bills_yr_idx');
-- @step
SELECT chunk(2010) \gset
TRUNCATE :chunk;
-- @step truncated as soon as it is compressed
SELECT compress_chunk(chunk) FROM show_chunks('bills', older_than => 2010) AS chunk;
SELECT chunk(1960) \gset
TRUNCATE :chunk;
-- @step
SELECT chunk(1970) \gset
TRUNCATE :chunk;
-- @step truncated, and then no longer compressed
SELECT chunk(1980) \gset
TRUNCATE :chunk;
SELECT decompress_chunk(chunk(1980));
-- @step truncated, filled and compressed again
SELECT chunk(1990) \gset
TRUNCATE :chunk;
INSERT INTO bills VALUES (1991, 'q', 3);
SELECT compress_chunk(chunk(1990), recompress => true);
-- @step
CALL split_chunk(chunk(2000), 2005);
-- @step
SELECT decompress_chunk(chunk(2000));
DELETE FROM bills WHERE yr IN (2001, 2006);
-- @step compressing merges chunks
ALTER TABLE bills SET (timescaledb.compress_chunk_time_interval = '100');
INSERT INTO bills VALUES (2101, 'a', 1);
SELECT compress_chunk(chunk(2100));
-- @step
INSERT INTO bills VALUES (2111, 'b', 2);
SELECT compress_chunk(chunk(2110));
-- @step
TRUNCATE bills;
INSERT INTO bills VALUES (2025, 'a', 1);
