-- The moves that give a new relation the traits of an old one: what, off, on.
-- $1 and $2 are the old relation and its stored table. $3 is the new table as it is named now, and
-- $4 and $5 the new relation and table as they will be. $6 tells whether $4 is a view.
WITH old AS (
  SELECT * FROM pg_class WHERE oid = $1::regclass
), stored AS (
  SELECT * FROM pg_class WHERE oid = $2::regclass AND relkind <> 'v'
), kept AS (
  SELECT * FROM pg_attribute
  WHERE attrelid IN ($1::regclass, $2::regclass) AND attnum > 0
    AND attname IN (SELECT attname FROM pg_attribute WHERE attrelid = $3::regclass AND NOT attisdropped)
), moves (rank, what, off, "on") AS (
  SELECT 1, 'its owner', '', format('ALTER TABLE %s OWNER TO %s', $4::text, relowner::regrole) FROM old

  UNION ALL
  SELECT 2, 'its grants', '', format('GRANT %s %s ON %s TO %s %s', privilege_type, columns, $4::text,
    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
  FROM old,
    LATERAL (SELECT relacl, '' UNION ALL SELECT attacl, format('(%I)', attname) FROM kept WHERE attrelid = old.oid) AS _ (acl, columns),
    aclexplode(acl)
  WHERE grantee <> relowner

  UNION ALL
  SELECT 3, 'its comments', '', CASE objsubid
    WHEN 0 THEN format('COMMENT ON %s %s IS %L',
      CASE WHEN $6::boolean THEN 'VIEW' WHEN (SELECT relkind = 'm' FROM pg_class WHERE oid = $3::regclass) THEN 'MATERIALIZED VIEW' ELSE 'TABLE' END, $4::text, description)
    ELSE format('COMMENT ON COLUMN %s.%I IS %L', $4::text, attname, description) END
  FROM pg_description LEFT JOIN kept ON (attrelid, attnum) = (objoid, objsubid)
  WHERE classoid = 'pg_class'::regclass AND objoid = $1::regclass AND (objsubid = 0 OR attname IS NOT NULL)

  UNION ALL
  SELECT 4, 'its option ' || option_name, '', format('ALTER TABLE %s SET (%I = %L)', target, option_name, option_value)
  FROM (SELECT reloptions, $5::text FROM stored UNION ALL SELECT reloptions, $4::text FROM old WHERE relkind = 'v' AND $6::boolean) AS _ (options, target),
    pg_options_to_table(options)

  UNION ALL
  SELECT 4, format('the settings of its column %I', attname), '', format('ALTER TABLE %s ALTER %I %s', $5::text, attname, setting)
  FROM stored
  JOIN kept ON attrelid = stored.oid
  LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
  CROSS JOIN unnest(ARRAY[
    'SET STATISTICS ' || nullif(attstattarget, -1), 'SET DEFAULT ' || pg_get_expr(adbin, adrelid),
    -- A server may keep options of its own there too, and Citus refuses to set any.
    (SELECT 'SET (' || string_agg(option, ', ') || ')' FROM unnest(attoptions) AS option WHERE starts_with(option, 'n_distinct'))
  ]) AS setting
  WHERE setting IS NOT NULL

  UNION ALL
  SELECT 4, 'its ' || what, '', format('ALTER TABLE %s %s', $5::text, setting)
  FROM stored, LATERAL (VALUES
    ('row-level security', CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END),
    ('row-level security', CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END),
    ('replica identity', CASE WHEN relkind = 'r' AND relreplident = 'd' THEN 'REPLICA IDENTITY DEFAULT' END)
  ) AS _ (what, setting)
  WHERE setting IS NOT NULL

  UNION ALL
  SELECT 5, format('the policy %I', polname), '', concat(
    format('CREATE POLICY %I ON %s AS %s FOR %s TO %s', polname, $5::text, CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
      CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
      (SELECT string_agg(CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END, ', ') FROM unnest(polroles) AS role)),
    ' USING (' || pg_get_expr(polqual, polrelid) || ')', ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')',
    format('; COMMENT ON POLICY %I ON %s IS %L', polname, $5::text, obj_description(pg_policy.oid, 'pg_policy')))
  FROM stored JOIN pg_policy ON polrelid = stored.oid

  UNION ALL
  -- The old table is maintained until it is dropped, and must not fire them a second time.
  SELECT 6, format('the trigger %I', tgname), format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass), concat(
    overlay(definition PLACING ' ON ' || target || ' ' FROM strpos(definition, mention) FOR length(mention)),
    format('; ALTER TABLE %s ', target) || CASE tgenabled WHEN 'D' THEN 'DISABLE' WHEN 'A' THEN 'ENABLE ALWAYS' WHEN 'R' THEN 'ENABLE REPLICA' END
      || format(' TRIGGER %I', tgname),
    format('; COMMENT ON TRIGGER %I ON %s IS %L', tgname, target, obj_description(pg_trigger.oid, 'pg_trigger')))
  FROM (SELECT oid, $5::text FROM stored UNION ALL SELECT oid, $4::text FROM old WHERE relkind = 'v') AS _ (relation, target)
  JOIN pg_trigger ON tgrelid = relation AND NOT tgisinternal
  JOIN pg_proc ON pg_proc.oid = tgfoid AND pronamespace::regnamespace::text !~ '^mqtd_(internal|m\d+_shards)$'
  CROSS JOIN LATERAL (SELECT pg_get_triggerdef(pg_trigger.oid), ' ON ' || tgrelid::regclass || ' ') AS printed (definition, mention)

  UNION ALL
  SELECT 7, 'the statistics ' || name, 'DROP STATISTICS ' || name, concat(
    left(pg_get_statisticsobjdef(pg_statistic_ext.oid), -length(stxrelid::regclass::text)), $5::text,
    format('; COMMENT ON STATISTICS %s IS %L', name, obj_description(pg_statistic_ext.oid, 'pg_statistic_ext')))
  FROM stored JOIN pg_statistic_ext ON stxrelid = stored.oid CROSS JOIN format('%s.%I', stxnamespace::regnamespace, stxname) AS name

  UNION ALL
  SELECT 8, format('its place in the publication %I', pubname), format('ALTER PUBLICATION %I DROP TABLE %s', pubname, prrelid::regclass), concat(
    format('ALTER PUBLICATION %I ADD TABLE %s', pubname, $5::text),
    (SELECT ' (' || string_agg(quote_ident(attname), ', ') || ')' FROM pg_attribute WHERE attrelid = prrelid AND attnum = ANY (prattrs)),
    ' WHERE (' || pg_get_expr(prqual, prrelid) || ')')
  FROM stored JOIN pg_publication_rel ON prrelid = stored.oid JOIN pg_publication ON pg_publication.oid = prpubid
)
SELECT what, off, "on" FROM moves ORDER BY rank
