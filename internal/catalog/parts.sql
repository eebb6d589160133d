-- Describes types by how their values become text, and by the types that they are made of.
SELECT t.oid, format_type(t.oid, NULL), CASE WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname::text ELSE '' END,
       typtype::text, typinput::oid, typoutput::oid,
       coalesce((SELECT castfunc FROM pg_cast WHERE castsource = t.oid AND casttarget = 'json'::regtype AND t.oid >= 16384), 0),
       coalesce((SELECT oid FROM pg_class WHERE oid = typrelid AND relkind <> 'c'), 0),
       ARRAY(
         SELECT typbasetype WHERE typtype = 'd'
         UNION SELECT typelem WHERE typtype <> 'd' AND typsubscript = 'array_subscript_handler'::regproc
         UNION SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
         UNION SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped
         ORDER BY 1)
FROM pg_type AS t
WHERE t.oid = ANY ($1::oid[])
