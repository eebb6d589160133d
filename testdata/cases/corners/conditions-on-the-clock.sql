-- Rows cross bounds that stand under FILTER, CASE and OR, with and without writes. No row is near
-- a bound while the tables are compared.
-- @modes deferred realtime
-- @setup
CREATE TABLE events (k int, at timestamptz, day date GENERATED ALWAYS AS ((at AT TIME ZONE 'UTC')::date) STORED);
CREATE INDEX ON events (at);
CREATE TABLE leases (k int, until timestamptz);
INSERT INTO events SELECT n % 3, now() - n * interval '25 minutes' FROM generate_series(1, 9) AS n;
INSERT INTO events VALUES (0, NULL), (1, now() - interval '400 days');
INSERT INTO leases VALUES (1, 'infinity'), (2, '-infinity'), (3, NULL), (4, now() - interval '1 day');
-- @table filtered
SELECT k, count(*) FILTER (WHERE at > now() - interval '1 hour') AS hour,
  max(at) FILTER (WHERE at <= now() - interval '2 hours') AS older,
  count(*) FILTER (WHERE day > current_date - 30) AS month
FROM events GROUP BY k
-- @table labelled
SELECT at, CASE WHEN at + interval '1 hour' > now() THEN 'new' WHEN now() - at < interval '2 hours' THEN 'recent' ELSE 'old' END AS age FROM events
-- @table either
SELECT at FROM events WHERE k = 0 OR date_trunc('second', at) > now() - interval '1 hour' OR at::date < current_date - 365
-- @table shifted
SELECT at FROM events WHERE at::timestamp + interval '2 hours' > localtimestamp AND now() - at > interval '1 hour'
-- @table guarded
SELECT k, CASE WHEN NOT isfinite(until) THEN 'endless' WHEN now() - until < interval '1 hour' THEN 'held' ELSE 'over' END AS state FROM leases
-- @table joined
SELECT leases.k, count(*) FILTER (WHERE at > now() - interval '1 hour') AS hour FROM leases LEFT JOIN events ON events.k = leases.k GROUP BY 1
-- @step
INSERT INTO events SELECT k, now() + interval '8 seconds' - n * interval '1 hour' FROM generate_series(1, 2) AS n, generate_series(0, 2) AS k;
INSERT INTO leases VALUES (2, now() + interval '8 seconds' - interval '1 hour');
-- @step
SELECT pg_sleep(9.5);
DELETE FROM events WHERE k = 2;
INSERT INTO events VALUES (1, now() - interval '1 hour 1 second');
-- @step
UPDATE events SET at = at + interval '30 minutes' WHERE k = 1;
DELETE FROM leases WHERE k = 1;
