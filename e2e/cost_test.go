package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

// There are always four teams, so every group and partition grows with the table. No index leads with the team.
const scores = `
	CREATE TABLE teams AS SELECT n AS id, n %% 2 AS league FROM generate_series(0, 3) AS n;
	CREATE TABLE scores AS
	SELECT n AS id, n %% 4 AS team, n * 10 AS points, n / 8.0::float8 AS seconds, 'tag ' || n %% 5 AS tag, date '2000-01-01' + n AS day
	FROM generate_series(1, %d) AS n;
	ALTER TABLE teams ADD PRIMARY KEY (id);
	ALTER TABLE scores ADD PRIMARY KEY (id);
	ANALYZE teams, scores`

// deciles are more aggregates than could each have a branch.
var deciles = func() string {
	var calls []string
	for i := 1; i <= 9; i++ {
		calls = append(calls, fmt.Sprintf("percentile_disc(0.%d) WITHIN GROUP (ORDER BY points) AS decile_%d", i, i))
	}
	return strings.Join(calls, ", ")
}()

var growingQueries = map[string]string{
	"top_rows":    "SELECT id, points FROM scores ORDER BY points DESC LIMIT 10",
	"second_page": "SELECT id, points FROM scores ORDER BY points DESC LIMIT 10 OFFSET 10",
	"top_by_team": "SELECT * FROM (SELECT id, team, row_number() OVER (PARTITION BY team ORDER BY points DESC) AS n FROM scores) s WHERE n <= 3",
	"top_rollup":  "SELECT * FROM (SELECT team, id, rank() OVER (PARTITION BY team ORDER BY sum(points) DESC) AS n FROM scores GROUP BY ROLLUP (team, id)) s WHERE n <= 3",
	"lateral_top": "SELECT t.id, s.points FROM teams t, LATERAL (SELECT points FROM scores WHERE team = t.id ORDER BY points DESC LIMIT 2) s",
	"distinct_on": "SELECT DISTINCT ON (team) team, id FROM scores ORDER BY team, points DESC",
	"extremes":    "SELECT team, min(points), max(points), max(day) AS last FROM scores GROUP BY team",
	"running":     "SELECT id, sum(points) OVER w, avg(points) OVER w, max(points) OVER w FROM scores WINDOW w AS (PARTITION BY team ORDER BY day)",
	"moving":      "SELECT id, avg(points) OVER (PARTITION BY team ORDER BY id ROWS BETWEEN 3 PRECEDING AND 2 FOLLOWING) FROM scores",
	"weekly":      "SELECT id, sum(points) OVER (ORDER BY day RANGE interval '7 days' PRECEDING) FROM scores",
	"neighbours":  "SELECT id, lag(points) OVER w, lead(points, 2) OVER w FROM scores WINDOW w AS (ORDER BY id DESC)",
	"dense_ranks": "SELECT id, dense_rank() OVER (ORDER BY points) FROM scores",
	"ranks":       "SELECT id, rank() OVER (ORDER BY points) FROM scores",
	"numbered":    "SELECT max(n), count(DISTINCT n), sum(id) FROM (SELECT id, row_number() OVER () AS n FROM scores) s",
	"floats":      "SELECT team, sum(seconds), avg(seconds), round(stddev(seconds)::numeric, 3) AS spread FROM scores GROUP BY team",
	"percentiles": "SELECT team, percentile_cont(0.5) WITHIN GROUP (ORDER BY seconds), percentile_disc(0.9) WITHIN GROUP (ORDER BY day DESC) FROM scores GROUP BY team",
	"quartiles":   "SELECT percentile_cont(ARRAY[0.25, 0.75]) WITHIN GROUP (ORDER BY points) FROM scores",
	"deciles":     "SELECT team, " + deciles + " FROM scores GROUP BY team",
	"commonest":   "SELECT mode() WITHIN GROUP (ORDER BY points DESC) FROM scores",
	"tags":        "SELECT team, array_agg(DISTINCT tag), string_agg(DISTINCT tag, ', ' ORDER BY tag DESC) FROM scores GROUP BY team",
	"team_cards":  "SELECT id, (SELECT count(*) FROM scores WHERE team = t.id), (SELECT max(points) FROM scores WHERE team = t.id), EXISTS (SELECT FROM scores WHERE team = t.id AND points < 0) FROM teams t",
	"leagues":     "SELECT league, count(*), sum(points), avg(points) FROM scores JOIN teams t ON t.id = team GROUP BY league",
	"every_team":  "SELECT t.id, league, count(*), sum(points) FROM teams t LEFT JOIN scores ON t.id = team GROUP BY t.id",
	"either_side": "SELECT count(*) FROM scores a, scores b WHERE a.id = b.id AND a.team = 1 OR a.id = b.id AND b.points > 50",
}

// smallChanges leave the results of all but a few rows as they are.
var smallChanges = []string{
	"DELETE FROM scores WHERE id = (SELECT max(id) FROM scores)",
	"DELETE FROM scores WHERE id = (SELECT max(id) FROM scores); INSERT INTO scores SELECT id + 9, 0, points + 90, 0.5, 'new', day + 9 FROM scores ORDER BY id DESC LIMIT 1",
	"UPDATE teams SET league = 2 WHERE id = 1",
	// Two rows trade their points, early in the order.
	"UPDATE scores SET points = 2040 - points WHERE id IN (100, 104)",
}

// rowsReadBySmallChanges counts, for each query, the rows and index entries that its refreshes read in all tables, stores too.
func rowsReadBySmallChanges(t *testing.T, server *pgtemp.Server, rows int) map[string]int {
	t.Helper()
	db := pgtest.NewOn(t, server)
	db.Exec(t, fmt.Sprintf(scores, rows))
	for name, query := range growingQueries {
		db.Mqtd(t, "create", "table", name, "--as", query)
	}
	reads := map[string]int{}
	for _, change := range smallChanges {
		db.Exec(t, change)
		for name := range growingQueries {
			count, err := strconv.Atoi(db.Value(t, `
				SELECT mqtd.refresh('`+name+`', 'incremental');
				SELECT sum(pg_stat_get_xact_tuples_returned(c.oid)) FROM pg_class AS c LEFT JOIN pg_index ON indexrelid = c.oid
				JOIN pg_class AS heap ON heap.oid = coalesce(indrelid, c.oid)
				WHERE heap.relnamespace = 'public'::regnamespace OR heap.relname LIKE '%\_state'`))
			if err != nil {
				t.Fatal(err)
			}
			reads[name] += count
		}
	}
	for name, query := range growingQueries {
		db.AssertEqual(t, name, query)
	}
	if others := db.Value(t, "SELECT name, method FROM mqtd.refreshes WHERE method <> 'incremental' AND reason IS DISTINCT FROM 'it is the first load'"); others != "" {
		t.Error(others)
	}
	return reads
}

func TestCostIgnoresTheSizeOfGroups(t *testing.T) {
	t.Parallel()
	// If autovacuum reached a store in just one of the two runs, their plans would differ by chance.
	server := pgtest.NewServer(t, pgtemp.Options{Settings: map[string]string{"autovacuum": "off"}})
	small, large := rowsReadBySmallChanges(t, server, 3000), rowsReadBySmallChanges(t, server, 30000)
	for name := range growingQueries {
		// The planner peeks at the ends of indexes. The largest group has 7,500 rows.
		const peeks, most = 20, 2000
		if t.Log(name, small[name], large[name]); large[name] > small[name]+peeks || large[name] > most {
			t.Errorf("%s read %d rows, and %d when its source was a tenth as large", name, large[name], small[name])
		}
	}
}
