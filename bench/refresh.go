package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
)

// speedUps holds, for one size of change, how many times faster than the native refresh each table's was.
type speedUps struct {
	change string
	ratios []float64
}

// race refreshes each table and its native twin after every step, and takes the median of steps with one label.
func race(db *database) (results []speedUps) {
	for _, table := range db.Tables {
		db.create(table.Name, table.Query, casefile.Deferred, "")
		db.time("CREATE MATERIALIZED VIEW native." + table.Name + " AS " + table.Query)
	}
	for steps := db.Steps; len(steps) > 0; {
		label, runs := steps[0].Label, make([][]float64, len(db.Tables))
		for ; len(steps) > 0 && steps[0].Label == label; steps = steps[1:] {
			db.value(steps[0].Script)
			for i, table := range db.Tables {
				ours := db.time("SELECT", refresh(table.Name))[1]
				runs[i] = append(runs[i], db.time("SELECT", "REFRESH MATERIALIZED VIEW native."+table.Name)[1]/ours)
			}
		}
		result := speedUps{change: label}
		for _, ratios := range runs {
			result.ratios = append(result.ratios, median(ratios))
		}
		results = append(results, result)
	}
	db.verify()
	return results
}

func printRace(tables []casefile.Table, results []speedUps) {
	line := func(name string, of func([]float64) float64) {
		cells := []string{name}
		for _, result := range results {
			cells = append(cells, figure(of(result.ratios)))
		}
		printRow(cells...)
	}
	header := []string{"Times faster"}
	for _, result := range results {
		header = append(header, result.change)
	}
	printHeader(header...)
	line("**Geometric mean**", geometricMean)
	line("**Worst**", slices.Min)
	for i, table := range tables {
		line(table.Name, func(ratios []float64) float64 { return ratios[i] })
	}
}

func (b *bench) retail(ctx context.Context) error {
	return onServer(ctx, nil, func(server *pgtemp.Server) error {
		db := load(ctx, server, "retail", "retail", 2*b.scale)
		results := race(db)
		idle := db.warm("REFRESH MATERIALIZED VIEW native.rollup") / db.warm(refresh("rollup"))

		db.create("live", db.query("rollup"), casefile.Realtime, "")
		db.time("CREATE VIEW plain AS "+db.query("rollup"), "UPDATE sales SET amount = amount + 1 WHERE id IN (SELECT id FROM sales LIMIT 500)")
		lookup := db.warm("SELECT * FROM plain WHERE store = 7") / db.warm("SELECT * FROM live WHERE store = 7")
		if db.err != nil {
			return db.err
		}
		printRace(db.Tables, results)
		fmt.Printf("\nA refresh of rollup with nothing pending, in a warm connection: %s times faster than the native one.\n", figure(idle))
		fmt.Printf("A real-time read of one key of rollup with 1,000 changes pending: %s times faster than from a plain view.\n", figure(lookup))
		if b.chart == "" {
			return nil
		}
		return os.WriteFile(b.chart, []byte(chart(results)), 0o644)
	})
}

func (b *bench) tpch(ctx context.Context) error {
	return onServer(ctx, nil, func(server *pgtemp.Server) error {
		db := load(ctx, server, "tpch", "tpch", 0.5*b.scale)
		if results := race(db); db.err == nil {
			printRace(db.Tables, results)
		}
		return db.err
	})
}

// growth makes the same change to sources of two sizes.
func (b *bench) growth(ctx context.Context) error {
	return onServer(ctx, nil, func(server *pgtemp.Server) error {
		small, large := load(ctx, server, "small", "retail", 0.1*b.scale), load(ctx, server, "large", "retail", b.scale)
		printHeader("Table", "Time over sources ten times as large")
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
		return nil
	})
}
