package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
)

// scales are the sizes at which the workloads are raced.
var scales = map[string]float64{"retail": 2, "tpch": 0.5, "forum": 1}

// speedUps holds, for one size of change, how many times faster than the native refresh each table's was.
type speedUps struct {
	change string
	ratios []float64
	// methods holds, for each table, how its last refresh worked.
	methods []string
}

// race refreshes each table and its native twin after every step, and takes the median of steps with one label.
// mqtd goes first, so it is the one that finds the changed pages cold.
func race(db *database) (results []speedUps) {
	for _, table := range db.Tables {
		db.create(table.Name, table.Query, casefile.Deferred, "")
		db.time("CREATE MATERIALIZED VIEW native." + table.Name + " AS " + table.Query)
	}
	syscall.Sync() // A commit would otherwise wait while the system writes out all that was just loaded.
	for steps := db.Steps; len(steps) > 0; {
		label, runs := steps[0].Label, make([][]float64, len(db.Tables))
		for ; len(steps) > 0 && steps[0].Label == label; steps = steps[1:] {
			db.value(steps[0].Script)
			for i, table := range db.Tables {
				ours := db.timeCold(refresh(table.Name))
				runs[i] = append(runs[i], db.timeCold("REFRESH MATERIALIZED VIEW native."+table.Name)/ours)
			}
		}
		result := speedUps{change: label}
		for i, ratios := range runs {
			result.ratios = append(result.ratios, median(ratios))
			result.methods = append(result.methods, db.value("SELECT method FROM mqtd.refreshes WHERE name = '"+db.Tables[i].Name+"' ORDER BY started_at DESC LIMIT 1"))
		}
		results = append(results, result)
	}
	return results
}

func printRace(tables []casefile.Table, results []speedUps) {
	line := func(name string, cell func(speedUps) string) {
		cells := []string{name}
		for _, result := range results {
			cells = append(cells, cell(result))
		}
		printRow(cells...)
	}
	header := []string{"Native time ÷ mqtd's"}
	for _, result := range results {
		header = append(header, result.change)
	}
	printHeader(header...)
	line("**Geometric mean**", func(r speedUps) string { return figure(geometricMean(r.ratios)) })
	line("**Worst**", func(r speedUps) string { return figure(slices.Min(r.ratios)) })
	for i, table := range tables {
		line(table.Name, func(r speedUps) string {
			if r.methods[i] == "complete" {
				return figure(r.ratios[i]) + " (complete)"
			}
			return figure(r.ratios[i])
		})
	}
}

func (b *bench) retail(ctx context.Context) error {
	return onServer(ctx, nil, func(server *pgtemp.Server) error {
		db := load(ctx, server, "retail", workloadFile("retail"), scales["retail"]*b.scale)
		results := race(db)
		idle := db.warm("REFRESH MATERIALIZED VIEW native.rollup") / db.warm(refresh("rollup"))

		const oneRow = "UPDATE sales SET amount = amount + 1 WHERE id = 101"
		db.time("CREATE UNIQUE INDEX ON native.latest (buyer)", "CREATE UNIQUE INDEX ON native.rollup (store)")
		var warm []string
		for _, table := range []string{"rollup", "latest"} {
			took := db.time(slices.Repeat([]string{oneRow, refresh(table)}, 5)...)
			native := db.time("REFRESH MATERIALIZED VIEW native."+table, oneRow, "REFRESH MATERIALIZED VIEW CONCURRENTLY native."+table)
			ours := median([]float64{took[5], took[7], took[9]})
			warm = append(warm, fmt.Sprintf("One changed row of %s, in a warm connection: native time ÷ mqtd's = %s, and with CONCURRENTLY %s\n",
				table, figure(native[0]/ours), figure(native[2]/ours)))
		}
		db.create("live", db.query("rollup"), casefile.Realtime, "")
		db.time("CREATE VIEW plain AS "+db.query("rollup"), "UPDATE sales SET amount = amount + 1 WHERE id IN (SELECT id FROM sales LIMIT 500)")
		lookup := db.warm("SELECT * FROM plain WHERE store = 7") / db.warm("SELECT * FROM live WHERE store = 7")
		if db.verify(); db.err != nil {
			return db.err
		}
		printRace(db.Tables, results)
		fmt.Printf("\nA refresh of rollup with nothing pending, in a warm connection: native time ÷ mqtd's = %s\n", figure(idle))
		fmt.Print(strings.Join(warm, ""))
		fmt.Printf("A real-time read of one key of rollup with 1,000 changes pending: a plain view's time ÷ mqtd's = %s\n", figure(lookup))
		if b.chart == "" {
			return nil
		}
		return os.WriteFile(b.chart, []byte(chart(results)), 0o644)
	})
}

func (b *bench) tpch(ctx context.Context) error {
	return raceWorkload(ctx, "tpch", scales["tpch"]*b.scale)
}
func (b *bench) forum(ctx context.Context) error {
	return raceWorkload(ctx, "forum", scales["forum"]*b.scale)
}

// sizes are those of the sources, the MQTs and their stores, each with its indexes.
const sizes = `
	SELECT string_agg(format('%s %s MB', kind, bytes / 1000000), ', ' ORDER BY kind)
	FROM (
	  SELECT CASE WHEN relname LIKE 'm%\_state' THEN 'stored state' WHEN relname IN (SELECT name FROM mqtd.tables) THEN 'MQTs' ELSE 'sources' END,
	         sum(pg_total_relation_size(oid))::bigint
	  FROM pg_class WHERE relkind = 'r' AND (relnamespace = 'public'::regnamespace OR relname LIKE 'm%\_state') GROUP BY 1
	) AS _ (kind, bytes)`

func raceWorkload(ctx context.Context, name string, scale float64) error {
	return onServer(ctx, nil, func(server *pgtemp.Server) error {
		db := load(ctx, server, name, workloadFile(name), scale)
		results := race(db)
		if db.verify(); db.err == nil {
			printRace(db.Tables, results)
			fmt.Printf("\nSizes: %s\n", db.value(sizes))
		}
		return db.err
	})
}

// growth makes the same change to sources of two sizes.
func (b *bench) growth(ctx context.Context) error {
	return onServer(ctx, nil, func(server *pgtemp.Server) error {
		small, large := load(ctx, server, "small", workloadFile("retail"), 0.1*b.scale), load(ctx, server, "large", workloadFile("retail"), b.scale)
		printHeader("100 rows updated", fmt.Sprintf("Time among %.0f sales ÷ time among %.0f", 1e6*b.scale, 1e5*b.scale))
		for _, table := range small.Tables {
			var took [2]float64
			for i, db := range []*database{small, large} {
				db.create(table.Name, table.Query, casefile.Deferred, "")
				var runs []float64
				for round := range 5 {
					db.time(fmt.Sprintf("UPDATE sales SET amount = amount + 1 WHERE id BETWEEN %d01 AND %d00", round, round+1))
					runs = append(runs, db.time("SELECT", refresh(table.Name))[1])
				}
				if took[i] = median(runs); db.err != nil {
					return db.err
				}
			}
			printRow(table.Name, figure(took[1]/took[0]))
		}
		small.verify()
		large.verify()
		return errors.Join(small.err, large.err)
	})
}
