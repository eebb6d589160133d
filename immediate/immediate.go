// Package immediate maintains an MQT inside its writers' transactions: at the end of each
// statement, or once as the transaction commits.
//
// A writer first locks, in the MQT's table of locks, the keys that its changes fall under. With READ
// COMMITTED it then merges under a snapshot that shows every earlier holder's work. At a higher
// level, locking a key that was used since the snapshot raises 40001.
package immediate

import (
	"slices"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// What an inline MQT has in place of deferred.Routine and deferred.GuardFunction.
const (
	Routine       = "mqtd_internal.refresh_unless_kept_up"
	GuardFunction = "mqtd_internal.guard_inline"
)

// Code creates the table of locks, and the functions that run in writers' transactions.
func Code(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) []string {
	statements := []string{
		"CREATE TABLE " + m.ID.LocksTable() + " (lock_key integer PRIMARY KEY, xid xid8 NOT NULL) WITH (fillfactor = 50)",
		mergeFunction(m, plan, sources, settings),
		settleFunction(m, plan, sources, settings),
	}
	for _, source := range sources {
		statements = append(statements, captureFunction(plan, source))
	}
	return statements
}

// takesTurns tells whether all writers lock the same key.
func takesTurns(plan *planner.Plan) bool { return plan.LockKeys == "" }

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

// membersChanged is the condition that a table has joined or left a source since the last refresh.
// An inserts-only source's members do not matter.
func membersChanged(m *catalog.MQT, sources []staging.Source) string {
	if slices.ContainsFunc(sources, func(s staging.Source) bool { return s.Capture == catalog.ByRow && !s.InsertsOnly() }) {
		return "mqtd_internal.members_changed(" + m.ID.String() + ")"
	}
	return "false"
}

// lockSources comes before any lock on a key, since to wait for a source with that in hand
// would deadlock with the source's TRUNCATE. The writer of an only source has it locked already.
func lockSources(m *catalog.MQT, plan *planner.Plan) string {
	if !takesTurns(plan) {
		return ""
	}
	return "LOCK " + m.ID.Anchor() + " IN ACCESS SHARE MODE;"
}
