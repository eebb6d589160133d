-- Format 2 keeps each MQT's plan apart from its definition, and what a refresh saw of the catalogs as typed facts.
-- MQTs of format 1 go on using the columns, tables and routines that it had until each is upgraded.

-- The generators that have been installed here. A generator is one build's templates and routines.
CREATE TABLE mqtd_internal.generators (
  hash text PRIMARY KEY,
  installed_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- The files of routines, as they were last applied.
CREATE TABLE mqtd_internal.routines (
  file text PRIMARY KEY,
  checksum text NOT NULL
);

-- The ids that MQTs, feeds and logs have drawn, past ones too, and the order in which they did.
CREATE TABLE mqtd_internal.used_ids (id integer PRIMARY KEY, turn bigint GENERATED ALWAYS AS IDENTITY);

-- The publications that take in every new table, and under which the user has said to go on.
CREATE TABLE mqtd_internal.accepted_publications (name name PRIMARY KEY);

CREATE TABLE mqtd_internal.plans (
  mqt integer PRIMARY KEY REFERENCES mqtd_internal.mqts ON DELETE CASCADE,
  -- The generator that last made or checked it. It is empty in format 1, and so is the code.
  generator text NOT NULL,
  -- All that was installed for it, as SQL.
  code text NOT NULL,
  code_hash text NOT NULL GENERATED ALWAYS AS (md5(code)) STORED,
  -- A hash of the names and columns of its staging tables and stores.
  state_hash text NOT NULL,
  -- Why every refresh recomputes it. It is NULL for an incremental plan.
  full_refresh_reason text,
  whole_rows boolean NOT NULL,
  reads_clock boolean NOT NULL,
  description jsonb NOT NULL,
  indexed boolean NOT NULL
);

CREATE TYPE mqtd_internal.fact_kind AS ENUM (
  -- While a problem stands, changes may go unseen.
  'triggers off', 'guard off', 'in hierarchy', 'distributed', 'rows hidden', 'reading denied', 'crashed', 'unsafe for wal', 'not in wal',
  -- For these, a fact that no longer holds is a gap, or may be one.
  'member', 'triggers', 'truncate trigger', 'guard', 'unlogged', 'file', 'column', 'published', 'log',
  -- These are definitions, of which a plan may hold a copy.
  'generated column', 'view', 'function', 'type', 'whole row'
);

-- Something that the catalogs say of an object. Part is a source's or a column's number.
CREATE TYPE mqtd_internal.fact AS (kind mqtd_internal.fact_kind, subject oid, part integer, version text, definition text);

-- The catalogs at one snapshot. While the stamp of the relations holds, if there is one, so do the facts.
CREATE TYPE mqtd_internal.observation AS (stamp bigint, relations oid[], facts mqtd_internal.fact[]);

-- One log for each source, shared by its deferred and real-time MQTs. The hidden objects of log 7 are named l7_….
CREATE TABLE mqtd_internal.logs (
  id integer PRIMARY KEY,
  relation regclass NOT NULL,
  alone boolean NOT NULL,
  capture text NOT NULL
);

ALTER TABLE mqtd_internal.sources
  -- The log that it reads, if it has no triggers of its own, and the log's name for each column in use.
  ADD COLUMN log integer REFERENCES mqtd_internal.logs,
  ADD COLUMN fields text[],
  -- How often the log has discarded rows that it had not read.
  ADD COLUMN cuts bigint NOT NULL DEFAULT 0;

CREATE TYPE mqtd_internal.log_reader AS (mqt integer, source integer, fields text[]);

-- How far an MQT has read its logs. It has yet to read the transactions from next on, and those that were open.
CREATE TYPE mqtd_internal.log_position AS (next xid8, open xid8[]);

-- The MQTs whose own rows are logged for subscribers, with the log's name for each column.
CREATE TABLE mqtd_internal.subscribed_tables (
  mqt integer PRIMARY KEY REFERENCES mqtd_internal.mqts ON DELETE CASCADE,
  log integer NOT NULL REFERENCES mqtd_internal.logs,
  fields text[] NOT NULL
);

CREATE TABLE mqtd_internal.subscribers (
  -- It is negative, as subscribers and MQTs both mark the rows of a log that they have taken.
  id integer GENERATED ALWAYS AS IDENTITY (INCREMENT -1) PRIMARY KEY,
  name text NOT NULL UNIQUE,
  -- A name, since a dump may be restored where the role is missing.
  role name NOT NULL,
  mqt integer NOT NULL REFERENCES mqtd_internal.mqts ON DELETE CASCADE,
  reached mqtd_internal.log_position NOT NULL,
  -- Where the changes end that it has reserved.
  until mqtd_internal.log_position,
  facts mqtd_internal.fact[] NOT NULL,
  -- Why it gets the whole table next, and whether it has to be told to drop rows that it got before.
  restart text,
  has_copy boolean NOT NULL DEFAULT false,
  last_taken timestamptz
) WITH (fillfactor = 50);

-- Why an MQT is recomputed, and the error behind that, whose text can quote a source's values.
CREATE TYPE mqtd_internal.why AS (reason text, cause text);

-- When a merge should give way to recomputing, and the places that it takes of an inserts-only MQT's staging table. NULL sets no limit.
CREATE TYPE mqtd_internal.merge_limits AS (changes bigint, deadline timestamptz, slice int8range);

-- All that the snapshot seen shows has been staged, and the transactions with the ids in own changed no source.
ALTER TABLE mqtd_internal.wal ADD COLUMN seen pg_snapshot, ADD COLUMN own bigint[];

-- The end of one step of a refresh.
CREATE TYPE mqtd_internal.lap AS (step text, ended_at timestamptz, rows bigint);

-- What one of an MQT's generated functions found and wrote. A merge leaves observed NULL if that has not changed, and mixed if it wrote nothing.
CREATE TYPE mqtd_internal.job_result AS (
  observed mqtd_internal.observation,
  gap text,
  truncated boolean,
  mixed boolean,
  changes bigint,
  updated bigint,
  deleted bigint,
  inserted bigint,
  reached mqtd_internal.log_position,
  laps mqtd_internal.lap[]
);

ALTER TABLE mqtd_internal.states
  ADD COLUMN reached mqtd_internal.log_position,
  -- The size of its sources when it was last recomputed.
  ADD COLUMN complete_bytes bigint NOT NULL DEFAULT 0,
  ADD COLUMN complete_rows bigint,
  -- The catalogs as the last refresh saw them.
  ADD COLUMN observed mqtd_internal.observation,
  -- Why the next refresh must recompute, and why the plan no longer fits the query.
  ADD COLUMN needs_recompute text,
  ADD COLUMN needs_replan text,
  -- Why a marker is staged, if not for a TRUNCATE.
  ADD COLUMN marker_reason text;

-- A part of the condition of freeze or expire. internal/catalog/horizons.sql tells what it means.
CREATE TYPE mqtd_internal.horizon AS (expires boolean, test text, key text, operator text, type text, bound text);

ALTER TABLE mqtd_internal.mqts
  ADD COLUMN freeze_when text NOT NULL DEFAULT '',
  ADD COLUMN expire_when text NOT NULL DEFAULT '',
  ADD COLUMN horizons mqtd_internal.horizon[] NOT NULL DEFAULT '{}';

-- The furthest that the bound of each horizon has been. It is history: without it, frozen rows would be recomputed.
ALTER TABLE mqtd_internal.states ADD COLUMN passed text[];

-- The bounds of its sources' partitions, which the catalogs forget when one is dropped.
ALTER TABLE mqtd_internal.states ADD COLUMN ranges jsonb;

ALTER TABLE mqtd_internal.feeds ADD COLUMN generator text NOT NULL DEFAULT '';

-- Past refreshes. Only cause and error can quote a source's values.
CREATE TABLE mqtd_internal.runs (
  id bigint GENERATED ALWAYS AS IDENTITY,
  mqt integer NOT NULL,
  started_at timestamptz NOT NULL,
  finished_at timestamptz NOT NULL,
  method text NOT NULL,
  reason text,
  -- The error that the reason speaks of.
  cause text,
  changes bigint,
  updated bigint,
  deleted bigint,
  inserted bigint,
  error text,
  -- The last step, which writes, has none: it ends with the run.
  laps mqtd_internal.lap[],
  PRIMARY KEY (mqt, id)
);

-- What the writers of an immediate or commit MQT do with their changes: 'merge' them, only 'stage' them
-- while it catches up, or 'recompute' it while its plan is of no use. Every refresh replaces the row,
-- which is how a writer with an older snapshot notices one.
CREATE TABLE mqtd_internal.duties (
  mqt integer PRIMARY KEY,
  duty text NOT NULL
);

-- The MQTs that a transaction must bring up to date before it commits.
CREATE TABLE mqtd_internal.due_at_commit (
  xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
  mqt integer NOT NULL,
  recompute boolean NOT NULL DEFAULT false,
  queued boolean NOT NULL DEFAULT false,
  PRIMARY KEY (xid, mqt, recompute)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

-- A row is inserted and deleted at once, to learn the number of the present command.
CREATE UNLOGGED TABLE mqtd_internal.command_probes () WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

-- A random number in the names of mqtd's settings. Unlike a table's row, every snapshot sees it.
CREATE SEQUENCE mqtd_internal.secret;
SELECT setval('mqtd_internal.secret', ('x' || left(replace(gen_random_uuid()::text, '-', ''), 12))::bit(48)::bigint + 1);

INSERT INTO mqtd_internal.plans (mqt, generator, code, state_hash, full_refresh_reason, whole_rows, reads_clock, description, indexed)
SELECT id, '', '', md5(coalesce(shape, '')), nullif(unplanned, ''), whole_rows, plan @> '{"clock": true}',
       plan || jsonb_build_object('indexes', indexes), indexed
FROM mqtd_internal.mqts,
LATERAL (
  SELECT string_agg(format('%s (%s)', oid::regclass, (
    SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped AND attname <> 'mqtd_pack'
  )), '; ' ORDER BY relname COLLATE "C") AS shape
  FROM pg_class WHERE relnamespace = 'mqtd_internal'::regnamespace AND relkind = 'r' AND relname ~ ('^m' || id || '_.*_(staged|state)$')
) AS state_tables,
LATERAL (
  SELECT jsonb_agg(jsonb_build_object('name', part[1], 'store', CASE WHEN part[2] LIKE '%\_state' THEN part[2] ELSE '' END, 'definition', part[3])) AS indexes
  FROM jsonb_array_elements_text(nullif(plan -> 'indexes', 'null')) AS statement,
       regexp_match(statement, '^CREATE INDEX (\w+) ON ((?:"[^"]*"|[^ "])+) (.*)$') AS part
) AS listed;

-- Format 1 wrote an error's text into the reason.
CREATE VIEW mqtd_internal.runs_in_format_1 AS
SELECT mqt, started_at, finished_at, method, coalesce(part[1], reason) AS reason, part[2] AS cause, changes, updated, deleted, inserted, error
FROM (SELECT * FROM mqtd_internal.history ORDER BY id) AS history,
     regexp_match(reason, '^(.*?(?:raised an error|plan failed|could not be read)): (.*)$') AS part;

INSERT INTO mqtd_internal.runs (mqt, started_at, finished_at, method, reason, cause, changes, updated, deleted, inserted, error)
TABLE mqtd_internal.runs_in_format_1;
DELETE FROM mqtd_internal.history WHERE true;

-- Each MQT of format 1 gets the functions through which later formats refresh and upgrade one.
DO $$
DECLARE
  target integer;
BEGIN
  FOR target IN SELECT id FROM mqtd_internal.mqts LOOP
    EXECUTE format($sql$
      CREATE FUNCTION mqtd_internal.m%1$s_refresh(wanted text, quiet boolean, force boolean, wal_staged boolean)
      RETURNS mqtd_internal.runs LANGUAGE plpgsql AS $body$
      DECLARE
        run record;
      BEGIN
        PERFORM set_config('mqtd.force', CASE WHEN force THEN 'on' ELSE '' END, true), set_config('mqtd.wal', CASE WHEN wal_staged THEN 'staged' ELSE '' END, true);
        -- An upgrade waits for this lock.
        PERFORM FROM mqtd_internal.plans WHERE mqt = %1$s AND generator = '' FOR KEY SHARE;
        IF NOT FOUND THEN
          RETURN mqtd_internal.refresh_table(%1$s, wanted, quiet, force, wal_staged);
        END IF;
        UPDATE mqtd_internal.states SET invalid = needs_recompute, needs_recompute = NULL WHERE mqt = %1$s AND needs_recompute IS NOT NULL;
        run := mqtd_internal.refresh(%1$s, wanted, quiet => quiet);
        RETURN ROW(NULL, run.mqt, run.started_at, run.finished_at, run.method, run.reason, NULL,
                   run.changes, run.updated, run.deleted, run.inserted, NULL, NULL)::mqtd_internal.runs;
      END $body$;

      CREATE FUNCTION mqtd_internal.m%1$s_standing(OUT needs_recompute text, OUT gap text, OUT has_unstaged_rows boolean, OUT duty text)
      LANGUAGE plpgsql STABLE AS $body$
      BEGIN
        SELECT split_part(coalesce(state.outdated, state.invalid, state.needs_recompute), ': ', 1), coalesce(found.gap, state.needs_recompute),
               found.truncated OR mqtd_internal.hierarchy_changed(mqt), modes.mode
        INTO needs_recompute, gap, has_unstaged_rows, duty
        FROM mqtd_internal.states AS state LEFT JOIN mqtd_internal.modes USING (mqt), mqtd_internal.inspect(mqt) AS found
        WHERE mqt = %1$s;
      END $body$;

      CREATE FUNCTION mqtd_internal.m%1$s_unpack() RETURNS void LANGUAGE plpgsql AS $body$
      DECLARE
        staged regclass;
      BEGIN
        FOR staged IN SELECT attrelid FROM pg_attribute WHERE attname = 'mqtd_pack' AND attrelid IN (
          SELECT to_regclass('mqtd_internal.m%1$s_s' || number || '_staged') FROM mqtd_internal.sources WHERE mqt = %1$s)
        LOOP
          EXECUTE format('WITH packs AS (DELETE FROM %%1$s WHERE mqtd_pack IS NOT NULL RETURNING mqtd_pack)
            INSERT INTO %%1$s SELECT (change).* FROM (SELECT unnest(mqtd_pack) FROM packs) AS unpacked (change);
            ALTER TABLE %%1$s DROP COLUMN mqtd_pack', staged);
        END LOOP;
      END $body$;
      REVOKE ALL ON FUNCTION mqtd_internal.m%1$s_refresh, mqtd_internal.m%1$s_standing, mqtd_internal.m%1$s_unpack FROM PUBLIC$sql$, target);
  END LOOP;
END $$;
