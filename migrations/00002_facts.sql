-- +goose Up
SET LOCAL search_path = pg_catalog, pg_temp;
-- Gaps are changes that no trigger saw. A fact is a line about the catalogs, "KIND OID DETAILS",
-- and a gap shows as a fact of the last refresh that no longer holds.

-- +goose StatementBegin
CREATE FUNCTION mqtd_internal.trigger_prefix(mqt integer, source integer) RETURNS text
LANGUAGE sql IMMUTABLE
-- Triggers fire in the order of their names, so the id is padded.
RETURN 'mqtd_' || lpad(mqt::text, 7, '0') || '_' || source::text || '_';

-- The tables that a source stands for, each with the version of its link to its parent.
CREATE FUNCTION mqtd_internal.members(source mqtd_internal.sources) RETURNS TABLE (member oid, link text)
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

CREATE FUNCTION mqtd_internal.member_facts(source mqtd_internal.sources) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT concat_ws(' ', 'member', member, source.number, link) FROM mqtd_internal.members(source) ORDER BY 1);
END $$;

-- The tables of one source that some facts know of.
CREATE FUNCTION mqtd_internal.members_in(facts text[], source integer) RETURNS oid[]
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN ARRAY(SELECT split_part(fact, ' ', 2)::oid FROM unnest(facts) AS fact
               WHERE starts_with(fact, 'member ') AND split_part(fact, ' ', 3) = source::text);
END $$;

CREATE FUNCTION mqtd_internal.source_facts(source mqtd_internal.sources) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  prefix text := mqtd_internal.trigger_prefix(source.mqt, source.number);
  member oid;
  members oid[] := ARRAY[source.relation];
  facts text[] := '{}';
  kind "char";
  persistence "char";
  file oid;
  generates boolean;
  working integer;
  versions text;
  truncation text;
  shape text;
BEGIN
  IF source.capture = 'rows' THEN
    facts := mqtd_internal.member_facts(source);
    members := mqtd_internal.members_in(facts, source.number);
  ELSIF EXISTS (SELECT FROM pg_inherits WHERE inhrelid = source.relation OR inhparent = source.relation) THEN
    -- An inserts-only MQT has a trigger that waits for its source to become a partition.
    IF pg_partition_root(source.relation) IS NULL OR NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = source.relation AND tgname = prefix || 'attached') THEN
      facts := ARRAY['hierarchy ' || source.relation::oid];
    END IF;
  END IF;
  IF row_security_active(source.relation) THEN
    facts := facts || ('hidden ' || source.relation::oid);
  ELSIF NOT has_any_column_privilege(source.relation, 'SELECT') THEN
    facts := facts || ('denied ' || source.relation::oid);
  END IF;

  FOREACH member IN ARRAY members LOOP
    SELECT relkind, relpersistence, relfilenode INTO kind, persistence, file FROM pg_class WHERE oid = member;
    CONTINUE WHEN kind = 'p';
    working := 0; versions := ''; truncation := NULL;
    DECLARE
      found_trigger record;
    BEGIN
      FOR found_trigger IN
        SELECT substr(tgname, length(prefix) + 1) AS job, tgenabled, oid, xmin FROM pg_trigger
        WHERE tgrelid = member AND starts_with(tgname, prefix) ORDER BY tgname
      LOOP
        IF found_trigger.job = 'truncate' THEN
          truncation := CASE WHEN found_trigger.tgenabled = 'A' THEN concat(found_trigger.oid, ':', found_trigger.xmin) END;
        ELSIF found_trigger.job = 'row' OR source.capture = 'statements' AND found_trigger.job NOT IN ('begin', 'attached') THEN
          versions := concat(versions, found_trigger.oid, ':', found_trigger.xmin, ',');
          working := working + (found_trigger.tgenabled::text = CASE found_trigger.job WHEN 'row' THEN 'A' WHEN 'replica' THEN 'R' ELSE 'O' END)::integer;
        END IF;
      END LOOP;
    END;
    facts := facts || concat_ws(' ', 'triggers', member, versions);
    IF truncation IS NOT NULL THEN
      facts := facts || concat_ws(' ', 'truncation', member, truncation);
    END IF;
    IF kind = 'f' OR source.capture = 'rows' AND working < 1 OR source.capture = 'statements' AND (working < 4 OR truncation IS NULL) THEN
      facts := facts || ('unfollowed ' || member);
    END IF;
    -- A standby can read neither such a table nor the canary.
    IF persistence = 'u' AND NOT pg_is_in_recovery() THEN
      facts := facts || concat_ws(' ', CASE WHEN EXISTS (SELECT FROM mqtd_internal.canaries WHERE mqt = source.mqt) THEN 'unlogged' ELSE 'crashed' END, member);
    END IF;

    IF source.capture = 'rows' THEN
      facts := facts || concat_ws(' ', 'file', member, file);
    END IF;
    -- Joining a hierarchy, however briefly, rewrites the catalog row of each of the parent's columns and changes nothing else.
    SELECT concat(sum(hashtext(concat(attnum, attname, atttypid, attnotnull, atthasdef, attinhcount))), ' ', min(xmin::text::bigint), ' ', sum(xmin::text::bigint)),
           bool_or(attgenerated <> '')
    INTO shape, generates
    FROM pg_attribute WHERE attrelid = member AND attnum > 0 AND NOT attisdropped;
    IF source.capture <> 'rows' THEN
      facts := facts || concat_ws(' ', 'columns', member, shape);
    END IF;
    IF generates THEN
      facts := facts || ARRAY(
        SELECT concat_ws(' ', 'generated', member, adnum, pg_attrdef.oid)
        FROM pg_attrdef
        JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE adrelid = member AND attgenerated <> '' AND EXISTS (
          SELECT FROM pg_depend
          WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = source.relation
            AND refobjsubid = (SELECT root.attnum FROM pg_attribute AS root WHERE root.attrelid = source.relation AND root.attname = pg_attribute.attname))
        ORDER BY 1);
    END IF;
  END LOOP;
  RETURN facts;
END $$;

-- The columns of each source, for a query that uses whole rows.
CREATE FUNCTION mqtd_internal.row_shapes(target integer) RETURNS TABLE (relation oid, shape text)
LANGUAGE sql STABLE AS $$
  SELECT attrelid, md5(string_agg(attname, ' ' ORDER BY attnum))
  FROM mqtd_internal.sources
  JOIN mqtd_internal.mqts ON id = mqt AND whole_rows
  JOIN pg_catalog.pg_attribute ON attrelid = sources.relation AND attnum > 0 AND NOT attisdropped
  WHERE mqt = target
  GROUP BY number, attrelid
  ORDER BY number
$$;

-- The versions of the catalog rows that the facts of plain tables come from. It is much cheaper to
-- work out than those facts, above all in a new connection, and while it holds, so do they.
CREATE FUNCTION mqtd_internal.stamp(target integer) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN concat('stamp ', md5(concat(ARRAY(
    SELECT ROW(row_security_active(relation), has_any_column_privilege(relation, 'SELECT'),
      ARRAY(SELECT ROW(xmin, ctid) FROM pg_class WHERE oid = relation),
      ARRAY(SELECT ROW(xmin, ctid) FROM pg_inherits WHERE inhrelid = relation ORDER BY inhseqno),
      ARRAY(SELECT ROW(xmin, ctid) FROM pg_attribute WHERE attrelid = relation ORDER BY attnum),
      ARRAY(SELECT ROW(xmin, ctid, oid) FROM pg_trigger WHERE tgrelid = relation AND starts_with(tgname, mqtd_internal.trigger_prefix(mqt, number)) ORDER BY tgname))
    FROM mqtd_internal.sources WHERE mqt = target ORDER BY number))));
END $$;

CREATE FUNCTION mqtd_internal.facts(state mqtd_internal.states) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  source mqtd_internal.sources;
  facts text[] := '{}';
BEGIN
  FOR source IN SELECT * FROM mqtd_internal.sources WHERE mqt = state.mqt ORDER BY number LOOP
    IF source.capture = 'wal' THEN
      facts := facts || mqtd_internal.wal_facts(source);
    ELSE
      facts := facts || mqtd_internal.source_facts(source);
    END IF;
  END LOOP;
  IF state.views <> '{}' THEN
    facts := facts || ARRAY(SELECT concat_ws(' ', 'view', ev_class, xmin) FROM pg_rewrite WHERE ev_class = ANY (state.views) ORDER BY 1);
  END IF;
  IF state.functions <> '{}' THEN
    facts := facts || ARRAY(SELECT concat_ws(' ', 'function', oid, md5(concat(prosrc, prosqlbody, provolatile, proisstrict, proconfig, proargdefaults,
                                   CASE WHEN provolatile <> 'i' AND probin IS NULL THEN mqtd_internal.candidates(oid) END,
                                   -- Writers may have used another body meanwhile. Each replacement writes this row anew, and a rename does not.
                                   (SELECT pg_depend.xmin FROM pg_depend, mqtd_internal.mqts
                                    WHERE classid = 'pg_proc'::regclass AND objid = pg_proc.oid AND refclassid = 'pg_namespace'::regclass
                                      AND id = state.mqt AND refresh <> 'deferred'))))
                            FROM pg_proc WHERE oid = ANY (state.functions) ORDER BY 1);
  END IF;
  IF state.enums <> '{}' THEN
    facts := facts || ARRAY(SELECT concat_ws(' ', 'label', enumtypid, oid, enumlabel) FROM pg_enum WHERE enumtypid = ANY (state.enums) ORDER BY 1)
      || ARRAY(SELECT concat_ws(' ', 'label', oid, string_agg(attname, ' ' ORDER BY attnum))
               FROM pg_type JOIN pg_attribute ON attrelid = typrelid WHERE oid = ANY (state.enums) GROUP BY oid ORDER BY 1);
  END IF;
  IF state.definitions <> '' THEN
    facts := facts || ARRAY(SELECT concat_ws(' ', 'shape', relation, shape) FROM mqtd_internal.row_shapes(state.mqt));
  END IF;
  -- A table that once had a child can get another without a change to its own catalog rows.
  IF NOT EXISTS (SELECT FROM unnest(facts) AS fact WHERE split_part(fact, ' ', 1) NOT IN ('triggers', 'truncation', 'columns'))
    AND NOT EXISTS (SELECT FROM mqtd_internal.sources JOIN pg_class ON oid = relation WHERE mqt = state.mqt AND (capture <> 'statements' OR relhassubclass))
  THEN
    facts := mqtd_internal.stamp(state.mqt) || facts;
  END IF;
  RETURN facts;
END $$;

-- Says what a fact means that is lost, or that should not be there.
CREATE FUNCTION mqtd_internal.cause(fact text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  kind text := split_part(fact, ' ', 1);
  subject oid := split_part(fact, ' ', 2);
  name text := CASE kind WHEN 'function' THEN subject::regprocedure::text WHEN 'label' THEN subject::regtype::text ELSE subject::regclass::text END;
BEGIN
  IF name ~ '^\d+$' THEN
    RETURN CASE kind WHEN 'member' THEN 'a partition was dropped, or the database was restored' ELSE 'the database was restored or upgraded, or something that the query used was dropped' END;
  END IF;
  RETURN CASE kind
    WHEN 'unfollowed' THEN format('the capture triggers on %s were disabled or dropped, and may still be', name)
    WHEN 'hierarchy' THEN format('%s has become a partition, or part of an inheritance tree', name)
    WHEN 'columns' THEN format('%s may have been a partition or an inheritance child for a time', name)
    WHEN 'unsafe' THEN format('%s needs triggers now: %s', name, mqtd_internal.wal_obstacle(subject))
    WHEN 'unread' THEN format('the replication slot, the publication or the replica identity for %s was lost or changed', name)
    WHEN 'published' THEN format('the publication mqtd left out %s for a time', name)
    WHEN 'denied' THEN format('%I may no longer read %s; grant it SELECT', current_user, name)
    WHEN 'hidden' THEN format('row-level security hides rows of %s from the owner of the table', name)
    WHEN 'member' THEN format('%s was detached from its parent', name)
    WHEN 'crashed' THEN format('%s is unlogged, and a crash may have emptied it', name)
    WHEN 'unlogged' THEN format('%s was unlogged, and a crash may have emptied it', name)
    WHEN 'generated' THEN format('a generated column of %s has a new expression', name)
    WHEN 'shape' THEN format('the query uses whole rows of %s, whose columns changed', name)
    WHEN 'view' THEN format('the view %s was replaced', name)
    WHEN 'function' THEN format('the function %s was replaced', name)
    WHEN 'label' THEN format('a label or field of the type %s was renamed or changed', name)
    ELSE format('the capture triggers on %s were disabled or replaced for a time', name)
  END;
END $$;

-- Tells whether some table that has had a child has only columns that this one has too.
CREATE FUNCTION mqtd_internal.has_likely_parent(child oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
  SELECT EXISTS (
    SELECT FROM pg_catalog.pg_class
    WHERE relhassubclass AND relkind IN ('r', 'f') AND oid <> child
      AND ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = oid AND attnum > 0 AND NOT attisdropped)
       <@ ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = child))
$$;

-- Compares the catalogs with what the last refresh saw. It is STABLE, so that it shares the
-- snapshot of the statement that takes the staged rows.
CREATE FUNCTION mqtd_internal.inspect(target integer, OUT before text[], OUT facts text[], OUT gap text, OUT truncated boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  state mqtd_internal.states;
  fact text;
BEGIN
  SELECT * INTO state FROM mqtd_internal.states WHERE mqt = target;
  IF NOT FOUND THEN
    PERFORM mqtd_internal.too_old(target);
  END IF;
  before := state.facts; gap := coalesce(state.outdated, state.invalid); truncated := false;
  IF starts_with(before[1], 'stamp ') AND before[1] = mqtd_internal.stamp(target) THEN
    facts := before;
    RETURN;
  END IF;
  facts := mqtd_internal.facts(state);
  FOREACH fact IN ARRAY facts LOOP
    IF gap IS NULL AND split_part(fact, ' ', 1) IN ('unfollowed', 'hierarchy', 'hidden', 'denied', 'crashed', 'unsafe', 'unread') THEN
      gap := mqtd_internal.cause(fact);
    END IF;
  END LOOP;
  IF gap IS NOT NULL OR facts = before THEN
    RETURN;
  END IF;

  FOR fact IN SELECT lost FROM (SELECT unnest(before) EXCEPT SELECT unnest(facts)) AS _ (lost) ORDER BY starts_with(lost, 'member ') DESC, lost LOOP
    CASE split_part(fact, ' ', 1)
    WHEN 'stamp' THEN
      NULL;
    WHEN 'unlogged' THEN
      -- It is logged now, and may have been emptied before that.
      IF NOT pg_is_in_recovery() THEN
        gap := (SELECT mqtd_internal.cause(fact) WHERE NOT EXISTS (SELECT FROM mqtd_internal.canaries WHERE mqt = target));
      END IF;
    WHEN 'file' THEN
      truncated := truncated OR NOT EXISTS (SELECT FROM unnest(before) AS had WHERE starts_with(had, 'truncation ' || split_part(fact, ' ', 2) || ' '));
    WHEN 'columns' THEN
      -- A GRANT rewrites some columns' rows too, so that alone is no sign.
      IF EXISTS (SELECT FROM unnest(facts) AS has WHERE starts_with(has, regexp_replace(fact, '\d+ \d+$', ''))
                 AND (split_part(has, ' ', 4) <> split_part(fact, ' ', 4) OR mqtd_internal.has_likely_parent(split_part(fact, ' ', 2)::oid))) THEN
        gap := mqtd_internal.cause(fact);
      END IF;
    ELSE
      gap := mqtd_internal.cause(fact);
    END CASE;
    EXIT WHEN gap IS NOT NULL;
  END LOOP;
END $$;

CREATE FUNCTION mqtd_internal.too_old(target integer) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RAISE serialization_failure USING
    MESSAGE = format('could not serialize access: %s or one of its sources was rebuilt after this snapshot was taken',
                     coalesce((SELECT name FROM mqtd_internal.mqts WHERE id = target), 'a materialized query table')),
    HINT = 'Retry the transaction.';
END $$;

-- TRUNCATE, a rewrite and ATTACH PARTITION show to snapshots that should not see them yet.
CREATE FUNCTION mqtd_internal.check_snapshot(target integer) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
  source mqtd_internal.sources;
  members oid[];
BEGIN
  FOR source IN SELECT * FROM mqtd_internal.sources WHERE mqt = target LOOP
    members := ARRAY[source.relation];
    IF source.capture = 'rows' THEN
      members := ARRAY(SELECT member FROM mqtd_internal.members(source));
      IF NOT source.alone AND NOT members @> ARRAY(SELECT relid::oid FROM pg_partition_tree(source.relation)) THEN
        PERFORM mqtd_internal.too_old(target);
      END IF;
    END IF;
    IF EXISTS (SELECT FROM pg_class WHERE oid = ANY (members) AND relkind = 'r' AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid)) THEN
      PERFORM mqtd_internal.too_old(target);
    END IF;
  END LOOP;
END $$;
-- +goose StatementEnd
