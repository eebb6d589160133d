-- Describes a function whose body is to be read. Every parameter gets a name.
SELECT proname, lanname, coalesce(pg_get_function_sqlbody(p.oid), prosrc), coalesce(prosqlbody::text, ''), format_type(prorettype, -1), prorettype,
       (SELECT coalesce(jsonb_agg(jsonb_build_object(
                 'Name', coalesce(nullif(proargnames[place], ''), 'mqtd_' || place), 'Type', format_type(type, -1)) ORDER BY place), '[]')
        FROM unnest(proargtypes) WITH ORDINALITY AS _ (type, place)),
       CASE WHEN proretset THEN ARRAY(SELECT format_type(unnest(coalesce(proallargtypes[pronargs + 1:], ARRAY[prorettype])), -1)) END,
       (SELECT substring(setting FROM '^search_path=(.*)') FROM unnest(proconfig) AS setting WHERE setting ^@ 'search_path='),
       EXISTS (SELECT FROM unnest(proconfig) AS setting WHERE NOT setting ^@ 'search_path='),
       coalesce(proargmodes <@ '{i,t}', prorettype <> 'record'::regtype),
       prosecdef, proisstrict
FROM pg_proc AS p
JOIN pg_language ON pg_language.oid = prolang
WHERE p.oid = $1
