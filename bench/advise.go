package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/mqtd/mqtd/internal/casefile"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/report"
)

// The steps that advise is held against, and the share of the largest source that they change.
const advisedStep, advisedChange = "0.1%", 0.001

// outcome is what was measured for a table on which advice was given.
type outcome struct {
	report.Advice
	gain, stateBytes float64
}

// advise holds the estimates of mqtd advise against measurements on the three workloads.
func (b *bench) advise(ctx context.Context) error {
	var outcomes []outcome
	for _, name := range []string{"retail", "tpch", "forum"} {
		if err := onServer(ctx, nil, func(server *pgtemp.Server) error {
			db := load(ctx, server, name, workloadFile(name), scales[name]*b.scale)
			db.Steps = slices.DeleteFunc(db.Steps, func(step casefile.Step) bool { return step.Label != advisedStep })
			measured := race(db)[0]
			db.verify()
			outcomes = append(outcomes, db.outcomes(measured.ratios)...)
			return db.err
		}); err != nil {
			return err
		}
	}
	printOutcomes(outcomes)
	return nil
}

// outcomes asks for advice on each table's native twin.
func (db *database) outcomes(gains []float64) (all []outcome) {
	for i, table := range db.Tables {
		db.time("ANALYZE native." + table.Name)
		o := outcome{gain: gains[i]}
		if size := db.value("SELECT state_bytes FROM mqtd.tables WHERE name = '" + table.Name + "'"); db.err == nil {
			o.stateBytes, db.err = strconv.ParseFloat(size, 64)
		}
		db.withMqtd(func(mqtd *pg.DB) error {
			advice, err := report.Advise(db.ctx, mqtd, []string{"native." + table.Name}, advisedChange)
			if err == nil {
				o.Advice, o.Name = advice[0], table.Name
			}
			return err
		})
		all = append(all, o)
	}
	return all
}

func printOutcomes(outcomes []outcome) {
	printHeader("Table", "Verdict", "Estimated gain", "Measured gain", "Estimated state", "Measured state")
	var rightVerdicts, gainers, closeGains, closeStates int
	count := func(total *int, holds bool) {
		if holds {
			*total++
		}
	}
	isClose := func(estimated, measured float64) bool { return estimated <= 3*measured && measured <= 3*estimated }
	for _, o := range outcomes {
		verdict, gains := o.Verdict, o.gain >= report.WorthwhileGain
		if gains != (verdict == report.Adopt) {
			verdict += " (wrong)"
		}
		count(&rightVerdicts, verdict == o.Verdict)
		count(&gainers, gains)
		count(&closeGains, isClose(o.Gain, o.gain))
		count(&closeStates, isClose(float64(o.StateBytes), o.stateBytes))
		printRow(o.Name, verdict, figure(o.Gain), figure(o.gain), report.BytesText(&o.StateBytes), report.BytesText(new(int64(o.stateBytes))))
	}
	fmt.Printf("\nOf %d tables, %d are worth adopting. The verdict is right for %d. Within a factor of three are the gain of %d and the hidden state of %d.\n",
		len(outcomes), gainers, rightVerdicts, closeGains, closeStates)
}
