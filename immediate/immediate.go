// Package immediate maintains an MQT inside its writers' transactions: at the end of each
// statement, or once as the transaction commits.
//
// A writer first locks the parts of the result that its changes reach, as locks.go tells. With READ
// COMMITTED it then merges under a snapshot that shows every earlier holder's work. At a higher
// level, locking a part that was changed since the snapshot raises 40001.
//
//	m12_s1_capture  the trigger function: merges a statement that is alone, and stages any other
//	m12_settle      merges what the transaction has staged
//	m12_at_commit   calls that
//	m12_merge_now   merges netted changes
//	m12_add         merges sums, where the plan has them
package immediate

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// GuardFunction is what an inline MQT has in place of deferred.GuardFunction.
const GuardFunction = "mqtd_internal.guard_inline"

// RoutineOf is what it has in place of deferred.Routine. Its horizons can move only while no writer merges.
func RoutineOf(m *catalog.MQT) string {
	if len(m.Horizons) > 0 {
		return "mqtd_internal.refresh_stopping_writers"
	}
	return "mqtd_internal.refresh_unless_kept_up"
}

// writer generates what runs in the transactions of one MQT's writers.
type writer struct {
	*catalog.MQT
	plan     *planner.Plan
	sources  []staging.Source
	settings catalog.Settings
}

// Code creates the table of locks, and the functions that run in writers' transactions.
func Code(m *catalog.MQT, plan *planner.Plan, sources []staging.Source, settings catalog.Settings) []string {
	w := writer{m, plan, sources, settings}
	statements := []string{w.locksTable()}
	if plan.Sums != nil {
		statements = slices.Concat(statements, plan.Sums.Code, []string{w.addFunction()})
	}
	statements = append(statements, w.mergeFunction(), w.settleFunction())
	if m.Refresh == config.RefreshCommit {
		statements = append(statements, w.commitProcedure())
	}
	for _, source := range sources {
		statements = append(statements, w.captureFunction(source))
	}
	return statements
}

// fill is sqltext.Fill, with the holes that most templates need.
func (w writer) fill(template string, more sqltext.Holes) string {
	holes := sqltext.Holes{
		"id": w.ID.String(), "locks": w.ID.LocksTable(), "input": planner.Input, "input_type": w.plan.Program.InputType,
		"over_budget": planner.OverBudget, "takes_turns": strconv.FormatBool(w.takesTurns()),
	}
	for name, sql := range more {
		holes[name] = sql
	}
	return sqltext.Fill(template, holes)
}

// function creates one that the trigger functions call.
func function(signature, returns string, settings catalog.Settings, body string) string {
	return sqltext.Fill(`
		CREATE FUNCTION {signature} RETURNS {returns} LANGUAGE plpgsql
		{settings}
		AS {body}`, sqltext.Holes{"signature": signature, "returns": returns, "settings": settings.Clauses(), "body": sqltext.Dollar(body)})
}

// forMerging is the settings of a function that runs the plan's steps.
func (w writer) forMerging() catalog.Settings {
	return w.settings.ForMerging().With("jit", "off").With("plan_cache_mode", "force_generic_plan").With("enable_seqscan", "on")
}

// forChanges is the settings of a function that only nets or sums changes, and writes sums. Each costs every statement some microseconds.
func (w writer) forChanges() catalog.Settings {
	settings := w.settings.With("jit", "off")
	if w.plan.Sums != nil && w.plan.Sums.IgnoresSettings && !slices.ContainsFunc(w.sources, func(s staging.Source) bool { return s.IsHypertable }) {
		if settings = (catalog.Settings{}); w.hasSides() {
			settings = catalog.Settings{"jit": "off", "row_security": "off"}
		}
	}
	return settings.With("plan_cache_mode", "force_generic_plan")
}

// withoutScans is for a function that looks rows up by an index or a ctid. A scan that was planned for
// a table of one page would be kept while a long transaction fills many, and conflicts with every serializable writer.
func withoutScans(settings catalog.Settings) catalog.Settings {
	return settings.With("enable_seqscan", "off")
}

// each formats something for every source.
func (w writer) each(format func(staging.Source) string) []string {
	var list []string
	for _, source := range w.sources {
		list = append(list, format(source))
	}
	return list
}

func lines(all []string) string { return strings.Join(all, "\n") }

// membersChanged is the condition that a table has joined or left a source since the last refresh.
// An inserts-only source's members do not matter.
func (w writer) membersChanged() string {
	if slices.ContainsFunc(w.sources, func(s staging.Source) bool { return s.Capture == catalog.ByRow && !s.InsertsOnly() }) {
		return "mqtd_internal.members_changed(" + w.ID.String() + ")"
	}
	return "false"
}

// mayRefuse is the condition that something of the users' on the table can fail a write to it. Its statement must start with watchTable.
func (w writer) mayRefuse() string {
	var key []string
	for _, position := range w.plan.OutputKey {
		key = append(key, strconv.Itoa(position+1))
	}
	return "mqtd_internal.may_refuse(" + w.ID.String() + ", '{" + strings.Join(key, ",") + "}')"
}

// watchTable mentions the table, which has the server plan a statement again when the table is altered.
func (w writer) watchTable() string {
	return "WITH mqtd_watched AS (SELECT FROM " + w.plan.Output.View + ")"
}

// secretVariable declares what the names of notes hold. See notes.sql in the package catalog.
const secretVariable = "mqtd_secret text := mqtd_internal.note_secret();"
