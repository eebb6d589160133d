-- A hypertable of two dimensions is widened by two outer joins to one view, each on a two-column key.
-- @setup
CREATE TABLE clubs (code text, season int, name text, division int, PRIMARY KEY (code, season));
CREATE VIEW club_seasons AS SELECT code, season, name, 'tier ' || division AS tier FROM clubs;
CREATE TABLE transfers (id int NOT NULL, season int NOT NULL, buyer text, seller text, deal text, fee numeric(12,2));
SELECT create_hypertable('transfers', by_range('season', 1)), add_dimension('transfers', by_hash('id', 2));
ALTER TABLE transfers SET (timescaledb.compress, timescaledb.compress_segmentby = 'buyer', timescaledb.compress_orderby = 'season');
INSERT INTO clubs VALUES ('ASH', 2022, 'Ashford', 2), ('ASH', 2023, 'Ashford City', 1), ('BRK', 2022, 'Brook', 1),
  ('BRK', 2023, 'Brook', NULL), ('COL', 2023, 'Colby', 3);
INSERT INTO transfers SELECT n, 2022 + n % 3, (ARRAY['ASH', 'BRK', 'COL', 'ASH'])[1 + n % 4],
  (ARRAY['BRK', NULL, 'ASH', 'DUN', 'COL'])[1 + n % 5], (ARRAY['P1', 'P2', 'L1', 'L2', 'X', NULL, 'P1'])[1 + n % 7], nullif(n % 6, 0) * 1000
FROM generate_series(1, 28) n;
SELECT compress_chunk(chunk) FROM show_chunks('transfers', older_than => 2024) AS chunk;
-- @table transfer_sheet
SELECT t.id, t.season, t.fee, CASE WHEN t.deal LIKE 'P_' THEN 'permanent' ELSE 'loan' END AS terms,
       b.name AS buyer, b.tier AS buyer_tier, s.name AS seller, s.tier AS seller_tier
FROM transfers t
LEFT JOIN club_seasons b ON (b.code, b.season) = (t.buyer, t.season)
LEFT JOIN club_seasons s ON s.code = t.seller AND s.season = t.season
WHERE t.deal IN ('P1', 'P2', 'L1', 'L2')
-- @step
INSERT INTO transfers VALUES (40, 2023, 'COL', 'COL', 'L1', 5), (41, 2030, 'ASH', NULL, 'P2', NULL);
-- @step
DELETE FROM transfers WHERE season = 2023 AND id < 8;
-- @step a writer that cannot see compressed rows
SET timescaledb.enable_columnarscan = off;
UPDATE clubs SET name = name || ' FC', division = 4 WHERE code = 'ASH';
SELECT mqtd.refresh('transfer_sheet');
-- @step a writer that asks for no trigger to see its rows
SET timescaledb.enable_direct_compress_insert = on;
SET timescaledb.enable_direct_compress_copy = on;
SET timescaledb.enable_compressed_direct_batch_delete = on;
INSERT INTO transfers SELECT n, 2022, 'BRK', 'ASH', 'P1', n FROM generate_series(100, 130) AS n;
COPY transfers FROM STDIN (FORMAT csv);
42,2022,BRK,ASH,P1,77
\.
DELETE FROM transfers WHERE buyer = 'COL';
-- @step
SET timescaledb.enable_optimizations = off;
SET timescaledb.enable_dml_decompression_tuple_filtering = off;
BEGIN;
INSERT INTO clubs VALUES ('DUN', 2023, 'Dunmore', 2), ('ASH', 2024, 'Ashford', 1);
DELETE FROM clubs WHERE code = 'BRK' AND season = 2022;
UPDATE transfers SET deal = 'L2' WHERE deal IS NULL;
COMMIT;
-- @step
SELECT compress_chunk(chunk) FROM show_chunks('transfers', older_than => 2025) AS chunk;
UPDATE clubs SET division = 9;
