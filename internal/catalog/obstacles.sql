-- The parts of a relation ($1) and of its stored table ($2) that a successor cannot take over.
-- $3 tells whether the successor is a view.
SELECT 'the ' || pg_describe_object(tableoid, oid, 0)
FROM pg_rewrite WHERE ev_class IN ($1::regclass, $2::regclass) AND rulename <> '_RETURN'
UNION ALL
SELECT 'the ' || pg_describe_object(tableoid, oid, 0)
FROM pg_constraint WHERE conrelid = $2::regclass AND confrelid = conrelid
UNION ALL
SELECT 'its place under ' || inhparent::regclass
FROM pg_inherits WHERE inhrelid = $2::regclass
UNION ALL
SELECT 'its partition ' || inhrelid::regclass
FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = $2::regclass AND relispartition
UNION ALL
SELECT 'its place in the ' || pg_describe_object(refclassid, refobjid, 0)
FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = $1::regclass AND deptype = 'e'
UNION ALL
SELECT format('the column %I, which was added to the table and is not in its query', attname)
FROM mqtd_internal.mqts
JOIN pg_class AS query ON query.oid = to_regclass(mqtd_internal.hidden_name(id, 'query'))
JOIN pg_attribute ON attrelid = stored AND attnum > query.relnatts AND NOT attisdropped
WHERE relation = $1::regclass AND relation = stored
UNION ALL
SELECT string_agg(what, ' and ') || ', as a real-time table is a view, and so is an immediate or commit one over partitions'
FROM (
  SELECT 'the ' || pg_describe_object(tableoid, oid, 0) FROM pg_policy WHERE polrelid = $2::regclass
  UNION ALL
  SELECT 'its row-level security' FROM pg_class WHERE oid = $2::regclass AND relrowsecurity
  UNION ALL
  SELECT 'the ' || pg_describe_object(tableoid, oid, 0) FROM pg_publication_rel WHERE prrelid = $1::regclass
) AS _ (what)
HAVING $3::boolean AND count(*) > 0
UNION ALL
SELECT format('its owner %s, as a table that mqtd serves through a view must belong to %I', relowner::regrole, current_user)
FROM pg_class WHERE oid = $1::regclass AND $3::boolean AND pg_get_userbyid(relowner) <> current_user
