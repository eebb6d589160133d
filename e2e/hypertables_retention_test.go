package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
)

// readingsSchema has a reading for each store every six hours, in weekly chunks, up to the present.
const readingsSchema = `
	CREATE TABLE stores (id int PRIMARY KEY, region text);
	INSERT INTO stores SELECT n, 'r' || n % 2 FROM generate_series(1, 3) AS n;
	CREATE TABLE sales ("At" timestamptz NOT NULL DEFAULT now(), store int, amount int);
	SELECT create_hypertable('sales', by_range('At', interval '7 days'));` + compressing + `
	INSERT INTO sales SELECT now() - n * interval '6 hours', id, id + n % 50 FROM generate_series(0, 280) AS n, stores;`

const (
	readingsDaily  = `SELECT time_bucket('1 day', "At") AS day, region, sum(amount) AS total, max(amount) AS most FROM sales JOIN stores ON id = store GROUP BY 1, 2`
	readingsWrites = `
		INSERT INTO sales VALUES (now(), 1, 5); UPDATE sales SET amount = amount + 1 WHERE store = 2 AND amount % 5 = 0;
		UPDATE stores SET region = region || 'x' WHERE id = 3;`
)

// runPolicy adds one of TimescaleDB's policies, and runs it.
func (s *shopDB) runPolicy(t *testing.T, adding string) {
	t.Helper()
	s.Exec(t, "CALL run_job("+s.Value(t, "SELECT "+adding)+")")
}

func TestRetentionOfHypertable(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, timescale(t), readingsSchema)

	s.branch(t, "a lost chunk recomputes its groups", func(t *testing.T, s *shopDB) {
		s.createEach(t, "daily", readingsDaily, casefile.Deferred, casefile.Immediate)
		s.create(t, "monthly", `SELECT time_bucket('1 month', "At", 'Asia/Tokyo') AS month, count(*) FROM sales GROUP BY 1`, casefile.Realtime)
		s.create(t, "offset_days", `SELECT time_bucket('3 days', "At", "offset" => '5 hours'::interval) AS days, count(*) FROM sales GROUP BY 1`, casefile.Deferred)
		// These hold a chunk's rows in any of their own.
		s.create(t, "by_store", shopTotals, casefile.Deferred)
		s.Exec(t, `
			CREATE FUNCTION oracle.time_bucket(interval, at timestamptz) RETURNS timestamptz LANGUAGE plpgsql IMMUTABLE
			AS 'BEGIN RETURN to_timestamp(date_part(''epoch'', at)::bigint % 5); END'`)
		s.create(t, "namesake", `SELECT oracle.time_bucket('1 day', "At") AS day, count(*) FROM sales GROUP BY 1`, casefile.Deferred)
		expectShed := func() {
			t.Helper()
			s.compareFresh(t)
			s.Exec(t, "DELETE FROM mqtd_internal.runs; SELECT mqtd.refresh_all()")
			s.compare(t, casefile.AllModes...)
			s.expect(t, "SELECT string_agg(name, ' ' ORDER BY name) FROM mqtd.refreshes WHERE method = 'mixed' AND reason ~ 'only the groups'",
				"daily_deferred daily_immediate monthly offset_days")
		}
		s.Exec(t, readingsWrites)
		s.runPolicy(t, "add_compression_policy('sales', interval '20 days')")
		s.runPolicy(t, "add_retention_policy('sales', interval '50 days')")
		expectShed()
		s.Exec(t, readingsWrites)
		s.Exec(t, "SELECT decompress_chunk(min(chunk)) FROM show_chunks('sales', older_than => interval '30 days') AS chunk")
		expectShed()
		s.Exec(t, "DELETE FROM mqtd_internal.runs;"+readingsWrites)
		s.check(t)
	})

	s.branch(t, "a recompute reads only the chunks that it needs", func(t *testing.T, s *shopDB) {
		const begin = "BEGIN; SET LOCAL max_parallel_workers_per_gather = 0;"
		isRead := func(chunks string) string {
			return "EXISTS (SELECT FROM pg_stat_xact_user_tables WHERE seq_tup_read + idx_tup_fetch > 0 AND relid IN (SELECT show_chunks('sales', " + chunks + ")))"
		}
		recent, old := isRead("newer_than => interval '30 days'"), isRead("older_than => interval '15 days'")
		s.Mqtd(t, "create", "table", "frozen", "--freeze", "day < now() - interval '10 days'", "--as", readingsDaily)
		s.expect(t, begin+"SELECT mqtd.refresh('frozen', 'complete'); SELECT "+recent+", "+old, "t|f")
		s.create(t, "daily", readingsDaily, casefile.Deferred)
		s.Exec(t, "SELECT drop_chunks('sales', older_than => interval '55 days')")
		s.expect(t, begin+"SELECT mqtd.refresh('daily'); SELECT "+recent, "f")
	})

	for _, mode := range casefile.AllModes {
		s.branch(t, "frozen rows outlive their chunks/"+string(mode), func(t *testing.T, s *shopDB) {
			s.Mqtd(t, append(shopCreation("daily", readingsDaily, mode), "--freeze", "day < now() - interval '10 days'")...)
			s.Exec(t, "CREATE TABLE final AS SELECT * FROM ("+readingsDaily+") AS rows WHERE day < now() - interval '20 days'")
			s.runPolicy(t, "add_compression_policy('sales', interval '7 days')")
			s.runPolicy(t, "add_retention_policy('sales', interval '30 days')")
			s.expect(t, `SELECT min("At") > now() - interval '38 days' FROM sales`, "t")
			for _, flags := range [][]string{nil, {"--complete"}} {
				s.Exec(t, readingsWrites)
				s.Mqtd(t, append([]string{"refresh", "table", "daily"}, flags...)...)
				s.Exec(t, `
					CREATE OR REPLACE VIEW old AS SELECT * FROM daily WHERE day <= (SELECT max(day) FROM final);
					CREATE OR REPLACE VIEW live AS SELECT * FROM daily WHERE day > now() - interval '8 days'`)
				s.AssertEqual(t, "old", "TABLE final")
				s.AssertEqual(t, "live", "SELECT * FROM ("+readingsDaily+") AS rows WHERE day > now() - interval '8 days'")
			}
			s.Mqtd(t, "verify", "table", "daily")
		})
	}

	s.branch(t, "a job freezes rows and then drops their chunks", func(t *testing.T, s *shopDB) {
		s.Mqtd(t, "create", "table", "daily", "--freeze", "day < now() - interval '10 days'", "--as", readingsDaily)
		s.Exec(t, setBound("daily", "now()")+readingsWrites+`
			CREATE PROCEDURE retain(job_id int, config jsonb) LANGUAGE sql AS $$
			  SELECT mqtd.refresh('daily');
			  SELECT drop_chunks('sales', older_than => interval '1 day');
			$$`)
		s.Exec(t, `
			CREATE TABLE final AS SELECT * FROM (`+readingsDaily+`) AS rows WHERE day > now() - interval '9 days';
			CREATE VIEW got AS SELECT * FROM daily WHERE day >= (SELECT min(day) FROM final)`)
		s.runPolicy(t, "add_job('retain', '1 day')")
		s.expect(t, `SELECT min("At") > now() - interval '9 days' FROM sales`, "t")
		s.Mqtd(t, "refresh", "table", "daily")
		s.AssertEqual(t, "got", "TABLE final")
	})

	s.branch(t, "a continuous aggregate as a source", func(t *testing.T, s *shopDB) {
		const byRegion = "SELECT region, sum(total) AS total FROM per_day JOIN stores ON id = store GROUP BY region"
		s.Exec(t, `CREATE MATERIALIZED VIEW per_day WITH (timescaledb.continuous) AS
			SELECT time_bucket('1 day', "At") AS day, store, sum(amount) AS total FROM sales GROUP BY 1, 2 WITH NO DATA`)
		s.refused(t, shopCreation("regions", byRegion, casefile.Deferred), "continuous aggregate")
		shopMentions(t, s.Mqtd(t, "create", "table", "regions", "--as", byRegion), "continuous aggregate")
		s.Exec(t, "CALL refresh_continuous_aggregate('per_day', NULL, NULL)")
		s.Mqtd(t, "refresh", "table", "regions")
		s.AssertEqual(t, "regions", byRegion)

		// The two can follow one hypertable side by side.
		s.create(t, "daily", readingsDaily, casefile.Immediate)
		s.Exec(t, readingsWrites)
		s.Exec(t, "CALL refresh_continuous_aggregate('per_day', NULL, NULL)")
		s.compareFresh(t)
		s.expect(t, "SELECT (SELECT sum(total) FROM per_day) = sum(total) FROM daily", "t")
	})
}
