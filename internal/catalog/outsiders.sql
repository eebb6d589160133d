-- The objects of the user's that depend on mqtd's schemas, or lie in the schema mqtd.
WITH schemas AS (
  SELECT oid FROM pg_namespace WHERE nspname IN ('mqtd', 'mqtd_internal')
), staying AS (
  -- The stored table of an MQT that is a view moves out first.
  SELECT oid, reltype FROM pg_class JOIN mqtd_internal.mqts ON oid = stored
), ours (classid, objid) AS (
  SELECT tableoid, oid FROM pg_class WHERE relnamespace IN (TABLE schemas) AND oid NOT IN (SELECT oid FROM staying)
  UNION ALL
  SELECT tableoid, oid FROM pg_proc WHERE pronamespace IN (TABLE schemas)
  UNION ALL
  SELECT tableoid, oid FROM pg_type
  WHERE typnamespace IN (TABLE schemas) AND NOT EXISTS (SELECT FROM staying WHERE reltype IN (pg_type.oid, typelem))
), outsiders (classid, objid) AS (
  SELECT d.classid, d.objid
  FROM ours
  JOIN pg_depend AS d ON (refclassid, refobjid) = (ours.classid, ours.objid) AND deptype = 'n'
  WHERE (d.classid, d.objid) NOT IN (TABLE ours)
    -- The parts of mqtd's own tables and views, and of MQTs that are views.
    AND NOT EXISTS (
      SELECT FROM pg_depend AS part
      WHERE (part.classid, part.objid) = (d.classid, d.objid) AND part.deptype IN ('a', 'i')
        AND ((part.refclassid, part.refobjid) IN (TABLE ours)
             OR part.deptype = 'i' AND part.refobjid IN (SELECT relation FROM mqtd_internal.mqts WHERE relation <> stored)))
    AND NOT EXISTS (SELECT FROM pg_trigger WHERE (tableoid, oid) = (d.classid, d.objid) AND tgname ~ '^[!~]?mqtd_')
    AND NOT EXISTS (SELECT FROM pg_class WHERE (tableoid, oid) = (d.classid, d.objid) AND relname ~ '^mqtd_m\d+_index_')
  UNION
  -- All that mqtd puts in the schema mqtd is a view or a function over mqtd_internal, belongs to a feed, or serves to load a dump.
  SELECT classid, objid
  FROM pg_depend
  WHERE refclassid = 'pg_namespace'::regclass AND refobjid = to_regnamespace('mqtd') AND deptype = 'n'
    AND coalesce(CASE classid
      WHEN 'pg_class'::regclass THEN pg_get_viewdef(objid)
      WHEN 'pg_proc'::regclass THEN (SELECT concat(prosrc, pg_get_function_sqlbody(oid)) FROM pg_proc WHERE oid = objid)
    END, '') NOT LIKE '%mqtd\_internal.%'
    AND (pg_identify_object(classid, objid, 0)).identity !~ '^mqtd\.(on_load|load_start|load_end|(definition|log)_\d+|"?query_\d+(_.*)?|f\d+_.*)$'
)
SELECT DISTINCT 'the ' || CASE WHEN ev_class IS NULL THEN pg_describe_object(classid, objid, 0) ELSE pg_describe_object('pg_class'::regclass, ev_class, 0) END
FROM outsiders
LEFT JOIN pg_rewrite ON classid = 'pg_rewrite'::regclass AND pg_rewrite.oid = objid AND rulename = '_RETURN'
ORDER BY 1
