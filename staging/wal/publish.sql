WITH wanted AS (
  SELECT relation, pg_catalog.bool_or(layout IS NULL) AS is_new, relreplident,
         (pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, relation, 0)).identity AS name
  FROM mqtd_internal.sources
  JOIN pg_catalog.pg_class ON oid = relation
  WHERE capture = 'wal' AND mqtd_internal.wal_obstacle(relation) IS NULL
  GROUP BY relation, relreplident
), publication AS (
  SELECT oid FROM pg_catalog.pg_publication WHERE pubname = 'mqtd'
), published AS (
  SELECT prrelid::regclass AS relation FROM pg_catalog.pg_publication_rel WHERE prpubid = (TABLE publication)
), released AS (
  SELECT relation, relreplident, CASE
    WHEN identity = 'n' THEN 'NOTHING'
    WHEN identity = 'f' THEN 'FULL'
    ELSE coalesce('USING INDEX ' || (SELECT pg_catalog.quote_ident(relname) FROM pg_catalog.pg_class WHERE oid = index), 'DEFAULT')
  END AS identity
  FROM mqtd_internal.identities
  LEFT JOIN pg_catalog.pg_class ON oid = relation
  WHERE relation NOT IN (SELECT relation FROM wanted)
)
SELECT 1 AS step, 'CREATE PUBLICATION mqtd' AS sql, '' AS notice, false AS releases
WHERE EXISTS (TABLE wanted) AND NOT EXISTS (TABLE publication)
UNION ALL
-- A transaction that is writing the table now would go partly unseen.
SELECT 2, pg_catalog.format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', name), '', false
FROM wanted WHERE is_new OR relation NOT IN (TABLE published)
UNION ALL
SELECT 3, pg_catalog.format('INSERT INTO mqtd_internal.identities SELECT %s, %L, (SELECT indexrelid FROM pg_index WHERE indrelid = %1$s AND indisreplident)',
  relation::oid, relreplident), '', false
FROM wanted WHERE relation NOT IN (SELECT relation FROM mqtd_internal.identities)
UNION ALL
SELECT 4, pg_catalog.format('ALTER TABLE %s REPLICA IDENTITY FULL', name),
  pg_catalog.format('set REPLICA IDENTITY FULL on %s, so that the WAL holds its old rows; it is put back when no table reads it that way', name), false
FROM wanted WHERE relreplident <> 'f'
UNION ALL
SELECT 5, pg_catalog.format('ALTER PUBLICATION mqtd ADD TABLE ONLY %s', name), '', false
FROM wanted WHERE relation NOT IN (TABLE published)
UNION ALL
SELECT 6, pg_catalog.format('UPDATE mqtd_internal.sources SET (layout, positions) = (SELECT * FROM mqtd_internal.layout(sources)) WHERE relation = %s::oid AND capture = ''wal'' AND layout IS NULL',
  relation::oid), '', false
FROM wanted WHERE is_new
UNION ALL
SELECT 1, pg_catalog.format('ALTER PUBLICATION mqtd DROP TABLE ONLY %s', relation), '', true
FROM released WHERE relation IN (TABLE published)
UNION ALL
SELECT 2, pg_catalog.format('ALTER TABLE %s REPLICA IDENTITY %s', relation, identity), pg_catalog.format('put back REPLICA IDENTITY %s on %s', identity, relation), true
FROM released WHERE relreplident = 'f' AND identity <> 'FULL'
UNION ALL
SELECT 3, pg_catalog.format('DELETE FROM mqtd_internal.identities WHERE relation = %s::oid', relation::oid), '', true
FROM released
UNION ALL
SELECT 4, 'DROP PUBLICATION mqtd', '', true
FROM publication WHERE EXISTS (TABLE released) AND NOT EXISTS (TABLE wanted) AND NOT EXISTS (TABLE published EXCEPT SELECT relation FROM released)
