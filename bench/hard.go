package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pgtemp"
)

// everyRow is a last step for each workload, which changes all rows of its largest source.
var everyRow = map[string]string{
	"hard":   "UPDATE sales SET amount = amount + 1; UPDATE pages SET folder = folder + 1",
	"retail": "UPDATE sales SET amount = amount + 1",
	"forum":  "UPDATE posts SET likes = likes + 1",
	"tpch":   "UPDATE lineitem SET l_quantity = l_quantity + 1",
}

// attempt is one refresh in a new connection.
type attempt struct {
	milliseconds float64
	// peakMB is the most memory that its server process had, shared buffers included. It is 0 where the system does not tell.
	peakMB float64
}

var peakMemory = regexp.MustCompile(`VmHWM:\s+(\d+) kB`)

// try refreshes a table by a method, and ends the transaction with the given statement.
func (db *database) try(table, method, ending string) (a attempt) {
	db.connected(func(conn *pgconn.PgConn) {
		a.milliseconds = db.timeIn(conn, "BEGIN", "SELECT mqtd.refresh('"+table+"', '"+method+"')", ending)[1]
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", conn.PID())) // Only Linux has it.
		if match := peakMemory.FindSubmatch(status); match != nil {
			kilobytes, _ := strconv.ParseFloat(string(match[1]), 64) // The pattern takes only digits.
			a.peakMB = kilobytes / 1024
		}
	})
	return a
}

// hardCases sets auto against the quicker of the two methods, for every table and size of change. All three start from the same state.
func (b *bench) hardCases(ctx context.Context) error {
	printHeader("Workload", "Refreshes", "Within twice the quicker method plus 100 ms", "Worst auto ÷ that bound", "Most memory above recomputing, MB")
	for _, workload := range []struct {
		file  string
		scale float64
	}{{"bench/hard.sql", 1}, {workloadFile("retail"), 0.5}, {workloadFile("forum"), 0.3}, {workloadFile("tpch"), 0.1}} {
		if err := onServer(ctx, map[string]string{"shared_buffers": "128MB"}, func(server *pgtemp.Server) error {
			name := strings.TrimSuffix(filepath.Base(workload.file), ".sql")
			return hardCasesOf(load(ctx, server, name, workload.file, workload.scale*b.scale))
		}); err != nil {
			return err
		}
	}
	return nil
}

func hardCasesOf(db *database) error {
	for _, table := range db.Tables {
		db.create(table.Name, table.Query, casefile.Deferred, "")
	}
	steps := slices.CompactFunc(slices.Clone(db.Steps), func(a, b casefile.Step) bool { return a.Label == b.Label })
	var count, within int
	var worst, mostMemory float64
	var worstCase string
	for _, step := range append(steps, casefile.Step{Label: "all rows", Script: everyRow[db.name]}) {
		db.value(step.Script)
		for _, table := range db.Tables {
			merged, recomputed := db.try(table.Name, "incremental", "ROLLBACK"), db.try(table.Name, "complete", "ROLLBACK")
			chosen := db.try(table.Name, "auto", "COMMIT")
			share := chosen.milliseconds / (2*min(merged.milliseconds, recomputed.milliseconds) + 100)
			count++
			if share <= 1 {
				within++
			} else {
				fmt.Fprintf(os.Stderr, "bench: %s, %s: auto took %.0f ms, merging %.0f and recomputing %.0f\n",
					table.Name, step.Label, chosen.milliseconds, merged.milliseconds, recomputed.milliseconds)
			}
			if share > worst {
				worst, worstCase = share, table.Name+", "+step.Label
			}
			mostMemory = max(mostMemory, chosen.peakMB-recomputed.peakMB, merged.peakMB-recomputed.peakMB)
		}
	}
	if db.verify(); db.err == nil {
		printRow(db.name, strconv.Itoa(count), strconv.Itoa(within), figure(worst)+" ("+worstCase+")", fmt.Sprintf("%.0f", mostMemory))
	}
	return db.err
}
