package console

import (
	"encoding/base64"
	"html/template"
	"slices"

	"github.com/go-analyze/charts"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/report"
)

// chart has a bar for each refresh, as one image for wide screens and one for narrow ones.
type chart struct {
	Wide, Narrow template.URL
	Legend       []series
}

// series is a colour of the chart. The style sheet has the same one under Class.
type series struct{ Name, Class, colour string }

var (
	taking      = series{"take the changes", "series-4", "#2fa58b"}
	computing   = series{"work out their effect", "series-1", "#3b82d9"}
	writing     = series{"write", "series-2", "#9170d8"}
	recomputing = series{"recompute", "series-3", "#e0982b"}
	failing     = series{"failed", "series-5", "#dc4c4c"}
)

// millisecondsOf splits a run's time among the colours.
func millisecondsOf(run catalog.RecordedRun) map[series]float64 {
	total := run.FinishedAt.Sub(run.StartedAt).Seconds() * 1000
	switch {
	case run.Error != nil:
		return map[series]float64{failing: total}
	case run.Method == "complete" || run.Method == "append":
		return map[series]float64{recomputing: total}
	case len(run.Steps) < 2:
		return map[series]float64{computing: total}
	}
	first, last := run.Steps[0].Milliseconds, run.Steps[len(run.Steps)-1].Milliseconds
	return map[series]float64{taking: first, computing: max(total-first-last, 0), writing: last}
}

// chartOf takes runs that are newest first.
func chartOf(runs []catalog.RecordedRun) (c chart, err error) {
	if len(runs) == 0 {
		return c, nil
	}
	c.Legend = slices.DeleteFunc([]series{taking, computing, writing, recomputing, failing}, func(s series) bool {
		return !slices.ContainsFunc(runs, func(run catalog.RecordedRun) bool { return millisecondsOf(run)[s] > 0 })
	})
	if c.Wide, err = drawBars(runs, c.Legend, 1100, 8); err == nil {
		c.Narrow, err = drawBars(runs[:min(len(runs), chartedRuns/3)], c.Legend, 340, 3)
	}
	return c, err
}

func drawBars(runs []catalog.RecordedRun, legend []series, width, labelCount int) (template.URL, error) {
	const height, fewestBars = 220, 20
	labels := make([]string, max(len(runs), fewestBars))
	values := make([][]float64, len(legend))
	// The greys suit a light page and a dark one.
	grey, faint := charts.ColorFromHex("#7d8590"), charts.ColorFromHex("#7d8590").WithAlpha(50)
	theme := charts.ThemeOption{BackgroundColor: charts.ColorTransparent, TextColor: grey, AxisStrokeColor: faint, AxisSplitLineColor: faint}
	for i, s := range legend {
		theme.SeriesColors, values[i] = append(theme.SeriesColors, charts.ColorFromHex(s.colour)), make([]float64, len(labels))
		for age, run := range runs {
			bar := len(runs) - 1 - age
			labels[bar], values[i][bar] = run.StartedAt.UTC().Format("15:04:05"), millisecondsOf(run)[s]
		}
	}
	font := charts.FontStyle{FontSize: 9, FontColor: grey}
	bars := charts.NewBarChartOptionWithData(values)
	bars.Theme, bars.StackSeries, bars.Padding = charts.MakeTheme(theme), new(true), charts.NewBoxEqual(8)
	bars.CategoryAxis = charts.CategoryAxisOption{Labels: labels, LabelCount: labelCount, LabelFontStyle: font}
	bars.ValueAxis = []charts.ValueAxisOption{{
		Min: new(0.0), LabelCount: 5, PreferNiceIntervals: new(true), LabelFontStyle: font,
		ValueFormatter: func(milliseconds float64) string { return report.SecondsText(milliseconds / 1000) },
	}}
	painter := charts.NewPainter(charts.PainterOptions{OutputFormat: charts.ChartOutputSVG, Width: width, Height: height, Theme: bars.Theme})
	if err := painter.BarChart(bars); err != nil {
		return "", err
	}
	image, err := painter.Bytes()
	return template.URL("data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(image)), err
}
