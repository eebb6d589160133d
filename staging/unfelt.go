package staging

import (
	"strings"

	"github.com/mqtd/mqtd/internal/sqltext"
)

// Unfelt estimates how many of a Batch's changes will cancel, as those of a bulk update do in an MQT that does not use
// the updated column. It looks only at the first and the last rows of the large statements in each log.
// To read any of an array is to read it all, so it passes over the longest inserts and deletes, which seldom cancel.
func Unfelt(sources []Source) string {
	estimates := []string{"0"}
	for _, s := range sources {
		if s.Log == 0 {
			continue
		}
		estimates = append(estimates, sqltext.Fill(`
			(
			  WITH mqtd_large AS MATERIALIZED (
			    SELECT row_number() OVER () AS place, * FROM {logged}
			    WHERE changes > 1000 AND (least(pg_column_size(went), pg_column_size(came)) > 100 OR pg_column_size(went) + pg_column_size(came) < 4000000)
			  ),
			  mqtd_sample (went, came) AS (SELECT {went}, {came})
			  SELECT coalesce(sum(changes), 0) FROM mqtd_large
			  WHERE NOT EXISTS (SELECT FROM {rows} AS mqtd_sampled GROUP BY ROW(0{fields})::text HAVING sum(mqtd_weight) <> 0)
			)`, sqltext.Holes{
			"logged": s.logged(), "went": ends("went"), "came": ends("came"),
			"rows": sqltext.Parens(s.unpacked("mqtd_sample", "")), "fields": s.Fields(),
		}))
	}
	return "(" + strings.Join(estimates, " + ") + ")"
}

// ends takes some rows from both ends of one column of mqtd_large. The size tells an empty array without reading a long one.
func ends(column string) string {
	return sqltext.Fill(`
		(SELECT {column}[:50] FROM (
		  SELECT {column} FROM mqtd_large WHERE pg_column_size({column}) > 100 ORDER BY place LIMIT 1) AS mqtd_first)
		|| (SELECT {column}[cardinality({column}) - 49:] FROM (
		  SELECT {column} FROM mqtd_large WHERE pg_column_size({column}) > 100 ORDER BY place DESC LIMIT 1) AS mqtd_last)`, sqltext.Holes{"column": column})
}
