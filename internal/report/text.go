package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/planner"
)

// BytesText words a size that may be unknown, in the units of pg_size_pretty.
func BytesText(bytes *int64) string {
	if bytes == nil {
		return "-"
	} else if *bytes == 0 {
		return "0 kB"
	}
	size, units := float64(*bytes)/1024, []string{"kB", "MB", "GB", "TB"}
	for size >= 1000 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	if size < 10 && units[0] != "kB" {
		return fmt.Sprintf("%.1f %s", size, units[0])
	}
	return fmt.Sprintf("%.0f %s", max(size, 1), units[0])
}

// SecondsText words a length of time to about two digits.
func SecondsText(seconds float64) string {
	switch d := time.Duration(seconds * float64(time.Second)); {
	case d == 0:
		return "0 s"
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.2g ms", seconds*1000)
	case d < time.Second:
		return fmt.Sprintf("%.0f ms", seconds*1000)
	case d < 10*time.Second:
		return fmt.Sprintf("%.2g s", seconds)
	case d < 100*time.Second:
		return fmt.Sprintf("%.0f s", seconds)
	case d < 100*time.Minute:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0f h", d.Hours())
	default:
		return fmt.Sprintf("%.0f days", d.Hours()/24)
	}
}

// LagText words an MQT's lag, and its target if it has one.
func LagText(s catalog.Status) string {
	text := "-"
	if s.Lag != nil {
		text = SecondsText(*s.Lag)
	}
	if s.TargetLag != nil && s.Lag != nil && *s.Lag > *s.TargetLag {
		text += ", target " + SecondsText(*s.TargetLag)
	} else if s.TargetLag != nil {
		text += " of " + SecondsText(*s.TargetLag)
	}
	return text
}

// Costliest picks up to so many parts of a query, by what a change costs under their rules, and keeps their order.
func Costliest(parts []planner.Part, most int) []planner.Part {
	cheapestFirst := []planner.Rule{planner.Linear, planner.Accumulated, planner.InOrder, planner.ByKey, planner.Whole}
	ranked := slices.Clone(parts)
	slices.SortStableFunc(ranked, func(a, b planner.Part) int {
		return cmp.Compare(slices.Index(cheapestFirst, b.Rule), slices.Index(cheapestFirst, a.Rule))
	})
	ranked = ranked[:min(most, len(ranked))]
	return slices.DeleteFunc(slices.Clone(parts), func(part planner.Part) bool { return !slices.Contains(ranked, part) })
}
