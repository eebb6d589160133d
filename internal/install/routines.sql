-- Who may use the hidden objects, and how they are dropped. The objects of an MQT or a feed start with a prefix.

CREATE OR REPLACE FUNCTION mqtd_internal.grantee_name(grantee oid) RETURNS text
LANGUAGE sql STABLE
RETURN CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END;

-- Tells whether an object is one of those that users do not name: all in mqtd_internal, and those of feeds.
CREATE OR REPLACE FUNCTION mqtd_internal.is_hidden(schema oid, name name) RETURNS boolean
LANGUAGE sql STABLE
RETURN schema = 'mqtd_internal'::regnamespace OR name ~ '^f[0-9]+_(query|row|run|columns|source)$' AND schema = to_regnamespace('mqtd');

-- Takes every grant, default privileges' too, off the objects whose names match a pattern. The role
-- pg_read_all_data needs no grant, so views check the privileges and policies of whoever reads them.
-- Tables get a replica identity, or a publication FOR ALL TABLES would stop their deletes.
CREATE OR REPLACE PROCEDURE mqtd_internal.make_private(pattern text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  statement text;
BEGIN
  FOR statement IN
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', object, mqtd_internal.grantee_name(grantee))
    FROM (
      SELECT 'TABLE ' || oid::regclass, relowner, relacl FROM pg_class
      WHERE mqtd_internal.is_hidden(relnamespace, relname) AND relname ~ pattern
      UNION ALL
      SELECT 'ROUTINE ' || oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
      WHERE mqtd_internal.is_hidden(pronamespace, proname) AND proname ~ pattern
    ) AS objects (object, owner, grants)
    CROSS JOIN aclexplode(grants)
    WHERE grantee <> owner
    UNION ALL
    SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL', oid::regclass) FROM pg_class
    WHERE relnamespace = 'mqtd_internal'::regnamespace AND relname ~ pattern AND relkind = 'r' AND relreplident = 'd'
      AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)
    UNION ALL
    SELECT format('ALTER VIEW %s SET (security_invoker = true)', oid::regclass) FROM pg_class
    WHERE mqtd_internal.is_hidden(relnamespace, relname) AND relname ~ pattern AND relname ~ '^[mf]\d+_' AND relkind = 'v' AND reloptions IS NULL
  LOOP
    EXECUTE statement;
  END LOOP;
  CALL mqtd_internal.revoke_restored_grants();
END $$;

-- A restore applies the new database's default privileges, and one without privileges lets everyone refresh.
CREATE OR REPLACE FUNCTION mqtd_internal.restored_grants() RETURNS SETOF text
LANGUAGE sql STABLE AS $$
  SELECT DISTINCT 'REVOKE ALL ON SCHEMA mqtd_internal FROM ' || mqtd_internal.grantee_name(grantee) || ' CASCADE'
  FROM pg_catalog.pg_namespace, pg_catalog.aclexplode(nspacl) WHERE nspname = 'mqtd_internal' AND grantee <> nspowner
  UNION ALL
  SELECT 'REVOKE ALL ON FUNCTION mqtd.refresh FROM PUBLIC'
  FROM pg_catalog.pg_proc WHERE oid = pg_catalog.to_regproc('mqtd.refresh') AND proacl IS NULL
$$;

CREATE OR REPLACE PROCEDURE mqtd_internal.revoke_restored_grants()
LANGUAGE plpgsql AS $$
DECLARE
  statement text;
BEGIN
  FOREACH statement IN ARRAY ARRAY(SELECT mqtd_internal.restored_grants()) LOOP
    EXECUTE statement;
  END LOOP;
END $$;

-- The statements that keep pg_read_all_data from the hidden tables which hold rows that a policy hides, or errors that
-- quote them. With no policy of their own, they show rows only to their owner and to roles that bypass all policies.
-- Other hidden tables stay open to it, or a backup made by such a role would fail.
CREATE OR REPLACE FUNCTION mqtd_internal.unprotected_tables() RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  patterns text[];
BEGIN
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE relrowsecurity) THEN
    RETURN;
  END IF;
  patterns := ARRAY(
    SELECT '^(m' || id || '_.*|states|runs)$' FROM mqtd_internal.mqts
    WHERE EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = stored AND relrowsecurity) OR EXISTS (SELECT mqtd_internal.protected_origins(id))
    UNION
    SELECT '^l' || log || '_log$' FROM mqtd_internal.readers
    WHERE EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = relation AND relrowsecurity) OR EXISTS (SELECT mqtd_internal.protected_origins(mqt))
    UNION
    SELECT '^kept$' FROM mqtd_internal.feeds, mqtd_internal.relations_of(pg_catalog.to_regclass(mqtd_internal.feed_object(id, 'query')))
    JOIN pg_catalog.pg_class ON oid = relation AND relrowsecurity);
  RETURN QUERY
  SELECT pg_catalog.format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', oid::regclass) FROM pg_catalog.pg_class
  WHERE relnamespace = 'mqtd_internal'::regnamespace AND relkind = 'r' AND NOT relrowsecurity AND relname ~ ANY (patterns)
    AND oid NOT IN (SELECT stored FROM mqtd_internal.mqts);
END $$;

-- Drops the objects whose names start with a prefix, except those whose qualified names are like one of some patterns,
-- and the triggers that call them.
CREATE OR REPLACE PROCEDURE mqtd_internal.drop_hidden(prefix text, kept text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
  statement text;
BEGIN
  IF to_regnamespace('mqtd_' || prefix || 'shards') IS NOT NULL THEN
    CALL mqtd_internal.propagate('DROP SCHEMA mqtd_' || prefix || 'shards CASCADE');
  END IF;
  FOREACH statement IN ARRAY ARRAY(
    SELECT format('DROP ROUTINE IF EXISTS %s CASCADE', oid::regprocedure) FROM pg_proc
    WHERE mqtd_internal.is_hidden(pronamespace, proname) AND starts_with(proname, prefix) AND NOT 'mqtd_internal.' || proname LIKE ANY (kept)
  ) || ARRAY(
    SELECT format('DROP %s IF EXISTS %s CASCADE', CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'r' THEN 'TABLE' ELSE 'TYPE' END, oid::regclass) FROM pg_class
    WHERE mqtd_internal.is_hidden(relnamespace, relname) AND starts_with(relname, prefix) AND relkind IN ('v', 'r', 'c')
      AND NOT 'mqtd_internal.' || relname LIKE ANY (kept)
    ORDER BY relkind DESC
  ) LOOP
    EXECUTE statement;
  END LOOP;
END $$;
