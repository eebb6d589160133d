package install

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/immediate"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/staging"
)

func guard(m *catalog.MQT) []staging.Trigger {
	if m.Inline() {
		return deferred.Guard(m, immediate.GuardFunction)
	}
	return deferred.Guard(m, deferred.GuardFunction)
}

func wantedTriggers(m *catalog.MQT, member catalog.Member) []staging.Trigger {
	switch {
	case member.Left:
		return nil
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

// triggerRepairs returns those for each source by its number, and under 0 those for the guard.
func triggerRepairs(ctx context.Context, tx pgx.Tx, m *catalog.MQT) (map[int][]string, error) {
	members, err := catalog.Members(ctx, tx, m.ID)
	if err != nil {
		return nil, err
	}
	states, err := catalog.GuardStates(ctx, tx, m)
	bySource := map[int][]string{0: repairs(catalog.Member{Table: m.Stored, Triggers: states}, guard(m))}
	for _, member := range members {
		bySource[member.Number] = append(bySource[member.Number], repairs(member, wantedTriggers(m, member))...)
	}
	return bySource, err
}

// EnsureTriggers gives an MQT and its sources the triggers that they lack, and takes them off tables that have
// left. With nothing to do, it takes no lock.
//
// Each source gets a transaction of its own. With one locked, the wait for the next would be in
// vain whenever a writer has taken them in the other order.
func EnsureTriggers(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	if m.HasOldCode {
		return nil
	}
	var bySource map[int][]string
	err := db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) (err error) {
		bySource, err = triggerRepairs(ctx, tx, m)
		return err
	})
	for _, number := range slices.Sorted(maps.Keys(bySource)) {
		if err != nil || len(bySource[number]) == 0 {
			continue
		}
		// It looks again, as its lock may have been long in coming.
		err = db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error {
			now, err := triggerRepairs(ctx, tx, m)
			if err != nil {
				return err
			}
			return pg.Run(ctx, tx, now[number]...)
		})
	}
	return err
}

// replaceTriggers gives all of an MQT's sources today's triggers, in place of any of the same names.
func replaceTriggers(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	members, err := catalog.Members(ctx, tx, m.ID)
	for i := 0; i < len(members) && err == nil; i++ {
		wanted := wantedTriggers(m, members[i])
		for _, trigger := range wanted {
			delete(members[i].Triggers, trigger.Name)
		}
		err = pg.Run(ctx, tx, repairs(members[i], wanted)...)
	}
	return err
}
