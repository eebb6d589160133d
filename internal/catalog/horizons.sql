-- The conditions of freeze and expire, as horizons. A horizon holds for the rows where
--
--   test AND key < bound          (or <=)
--
-- The test and the key are SQL over the result's columns, by position: column_1, column_2. They never change their
-- answer for a row. Only the bound may read the clock, and an MQT's state records the furthest that it has been.
-- So the region that a horizon has passed can only grow, even if the clock or the condition goes back.

-- Splits an expression, as the server prints it, at an operator in its outermost parentheses.
CREATE OR REPLACE FUNCTION mqtd_internal.operands(expression text, operator text) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
  WITH tokens AS (
    SELECT hit[1] AS token, place, sum(CASE hit[1] WHEN '(' THEN 1 WHEN ')' THEN -1 ELSE 0 END) OVER (ORDER BY place) AS depth, count(*) OVER () AS last
    FROM regexp_matches(expression, $re$'(?:[^']|'')*'|"(?:[^"]|"")*"|[()]|[^()'"\s]+|\s+$re$, 'g') WITH ORDINALITY AS _ (hit, place)
  ), inside AS (
    SELECT *, count(*) FILTER (WHERE depth = 1 AND token = operator) OVER (ORDER BY place) AS operand
    FROM tokens WHERE place > 1 AND place < last AND NOT EXISTS (SELECT FROM tokens WHERE depth = 0 AND place < last)
  )
  SELECT CASE WHEN count(*) > 1 THEN array_agg(sql ORDER BY operand) ELSE ARRAY[expression] END
  FROM (SELECT operand, btrim(string_agg(token, '' ORDER BY place), E' \n') AS sql FROM inside WHERE (depth, token) <> (1, operator) GROUP BY operand) AS operands
$$;

-- Does the same for AND or OR, however they are nested.
CREATE OR REPLACE FUNCTION mqtd_internal.all_operands(expression text, operator text) RETURNS SETOF text
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  operands text[] := mqtd_internal.operands(expression, operator);
BEGIN
  IF cardinality(operands) = 1 THEN
    RETURN NEXT expression;
  ELSE
    RETURN QUERY SELECT mqtd_internal.all_operands(operand, operator) FROM unnest(operands) AS operand;
  END IF;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.without_quoted(expression text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN regexp_replace(expression, $re$'(?:[^']|'')*'|"(?:[^"]|"")*"$re$, '', 'g');

CREATE OR REPLACE FUNCTION mqtd_internal.mentions_clock(expression text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN mqtd_internal.without_quoted(expression) ~ $re$\m(now\(|(statement|transaction)_timestamp\(|CURRENT_(DATE|TIME)|LOCALTIME)$re$;

CREATE OR REPLACE FUNCTION mqtd_internal.mentioned_columns(expression text) RETURNS SETOF integer
LANGUAGE sql IMMUTABLE AS $$
  SELECT DISTINCT hit[1]::integer FROM regexp_matches(mqtd_internal.without_quoted(expression), $re$\mcolumn_(\d+)\M$re$, 'g') AS hit
$$;

-- A type, and all those that it is made of.
CREATE OR REPLACE FUNCTION mqtd_internal.types_within(whole oid) RETURNS SETOF pg_catalog.pg_type
LANGUAGE sql STABLE AS $$
  WITH RECURSIVE used (type) AS (
    SELECT whole
    UNION
    SELECT part FROM used JOIN pg_catalog.pg_type ON oid = type,
      pg_catalog.unnest(ARRAY[typelem, typbasetype] || ARRAY(SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid = typrelid AND attnum > 0)) AS part
  )
  SELECT pg_type.* FROM used JOIN pg_catalog.pg_type ON oid = type
$$;

-- Has the server resolve a condition on a query's columns, and print it. A constraint takes neither a subquery nor an aggregate.
CREATE OR REPLACE FUNCTION mqtd_internal.resolve_condition(target integer, condition text, settings jsonb) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1
SET standard_conforming_strings = on SET quote_all_identifiers = off AS $$
DECLARE
  scratch text := mqtd_internal.hidden_name(target, 'scratch');
  callers_settings jsonb;
  trial refcursor;
  renames text;
  resolved record;
  unfit text;
  labelled name;
BEGIN
  EXECUTE format('CREATE TABLE %s AS TABLE %s WITH NO DATA', scratch, mqtd_internal.hidden_name(target, 'query'));
  callers_settings := mqtd_internal.exchange_settings(settings);
  -- A cursor takes one statement only, with its parentheses balanced.
  OPEN trial FOR EXECUTE 'SELECT FROM ' || scratch || ' WHERE ' || condition;
  CLOSE trial;
  EXECUTE 'ALTER TABLE ' || scratch || ' ADD CHECK (' || condition || E'\n)';
  PERFORM mqtd_internal.exchange_settings(callers_settings);
  -- Renaming a label would take rows out of the region, or leave it with a constant that no longer reads.
  SELECT attname INTO labelled FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
  WHERE conrelid = scratch::regclass AND EXISTS (SELECT FROM mqtd_internal.types_within(atttypid) WHERE typtype = 'e');
  IF FOUND THEN
    RAISE invalid_parameter_value USING MESSAGE = format('%1$I holds the labels of an enum, which can be renamed; have the query show it as %1$I::text', labelled);
  END IF;
  SELECT string_agg(format('ALTER TABLE %s RENAME %I TO %I', scratch, old, new), '; ' ORDER BY pass) INTO renames
  FROM pg_attribute, LATERAL (VALUES (1, attname::text, 'mqtd_' || attnum), (2, 'mqtd_' || attnum, 'column_' || attnum)) AS _ (pass, old, new)
  WHERE attrelid = scratch::regclass AND attnum > 0;
  EXECUTE renames;
  SELECT pg_get_expr(conbin, conrelid) AS sql, conbin::text AS tree, conkey INTO STRICT resolved FROM pg_constraint WHERE conrelid = scratch::regclass AND contype = 'c';
  EXECUTE 'DROP TABLE ' || scratch;

  -- A body in SQL can be replaced, whatever its label, and would then take rows out of the region.
  SELECT proname || '()' INTO unfit
  FROM regexp_matches(resolved.tree, ' :(?:funcid|opfuncid) ([0-9]+)', 'g') AS hit JOIN pg_proc ON oid = hit[1]::oid
  WHERE NOT CASE WHEN pronamespace <> 'pg_catalog'::regnamespace THEN provolatile = 'i' AND probin IS NOT NULL ELSE provolatile = 'i'
    OR provolatile = 's' AND proname ~ '^(now|(statement|transaction)_timestamp|extract|timezone|make_timestamptz|(date|time|timestamp|timestamptz|interval)(_.*)?)$' END;
  unfit := coalesce(unfit,
    substring(mqtd_internal.without_quoted(resolved.sql) FROM '\m(CURRENT_(?:USER|ROLE|SCHEMA|CATALOG)|(?:SESSION_|SYSTEM_)?USER)\M'),
    substring(condition FROM '(?i)''\s*(?:now|today|tomorrow|yesterday)\s*'''));
  IF unfit IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = format('it uses %s, and may use only the table''s columns, constants, now(), current_date and built-in functions of those', unfit);
  ELSIF (0 < ALL (resolved.conkey) AND resolved.conkey <> '{}') IS NOT TRUE THEN
    RAISE invalid_parameter_value USING MESSAGE = 'it must test columns of the table, as in day < current_date - 7';
  END IF;
  RETURN resolved.sql;
EXCEPTION WHEN invalid_cursor_definition THEN
  RAISE invalid_parameter_value USING MESSAGE = 'it must be a single condition';
WHEN feature_not_supported THEN
  RAISE invalid_parameter_value USING MESSAGE = 'it may read the table''s own columns, and no other table';
END $$;

-- Takes a comparison for a horizon with no test, if it sets an upper bound that is a time or a number.
CREATE OR REPLACE FUNCTION mqtd_internal.as_horizon(comparison text, OUT horizon mqtd_internal.horizon)
LANGUAGE plpgsql AS $$
DECLARE
  found_at record;
  bound_type regtype;
BEGIN
  SELECT sides[key] AS key, operator, sides[3 - key] AS bound INTO found_at
  FROM (VALUES ('<', '<', 1), ('<=', '<=', 1), ('>', '<', 2), ('>=', '<=', 2)) AS _ (written, operator, key), mqtd_internal.operands(comparison, written) AS sides
  WHERE cardinality(sides) = 2 AND sides[2] !~ '^(ANY|ALL) ' AND NOT mqtd_internal.mentions_clock(sides[key])
    AND EXISTS (SELECT mqtd_internal.mentioned_columns(sides[key])) AND NOT EXISTS (SELECT mqtd_internal.mentioned_columns(sides[3 - key]));
  IF FOUND THEN
    EXECUTE 'SELECT pg_typeof(' || found_at.bound || ')' INTO bound_type;
    IF (SELECT typcategory IN ('D', 'N') FROM pg_type WHERE oid = bound_type) THEN
      horizon := ROW(NULL, NULL, found_at.key, found_at.operator, bound_type::text, found_at.bound);
    END IF;
  END IF;
END $$;

-- Gives a horizon for each operand of a condition's OR. One that compares nothing with a bound is passed all at once.
CREATE OR REPLACE FUNCTION mqtd_internal.horizons_of(target integer, condition text, expires boolean, settings jsonb) RETURNS SETOF mqtd_internal.horizon
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
  term text;
  part text;
  horizon mqtd_internal.horizon;
  tests text[];
BEGIN
  FOREACH term IN ARRAY ARRAY(SELECT mqtd_internal.all_operands(mqtd_internal.resolve_condition(target, condition, settings), 'OR')) LOOP
    horizon := NULL;
    tests := '{}';
    FOR part IN SELECT sql FROM mqtd_internal.all_operands(term, 'AND') WITH ORDINALITY AS _ (sql, place) ORDER BY mqtd_internal.mentions_clock(sql) DESC, place LOOP
      IF horizon.key IS NULL THEN
        horizon := mqtd_internal.as_horizon(part);
        CONTINUE WHEN horizon.key IS NOT NULL;
      END IF;
      IF mqtd_internal.mentions_clock(part) THEN
        RAISE invalid_parameter_value USING
          MESSAGE = 'a row that meets it must go on meeting it, so the clock may only set one upper bound on a time or a number, as in day < current_date - 7';
      END IF;
      tests := tests || part;
    END LOOP;
    RETURN NEXT ROW(expires, array_to_string(tests, ' AND '), coalesce(horizon.key, 'true'), coalesce(horizon.operator, '<='),
      coalesce(horizon.type, 'boolean'), coalesce(horizon.bound, 'true'))::mqtd_internal.horizon;
  END LOOP;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR invalid_schema_name THEN
  RAISE invalid_parameter_value USING MESSAGE = format('cannot %s where %s: %s', CASE WHEN expires THEN 'expire' ELSE 'freeze' END, condition, SQLERRM);
END $$;

-- The horizons for an MQT whose query view exists.
CREATE OR REPLACE FUNCTION mqtd_internal.resolve_horizons(target integer, freeze_when text, expire_when text, settings jsonb) RETURNS mqtd_internal.horizon[]
LANGUAGE sql
RETURN ARRAY(SELECT mqtd_internal.horizons_of(target, nullif(freeze_when, ''), false, settings))
    || ARRAY(SELECT mqtd_internal.horizons_of(target, nullif(expire_when, ''), true, settings));

-- The condition that a row lies behind one of some horizons, given their bounds. Only_expired leaves out those that freeze.
CREATE OR REPLACE FUNCTION mqtd_internal.region(horizons mqtd_internal.horizon[], bounds text[], only_expired boolean DEFAULT false) RETURNS text
LANGUAGE sql STABLE
RETURN (
  SELECT '(' || coalesce(string_agg(format('%s%s %s %L::%s', nullif(test, '') || ' AND ', key, operator, bounds[place], type), ' OR '), 'false') || ')'
  FROM unnest(horizons) WITH ORDINALITY AS _ (expires, test, key, operator, type, bound, place)
  WHERE bounds[place] IS NOT NULL AND (expires OR NOT only_expired));

-- The same for how far an MQT has come. Every other row of its table is live.
CREATE OR REPLACE FUNCTION mqtd_internal.passed_region(target integer, only_expired boolean DEFAULT false) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN coalesce(
    (SELECT mqtd_internal.region(horizons, passed, only_expired) FROM mqtd_internal.mqts JOIN mqtd_internal.states ON mqt = id WHERE id = target), 'false');
END $$;

-- Names a relation's columns by their positions, for an alias.
CREATE OR REPLACE FUNCTION mqtd_internal.column_aliases(relation regclass) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT string_agg('column_' || attnum, ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped);

CREATE OR REPLACE FUNCTION mqtd_internal.column_names(relation regclass) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
