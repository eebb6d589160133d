package planner

import (
	"slices"
	"strings"
)

// nested writes steps, each under its condition. A step that can run only after another stands within that one's IF,
// as a new connection would otherwise plan every condition, and a small merge meets few of them.
func nested(steps, earlier []Step, body func(Step) string) string {
	var blocks []string
	for len(steps) > 0 {
		first, end := steps[0], 1+countFollowers(steps, earlier)
		statements := []string{body(first)}
		if end > 1 {
			statements = append(statements, nested(steps[1:end], append(slices.Clone(earlier), first), body))
		}
		blocks, earlier, steps = append(blocks, first.guarded(statements...)), slices.Concat(earlier, steps[:end]), steps[end:]
	}
	return lines(blocks)
}

// countFollowers counts the steps straight after the first that cannot run unless it does.
func countFollowers(steps, earlier []Step) (count int) {
	first := steps[0]
	if first.When == always {
		return 0
	}
	// empty holds the variables that have no rows unless the first step runs.
	var empty []string
	if !strings.Contains(first.When, " AND ") {
		empty = first.awaited()
	}
	for i, step := range steps[1:] {
		if filled := steps[i].Into; !slices.ContainsFunc(earlier, func(s Step) bool { return s.Into == filled }) {
			empty = append(empty, filled)
		}
		awaited := step.awaited()
		if len(awaited) == 0 || slices.ContainsFunc(awaited, func(name string) bool { return !slices.Contains(empty, name) }) {
			break
		}
		count++
	}
	return count
}

// awaited returns the variables of which one must have rows for the step to run, or none if it may run regardless.
func (s Step) awaited() (names []string) {
	if strings.Contains(s.When, always) {
		return nil
	}
	for _, match := range arrayMention.FindAllStringSubmatch(s.When, -1) {
		names = append(names, match[2])
	}
	return names
}
