package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// chart draws a bar for each size of change, from even with the native refresh to the mean speed-up, on a log scale.
func chart(results []speedUps) string {
	const width, top, row, even, perDecade = 720, 56, 34, 230, 150
	x := func(ratio float64) float64 { return even + perDecade*math.Log10(ratio) }
	bottom := top + row*len(results)
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="22" font-size="15" font-weight="bold">Times faster than REFRESH MATERIALIZED VIEW</text>
<text x="12" y="40" fill="#666">Geometric mean of %d retail summaries, by the share of the sales that changed</text>
`, width, bottom+28, len(results[0].ratios))
	for _, tick := range []float64{0.1, 1, 10, 100} {
		fmt.Fprintf(&svg, `<line x1="%.0f" x2="%.0[1]f" y1="%d" y2="%d" stroke="#ddd"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle" fill="#666">%[5]g×</text>`+"\n",
			x(tick), top-4, bottom, bottom+16, tick)
	}
	for i, result := range results {
		mean, y := geometricMean(result.ratios), top+row*i
		fmt.Fprintf(&svg, `<text x="12" y="%d">%s</text><rect x="%.0f" y="%d" width="%.0f" height="22" fill="#2f6db5"/>`,
			y+18, html.EscapeString(result.change), min(x(mean), even), y+2, math.Abs(x(mean)-even))
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d">%s× (worst %s×)</text>`+"\n", max(x(mean), even)+6, y+18, figure(mean), figure(slices.Min(result.ratios)))
	}
	return svg.String() + "</svg>\n"
}
