-- A gap is a change that no trigger saw. It shows as a problem that stands, or as a fact of the last refresh that no longer holds.

-- Says what a problem, or the loss of any other fact, means.
CREATE OR REPLACE FUNCTION mqtd_internal.explain_fact(fact mqtd_internal.fact) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  name text := CASE fact.kind WHEN 'function' THEN fact.subject::regprocedure::text WHEN 'type' THEN fact.subject::regtype::text ELSE fact.subject::regclass::text END;
BEGIN
  IF name = fact.subject::text THEN
    RETURN CASE fact.kind
      WHEN 'member' THEN 'a chunk or partition was dropped, or the database was restored'
      ELSE 'the database was restored or upgraded, or something that the query used was dropped'
    END;
  END IF;
  RETURN CASE fact.kind
    WHEN 'triggers off' THEN format('the capture triggers on %s were disabled or dropped, and may still be', name)
    WHEN 'guard off' THEN format('mqtd''s triggers on %s itself were disabled or dropped, so it may have been edited', name)
    WHEN 'in hierarchy' THEN format('%s has become %s', name,
      CASE WHEN mqtd_internal.is_hypertable(fact.subject) THEN 'a hypertable' ELSE 'a partition, or part of an inheritance tree' END)
    WHEN 'distributed' THEN format('%s has become a Citus table or a local one, or Citus has it under other names, triggers or shards than the plan knows', name)
    WHEN 'rows hidden' THEN format('row-level security hides rows of %s from the owner of the table', name)
    WHEN 'reading denied' THEN format('%I may no longer read %s; grant it SELECT', current_user, name)
    WHEN 'crashed' THEN format('%s is unlogged, and a crash may have emptied it', name)
    WHEN 'unsafe for wal' THEN format('%s needs triggers now: %s', name, mqtd_internal.wal_obstacle(fact.subject))
    WHEN 'not in wal' THEN format('the replication slot, the publication or the replica identity for %s was lost or changed', name)
    WHEN 'member' THEN name || CASE
      WHEN NOT mqtd_internal.is_chunk(fact.subject) THEN ' was detached from its parent'
      WHEN fact.definition IN ('asleep', 'slept') THEN ' is a new chunk, whose triggers slept through any writes in replica mode'
      WHEN fact.part IS NULL THEN ' was compressed, decompressed or truncated, which look alike'
      ELSE ' was split, merged or attached again' END
    WHEN 'guard' THEN format('mqtd''s triggers on %s itself were off for a time, so it may have been edited', name)
    WHEN 'unlogged' THEN format('%s was unlogged, and a crash may have emptied it', name)
    WHEN 'column' THEN format('%s may have been a partition or an inheritance child for a time', name)
    WHEN 'published' THEN format('the publication mqtd left out %s for a time', name)
    WHEN 'log' THEN format('it fell so far behind that the log of %s no longer waited for it, or the database was restored', name)
    WHEN 'generated column' THEN format('a generated column of %s has a new expression', name)
    WHEN 'view' THEN format('the view %s was replaced', name)
    WHEN 'function' THEN format('the function %s was replaced', name)
    WHEN 'type' THEN format('a label or field of the type %s was renamed or changed', name)
    WHEN 'whole row' THEN format('the query uses whole rows of %s, whose columns changed', name)
    ELSE format(CASE WHEN mqtd_internal.is_distributed(fact.subject) THEN 'a column in use of %s, its type, that type''s schema or a capture trigger was altered'
      ELSE 'the capture triggers on %s were disabled or replaced for a time' END, name)
  END;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.lost_facts(before mqtd_internal.fact[], now mqtd_internal.fact[]) RETURNS SETOF mqtd_internal.fact
LANGUAGE sql IMMUTABLE AS $$
  -- A member's part 0 may change freely; see chunk_facts.
  SELECT * FROM pg_catalog.unnest(before) WHERE (kind, part) IS DISTINCT FROM ('member', 0) EXCEPT SELECT * FROM pg_catalog.unnest(now)
$$;

-- Writes through a parent fire no statement trigger of its child. Joining a parent and leaving it again rewrites
-- the child's catalog row for each of the parent's columns, and changes nothing in them. These are the rewritten ones.
CREATE OR REPLACE FUNCTION mqtd_internal.rewritten_columns(before mqtd_internal.fact[], now mqtd_internal.fact[])
RETURNS TABLE (child oid, name name, in_vain boolean)
LANGUAGE sql STABLE AS $$
  SELECT subject, attname, was.definition = is_now.definition
  FROM pg_catalog.unnest(before) AS was
  JOIN pg_catalog.unnest(now) AS is_now USING (kind, subject, part)
  JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (subject, part)
  WHERE kind = 'column' AND was.version <> is_now.version
$$;

-- Tells whether there is a table that has had children, and whose columns are all among those.
CREATE OR REPLACE FUNCTION mqtd_internal.may_have_had_parent(source oid, before mqtd_internal.fact[], now mqtd_internal.fact[]) RETURNS boolean
LANGUAGE sql STABLE AS $$
  SELECT EXISTS (
    SELECT FROM pg_catalog.pg_class
    WHERE relhassubclass AND relkind IN ('r', 'f', 'p') AND oid <> source
      AND ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = oid AND attnum > 0 AND NOT attisdropped)
       <@ ARRAY(SELECT name FROM mqtd_internal.rewritten_columns(before, now) WHERE child = source))
$$;

-- Says why a merge found that it had to recompute, although there is no gap.
CREATE OR REPLACE FUNCTION mqtd_internal.explain_marker(state mqtd_internal.states, observed mqtd_internal.observation) RETURNS text
LANGUAGE sql STABLE
RETURN coalesce(
  state.marker_reason,
  (SELECT mqtd_internal.explain_fact(mqtd_internal.new_fact('column', child))
   FROM mqtd_internal.rewritten_columns((state.observed).facts, observed.facts) WHERE in_vain LIMIT 1),
  'a source was truncated' || CASE WHEN EXISTS (SELECT FROM mqtd_internal.sources WHERE mqt = state.mqt AND mqtd_internal.is_hypertable(relation))
    THEN ', or a chunk that mqtd had yet to watch was rewritten, or written in replica mode' ELSE '' END);

-- Compares the catalogs with what the last refresh saw. It is STABLE, so that it shares the snapshot of the statement
-- that takes the staged rows. Truncated stands for a marker that no trigger could stage, as when a partition
-- that had no truncate trigger yet got a new file.
CREATE OR REPLACE FUNCTION mqtd_internal.find_gap(
  target integer, OUT before mqtd_internal.observation, OUT observed mqtd_internal.observation, OUT gap text, OUT truncated boolean, OUT changed boolean
)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  state mqtd_internal.states;
  fact mqtd_internal.fact;
BEGIN
  SELECT * INTO state FROM mqtd_internal.states WHERE mqt = target;
  IF NOT FOUND THEN
    IF NOT mqtd_internal.awaits_restore() THEN
      PERFORM mqtd_internal.too_old(target);
    END IF;
    gap := 'it was restored without its rows';
    truncated := false;
    changed := false;
    RETURN;
  END IF;
  before := state.observed;
  gap := coalesce(state.needs_replan, state.needs_recompute);
  truncated := false;
  changed := false;
  IF before.stamp = mqtd_internal.stamp_of(state, before.relations, before.names) THEN
    observed := before;
    RETURN;
  END IF;

  observed := mqtd_internal.observe(state);
  changed := observed IS DISTINCT FROM before;
  gap := coalesce(gap,
    CASE WHEN before.facts IS NULL THEN 'it was upgraded after this snapshot was taken' END,
    (SELECT mqtd_internal.explain_fact(problem) FROM unnest(observed.facts) AS problem WHERE kind < 'member' ORDER BY kind LIMIT 1));
  IF gap IS NOT NULL OR observed.facts = before.facts THEN
    RETURN;
  END IF;
  FOR fact IN SELECT DISTINCT ON (kind, subject) * FROM mqtd_internal.lost_facts(before.facts, observed.facts) ORDER BY kind, subject, part, definition LOOP
    CASE fact.kind
    WHEN 'member' THEN
      -- See chunk_facts, and unwatched_inserts.
      CONTINUE WHEN fact.part IS NULL AND (SELECT inserts_only FROM mqtd_internal.mqts WHERE id = target);
    WHEN 'file' THEN
      truncated := truncated OR NOT EXISTS (SELECT FROM unnest(before.facts) WHERE kind = 'truncate trigger' AND subject = fact.subject);
      CONTINUE;
    WHEN 'unlogged' THEN
      -- It is logged now, and the canary tells whether it was emptied before that.
      CONTINUE WHEN pg_is_in_recovery();
      CONTINUE WHEN EXISTS (SELECT FROM mqtd_internal.canaries WHERE mqt = target);
    WHEN 'column' THEN
      -- The parent may have been dropped since. Other DDL that was undone looks the same, so that is a doubt and no gap.
      truncated := truncated OR EXISTS (SELECT FROM mqtd_internal.rewritten_columns(before.facts, observed.facts) WHERE in_vain);
      CONTINUE WHEN NOT mqtd_internal.may_have_had_parent(fact.subject, before.facts, observed.facts);
    ELSE
    END CASE;
    gap := mqtd_internal.explain_fact(fact);
    RETURN;
  END LOOP;
END $$;

-- Follows DDL of mqtd's own that loses no fact, so that the next refresh need not look at them all.
CREATE OR REPLACE FUNCTION mqtd_internal.restamp(target integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE mqtd_internal.states SET observed = now.observed
  FROM mqtd_internal.find_gap(target) AS now
  WHERE mqt = target AND now.changed AND (now.observed).facts = (states.observed).facts;
END $$;

-- Tells whether a table has joined or left a source since the last refresh.
CREATE OR REPLACE FUNCTION mqtd_internal.members_changed(target integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN mqtd_internal.present_members(target)
      <> ARRAY(SELECT fact FROM mqtd_internal.states, unnest((observed).facts) AS fact WHERE mqt = target AND kind = 'member' ORDER BY 1);
END $$;

-- Tells whether a member has got its truncate trigger. Until a refresh has noted that, a new file of the member passes for a TRUNCATE.
CREATE OR REPLACE FUNCTION mqtd_internal.has_new_trigger(before mqtd_internal.observation, observed mqtd_internal.observation) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN observed <> before AND EXISTS (SELECT FROM mqtd_internal.lost_facts(observed.facts, before.facts) WHERE kind = 'truncate trigger');

-- A statement is planned before it gets its snapshot, and a table may join a source in between. The plan then leaves out rows
-- that the facts count as read. So a job that recomputes takes the facts of the members first, and compares them afterwards.
CREATE OR REPLACE FUNCTION mqtd_internal.present_members(target integer) RETURNS mqtd_internal.fact[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT unnest(mqtd_internal.membership_facts(sources)) FROM mqtd_internal.sources WHERE mqt = target AND capture = 'rows' ORDER BY 1);
END $$;

-- Gets ready to recompute an MQT: it watches what the query uses now, and finds out whether the plan still fits that.
CREATE OR REPLACE FUNCTION mqtd_internal.close_gap(INOUT state mqtd_internal.states)
LANGUAGE plpgsql AS $$
DECLARE
  planned_from text := state.definitions;
  facts mqtd_internal.fact[] := (mqtd_internal.observe(state)).facts;
BEGIN
  state := mqtd_internal.watch(state);
  state.needs_replan := coalesce(
    (SELECT mqtd_internal.explain_fact(problem) FROM unnest(facts) AS problem WHERE kind IN ('in hierarchy', 'distributed', 'unsafe for wal') LIMIT 1),
    -- A rename changes the digest too, but loses no fact.
    (SELECT mqtd_internal.explain_fact(lost) FROM mqtd_internal.lost_facts((state.observed).facts, facts) AS lost
     WHERE kind >= 'generated column' AND state.definitions <> planned_from LIMIT 1),
    state.needs_replan);
  IF EXISTS (SELECT FROM unnest(facts) WHERE kind = 'crashed') THEN
    INSERT INTO mqtd_internal.canaries VALUES (state.mqt) ON CONFLICT DO NOTHING;
  END IF;
  UPDATE mqtd_internal.states SET (views, functions, enums, definitions) = (state.views, state.functions, state.enums, state.definitions)
  WHERE mqt = state.mqt;
END $$;

-- TRUNCATE, a rewrite and ATTACH PARTITION show to snapshots that should not see them yet.
CREATE OR REPLACE FUNCTION mqtd_internal.check_snapshot(target integer) RETURNS void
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
      ELSIF mqtd_internal.is_hypertable(source.relation) THEN
        PERFORM mqtd_internal.check_chunks(source, mqtd_internal.chunk_facts(source));
      END IF;
    END IF;
    IF EXISTS (SELECT FROM pg_class WHERE oid = ANY (members) AND relkind = 'r' AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid)) THEN
      PERFORM mqtd_internal.too_old(target);
    END IF;
  END LOOP;
END $$;

-- Inheriting from a table that has no columns leaves no trace once it has ended, and a DELETE on that table fires no statement
-- trigger of its child. So a row trigger waits for that. This is called IMMUTABLE so that it runs once for each statement.
CREATE OR REPLACE FUNCTION mqtd_internal.has_parent(child regclass) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  PERFORM FROM pg_catalog.pg_inherits WHERE inhrelid OPERATOR(pg_catalog.=) child::pg_catalog.oid;
  RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.note_parent() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF EXISTS (SELECT FROM pg_inherits WHERE inhrelid = TG_RELID AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = inhparent AND attnum > 0 AND NOT attisdropped)) THEN
    UPDATE mqtd_internal.states SET needs_recompute = mqtd_internal.explain_fact(mqtd_internal.new_fact('column', TG_RELID))
    WHERE needs_recompute IS NULL AND mqt IN (
      SELECT mqt FROM mqtd_internal.sources JOIN mqtd_internal.mqts ON id = mqt WHERE sources.relation = TG_RELID AND NOT inserts_only);
  END IF;
  RETURN NULL;
END $$;
