package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/report"
)

func (a *app) advise() *cobra.Command {
	percent := 0.1
	command := &cobra.Command{
		Use: "advise [MATVIEW...]", Short: "Estimate what adopting materialized views would gain and cost, changing nothing",
		RunE: a.action(func(ctx context.Context, names []string) error {
			if err := a.connect(ctx); err != nil {
				return err
			}
			all, err := report.Advise(ctx, a.db, names, percent/100)
			if err != nil {
				return err
			}
			return show(a, all, func(all []report.Advice) string { return adviseText(all, percent) })
		}),
	}
	command.Flags().Func("change", "the `percent` of a view's largest source that changes between two refreshes (default 0.1%)", func(text string) (err error) {
		number, hasSign := strings.CutSuffix(text, "%")
		if percent, err = strconv.ParseFloat(number, 64); err != nil || !hasSign || !(percent >= 0 && percent <= 100) {
			return errors.New("give a share from 0% to 100%, such as 0.5%")
		}
		return nil
	})
	return a.withJSON(command)
}

func adviseText(all []report.Advice, percent float64) string {
	if len(all) == 0 {
		return "There is no materialized view to advise on.\n"
	}
	rows := [][]string{{"VIEW", "METHOD", "GAIN", "HIDDEN STATE", "VERDICT"}}
	var details strings.Builder
	for _, advice := range all {
		fmt.Fprintf(&details, "\n%s: %s, since %s.\n", printable(advice.Name), advice.Verdict, printable(advice.Why))
		if advice.Method == "" {
			rows = append(rows, []string{advice.Name, "-", "-", "-", advice.Verdict})
			continue
		}
		rows = append(rows, []string{advice.Name, advice.Method, gainText(advice.Gain), report.BytesText(&advice.StateBytes), advice.Verdict})
		for _, part := range report.Costliest(advice.Parts, 3) {
			fmt.Fprintf(&details, "  %s: %s\n", printable(part.What), part.Rule)
		}
		details.WriteString(writersText(advice))
		for _, index := range advice.Indexes {
			fmt.Fprintf(&details, "  It needs: %s;\n", printable(index))
		}
	}
	return fmt.Sprintf("Estimates, against REFRESH MATERIALIZED VIEW, if %g%% of each view's largest source changes between refreshes:\n\n", percent) +
		columns(rows) + details.String()
}

func gainText(gain float64) string {
	if gain < 3 {
		return fmt.Sprintf("%.1fx", gain)
	}
	return fmt.Sprintf("%.0fx", gain)
}

func writersText(advice report.Advice) string {
	var tables []string
	var rate float64
	for _, source := range advice.Sources {
		if !source.Captured {
			tables, rate = append(tables, printable(source.Table)), rate+source.WritesPerSecond
		}
	}
	switch {
	case len(advice.Sources) == 0:
		return ""
	case len(tables) == 0:
		return "  Its sources' changes are captured already, so their writers pay little more.\n"
	}
	return fmt.Sprintf("  Writers of %s would pay about %.0f µs for a statement that writes one row. They have averaged %.1f rows a second.\n",
		strings.Join(tables, ", "), report.CaptureSeconds*1e6, rate)
}
