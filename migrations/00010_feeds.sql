-- Feeds, inlets and MQTs draw their ids from one sequence, which is the order in which their
-- triggers fire. The hidden objects of feed 12 are named f12_….
CREATE TABLE mqtd_internal.feeds (
  id integer PRIMARY KEY,
  name text NOT NULL UNIQUE,
  query text NOT NULL,
  source regclass NOT NULL,
  target regclass NOT NULL,
  on_error text NOT NULL,
  settings jsonb NOT NULL,
  -- The source's columns that make up the type f12_row, which holds what the query uses of a row.
  fields text NOT NULL DEFAULT '',
  applied boolean NOT NULL,
  -- Unset until its backfill is done.
  published boolean NOT NULL
);

CREATE TABLE mqtd_internal.inlets (
  id integer PRIMARY KEY DEFAULT nextval('mqtd_internal.mqts_id_seq'),
  relation regclass NOT NULL,
  columns text NOT NULL,
  applied boolean NOT NULL
);

-- Rows that a feed failed on or, with no error, that wait for its backfill to end. Used is the text
-- of an f12_row, and is NULL once that type has changed.
CREATE TABLE mqtd_internal.kept (
  id bigint GENERATED ALWAYS AS IDENTITY,
  feed integer NOT NULL,
  kept_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  error text,
  used text,
  whole json NOT NULL,
  PRIMARY KEY (feed, id)
);
