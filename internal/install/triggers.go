package install

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/immediate"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/staging"
)

func guard(m *catalog.MQT) []staging.Trigger {
	if m.IsDistributed {
		return nil // Its code has one that the workers can run.
	} else if m.Refresh == config.RefreshImmediate {
		return append(deferred.Guard(m, immediate.GuardFunction), staging.Trigger{
			Name: catalog.TruncateGuardTrigger, Events: "AFTER TRUNCATE", Table: m.Stored, Level: staging.EachStatement, Firing: staging.Always,
			Conditions: []string{sqltext.Literal(m.ID.Anchor()) + "::regclass IS NOT NULL"}, Call: "mqtd_internal.recompute_truncated('" + m.ID.String() + "')",
		})
	} else if m.Inline() {
		return deferred.Guard(m, immediate.GuardFunction)
	}
	return deferred.Guard(m, deferred.GuardFunction)
}

func wantedTriggers(m *catalog.MQT, member catalog.Member) []staging.Trigger {
	switch {
	case member.Left:
		return nil
	case member.Hypertable != "":
		usual := member
		usual.Hypertable = ""
		return hypertableTriggers(m, member, wantedTriggers(m, usual))
	case m.Inline():
		return append(staging.Triggers(m, member), immediate.Triggers(m, member)...)
	}
	return staging.Triggers(m, member)
}

func createAll(triggers []staging.Trigger) (statements []string) {
	for _, trigger := range triggers {
		statements = append(statements, trigger.Create()...)
	}
	return statements
}

// repairs makes a table's triggers the wanted ones. It leaves alone one that someone has disabled.
func repairs(table catalog.Member, wanted []staging.Trigger) (statements []string) {
	for _, name := range slices.Sorted(maps.Keys(table.Triggers)) {
		if !slices.ContainsFunc(wanted, func(t staging.Trigger) bool { return t.Name == name }) {
			statements = append(statements, "DROP TRIGGER IF EXISTS "+sqltext.Ident(name)+" ON "+table.Table)
		}
	}
	for _, trigger := range wanted {
		switch firing := staging.Firing(table.Triggers[trigger.Name]); {
		case firing == "" && table.Cloned && trigger.Level == staging.EachRow: // It comes from the parent.
		case firing == "":
			statements = append(statements, trigger.Create()...)
		case firing != trigger.Firing && firing != staging.Disabled:
			statements = append(statements, trigger.Enable())
		}
	}
	return statements
}

// sourceRepairs is what one source's capture lacks.
type sourceRepairs struct {
	// staleLog is its log, if that needs syncing.
	staleLog   catalog.LogID
	statements []string
}

// findRepairs returns those for each source by its number, and under 0 those for the guard.
func findRepairs(ctx context.Context, tx pgx.Tx, m *catalog.MQT, syncsLogs bool) (map[int]sourceRepairs, error) {
	members, err := catalog.Members(ctx, tx, m.ID)
	if err != nil {
		return nil, err
	}
	states, err := catalog.GuardStates(ctx, tx, m)
	all := map[int]sourceRepairs{0: {statements: repairs(catalog.Member{Table: m.Stored, Triggers: states}, guard(m))}}
	if m.IsDistributed {
		delete(all, 0)
	}
	for _, source := range groupBySource(members) {
		found := sourceRepairs{statements: sourceTriggerRepairs(m, source)}
		if syncsLogs {
			found.staleLog = source[0].Log
		}
		all[source[0].Number] = found
	}
	return all, err
}

// CreateTriggers starts the capture of a new MQT's sources.
//
// Each source gets a transaction of its own. With one locked, the wait for the next would be in
// vain whenever a writer has taken them in the other order.
func CreateTriggers(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	return repairTriggers(ctx, db, m, pg.Transaction{Concerns: m.ID}, true)
}

// EnsureTriggers gives an MQT and its sources the triggers that they lack, and takes them off tables that have left.
// With nothing to do, it takes no lock. Otherwise it takes only locks that are free, so that no statement of the
// application's queues behind it, and leaves the rest for the next time. But on a busy source no lock is ever
// free, so it does queue briefly for triggers without which the MQT stays in a gap.
func EnsureTriggers(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	if m.HasOldCode {
		return nil
	}
	const moment = 200 * time.Millisecond
	err := repairTriggers(ctx, db, m, pg.Transaction{LockTimeout: "1ms", Patience: moment}, false)
	if pg.Code(err) != pgerrcode.LockNotAvailable {
		return err
	}
	if err := watchIdleChunks(ctx, db, m); err != nil {
		return err
	}
	if lacks, err := catalog.LacksTriggers(ctx, db, m.ID); err != nil || !lacks {
		return err
	}
	return repairTriggers(ctx, db, m, pg.Transaction{Concerns: m.ID, Patience: 10 * moment}, false)
}

func repairTriggers(ctx context.Context, db *pg.DB, m *catalog.MQT, transaction pg.Transaction, syncsLogs bool) error {
	var bySource map[int]sourceRepairs
	err := db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) (err error) {
		bySource, err = findRepairs(ctx, tx, m, syncsLogs)
		return err
	})
	for _, number := range slices.Sorted(maps.Keys(bySource)) {
		if found := bySource[number]; err != nil || found.staleLog == 0 && len(found.statements) == 0 {
			continue
		}
		err = db.Do(ctx, transaction, func(tx pgx.Tx) error {
			if err := syncLogs(ctx, tx, []catalog.LogID{bySource[number].staleLog}); err != nil {
				return err
			}
			// It looks again, as its lock may have been long in coming.
			now, err := findRepairs(ctx, tx, m, false)
			if err != nil {
				return err
			}
			return pg.Run(ctx, tx, now[number].statements...)
		})
	}
	return err
}

// replaceTriggers gives all of an MQT's sources today's triggers, in place of any of the same names.
// A log keeps those that it has, as replacing one would be a gap for its other readers.
func replaceTriggers(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	members, err := catalog.Members(ctx, tx, m.ID)
	for _, member := range members {
		if member.Log == 0 {
			for _, trigger := range wantedTriggers(m, member) {
				delete(member.Triggers, trigger.Name)
			}
		}
	}
	for _, source := range groupBySource(members) {
		if err == nil {
			err = pg.Run(ctx, tx, sourceTriggerRepairs(m, source)...)
		}
	}
	return err
}

// syncLogs fits some logs to the readers that they have now, and drops those that have none.
func syncLogs(ctx context.Context, tx pgx.Tx, logs []catalog.LogID) error {
	for _, id := range slices.Compact(slices.Sorted(slices.Values(logs))) {
		if id == 0 {
			continue
		}
		forgotten, err := catalog.ForgetUnreadLog(ctx, tx, id)
		if err == nil && forgotten {
			err = DropHidden(ctx, tx, id.Prefix())
		} else if err == nil {
			err = staging.SyncLog(ctx, tx, id)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
