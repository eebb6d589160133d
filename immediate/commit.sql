-- What runs as a writer's transaction commits.

CREATE OR REPLACE FUNCTION mqtd_internal.settle_at_commit(target integer, recomputing boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM mqtd_internal.due_at_commit WHERE xid = pg_current_xact_id() AND mqt = target) THEN
    IF recomputing THEN
      UPDATE mqtd_internal.due_at_commit SET recompute = true WHERE xid = pg_current_xact_id() AND mqt = target AND NOT recompute;
    END IF;
    RETURN;
  END IF;
  -- SET CONSTRAINTS ALL IMMEDIATE would otherwise fire it in the middle of this statement.
  SET CONSTRAINTS mqtd_internal.settle_transaction DEFERRED;
  IF current_setting('session_replication_role') = 'replica' THEN
    PERFORM mqtd_internal.settle_subscriber_at_commit(target, recomputing);
  ELSE
    INSERT INTO mqtd_internal.due_at_commit (mqt, recompute) VALUES (target, recomputing);
  END IF;
END $$;

-- From PostgreSQL 16, a subscription that acts as a table's less privileged owner may defer no
-- trigger. Rather than stop replication, it has all writers only stage until a refresh catches up.
CREATE OR REPLACE FUNCTION mqtd_internal.settle_subscriber_at_commit(target integer, recomputing boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM mqtd_internal.duties WHERE mqt = target AND duty = 'stage') THEN
    EXECUTE 'LOCK ' || mqtd_internal.hidden_name(target, 'locks') || ' IN ROW EXCLUSIVE MODE';
    IF mqtd_internal.duty(target) = 'stage' THEN
      RETURN;
    END IF;
  END IF;
  BEGIN
    INSERT INTO mqtd_internal.due_at_commit (mqt, recompute) VALUES (target, recomputing);
  EXCEPTION WHEN insufficient_privilege THEN
    PERFORM mqtd_internal.set_duty(target, 'stage');
  END;
END $$;

-- An MQT's place in the order of creation, but after all that it reads, which an alter may have made anew.
CREATE OR REPLACE FUNCTION mqtd_internal.place(target integer) RETURNS integer[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT ARRAY[max(id), max(depth), target] FROM mqtd_internal.beneath(target));
END $$;

-- Merges what a transaction has staged, for one MQT after another in their places.
-- All transactions then take their locks in one order.
CREATE OR REPLACE FUNCTION mqtd_internal.settle_transaction() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  targets integer[];
  target integer;
  recomputing boolean;
BEGIN
  IF pg_trigger_depth() > 1 THEN
    -- A trigger has run SET CONSTRAINTS, and its statement is not over.
    DELETE FROM mqtd_internal.due_at_commit WHERE (xid, mqt) = (NEW.xid, NEW.mqt) RETURNING recompute INTO recomputing;
    IF FOUND THEN
      PERFORM mqtd_internal.settle_at_commit(NEW.mqt, recomputing);
    END IF;
    RETURN NULL;
  END IF;
  LOOP
    targets := ARRAY(SELECT mqt FROM mqtd_internal.due_at_commit WHERE xid = NEW.xid ORDER BY mqt);
    EXIT WHEN targets = '{}';
    target := targets[1];
    IF cardinality(targets) > 1 AND (mqtd_internal.place(target))[1] > target THEN
      SELECT mqt INTO target FROM unnest(targets) AS mqt ORDER BY mqtd_internal.place(mqt) LIMIT 1;
    END IF;
    DELETE FROM mqtd_internal.due_at_commit WHERE (xid, mqt) = (NEW.xid, target) RETURNING recompute INTO recomputing;
    -- The transaction may have dropped a source since.
    CONTINUE WHEN mqtd_internal.is_broken(target);
    -- If a statement is under way after all, it will find its mark gone and ask for a recomputation.
    PERFORM mqtd_internal.set_note('statements', target, '');
    IF recomputing THEN
      PERFORM mqtd_internal.refresh_as_writer(target, mqtd_internal.because('it was written to in replica mode'), false);
    ELSE
      EXECUTE 'SELECT ' || mqtd_internal.hidden_name(target, 'settle') || '()';
    END IF;
  END LOOP;
  RETURN NULL;
END $$;

-- A constraint trigger cannot be replaced.
DO $$
BEGIN
  CREATE CONSTRAINT TRIGGER settle_transaction AFTER INSERT ON mqtd_internal.due_at_commit
  DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION mqtd_internal.settle_transaction();
  ALTER TABLE mqtd_internal.due_at_commit ENABLE ALWAYS TRIGGER settle_transaction;
EXCEPTION WHEN duplicate_object THEN
  NULL;
END $$;

-- The guard on such an MQT's own table. It takes the arguments of guard_deferred.
CREATE OR REPLACE FUNCTION mqtd_internal.guard_inline() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF mqtd_internal.note_edit(TG_ARGV[0]::integer, TG_RELID, TG_ARGV[1]::boolean, TG_OP) THEN
    PERFORM mqtd_internal.settle_at_commit(TG_ARGV[0]::integer, recomputing => true);
  END IF;
  RETURN NULL;
END $$;
