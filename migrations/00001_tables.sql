-- One row for each MQT. The hidden objects of MQT 12 are named m12_….
CREATE TABLE mqtd_internal.mqts (
  id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  -- What users name, and the table that holds the rows. They differ for a real-time MQT.
  relation regclass NOT NULL,
  stored regclass NOT NULL,
  -- The name that it was given, for when the relation is gone or not yet there.
  name text NOT NULL,
  query text NOT NULL,
  refresh text NOT NULL,
  method text NOT NULL,
  realtime boolean NOT NULL,
  capture text NOT NULL,
  schedule text NOT NULL,
  -- The MQTs whose scheduled refresh it waits for, and those that its query reads.
  depends_on integer[] NOT NULL,
  reads integer[] NOT NULL DEFAULT '{}',
  timeout interval NOT NULL,
  inserts_only boolean NOT NULL,
  paused boolean NOT NULL DEFAULT false,
  -- Set when `mqtd apply` made it, and so may prune it.
  applied boolean NOT NULL DEFAULT false,
  -- The creating connection's settings, under which the query is always evaluated.
  settings jsonb NOT NULL,
  -- Why every refresh recomputes it, if it has no incremental plan.
  unplanned text NOT NULL DEFAULT '',
  whole_rows boolean NOT NULL DEFAULT false,
  plan jsonb NOT NULL DEFAULT '{}',
  indexed boolean NOT NULL DEFAULT false,
  -- Unset until its first load is done and it has its name.
  published boolean NOT NULL DEFAULT false,
  created_at timestamptz NOT NULL DEFAULT now()
);

-- The tables whose changes an MQT captures.
CREATE TABLE mqtd_internal.sources (
  mqt integer NOT NULL REFERENCES mqtd_internal.mqts ON DELETE CASCADE,
  number integer NOT NULL,
  relation regclass NOT NULL,
  -- Set when the query says ONLY.
  alone boolean NOT NULL,
  -- statements: statement triggers. rows: row triggers, on each table of a hierarchy. wal: none.
  capture text NOT NULL,
  PRIMARY KEY (mqt, number)
);

-- What each refresh changes. Its row lock makes the refreshes of one MQT take turns.
CREATE TABLE mqtd_internal.states (
  mqt integer PRIMARY KEY REFERENCES mqtd_internal.mqts ON DELETE CASCADE,
  -- The catalogs as the last refresh saw them.
  facts text[] NOT NULL DEFAULT '{}',
  views oid[] NOT NULL DEFAULT '{}',
  functions oid[] NOT NULL DEFAULT '{}',
  enums oid[] NOT NULL DEFAULT '{}',
  -- A digest of the definitions that the plan has copied; see definitions().
  definitions text,
  -- Why the next refresh must recompute, and why the plan no longer fits the query.
  invalid text,
  outdated text,
  last_success timestamptz,
  last_error text,
  next_refresh timestamptz,
  -- Past costs, from which a refresh picks its method.
  complete_ms double precision NOT NULL DEFAULT 0,
  merge_ms double precision NOT NULL DEFAULT 0,
  merge_changes bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);

CREATE TABLE mqtd_internal.history (
  id bigint GENERATED ALWAYS AS IDENTITY,
  mqt integer NOT NULL,
  started_at timestamptz NOT NULL,
  finished_at timestamptz NOT NULL,
  method text NOT NULL,
  reason text,
  changes bigint,
  updated bigint,
  deleted bigint,
  inserted bigint,
  error text,
  PRIMARY KEY (mqt, id)
);

-- What the writers of an immediate or commit MQT do: 'merge', 'stage' while it catches up, or
-- 'recompute' while its plan is of no use. The row is replaced by every refresh, which is how a
-- writer with an older snapshot notices one.
CREATE TABLE mqtd_internal.modes (
  mqt integer PRIMARY KEY,
  mode text NOT NULL
);

-- The MQTs for which a transaction has staged rows that it must merge before it commits.
CREATE TABLE mqtd_internal.armed (
  xid xid8 NOT NULL DEFAULT pg_catalog.pg_current_xact_id(),
  mqt integer NOT NULL,
  PRIMARY KEY (xid, mqt)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

-- A crash empties this table just as it empties an unlogged source.
CREATE UNLOGGED TABLE mqtd_internal.canaries (mqt integer PRIMARY KEY);
