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
		empty = awaited(first.When)
	}
	fails := func(clause string) bool {
		names := awaited(clause)
		return len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(empty, name) })
	}
	for i, step := range steps[1:] {
		if filled := steps[i].Into; !slices.ContainsFunc(earlier, func(s Step) bool { return s.Into == filled }) {
			empty = append(empty, filled)
		}
		if !slices.ContainsFunc(strings.Split(step.When, " AND "), fails) {
			break
		}
		count++
	}
	return count
}

// awaited returns the variables of which one must have rows for a condition to hold, or none if it may hold regardless.
func awaited(condition string) (names []string) {
	if strings.Contains(condition, always) {
		return nil
	}
	for _, match := range arrayMention.FindAllStringSubmatch(condition, -1) {
		names = append(names, match[2])
	}
	return names
}

// runOnDemand has the step that fills a variable run only if one that reads it will, where that is known by then.
func runOnDemand(steps []Step, v *variable) {
	at := slices.IndexFunc(steps, func(s Step) bool { return s.Into == v.Name })
	var demand guard
	var filled []string
	for _, step := range steps[at+1:] {
		if strings.Contains(step.SQL, v.Name) {
			names := awaited(step.When)
			if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return slices.Contains(filled, name) }) {
				return
			}
			demand = either(demand, names)
		}
		filled = append(filled, step.Into)
	}
	steps[at].When = "(" + steps[at].When + ") AND (" + demand.String() + ")"
}
