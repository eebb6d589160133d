package console

import (
	"cmp"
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
	total := run.Seconds() * 1000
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
	// The library rounds to whole pixels, which would lose the short bars. So it draws large, and the browser shrinks that.
	const height, fewestBars, zoom = 220, 20, 3
	labels := make([]string, max(len(runs), fewestBars))
	values := make([][]float64, len(legend))
	// The greys suit a light page and a dark one.
	grey, faint := charts.ColorFromHex("#7d8590"), charts.ColorFromHex("#7d8590").WithAlpha(150)
	theme := charts.ThemeOption{BackgroundColor: charts.ColorTransparent, TextColor: grey, AxisStrokeColor: faint, AxisSplitLineColor: faint}
	for i, s := range legend {
		theme.SeriesColors, values[i] = append(theme.SeriesColors, charts.ColorFromHex(s.colour)), make([]float64, len(labels))
		for age, run := range runs {
			bar := len(runs) - 1 - age
			labels[bar], values[i][bar] = run.StartedAt.UTC().Format("15:04:05"), millisecondsOf(run)[s]
		}
	}
	longest := slices.MaxFunc(runs, func(a, b catalog.RecordedRun) int { return cmp.Compare(a.Seconds(), b.Seconds()) }).Seconds() * 1000
	font := charts.FontStyle{FontSize: 9 * zoom, FontColor: grey}
	bars := charts.NewBarChartOptionWithData(values)
	bars.Theme, bars.StackSeries, bars.Padding = charts.MakeTheme(theme), new(true), charts.NewBoxEqual(8*zoom)
	bars.CategoryAxis = charts.CategoryAxisOption{Labels: labels, LabelCount: labelCount, LabelFontStyle: font}
	bars.ValueAxis = []charts.ValueAxisOption{{
		Min: new(0.0), Max: new(4 * roundStep(longest/4)), LabelCount: 5, LabelFontStyle: font,
		ValueFormatter: func(milliseconds float64) string { return report.SecondsText(milliseconds/1000) + "  " },
	}}
	painter := charts.NewPainter(charts.PainterOptions{OutputFormat: charts.ChartOutputSVG, Width: width * zoom, Height: height * zoom, Theme: bars.Theme})
	if err := painter.BarChart(bars); err != nil {
		return "", err
	}
	image, err := painter.Bytes()
	return template.URL("data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(image)), err
}

// roundStep is the least of 1, 2, 5, 10, 20 and so on that is as much as a value.
func roundStep(value float64) float64 {
	for power := 1.0; ; power *= 10 {
		for _, step := range []float64{power, 2 * power, 5 * power} {
			if step >= value {
				return step
			}
		}
	}
}
