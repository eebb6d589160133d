// Package immediate maintains an MQT inside its writers' transactions: at the end of each
// statement, or once as the transaction commits.
//
// A writer first locks, in the MQT's guard table, the slots that its changes fall in. Under READ
// COMMITTED it then merges under a snapshot that shows every earlier holder's work. At a higher
// level, taking a slot that was used since the snapshot raises 40001.
package immediate

import (
	"slices"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// Setup creates the guard table and the functions that the triggers call.
func Setup(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) []string {
	return []string{
		"CREATE TABLE " + m.ID.Object("guard") + " (slot integer PRIMARY KEY, xid xid8 NOT NULL) WITH (fillfactor = 50)",
		// Writers only stage until the first refresh has loaded the table.
		"INSERT INTO mqtd_internal.modes VALUES (" + m.ID.String() + ", 'stage')",
		mergeFunction(m, plan, sources, settings),
		settleFunction(m, plan, sources, settings),
	}
}

func parameters(plan *planner.Plan, format func(planner.Source) string) []string {
	var list []string
	for _, source := range plan.Sources {
		list = append(list, format(source))
	}
	return list
}

func named(s planner.Source) string { return s.Parameter }

func inline(settings catalog.Settings) string {
	return settings.ForMerging().With("jit", "off").With("plan_cache_mode", "force_generic_plan").Clauses()
}

// hierarchyChanged is the condition that a table has joined or left a source since the last refresh.
func hierarchyChanged(m *catalog.MQT, sources []staging.Source) string {
	if slices.ContainsFunc(sources, func(s staging.Source) bool { return s.Capture == staging.Rows }) {
		return "mqtd_internal.hierarchy_changed(" + m.ID.String() + ")"
	}
	return "false"
}

// lockSources comes before any lock on the guard, since to wait for a source with that in hand
// would deadlock with the source's TRUNCATE. The writer of an only source has it locked already.
func lockSources(m *catalog.MQT, plan *planner.Plan) string {
	if plan.LockKeys != "" {
		return ""
	}
	return "LOCK " + m.ID.Object("anchor") + " IN ACCESS SHARE MODE;"
}
