package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
)

const steadyFigures = `
	SELECT round(percentile_cont(0.5) WITHIN GROUP (ORDER BY took)), round(max(took)),
	       (SELECT sum(pg_total_relation_size(oid)) / 1024 FROM pg_class WHERE relname LIKE 'l%%\_log')::bigint,
	       (SELECT sum(pg_total_relation_size(oid)) / 1024 FROM pg_class WHERE relname IN ('rollup', 'star') OR relname LIKE 'm%%\_state')::bigint
	FROM (SELECT extract(epoch FROM finished_at - started_at) * 1000 FROM mqtd.refreshes WHERE finished_at > now() - interval '%d seconds') AS _ (took)`

// steadyWrites has the daemon refresh every second under constant writes, and then after a burst.
func (b *bench) steadyWrites(ctx context.Context) error {
	return onServer(ctx, nil, func(server *pgtemp.Server) error {
		db := load(ctx, server, "steady", workloadFile("retail"), b.scale)
		for _, table := range []string{"rollup", "star"} {
			db.create(table, db.query(table), casefile.Deferred, "every 1s")
		}
		const periods = 5
		sales, seconds := int(1_000_000*b.scale), int(b.steady/periods/time.Second)
		period := func(name string, seconds int) {
			db.pgbench(updateOne(sales), "-c", "2", "-R", "500", "-T", fmt.Sprint(seconds))
			if figures := db.value(fmt.Sprintf(steadyFigures, seconds)); db.err == nil {
				printRow(append([]string{name}, strings.Split(figures, "|")...)...)
			}
		}
		db.withDaemon(func() {
			printHeader("500 updates a second", "Median refresh, ms", "Longest, ms", "Logs, kB", "MQTs and their state, kB")
			for i := range periods {
				period(fmt.Sprintf("After %s", time.Duration((i+1)*seconds)*time.Second), seconds)
			}
			db.time(bulk + fmt.Sprint(sales))
			period(fmt.Sprintf("Just after a burst of %d rows", sales), seconds/4+1)
			period("Later", seconds/4+1)
		})
		db.verify()
		return db.err
	})
}
