package e2e

import (
	"fmt"
	"testing"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// The table every_hit keeps the rows that hits loses, for the plain queries.
const mergeableHits = `
	CREATE TABLE hits (at timestamptz, visitor int, bytes int);
	CREATE TABLE every_hit (LIKE hits);`

// addHits adds so many, spread over three days, with duplicates and NULLs. The old ones go.
func addHits(count int) string {
	return fmt.Sprintf(`
		DELETE FROM hits;
		WITH added AS (
		  INSERT INTO hits SELECT '2026-05-01'::timestamptz + n %% 5 * interval '13 hours', nullif(n * %[1]d / 7 %% 9973, 3), n %% 11
		  FROM generate_series(1, %[1]d) AS n, generate_series(1, 2) RETURNING *
		)
		INSERT INTO every_hit TABLE added`, count)
}

func TestSketchesOutliveTheirRows(t *testing.T) {
	t.Parallel()
	s := shopOpen(t, pgtest.New(t), mergeableHits)
	if s.Value(t, "SELECT current_setting('server_version_num')::int / 10000 = 15 OR 'hll' IN (SELECT name FROM pg_available_extensions)") != "t" {
		t.Skip("this server lacks the extension hll, which Debian 12 has for PostgreSQL 15 alone")
	}
	s.AsRole(pgtemp.Superuser).Exec(t, "CREATE EXTENSION hll")
	const (
		hourly = `
			SELECT date_trunc('hour', at) AS hour, hll_add_agg(hll_hash_integer(visitor)) AS visitors,
			       hll_cardinality(hll_add_agg(hll_hash_integer(visitor), 14) FILTER (WHERE bytes > 8)) AS heavy, count(*)
			FROM %s GROUP BY 1`
		daily      = "SELECT hour::date AS day, hll_cardinality(hll_union_agg(visitors)) AS visitors FROM hourly_%s GROUP BY 1"
		plainDaily = "SELECT at::date AS day, hll_cardinality(hll_add_agg(hll_hash_integer(visitor))) AS visitors FROM every_hit GROUP BY 1"
	)
	s.Exec(t, addHits(10))
	for _, mode := range []casefile.Mode{casefile.Deferred, casefile.Immediate} {
		s.Mqtd(t, append(shopCreation("hourly_"+string(mode), fmt.Sprintf(hourly, "hits"), mode), "--inserts-only")...)
		s.judge(t, "hourly_"+string(mode), fmt.Sprintf(hourly, "every_hit"), mode)
		s.Mqtd(t, shopCreation("daily_"+string(mode), fmt.Sprintf(daily, mode), mode)...)
		s.judge(t, "daily_"+string(mode), plainDaily, mode)
	}
	s.create(t, "present", fmt.Sprintf(hourly, "hits"), casefile.Realtime)
	// The sketches grow from lists of values to sparse and then to full registers.
	for _, count := range []int{3, 600, 900, 12000, 20} {
		s.Exec(t, addHits(count))
		s.check(t)
	}
}

func TestOwnAggregatesOutliveTheirRows(t *testing.T) {
	t.Parallel()
	const spread = "CREATE OR REPLACE AGGREGATE spread(float8) (SFUNC = float8_accum, STYPE = float8[], INITCOND = '{0,0,0}', COMBINEFUNC = float8_combine, FINALFUNC = %s);"
	s := shopOpen(t, pgtest.New(t), mergeableHits+fmt.Sprintf(spread, "float8_var_pop")+`
		CREATE AGGREGATE lone(int) (SFUNC = int4pl, STYPE = int);`+addHits(20))
	const hourly = "SELECT date_trunc('hour', at) AS hour, spread(bytes), stddev(bytes::float8), corr(visitor, bytes)%s FROM %s GROUP BY 1"
	s.refused(t, []string{"create", "table", "refused", "--inserts-only", "--as", fmt.Sprintf(hourly, ", lone(bytes)", "hits")}, "read its first source again")
	s.Mqtd(t, "create", "table", "hourly", "--inserts-only", "--as", fmt.Sprintf(hourly, "", "hits"))
	s.judge(t, "hourly", fmt.Sprintf(hourly, "", "every_hit"), casefile.Deferred)
	s.Exec(t, addHits(33))
	s.check(t)

	// The states survive a new column, and a dump.
	s.Mqtd(t, "alter", "table", "hourly", "--as", fmt.Sprintf(hourly, ", regr_count(bytes, visitor) AS later", "hits"))
	restored := s.at(pgtest.New(t))
	backupTool(t, s.Server, backupTool(t, s.Server, nil, "pg_dump", s.URL), "psql", "-Xq", "-v", "ON_ERROR_STOP=1", restored.URL)
	restored.Exec(t, addHits(41))
	restored.Exec(t, "SELECT mqtd.refresh('hourly'); CREATE VIEW kept AS SELECT hour, spread, stddev, corr FROM hourly")
	restored.AssertEqual(t, "kept", fmt.Sprintf(hourly, "", "every_hit"))

	// A plan holds a copy of the aggregate's definition, which must follow the original.
	s.Mqtd(t, "drop", "table", "hourly", "--force")
	s.tables = nil
	s.createEach(t, "spreads", "SELECT at, spread(bytes) FROM hits GROUP BY 1", casefile.Deferred, casefile.Realtime)
	s.Exec(t, fmt.Sprintf(spread, "float8_avg"))
	s.compareFresh(t)
	s.repair(t)
	s.Exec(t, "INSERT INTO hits TABLE every_hit")
	s.check(t)
}
