-- Writing a log. Its triggers' functions are generated here, and not in Go, so that any refresh can follow a rename.
--
-- No object of a log depends on its source, or a reader that was dropped in SQL would go on blocking DDL. Each reader's
-- function m12_s1_columns holds on to the columns that it uses, and tells their present names.

CREATE OR REPLACE FUNCTION mqtd_internal.log_readers(target integer) RETURNS mqtd_internal.log_reader[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT ROW(mqt, number, fields)::mqtd_internal.log_reader FROM mqtd_internal.readers WHERE log = target ORDER BY mqt, number);

-- The quoted name of the column behind each of a reader's fields. A reader that was dropped has none.
-- Its body is parsed here, as a writer's standard_conforming_strings would change the pattern.
CREATE OR REPLACE FUNCTION mqtd_internal.reader_columns(reader mqtd_internal.log_reader) RETURNS TABLE (field text, name text)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT reader.fields[position], hit[1]
  FROM pg_catalog.regexp_matches(
    mqtd_internal.select_list(pg_catalog.to_regproc(mqtd_internal.source_object(reader.mqt, reader.source, 'columns'))),
    'r\.("(?:[^"]|"")*"|\w+) AS mqtd_', 'g') WITH ORDINALITY AS _ (hit, position);
END;

-- The quoted names of the columns behind all fields of a log's row type, with NULL where no reader is left.
-- It reads no catalog table, since an old snapshot would show it old names.
CREATE OR REPLACE FUNCTION mqtd_internal.log_columns(model anyelement, readers mqtd_internal.log_reader[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  fields text[] := ARRAY(SELECT json_object_keys(to_json(json_populate_record(model, '{}'))));
  columns text[] := array_fill(NULL::text, ARRAY[cardinality(fields)]);
  reader mqtd_internal.log_reader;
  used record;
BEGIN
  FOREACH reader IN ARRAY readers LOOP
    EXIT WHEN array_position(columns, NULL) IS NULL;
    FOR used IN SELECT array_position(fields, field) AS place, name FROM mqtd_internal.reader_columns(reader) WHERE field = ANY (fields) LOOP
      columns[used.place] := used.name;
    END LOOP;
  END LOOP;
  RETURN columns;
END $$;

-- A log's source, unless no reader is left or, if they are given, its columns are no longer those. It is called IMMUTABLE so that a
-- trigger pays for it only when its plan is made. That plan holds the table as a constant, so it is made again when the table is altered.
CREATE OR REPLACE FUNCTION mqtd_internal.log_source(model anyelement, readers mqtd_internal.log_reader[], columns text[]) RETURNS regclass
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  reader mqtd_internal.log_reader;
  source regclass;
BEGIN
  IF columns <> mqtd_internal.log_columns(model, readers) THEN
    RETURN NULL;
  END IF;
  FOREACH reader IN ARRAY readers LOOP
    IF to_regproc(mqtd_internal.source_object(reader.mqt, reader.source, 'table')) IS NOT NULL THEN
      EXECUTE 'SELECT ' || mqtd_internal.source_object(reader.mqt, reader.source, 'table') || '()' INTO source;
      RETURN source;
    END IF;
  END LOOP;
  RETURN NULL;
END $$;

-- An expression that makes a log's row of a source's.
CREATE OR REPLACE FUNCTION mqtd_internal.log_row(type regtype, columns text[], alias text) RETURNS text
LANGUAGE sql STABLE
RETURN format('ROW(%s)::%s', array_to_string(ARRAY(SELECT coalesce(alias || '.' || name, 'NULL') FROM unnest(columns) AS name), ', '), type);

-- The same, but NULL if a value is large. A numeric with a precision never is.
CREATE OR REPLACE FUNCTION mqtd_internal.small_row(type regtype, columns text[], alias text) RETURNS text
LANGUAGE sql STABLE
RETURN (
  SELECT coalesce(
    'CASE WHEN pg_catalog.int4le(GREATEST(' || string_agg('pg_catalog.pg_column_size(' || alias || '.' || columns[place] || '), ', '' ORDER BY place)
      || '0), 2000) THEN ' || mqtd_internal.log_row(type, columns, alias) || ' END',
    mqtd_internal.log_row(type, columns, alias))
  FROM (
    SELECT attlen < 0 AND NOT (atttypid = 'numeric'::regtype AND atttypmod >= 0), row_number() OVER (ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = type::text::regclass AND NOT attisdropped
  ) AS _ (may_be_large, place)
  WHERE may_be_large);

-- A query for a log's rows, each with a bound on its bytes. A compressed value may grow 255-fold on its way into an array.
CREATE OR REPLACE FUNCTION mqtd_internal.sized_rows(type regtype, columns text[], rows text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN rows IS NULL THEN format('SELECT NULL::%s AS item, 0::bigint AS bytes WHERE false', type) ELSE format(
  'SELECT CASE WHEN sized.bytes < 500000000 THEN %s END AS item, sized.bytes FROM %s AS r, LATERAL (SELECT 32::bigint%s) AS sized (bytes)',
  mqtd_internal.log_row(type, columns, 'r'), rows,
  (SELECT string_agg(format(' + coalesce(pg_column_size(r.%1$s) * CASE WHEN pg_column_compression(r.%1$s) IS NULL THEN 1 ELSE 255::bigint END, 0)', name), '')
   FROM unnest(columns) AS name WHERE name IS NOT NULL)) END;

-- Logs a statement that is too large for one row of the log, from cursors over the rows that went and came.
-- A row that no array can hold is logged as a marker.
CREATE OR REPLACE FUNCTION mqtd_internal.log_in_pieces(log regclass, member oid, INOUT went anyarray, INOUT came anyarray, old_rows refcursor, new_rows refcursor)
LANGUAGE plpgsql AS $$
DECLARE
  piece_bytes CONSTANT bigint := 8000000;
  adding CONSTANT text := format('INSERT INTO %s (changes, went, came, member) VALUES ($1, $2, $3, $4)', log);
  was record;
  is_now record;
  bytes bigint := 0;
BEGIN
  went := '{}';
  came := '{}';
  LOOP
    FETCH old_rows INTO was;
    FETCH new_rows INTO is_now;
    EXIT WHEN was.bytes IS NULL AND is_now.bytes IS NULL;
    IF num_nonnulls(was.item, is_now.item) < num_nonnulls(was.bytes, is_now.bytes) THEN
      EXECUTE adding USING 0, went[:0], came[:0], member;
    ELSIF NOT coalesce(record_image_eq(was.item, is_now.item), false) THEN
      IF was.bytes IS NOT NULL THEN
        went := array_append(went, was.item);
      END IF;
      IF is_now.bytes IS NOT NULL THEN
        came := array_append(came, is_now.item);
      END IF;
      bytes := bytes + coalesce(was.bytes, 0) + coalesce(is_now.bytes, 0);
      IF bytes > piece_bytes THEN
        EXECUTE adding USING cardinality(went) + cardinality(came), went, came, member;
        went := '{}';
        came := '{}';
        bytes := 0;
      END IF;
    END IF;
  END LOOP;
  CLOSE old_rows;
  CLOSE new_rows;
END $$;

-- The body of a log's function for a job: insert, update or delete for a statement, or row.
--
-- Its first part takes the commonest statements, of up to 500 rows with no large value, with plans that are cached. A statement
-- trigger has no fixed search_path, as that would be a third of its cost, so that part qualifies every name and operator.
-- It logs with one statement if the first row has changed. Each call in that statement adds a hundredth to its cost, so it has few.
-- Its second part takes all others, and any statement after a rename.
CREATE OR REPLACE FUNCTION mqtd_internal.log_function_body(log mqtd_internal.logs, job text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $routine$
DECLARE
  type regtype := mqtd_internal.log_object(log.id, 'row');
  readers mqtd_internal.log_reader[] := mqtd_internal.log_readers(log.id);
  columns text[];
  old_items text;
  new_items text;
  is_whole text;
  holes jsonb;
BEGIN
  EXECUTE format('SELECT mqtd_internal.log_columns(NULL::%s, $1)', type) INTO columns USING readers;
  old_items := CASE job
    WHEN 'insert' THEN format('ARRAY[]::%s[]', type)
    WHEN 'row' THEN format($$CASE TG_OP WHEN 'INSERT' THEN '{}' ELSE ARRAY[%s] END$$, mqtd_internal.small_row(type, columns, 'OLD'))
    ELSE format('ARRAY(SELECT %s FROM mqtd_old AS r LIMIT 501)', mqtd_internal.small_row(type, columns, 'r'))
  END;
  new_items := CASE job
    WHEN 'delete' THEN format('ARRAY[]::%s[]', type)
    WHEN 'row' THEN format($$CASE TG_OP WHEN 'DELETE' THEN '{}' ELSE ARRAY[%s] END$$, mqtd_internal.small_row(type, columns, 'NEW'))
    ELSE format('ARRAY(SELECT %s FROM mqtd_new AS r LIMIT 501)', mqtd_internal.small_row(type, columns, 'r'))
  END;
  -- As many rows go as come in an update.
  is_whole := format('pg_catalog.int4le(pg_catalog.cardinality(%s), 500)', CASE job WHEN 'delete' THEN 'old_items' ELSE 'new_items' END);
  IF mqtd_internal.small_row(type, columns, 'r') <> mqtd_internal.log_row(type, columns, 'r') THEN
    is_whole := is_whole || ' AND pg_catalog.int4eq(pg_catalog.num_nulls(VARIADIC pg_catalog.array_cat(old_items, new_items)), 0)';
  END IF;
  holes := jsonb_build_object(
    'type', type, 'log', mqtd_internal.log_object(log.id, 'log'), 'readers', quote_literal(readers), 'columns', quote_literal(columns),
    'old_items', old_items, 'new_items', new_items,
    'is_whole', is_whole,
    'changes', CASE job
      WHEN 'insert' THEN 'pg_catalog.cardinality(new_items)'
      WHEN 'delete' THEN 'pg_catalog.cardinality(old_items)'
      WHEN 'update' THEN 'pg_catalog.int4mul(pg_catalog.cardinality(new_items), 2)'
      ELSE 'pg_catalog.int4pl(pg_catalog.cardinality(old_items), pg_catalog.cardinality(new_items))'
    END,
    'first_has_changed', CASE job
      WHEN 'insert' THEN 'new_items[1] IS DISTINCT FROM NULL'
      WHEN 'delete' THEN 'old_items[1] IS DISTINCT FROM NULL'
      WHEN 'update' THEN 'pg_catalog.record_image_ne(old_items[1], new_items[1])'
      ELSE 'pg_catalog.record_image_ne(old_items[1], new_items[1]) IS NOT FALSE'
    END,
    'old', CASE job WHEN 'row' THEN $$CASE WHEN TG_OP <> 'INSERT' THEN '(SELECT ($1).*)' END$$ WHEN 'insert' THEN 'NULL' ELSE $$'mqtd_old'$$ END,
    'new', CASE job WHEN 'row' THEN $$CASE WHEN TG_OP <> 'DELETE' THEN '(SELECT ($2).*)' END$$ WHEN 'delete' THEN 'NULL' ELSE $$'mqtd_new'$$ END,
    'fired_on', CASE log.capture WHEN 'rows' THEN 'mqtd_internal.is_member(TG_RELID, ' ELSE 'pg_catalog.oideq(TG_RELID, ' END,
    'trigger', CASE log.capture WHEN 'rows' THEN ', TG_NAME' ELSE '' END,
    'not_truncate', CASE job WHEN 'row' THEN $$TG_OP <> 'TRUNCATE' AND $$ ELSE '' END);
  RETURN mqtd_internal.fill($$
#variable_conflict use_variable
BEGIN
  IF {not_truncate}{fired_on}mqtd_internal.log_source(NULL::{type}, {readers}, {columns}){trigger}) THEN
    INSERT INTO {log} (changes, went, came, member)
    SELECT {changes}, old_items, new_items, TG_RELID
    FROM (
      SELECT {old_items},
             {new_items}
      OFFSET 0
    ) AS items (old_items, new_items)
    WHERE {is_whole}
      AND {first_has_changed};
    IF FOUND THEN
      RETURN NEW;
    END IF;
    DECLARE
      old_items {type}[];
      new_items {type}[];
    BEGIN
      SELECT {old_items},
             {new_items}
      INTO old_items, new_items;
      IF pg_catalog.record_image_eq(ROW(old_items), ROW(new_items)) AND {is_whole} THEN
        RETURN NEW;
      ELSIF {is_whole} THEN
        INSERT INTO {log} (changes, went, came, member) VALUES ({changes}, old_items, new_items, TG_RELID);
        RETURN NEW;
      END IF;
    END;
  END IF;
  DECLARE
    callers_path pg_catalog.text := pg_catalog.current_setting('search_path');
    safe_path pg_catalog.text := pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    columns pg_catalog.text[] := {columns};
    went {type}[] := '{}';
    came {type}[] := '{}';
    fits pg_catalog.bool;
    old_query pg_catalog.text;
    new_query pg_catalog.text;
    old_rows pg_catalog.refcursor;
    new_rows pg_catalog.refcursor;
  BEGIN
    -- Someone may have copied the trigger to another table, whose values the log's types may not hold.
    IF {fired_on}mqtd_internal.log_source(NULL::{type}, {readers}, NULL){trigger}) IS NOT TRUE THEN
      NULL;
    ELSIF TG_OP = 'TRUNCATE' THEN
      INSERT INTO {log} (changes, went, came) VALUES (0, went, came);
    ELSE
      IF ({fired_on}mqtd_internal.log_source(NULL::{type}, {readers}, {columns}){trigger})) IS NOT TRUE THEN
        columns := mqtd_internal.log_columns(NULL::{type}, {readers});
      END IF;
      old_query := mqtd_internal.sized_rows('{type}', columns, {old});
      new_query := mqtd_internal.sized_rows('{type}', columns, {new});
      EXECUTE format('SELECT coalesce(sum(bytes), 0) < 32000000 FROM (%s UNION ALL %s) AS rows', old_query, new_query) INTO fits USING OLD, NEW;
      IF fits THEN
        EXECUTE format('SELECT ARRAY(SELECT item FROM (%s) AS rows), ARRAY(SELECT item FROM (%s) AS rows)', old_query, new_query) INTO went, came USING OLD, NEW;
      ELSE
        OPEN old_rows FOR EXECUTE old_query USING OLD, NEW;
        OPEN new_rows FOR EXECUTE new_query USING OLD, NEW;
        SELECT * INTO went, came FROM mqtd_internal.log_in_pieces('{log}', TG_RELID, went, came, old_rows, new_rows);
      END IF;
      IF NOT record_image_eq(ROW(went), ROW(came)) THEN
        INSERT INTO {log} (changes, went, came, member) VALUES (cardinality(went) + cardinality(came), went, came, TG_RELID);
      END IF;
    END IF;
    safe_path := set_config('search_path', callers_path, true);
  END;
  RETURN NULL;
END
$$, holes);
END $routine$;

-- Puts values into the {holes} of a template. What is put in is never searched for holes.
CREATE OR REPLACE FUNCTION mqtd_internal.fill(template text, holes jsonb) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN (
  SELECT string_agg(CASE position WHEN 1 THEN part ELSE coalesce((holes ->> hole) || substr(part, length(hole) + 2), '{' || part) END, '' ORDER BY position)
  FROM string_to_table(template, '{') WITH ORDINALITY AS _ (part, position), nullif(split_part(part, '}', 1), part) AS hole);

-- The statements that bring a log's functions up to date. They change nothing that a writer under way relies on.
CREATE OR REPLACE FUNCTION mqtd_internal.log_function_repairs(target integer) RETURNS SETOF text
LANGUAGE sql STABLE AS $$
  WITH repairs AS (
    SELECT pg_catalog.format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER %s AS %L',
      name, CASE job WHEN 'row' THEN 'SET search_path = pg_catalog, pg_temp' END, body)
    FROM mqtd_internal.logs,
    pg_catalog.unnest(CASE capture WHEN 'rows' THEN '{row}'::text[] ELSE '{insert, update, delete, row}' END) AS job,
    mqtd_internal.log_object(id, 'on_' || job) AS name, mqtd_internal.log_function_body(logs, job) AS body
    WHERE id = target AND body IS DISTINCT FROM (SELECT prosrc FROM pg_catalog.pg_proc WHERE oid = pg_catalog.to_regproc(name))
  )
  TABLE repairs
  UNION ALL
  SELECT pg_catalog.format('CALL mqtd_internal.make_private(%L)', '^l' || target || '_on_') WHERE EXISTS (TABLE repairs)
$$;

-- The statements that give a log's row type the fields of its readers, and no others. The source's writers must be kept out.
CREATE OR REPLACE FUNCTION mqtd_internal.log_type_repairs(target integer) RETURNS SETOF text
LANGUAGE sql STABLE AS $$
  WITH wanted AS (
    SELECT DISTINCT ON (fields[attnum - 1]) fields[attnum - 1] AS field, mqt, attnum,
           pg_catalog.concat(pg_catalog.format_type(atttypid, atttypmod), ' COLLATE ' || nullif(nullif(attcollation, 0), 100)::regcollation) AS type
    FROM mqtd_internal.readers
    JOIN pg_catalog.pg_attribute ON attrelid = pg_catalog.to_regclass(mqtd_internal.source_object(mqt, number, 'change')) AND attnum > 1 AND NOT attisdropped
    WHERE log = target ORDER BY fields[attnum - 1], mqt
  ), present AS (
    SELECT attname::text AS field FROM pg_catalog.pg_attribute WHERE attrelid = pg_catalog.to_regclass(mqtd_internal.log_object(target, 'row')) AND NOT attisdropped
  )
  SELECT pg_catalog.format('ALTER TYPE %s %s ATTRIBUTE %I %s', mqtd_internal.log_object(target, 'row'), CASE WHEN type IS NULL THEN 'DROP' ELSE 'ADD' END, field, type)
  FROM wanted FULL JOIN present USING (field) WHERE wanted.field IS NULL OR present.field IS NULL ORDER BY mqt, attnum
$$;

-- Has an MQT's logs follow any rename, so that their writers are quick again. It waits for no one.
CREATE OR REPLACE FUNCTION mqtd_internal.follow_renames(target integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  log integer;
  statement text;
BEGIN
  FOR log IN
    SELECT id FROM mqtd_internal.logs
    WHERE id IN (SELECT readers.log FROM mqtd_internal.readers WHERE mqt = target) AND current_setting('transaction_isolation') = 'read committed'
      AND EXISTS (SELECT mqtd_internal.log_function_repairs(id))
    FOR NO KEY UPDATE SKIP LOCKED
  LOOP
    FOREACH statement IN ARRAY ARRAY(SELECT mqtd_internal.log_function_repairs(log)) LOOP
      EXECUTE statement;
    END LOOP;
  END LOOP;
END $$;
