WITH wanted AS (
  SELECT relation, pg_catalog.bool_or(layout IS NULL) AS is_new, relreplident,
         (pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, relation, 0)).identity AS name
  FROM mqtd_internal.sources
  JOIN pg_catalog.pg_class ON oid = relation
  WHERE capture = 'wal' AND mqtd_internal.wal_obstacle(relation) IS NULL
  GROUP BY relation, relreplident
), publication AS (
  SELECT oid, xmin::text AS version, pubinsert AND pubupdate AND pubdelete AND pubtruncate AS whole,
         -- The column is there from 18 on, where a full identity fails updates while a generated column is unpublished.
         pg_catalog.to_jsonb(pg_publication) ->> 'pubgencols' = 'n' AS omits_generated
  FROM pg_catalog.pg_publication WHERE pubname = 'mqtd'
), published AS (
  SELECT prrelid::regclass AS relation, prqual IS NOT NULL AS filtered
  FROM pg_catalog.pg_publication_rel JOIN publication ON prpubid = publication.oid
), released AS (
  SELECT relation, relreplident, mqtd_internal.wal_obstacle(relation) IS NOT NULL AS unsafe, CASE
    WHEN identity = 'n' THEN 'NOTHING'
    WHEN identity = 'f' THEN 'FULL'
    ELSE coalesce('USING INDEX ' || (SELECT pg_catalog.quote_ident(relname) FROM pg_catalog.pg_class WHERE oid = index), 'DEFAULT')
  END AS identity
  FROM mqtd_internal.identities
  LEFT JOIN pg_catalog.pg_class ON oid = relation
  WHERE relation NOT IN (SELECT relation FROM wanted)
), needed AS (
  -- Another publication has come to rely on the full identity, and updates would fail without it.
  SELECT relation FROM released
  WHERE NOT unsafe AND (identity = 'NOTHING' OR identity = 'DEFAULT' AND NOT EXISTS (SELECT FROM pg_catalog.pg_index WHERE indrelid = relation AND indisprimary))
    AND EXISTS (SELECT FROM pg_catalog.pg_publication, pg_catalog.pg_get_publication_tables(pubname::text)
                WHERE pubname <> 'mqtd' AND (pubupdate OR pubdelete) AND relid = relation)
)
-- The tasks of one batch share a transaction, and run in the order of their steps.
SELECT false AS releases, '1' AS batch, 1 AS step, 'CREATE PUBLICATION mqtd' AS sql, '' AS notice
WHERE EXISTS (TABLE wanted) AND NOT EXISTS (TABLE publication)
UNION ALL
SELECT false, '1', 1, 'ALTER PUBLICATION mqtd SET (publish = ''insert, update, delete, truncate'')', ''
FROM publication WHERE NOT whole AND EXISTS (TABLE wanted)
UNION ALL
SELECT false, '1', 2, 'ALTER PUBLICATION mqtd SET (publish_generated_columns = stored)', ''
WHERE EXISTS (TABLE wanted) AND coalesce((SELECT omits_generated FROM publication), pg_catalog.current_setting('server_version_num')::integer >= 180000)
UNION ALL
SELECT false, '1', 3, pg_catalog.format('SELECT mqtd_internal.follow_publication(%L)', version), ''
FROM publication WHERE omits_generated AND whole AND EXISTS (TABLE wanted)
UNION ALL
-- A transaction that is writing the table now would go partly unseen.
SELECT false, '2 ' || name, 1, pg_catalog.format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', name), ''
FROM wanted WHERE is_new OR relation NOT IN (SELECT relation FROM published WHERE NOT filtered)
UNION ALL
SELECT false, '2 ' || name, 2, pg_catalog.format(
  'INSERT INTO mqtd_internal.identities SELECT %s, %L, (SELECT indexrelid FROM pg_index WHERE indrelid = %1$s AND indisreplident)', relation::oid, relreplident), ''
FROM wanted WHERE relation NOT IN (SELECT relation FROM mqtd_internal.identities)
UNION ALL
SELECT false, '2 ' || name, 3, pg_catalog.format('ALTER TABLE %s REPLICA IDENTITY FULL', name),
  pg_catalog.format('set REPLICA IDENTITY FULL on %s, so that the WAL holds its old rows; it is put back when no table reads it that way', name)
FROM wanted WHERE relreplident <> 'f'
UNION ALL
SELECT false, '2 ' || name, 4, pg_catalog.format('ALTER PUBLICATION mqtd DROP TABLE ONLY %s', name), ''
FROM wanted JOIN published USING (relation) WHERE filtered
UNION ALL
SELECT false, '2 ' || name, 5, pg_catalog.format('ALTER PUBLICATION mqtd ADD TABLE ONLY %s', name), ''
FROM wanted WHERE relation NOT IN (SELECT relation FROM published WHERE NOT filtered)
UNION ALL
SELECT false, '2 ' || name, 6, pg_catalog.format(
  'UPDATE mqtd_internal.sources SET (layout, positions) = (SELECT * FROM mqtd_internal.layout(sources)) WHERE relation = %s::oid AND capture = ''wal'' AND layout IS NULL',
  relation::oid), ''
FROM wanted WHERE is_new
UNION ALL
-- This comes first and alone, as it waits for no reader, and often is all that updates need.
SELECT true, '1 ' || relation::oid, 1, pg_catalog.format('ALTER PUBLICATION mqtd DROP TABLE ONLY %s', relation), ''
FROM released JOIN published USING (relation)
UNION ALL
SELECT true, '2 ' || relation::oid, 1, pg_catalog.format('ALTER TABLE %s REPLICA IDENTITY %s', relation, identity),
  pg_catalog.format('put back REPLICA IDENTITY %s on %s', identity, relation)
FROM released WHERE relreplident = 'f' AND identity <> 'FULL' AND relation NOT IN (TABLE needed)
UNION ALL
SELECT true, '2 ' || relation::oid, 2, pg_catalog.format('DELETE FROM mqtd_internal.identities WHERE relation = %s::oid', relation::oid),
  CASE WHEN relation IN (TABLE needed) THEN pg_catalog.format('left REPLICA IDENTITY FULL on %s, which another publication needs', relation) ELSE '' END
FROM released
UNION ALL
SELECT true, '1 ~', 1, 'DROP PUBLICATION mqtd', ''
FROM publication
WHERE EXISTS (TABLE released) AND NOT EXISTS (TABLE wanted) AND NOT EXISTS (SELECT relation FROM published EXCEPT SELECT relation FROM released)
