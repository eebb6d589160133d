-- Describes functions, and lists those that each calls where the catalog records it.
SELECT p.oid, nspname, proname, provolatile::text, coalesce(extname::text, ''), lanname::text,
       ARRAY(SELECT typname::text FROM unnest(proargtypes) WITH ORDINALITY AS a (type, place) JOIN pg_type ON pg_type.oid = type ORDER BY place),
       EXISTS (SELECT FROM pg_type WHERE oid = ANY (proargtypes) AND typtype = 'p' AND typname NOT IN ('internal', 'cstring')),
       coalesce(proargdefaults::text, ''),
       ARRAY(
         SELECT called.oid
         FROM pg_proc AS called
         WHERE nspname <> 'pg_catalog'
           -- A support function only helps the server plan.
           AND called.oid <> p.prosupport
           -- PostGIS and hll leave the steps of their aggregates unlabelled.
           AND NOT (p.prokind = 'a' AND (extname IN ('postgis', 'hll')) IS TRUE)
           AND called.oid = ANY (ARRAY(
             SELECT refobjid FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND refclassid = classid
             UNION
             SELECT unnest(ARRAY[aggtransfn, aggfinalfn]::oid[]) FROM pg_aggregate WHERE aggfnoid = p.oid))
         ORDER BY 1)
FROM pg_proc AS p
JOIN pg_namespace ON pg_namespace.oid = pronamespace
JOIN pg_language ON pg_language.oid = prolang
LEFT JOIN pg_depend ON classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e'
LEFT JOIN pg_extension ON pg_extension.oid = refobjid
WHERE p.oid = ANY ($1::oid[])
