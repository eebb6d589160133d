-- What refers to a relation ($1), to the table that holds its rows ($2), or to their row types.
-- Their own parts are left out, and so are mqtd's hidden objects, except the queries of MQTs. Such a query stands for its copy too.
WITH target AS (
  SELECT pg_class.oid, reltype, typarray
  FROM pg_class JOIN pg_type ON pg_type.oid = reltype
  WHERE pg_class.oid IN ($1::regclass, $2::regclass)
), referring AS (
  SELECT classid, objid, bool_and(target.oid = $1::regclass) AS by_name, bool_or(refclassid = 'pg_type'::regclass) AS by_type
  FROM target
  JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = target.oid
                 OR refclassid = 'pg_type'::regclass AND refobjid IN (reltype, typarray)
  WHERE deptype = 'n' AND NOT EXISTS (
    SELECT FROM pg_depend AS part
    WHERE (part.classid, part.objid) = (pg_depend.classid, pg_depend.objid) AND part.deptype IN ('a', 'i')
      AND part.refclassid = 'pg_class'::regclass AND part.refobjid IN ($1::regclass, $2::regclass))
  GROUP BY classid, objid
)
SELECT CASE WHEN mqts.id IS NOT NULL THEN 'the materialized query table ' || mqts.name
            WHEN view.oid IS NOT NULL THEN 'the ' || pg_describe_object('pg_class'::regclass, view.oid, 0)
            ELSE 'the ' || pg_describe_object(classid, objid, 0) END || coalesce(', which belongs to ' || stranger, ''),
       CASE WHEN view.relkind = 'v' AND mqts.id IS NULL AND stranger IS NULL THEN view.oid::regclass::text ELSE '' END,
       CASE WHEN view.relkind = 'm' THEN view.oid::regclass::text ELSE '' END,
       coalesce(mqts.id, 0),
       CASE WHEN NOT by_name OR stranger IS NOT NULL THEN ''
            WHEN view.relkind = 'v' THEN format('CREATE OR REPLACE VIEW %s %s AS %s',
              view.oid::regclass, 'WITH (' || array_to_string(view.reloptions, ', ') || ')', pg_get_viewdef(view.oid))
              || coalesce('CREATE OR REPLACE VIEW ' || copy::text || ' WITH (security_invoker = true) AS ' || pg_get_viewdef(copy), '')
            WHEN prosqlbody IS NOT NULL AND NOT by_type THEN pg_get_functiondef(pg_proc.oid)
            ELSE '' END
FROM referring
LEFT JOIN pg_rewrite ON classid = 'pg_rewrite'::regclass AND pg_rewrite.oid = objid AND rulename = '_RETURN'
LEFT JOIN pg_class AS view ON view.oid = ev_class
LEFT JOIN pg_proc ON classid = 'pg_proc'::regclass AND pg_proc.oid = objid
LEFT JOIN mqtd_internal.mqts ON view.oid = to_regclass(mqtd_internal.hidden_name(mqts.id, 'query'))
CROSS JOIN to_regclass(mqtd_internal.query_copy(mqts.id)) AS copy
LEFT JOIN LATERAL (
  SELECT owner::regrole FROM coalesce(view.relowner, proowner) AS owner WHERE NOT pg_has_role(owner, 'USAGE')
) AS _ (stranger) ON true
WHERE mqts.id IS NOT NULL
   OR coalesce(view.relnamespace::regnamespace::text, (pg_identify_object(classid, objid, 0)).schema) IS DISTINCT FROM 'mqtd_internal'
      AND (coalesce(view.relnamespace, pronamespace) = 'mqtd'::regnamespace AND coalesce(view.relname, proname) ~ '^(definition_|query_|f)\d+(_|$)') IS NOT TRUE
      AND (pg_identify_object(classid, objid, 0)).identity !~ '^mqtd\.f\d+_row\.'
ORDER BY objid
