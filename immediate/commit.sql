-- What runs as a writer's transaction commits.
--
-- A row in due_at_commit sees to it that an MQT is settled. Writers never search that table or a staging table, since
-- under SERIALIZABLE a search conflicts with every other writer. Notes say where their own rows are:
--
--   due, for an MQT        "listed" or "unlisted" while it has its row in due_at_commit
--   staged_1, staged_2, …  the ctids of the rows staged for each source; all of them, if the MQT is "listed"
--   queue, for all         the MQTs that have staged rows

-- Gives an MQT its row in due_at_commit, and tells whether that is new.
CREATE OR REPLACE FUNCTION mqtd_internal.make_due(target integer, recomputing boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('session_replication_role') = 'replica' THEN
    RETURN mqtd_internal.make_due_as_subscriber(target, recomputing);
  END IF;
  INSERT INTO mqtd_internal.due_at_commit (mqt, recompute) VALUES (target, recomputing) ON CONFLICT DO NOTHING;
  RETURN FOUND;
END $$;

-- From PostgreSQL 16, a subscription that acts as a table's less privileged owner may defer no
-- trigger. Rather than stop replication, it has all writers only stage until a refresh catches up.
CREATE OR REPLACE FUNCTION mqtd_internal.make_due_as_subscriber(target integer, recomputing boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM mqtd_internal.duties WHERE mqt = target AND duty = 'stage') THEN
    EXECUTE 'LOCK ' || mqtd_internal.hidden_name(target, 'locks') || ' IN ROW EXCLUSIVE MODE';
    IF mqtd_internal.duty(target) = 'stage' THEN
      RETURN NULL;
    END IF;
  END IF;
  BEGIN
    INSERT INTO mqtd_internal.due_at_commit (mqt, recompute) VALUES (target, recomputing) ON CONFLICT DO NOTHING;
    RETURN FOUND;
  EXCEPTION WHEN insufficient_privilege THEN
    PERFORM mqtd_internal.set_duty(target, 'stage');
    RETURN NULL;
  END;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.make_due_again(fired tid, target integer, recomputing boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  DELETE FROM mqtd_internal.due_at_commit WHERE ctid = fired;
  SET CONSTRAINTS mqtd_internal.go_last DEFERRED;
  PERFORM mqtd_internal.make_due(target, recomputing);
END $$;

-- Follows the staging of rows, whose ctids may be unknown.
CREATE OR REPLACE FUNCTION mqtd_internal.note_staged(target integer, source integer, staged tid[]) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  most_listed CONSTANT integer := 1000;
  due_note text := mqtd_internal.note_name('due', target);
  due text := coalesce(current_setting(due_note, true), '');
  note text;
BEGIN
  IF due = '' THEN
    -- If the row is there already, RESET ALL has emptied the notes.
    due := set_config(due_note, CASE mqtd_internal.make_due(target, false) WHEN true THEN 'listed' WHEN false THEN 'unlisted' ELSE '' END, true);
  END IF;
  IF due = 'listed' THEN
    note := mqtd_internal.note_name('staged_' || source::text, target);
    staged := CASE WHEN staged IS NOT NULL THEN nullif(current_setting(note, true), '')::tid[] || staged END;
    IF cardinality(staged) <= most_listed THEN
      note := set_config(note, staged::text, true);
    ELSE
      due := set_config(due_note, 'unlisted', true);
    END IF;
  END IF;
  note := mqtd_internal.note_name('queue', 0);
  note := set_config(note, (array_remove(nullif(current_setting(note, true), '')::integer[], target) || target)::text, true);
  RETURN true;
END $$;

-- An MQT's place in the order of ids, but after all that it reads, which an alter may have made anew.
CREATE OR REPLACE FUNCTION mqtd_internal.place(target integer) RETURNS integer[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT ARRAY[max(id), max(depth), target] FROM mqtd_internal.beneath(target));
END $$;

-- The application's own deferred triggers, such as foreign keys, may wait for locks. To hold an MQT's locks meanwhile
-- would add deadlocks, so this one only queues another, behind all of them. It names everything with its schema.
CREATE OR REPLACE FUNCTION mqtd_internal.go_last() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET enable_seqscan = off AS $$
BEGIN
  IF pg_catalog.pg_trigger_depth() OPERATOR(pg_catalog.=) 1 THEN
    UPDATE mqtd_internal.due_at_commit SET queued = true WHERE ctid OPERATOR(pg_catalog.=) NEW.ctid;
  ELSE
    -- SET CONSTRAINTS has fired it within a statement that is not over.
    PERFORM mqtd_internal.make_due_again(NEW.ctid, NEW.mqt, NEW.recompute);
  END IF;
  RETURN NULL;
END $$;

-- Merges what a transaction has staged, for one MQT after another in their places.
-- All transactions then take their locks in one order.
CREATE OR REPLACE FUNCTION mqtd_internal.settle_queue() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  queue text := mqtd_internal.note_name('queue', 0);
  targets integer[];
  target integer;
  ignored text;
BEGIN
  IF NEW.recompute AND NOT mqtd_internal.is_broken(NEW.mqt) THEN
    ignored := mqtd_internal.set_note('statements', NEW.mqt, '');
    PERFORM mqtd_internal.refresh_as_writer(NEW.mqt, mqtd_internal.because('it was written to in replica mode'), false);
  END IF;
  targets := nullif(current_setting(queue, true), '')::integer[];
  IF mqtd_internal.note('due', NEW.mqt) = '' THEN
    targets := targets || NEW.mqt;
  END IF;
  WHILE cardinality(targets) > 0 LOOP
    target := targets[1];
    IF cardinality(targets) > 1 THEN
      SELECT min(mqt) INTO target FROM unnest(targets) AS mqt;
      IF (mqtd_internal.place(target))[1] > target THEN
        SELECT mqt INTO target FROM unnest(targets) AS mqt ORDER BY mqtd_internal.place(mqt) LIMIT 1;
      END IF;
    END IF;
    targets := array_remove(targets, target);
    ignored := set_config(queue, targets::text, true);
    -- The transaction may have dropped a source since.
    IF NOT mqtd_internal.is_broken(target) THEN
      -- If a statement is under way after all, it will find its mark gone and ask for a recomputation.
      ignored := mqtd_internal.set_note('statements', target, '');
      EXECUTE 'SELECT ' || mqtd_internal.hidden_name(target, 'settle') || '()';
    END IF;
    targets := coalesce(nullif(current_setting(queue, true), '')::integer[], targets);
  END LOOP;
  DELETE FROM mqtd_internal.due_at_commit WHERE ctid = NEW.ctid;
  IF NOT NEW.recompute THEN
    ignored := mqtd_internal.set_note('due', NEW.mqt, '');
  END IF;
  RETURN NULL;
END $$;

-- A constraint trigger cannot be replaced.
DO $$
BEGIN
  CREATE CONSTRAINT TRIGGER go_last AFTER INSERT ON mqtd_internal.due_at_commit
  DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION mqtd_internal.go_last();
  CREATE CONSTRAINT TRIGGER settle_queue AFTER UPDATE ON mqtd_internal.due_at_commit
  DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION mqtd_internal.settle_queue();
  ALTER TABLE mqtd_internal.due_at_commit ENABLE ALWAYS TRIGGER go_last, ENABLE ALWAYS TRIGGER settle_queue;
EXCEPTION WHEN duplicate_object THEN
  NULL;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.note_inline_edit(target integer, edited regclass, holds_history boolean, operation text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF mqtd_internal.note_edit(target, edited, holds_history, operation) THEN
    PERFORM mqtd_internal.make_due(target, true);
  END IF;
END $$;

-- The guard on such an MQT's own table. It takes the arguments of guard_deferred. It runs for every merge, so it
-- saves the cost of pinning the search_path, and names everything with its schema.
CREATE OR REPLACE FUNCTION mqtd_internal.guard_inline() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
  IF pg_catalog.current_setting(mqtd_internal.note_name_from('writing', TG_ARGV[0]), true) OPERATOR(pg_catalog.<>) '' THEN
    RETURN NULL;
  END IF;
  PERFORM mqtd_internal.note_inline_edit(TG_ARGV[0]::integer, TG_RELID, TG_ARGV[1]::boolean, TG_OP);
  RETURN NULL;
END $$;
