-- What runs as a writer's transaction commits.
--
-- A row in due_at_commit sees to it that an MQT is settled. For a transaction's first write to a commit MQT, a row in first_due does so for less.
--
-- A writer searches a staging table for its rows only once, since a search passes all that the transaction has merged before.
-- Under SERIALIZABLE it never does, since a search conflicts with every other writer. Notes say where its rows are then:
--
--   due, for an MQT        while it has a row in either table: "listed", "unlisted", or the operation of the one statement that has staged;
--                          afterwards "settled"
--   staged_1, staged_2, …  the ctids of the rows staged for each source; all of them, if the MQT is "listed"
--   queue, for all         the MQTs that have staged rows, as in (12)(15)

-- Puts an MQT in the queue.
CREATE OR REPLACE FUNCTION mqtd_internal.enqueue(target integer, secret text) RETURNS text
LANGUAGE sql
RETURN mqtd_internal.set_note('queue', 0, replace(mqtd_internal.note('queue', 0, secret), '(' || target::text || ')', '') || ('(' || target::text || ')'), secret);

CREATE OR REPLACE FUNCTION mqtd_internal.queued() RETURNS integer[]
LANGUAGE sql
RETURN string_to_array(btrim(mqtd_internal.note('queue', 0), '()'), ')(')::integer[];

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
CREATE OR REPLACE FUNCTION mqtd_internal.note_staged(target integer, source integer, staged tid[], may_have_first boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  most_listed CONSTANT integer := 1000;
  secret text := mqtd_internal.note_secret();
  due_note text := mqtd_internal.note_name('due', target, secret);
  due text := coalesce(current_setting(due_note, true), '');
  is_new boolean;
  note text;
BEGIN
  IF due IN ('', 'settled') THEN
    -- RESET ALL may have emptied the notes on earlier rows. Then the row in due_at_commit is there already, unless first_due stood in for it.
    is_new := mqtd_internal.make_due(target, false);
    due := set_config(due_note, CASE
      WHEN is_new AND (due = 'settled' OR NOT may_have_first OR current_setting('transaction_isolation') = 'serializable') THEN 'listed'
      WHEN is_new IS NOT NULL THEN 'unlisted'
      ELSE ''
    END, true);
  ELSIF due NOT IN ('listed', 'unlisted') THEN
    due := set_config(due_note, 'unlisted', true);
  END IF;
  IF due = 'listed' THEN
    note := mqtd_internal.note_name('staged_' || source::text, target, secret);
    staged := CASE WHEN staged IS NOT NULL THEN nullif(current_setting(note, true), '')::tid[] || staged END;
    IF cardinality(staged) <= most_listed THEN
      note := set_config(note, staged::text, true);
    ELSE
      due := set_config(due_note, 'unlisted', true);
    END IF;
  END IF;
  RETURN mqtd_internal.enqueue(target, secret) IS NOT NULL;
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
  RETURN NEW;
END $$;

-- Tells whether an MQT still has a routine that a write counted on. The transaction may have dropped a source since. If it has
-- also created that again and refreshed the MQT, the MQT is right already, and has no plan.
CREATE OR REPLACE FUNCTION mqtd_internal.can_run(target integer, routine text) RETURNS boolean
LANGUAGE sql STABLE
RETURN NOT mqtd_internal.is_broken(target) AND to_regproc(mqtd_internal.hidden_name(target, routine)) IS NOT NULL;

-- Merges what a transaction has staged, for one MQT after another in their places.
-- All transactions then take their locks in one order.
CREATE OR REPLACE FUNCTION mqtd_internal.settle_in_order(due integer, recomputing boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  targets integer[];
  target integer;
  ignored text;
BEGIN
  IF recomputing AND mqtd_internal.can_run(due, 'settle') THEN
    ignored := mqtd_internal.set_note('statements', due, '');
    PERFORM mqtd_internal.refresh_as_writer(due, mqtd_internal.because('it was written to in replica mode'), false);
  END IF;
  targets := mqtd_internal.queued();
  IF mqtd_internal.note('due', due) = '' THEN
    targets := targets || due;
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
    ignored := mqtd_internal.set_note('queue', 0, replace('(' || array_to_string(targets, ')(') || ')', '()', ''));
    IF mqtd_internal.can_run(target, 'settle') THEN
      -- If a statement is under way after all, it will find its mark gone and ask for a recomputation.
      ignored := mqtd_internal.set_note('statements', target, '');
      EXECUTE 'SELECT ' || mqtd_internal.hidden_name(target, 'settle') || '()';
    END IF;
    targets := coalesce(nullif(mqtd_internal.queued(), '{}'), targets);
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION mqtd_internal.settle_queue() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  ignored text;
BEGIN
  PERFORM mqtd_internal.settle_in_order(NEW.mqt, NEW.recompute);
  DELETE FROM mqtd_internal.due_at_commit WHERE ctid = NEW.ctid;
  IF NOT NEW.recompute THEN
    ignored := mqtd_internal.set_note('due', NEW.mqt, 'settled');
  END IF;
  RETURN NEW;
END $$;

-- The go_last of first_due.
CREATE OR REPLACE FUNCTION mqtd_internal.first_goes_last() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET enable_seqscan = off AS $$
BEGIN
  DELETE FROM mqtd_internal.first_due WHERE ctid OPERATOR(pg_catalog.=) NEW.ctid;
  RETURN NEW;
END $$;

-- Its settle_queue. Most queues hold one MQT and need no order, but a merge may queue others.
CREATE OR REPLACE FUNCTION mqtd_internal.settle_first() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  secret text := mqtd_internal.note_secret();
  ignored text;
BEGIN
  -- At a commit the depth is 1, and no statement is under way. SET CONSTRAINTS fires it from within first_goes_last.
  IF pg_trigger_depth() = 1 AND mqtd_internal.note('queue', 0, secret) = '(' || OLD.mqt::text || ')' AND mqtd_internal.can_run(OLD.mqt, 'at_commit') THEN
    ignored := mqtd_internal.set_note('queue', 0, '', secret);
    EXECUTE 'CALL ' || mqtd_internal.hidden_name(OLD.mqt, 'at_commit') || '()';
    IF mqtd_internal.note('queue', 0, secret) <> '' THEN
      PERFORM mqtd_internal.settle_in_order(OLD.mqt, false);
    END IF;
  ELSIF pg_trigger_depth() <= 2 THEN
    PERFORM mqtd_internal.settle_in_order(OLD.mqt, false);
  ELSE
    -- SET CONSTRAINTS has fired it within a statement that is not over.
    PERFORM mqtd_internal.make_due_again(NULL, OLD.mqt, false);
    RETURN NEW;
  END IF;
  ignored := mqtd_internal.set_note('due', OLD.mqt, 'settled', secret);
  RETURN NEW;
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

DO $$
BEGIN
  CREATE CONSTRAINT TRIGGER first_goes_last AFTER INSERT ON mqtd_internal.first_due
  DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION mqtd_internal.first_goes_last();
  CREATE CONSTRAINT TRIGGER settle_first AFTER DELETE ON mqtd_internal.first_due
  DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION mqtd_internal.settle_first();
  ALTER TABLE mqtd_internal.first_due ENABLE ALWAYS TRIGGER first_goes_last, ENABLE ALWAYS TRIGGER settle_first;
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
    RETURN NEW;
  END IF;
  PERFORM mqtd_internal.note_inline_edit(TG_ARGV[0]::integer, TG_RELID, TG_ARGV[1]::boolean, TG_OP);
  RETURN NEW;
END $$;
