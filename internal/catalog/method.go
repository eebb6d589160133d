package catalog

import "github.com/mqtd/mqtd/planner"

// RecomputedWhole names the parts of a query whose cost does not follow the change.
func RecomputedWhole(parts []planner.Part) (names []string) {
	for _, part := range parts {
		if part.Rule == planner.Whole {
			names = append(names, part.What)
		}
	}
	return names
}

// MethodOf says in a word how a query is maintained: complete, mixed or incremental.
func MethodOf(fullRefreshReason string, parts []planner.Part) string {
	switch {
	case fullRefreshReason != "":
		return "complete"
	case len(RecomputedWhole(parts)) > 0:
		return "mixed"
	}
	return "incremental"
}
