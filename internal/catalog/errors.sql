-- What becomes of errors. The server's messages quote values, which not every caller may see.

-- Tells whether recomputing may succeed where merging raised an error: not after a conflict, a lost connection or an
-- operator's intervention. It may after a merge has run out of memory or temporary space.
CREATE OR REPLACE FUNCTION mqtd_internal.recoverable(code text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN left(code, 2) NOT IN ('08', '25', '40', '55', '57', '58');

-- Tells whether a merge failed for its size alone: it outran its budget, the server's memory or its temporary space.
CREATE OR REPLACE FUNCTION mqtd_internal.is_too_large(code text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN code IN ('54M01', '54000', '53100', '53200', '53400');

CREATE OR REPLACE FUNCTION mqtd_internal.because(reason text, cause text DEFAULT NULL) RETURNS mqtd_internal.why
LANGUAGE sql IMMUTABLE
RETURN ROW(reason, cause)::mqtd_internal.why;

CREATE OR REPLACE FUNCTION mqtd_internal.merge_failed(code text, message text) RETURNS mqtd_internal.why
LANGUAGE sql IMMUTABLE
RETURN mqtd_internal.because(
  CASE WHEN mqtd_internal.is_too_large(code) THEN 'merging the changes was given up' ELSE 'merging the changes raised an error' END, message);

CREATE OR REPLACE FUNCTION mqtd_internal.too_old(target integer) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RAISE serialization_failure USING
    MESSAGE = format('could not serialize access: %s or one of its sources was rebuilt after this snapshot was taken',
                     coalesce((SELECT name FROM mqtd_internal.mqts WHERE id = target), 'a materialized query table')),
    HINT = 'Retry the transaction.';
END $$;

-- The role that gets a statement's errors, whichever SECURITY DEFINER functions lie between.
CREATE OR REPLACE FUNCTION mqtd_internal.caller() RETURNS name
LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('role'), 'none')::name, session_user);

-- It is for SECURITY DEFINER functions, in which the current user is mqtd's owner.
CREATE OR REPLACE FUNCTION mqtd_internal.caller_is_owner() RETURNS boolean
LANGUAGE sql STABLE
RETURN pg_has_role(mqtd_internal.caller(), current_user, 'MEMBER');

-- The functions in a query that users have written in SQL or a procedural language.
CREATE OR REPLACE FUNCTION mqtd_internal.users_functions(query regclass) RETURNS SETOF pg_catalog.pg_proc
LANGUAGE sql STABLE AS $$
  SELECT * FROM pg_catalog.pg_proc
  WHERE oid IN (SELECT mqtd_internal.functions_of(query)) AND pronamespace <> 'pg_catalog'::regnamespace
    AND prolang NOT IN (SELECT oid FROM pg_catalog.pg_language WHERE lanname IN ('c', 'internal'))
$$;

-- Tells whether the caller could read for itself every row that a query reads, but for those of one table.
-- A function that is not IMMUTABLE may read any table.
CREATE OR REPLACE FUNCTION mqtd_internal.caller_may_read(query text, excepted oid DEFAULT 0) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN mqtd_internal.caller_is_owner() OR to_regclass(query) IS NOT NULL AND NOT EXISTS (
    SELECT FROM mqtd_internal.relations_of(query::regclass) JOIN pg_class ON oid = relation
    WHERE NOT inlined AND oid <> excepted AND (relrowsecurity OR NOT has_table_privilege(mqtd_internal.caller(), oid, 'SELECT'))
    UNION ALL
    SELECT FROM mqtd_internal.users_functions(query::regclass) WHERE provolatile <> 'i');
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.withheld() RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'its text is shown only to roles that may read all that the query reads';

-- The text of an error in an MQT's query, as far as the caller may see it. Conflicts, a lack of
-- resources and mqtd's own refusals quote no value, but a user's function may raise its errors under the code of a refusal.
CREATE OR REPLACE FUNCTION mqtd_internal.error_text(target integer, code text, message text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  query text := mqtd_internal.hidden_name(target, 'query');
BEGIN
  IF left(code, 2) IN ('25', '40', '53', '57', '58') OR code IN ('54M01', '55P03') OR mqtd_internal.caller_may_read(query) THEN
    RETURN message;
  ELSIF left(code, 2) IN ('0A', '55') AND NOT EXISTS (SELECT FROM mqtd_internal.users_functions(to_regclass(query))) THEN
    RETURN message;
  END IF;
  RETURN format('the query raised the error %s; %s', code, mqtd_internal.withheld());
END $$;
