-- The user's indexes and constraints on an old table ($1), and how to copy each to a new one ($2)
-- that will be named $3. A copy is named $4 and the original's OID until the swap.
WITH old_index AS (
  SELECT pg_index.*, relname, relnamespace,
         format('SET LOCAL default_tablespace = %L; ', coalesce(spcname, '')) AS placement,
         concat(CASE WHEN indisclustered THEN format('; ALTER TABLE %s CLUSTER ON %I', $3::text, relname) END,
                CASE WHEN indisreplident THEN format('; ALTER TABLE %s REPLICA IDENTITY USING INDEX %I', $3::text, relname) END,
                format('; COMMENT ON INDEX %s.%I IS %L', schema, relname, obj_description(indexrelid, 'pg_class'))) AS traits,
         format('ALTER INDEX %s RENAME TO %I', indexrelid::regclass, 'mqtd_replaced_' || indexrelid) AS off,
         schema
  FROM pg_index
  JOIN pg_class ON pg_class.oid = indexrelid
  LEFT JOIN pg_tablespace ON pg_tablespace.oid = reltablespace
  CROSS JOIN (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = $2::regclass) AS _ (schema)
  WHERE indrelid = $1::regclass AND indisvalid AND relname !~ '^mqtd_m\d+_index_'
), parts (rank, what, copy, build, validate, off, "on") AS (
  SELECT 2, format('the index %I', relname), copy,
         placement || format('CREATE %s %I ON %s', kind, copy, $2::regclass)
           || substr(pg_get_indexdef(indexrelid), 1 + length(format('CREATE %s %I ON %s', kind, relname, indrelid::regclass))),
         '', off, format('ALTER INDEX %s.%I RENAME TO %I', schema, copy, relname) || traits
  FROM old_index, LATERAL (SELECT $4::text || indexrelid, CASE WHEN indisunique THEN 'UNIQUE INDEX' ELSE 'INDEX' END) AS _ (copy, kind)
  WHERE NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND conrelid = indrelid AND contype <> 'f')

  UNION ALL
  -- A foreign key is validated apart, as adding it stops the writers of the other table.
  SELECT CASE contype WHEN 'n' THEN 1 ELSE 2 END, format('the constraint %I', conname), copy,
         concat(placement, format('ALTER TABLE %s ADD CONSTRAINT %I %s', $2::regclass, copy, pg_get_constraintdef(oid)), CASE WHEN apart THEN ' NOT VALID' END),
         CASE WHEN apart THEN format('ALTER TABLE %s VALIDATE CONSTRAINT %I', $2::regclass, copy) ELSE '' END,
         coalesce(off, ''),
         concat(format('ALTER TABLE %1$s RENAME CONSTRAINT %2$I TO %3$I; COMMENT ON CONSTRAINT %3$I ON %1$s IS %4$L',
                       $3::text, copy, conname, obj_description(oid, 'pg_constraint')), traits)
  FROM pg_constraint
  LEFT JOIN old_index ON indexrelid = conindid AND contype <> 'f'
  CROSS JOIN LATERAL (SELECT $4::text || oid, contype = 'f' AND convalidated) AS _ (copy, apart)
  WHERE conrelid = $1::regclass AND contype <> 't' AND confrelid <> conrelid
    AND (contype <> 'n' OR EXISTS (
      SELECT FROM pg_attribute AS old JOIN pg_attribute AS new USING (attname)
      WHERE old.attrelid = conrelid AND old.attnum = conkey[1] AND new.attrelid = $2::regclass))

  UNION ALL
  -- Before PostgreSQL 18, NOT NULL is no constraint.
  SELECT 1, format('NOT NULL on %I', attname), '', format('ALTER TABLE %s ALTER %I SET NOT NULL', $2::regclass, attname), '', '', ''
  FROM pg_attribute AS old JOIN pg_attribute AS new USING (attname)
  WHERE old.attrelid = $1::regclass AND new.attrelid = $2::regclass AND old.attnotnull AND NOT new.attnotnull
    AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = old.attrelid AND contype = 'n')
), copies (copy, removal) AS (
  SELECT DISTINCT ON (name) name::text, removal
  FROM (
    SELECT conname, 1, format('ALTER TABLE %s DROP CONSTRAINT %I', $3::text, conname) FROM pg_constraint WHERE conrelid = $2::regclass
    UNION ALL
    SELECT relname, 2, 'DROP INDEX ' || oid::regclass FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = $2::regclass
  ) AS _ (name, rank, removal)
  WHERE starts_with(name, $4::text)
  ORDER BY name, rank
)
-- A copy goes if its original was dropped meanwhile.
SELECT coalesce(what, 'its indexes'), CASE WHEN removal IS NULL THEN build ELSE '' END, CASE WHEN removal IS NULL THEN validate ELSE '' END,
       coalesce(off, ''), coalesce("on", removal)
FROM parts FULL JOIN copies USING (copy)
ORDER BY rank NULLS FIRST, copy
