-- The tables that a source stands for, their columns, and what is staged for them.

-- The tables that a source stands for, each with the version of its link to its parent.
CREATE OR REPLACE FUNCTION mqtd_internal.members(source mqtd_internal.sources) RETURNS TABLE (member oid, link text)
LANGUAGE sql STABLE AS $$
  WITH RECURSIVE tree (member, link) AS (
    SELECT source.relation::oid, ''
    UNION
    SELECT inhrelid, concat(pg_inherits.xmin, inhdetachpending)
    FROM tree
    JOIN pg_catalog.pg_inherits ON inhparent = member
    WHERE NOT source.alone
  )
  TABLE tree
$$;

-- Tells whether a table's changes are a source's, for a trigger that someone may have copied to another table.
-- A trigger that the snapshot cannot see was made since, and so may the link to its parent have been.
CREATE OR REPLACE FUNCTION mqtd_internal.is_member(candidate oid, source regclass, trigger_name name) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
  IF pg_partition_root(source) IS NOT NULL THEN
    RETURN (pg_partition_root(candidate) = pg_partition_root(source)) IS TRUE;
  ELSIF EXISTS (SELECT FROM pg_inherits WHERE inhrelid = candidate AND inhparent = source) THEN
    RETURN true;
  END IF;
  RETURN NOT EXISTS (SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (candidate, trigger_name)) OR source IN (
    WITH RECURSIVE above (ancestor) AS (SELECT candidate UNION SELECT inhparent FROM above JOIN pg_inherits ON inhrelid = ancestor)
    TABLE above);
END $$;

-- The present names of the columns that a function selects, as a select list over the alias r.
-- It is called IMMUTABLE so that a trigger pays for it only when its plan is made, and it reads
-- no catalog table, since an old snapshot would show it old names.
CREATE OR REPLACE FUNCTION mqtd_internal.select_list(columns regproc) RETURNS text
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off SET standard_conforming_strings = on AS $$
DECLARE
  list text;
BEGIN
  -- That of a query over whole rows returns its list; see shapes.sql.
  IF pg_get_function_result(columns) = 'text' THEN
    EXECUTE 'SELECT ' || columns || '()' INTO list;
    RETURN list;
  END IF;
  RETURN substring(pg_get_function_sqlbody(columns) FROM 'AS mqtd_first(.*),\s+0 AS mqtd_last');
END $$;

-- The rows of tables that have joined a hierarchy, as changes of the given type.
CREATE OR REPLACE FUNCTION mqtd_internal.member_rows(change anyelement, columns regproc, members oid[], known oid[]) RETURNS SETOF anyelement
LANGUAGE plpgsql STABLE AS $$
DECLARE
  member regclass;
BEGIN
  FOR member IN SELECT unnest(members) EXCEPT SELECT unnest(known) LOOP
    RETURN QUERY EXECUTE format('SELECT (ROW(%s)::%s).* FROM %s AS r',
      '1' || regexp_replace(mqtd_internal.select_list(columns), '(r\.(?:"(?:[^"]|"")*"|\w+)) AS \w+', '\1', 'g'), pg_typeof(change),
      mqtd_internal.own_rows(member));
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.pending_changes(target integer) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
  total bigint;
BEGIN
  EXECUTE (
    SELECT concat('SELECT 0', string_agg(
      ' + (SELECT coalesce(sum(greatest(mqtd_weight, 1)), 0) FROM ' || mqtd_internal.source_object(mqt, number, 'staged') || ')'
      || coalesce(' + (SELECT coalesce(sum(greatest(changes, 1)), 0) FROM ' || mqtd_internal.unread_rows(sources) || ')', ''), ''))
    FROM mqtd_internal.sources WHERE mqt = target
  ) INTO total;
  RETURN total;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.has_staged_rows(target integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  staged boolean;
BEGIN
  EXECUTE (
    SELECT concat('SELECT false', string_agg(' OR EXISTS (TABLE ' || mqtd_internal.source_object(mqt, number, 'staged') || ')'
      || coalesce(' OR EXISTS (SELECT FROM ' || mqtd_internal.unread_rows(sources) || ' OFFSET 0)', ''), ''))
    FROM mqtd_internal.sources WHERE mqt = target
  ) INTO staged;
  RETURN staged;
END $$;

-- Tells whether a statement that is still under way may have changed a source, whose triggers have
-- then yet to stage that change. In doubt it says yes. Depth counts the functions and blocks around its caller.
CREATE OR REPLACE FUNCTION mqtd_internal.is_within_write(target integer, depth integer) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
  written regclass;
BEGIN
  -- With nothing in between, the client's own text would have to hold one of these words.
  IF depth = 0 AND pg_trigger_depth() = 0 AND current_query() !~* '(insert|update|delete|merge|copy|execute)' THEN
    RETURN false;
  END IF;
  FOR written IN
    SELECT relation FROM pg_locks
    WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock'
      AND relation IN (SELECT member FROM mqtd_internal.sources, mqtd_internal.members(sources) WHERE mqt = target)
  LOOP
    -- The server refuses to alter a table that a statement of this connection has open. This form
    -- waits for no reader or writer, and is undone at once.
    BEGIN
      EXECUTE format('ALTER TABLE %s RESET (autovacuum_enabled)', written);
      RAISE no_data_found;
    EXCEPTION
      WHEN no_data_found THEN NULL;
      WHEN OTHERS THEN RETURN true;
    END;
  END LOOP;
  RETURN false;
END $$;

-- Stages what a TRUNCATE does, and so has the next refresh recompute the MQT.
CREATE OR REPLACE FUNCTION mqtd_internal.stage_marker(target integer, why text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  staged text := mqtd_internal.source_object(target, 1, 'staged');
BEGIN
  UPDATE mqtd_internal.states SET marker_reason = why WHERE mqt = target;
  CASE (SELECT capture FROM mqtd_internal.sources WHERE (mqt, number) = (target, 1))
  WHEN 'wal' THEN
    EXECUTE 'INSERT INTO ' || staged || ' (mqtd_weight, mqtd_xid) VALUES (0, ''1'')'; -- Every snapshot sees transaction 1.
  WHEN 'rows', 'statements' THEN
    EXECUTE 'INSERT INTO ' || staged || ' (mqtd_weight) VALUES (0)';
  ELSE
  END CASE;
END $$;

-- Numbers the places for rows in a table, page after page. NULL stands for the end.
CREATE OR REPLACE FUNCTION mqtd_internal.places_in_page() RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN 2048;

CREATE OR REPLACE FUNCTION mqtd_internal.row_at(place bigint) RETURNS tid
LANGUAGE sql IMMUTABLE
RETURN ('(' || coalesce(place / mqtd_internal.places_in_page(), 4294967294)::text || ',' || coalesce(place % mqtd_internal.places_in_page(), 0)::text || ')')::tid;
