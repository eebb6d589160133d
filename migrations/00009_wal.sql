-- Capture from the WAL: one publication, called mqtd, and one slot for each database.

-- Transactions that committed before this position have been staged. It is NULL while there is no
-- slot to go with it. Whoever reads the WAL, or changes what is read, locks this table first.
CREATE TABLE mqtd_internal.wal (position pg_lsn);
INSERT INTO mqtd_internal.wal VALUES (NULL);

-- The replica identity that each published source had before, to put back.
CREATE TABLE mqtd_internal.identities (
  relation regclass PRIMARY KEY,
  identity "char" NOT NULL,
  index regclass
);

ALTER TABLE mqtd_internal.sources
  -- The table's columns when the WAL was last read, and the positions in that list of those in use.
  ADD COLUMN layout text[],
  ADD COLUMN positions integer[],
  -- Why it has triggers although the WAL was asked for.
  ADD COLUMN obstacle text;
