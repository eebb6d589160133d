package install

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/immediate"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/staging"
)

// hypertableTriggers turns the triggers of a table in a hierarchy into those of a hypertable or a chunk.
// Of statement triggers, a chunk takes only one for TRUNCATE.
func hypertableTriggers(m *catalog.MQT, member catalog.Member, usual []staging.Trigger) []staging.Trigger {
	all := usual
	if member.Capture == catalog.ByRow {
		all = append(all, staging.ReplicaTrigger(m, member))
	}
	if member.Capture == catalog.ByRow && m.Refresh == config.RefreshImmediate {
		all = append(all, immediate.HypertableTriggers(m, member)...)
	}
	if !member.IsChunk() {
		return all
	}
	all = slices.DeleteFunc(all, func(t staging.Trigger) bool { return t.Level != staging.EachRow && t.Events != "AFTER TRUNCATE" })
	for i := range all {
		all[i].Through = member.Hypertable
	}
	return all
}

// chunkRepairs creates the triggers that a chunk lacks, and leaves their firing to the hypertable. It leaves out those that
// the hypertable is only getting now, as TimescaleDB copies its row triggers to every chunk.
func chunkRepairs(hypertable, chunk catalog.Member, wanted []staging.Trigger) (creations, enablings []string) {
	for _, trigger := range wanted {
		own, model := staging.Firing(chunk.Triggers[trigger.Name]), staging.Firing(hypertable.Triggers[trigger.Name])
		if model == "" && trigger.Level == staging.EachRow {
			continue
		}
		if own == "" {
			creations, own = append(creations, trigger.Create()[0]), staging.Normally
		}
		if own == staging.Normally && trigger.Firing != own && model != staging.Disabled {
			enablings = append(enablings, trigger.Enable())
		}
	}
	return creations, enablings
}

// sourceTriggerRepairs makes the triggers of one source's members the wanted ones. The source's own table comes first.
// Enabling a trigger through a hypertable reaches all its chunks, so it is done once.
func sourceTriggerRepairs(m *catalog.MQT, members []catalog.Member) (statements []string) {
	var enablings []string
	for _, member := range members {
		if !member.IsChunk() {
			statements = append(statements, repairs(member, wantedTriggers(m, member))...)
			continue
		}
		created, enabled := chunkRepairs(members[0], member, wantedTriggers(m, member))
		statements, enablings = append(statements, created...), append(enablings, enabled...)
	}
	if len(enablings) == 0 {
		return statements
	}
	// Writers lock the hypertable before its chunks. In the other order, any that writes several chunks would keep this out.
	lock := []string{"LOCK ONLY " + members[0].Table + " IN SHARE ROW EXCLUSIVE MODE"}
	return slices.Concat(lock, statements, slices.Compact(slices.Sorted(slices.Values(enablings))))
}

// groupBySource splits the members of an MQT's sources, which come in order.
func groupBySource(members []catalog.Member) (sources [][]catalog.Member) {
	for i, member := range members {
		if i == 0 || member.Number != members[i-1].Number {
			sources = append(sources, nil)
		}
		sources[len(sources)-1] = append(sources[len(sources)-1], member)
	}
	return sources
}

// watchIdleChunks gives each chunk that no one is writing the triggers that it lacks. Under a steady stream of inserts, the hypertable and
// its newest chunk are never free. But an older one needs its TRUNCATE trigger before it is compressed, or that would pass for a TRUNCATE.
func watchIdleChunks(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	var members []catalog.Member
	err := db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) (err error) {
		members, err = catalog.Members(ctx, tx, m.ID)
		return err
	})
	for _, source := range groupBySource(members) {
		for _, member := range source {
			if err != nil || !member.IsChunk() {
				continue
			}
			if creations, _ := chunkRepairs(source[0], member, wantedTriggers(m, member)); len(creations) > 0 {
				err = db.Do(ctx, pg.Transaction{LockTimeout: "1ms", Patience: 1}, func(tx pgx.Tx) error { return pg.Run(ctx, tx, creations...) })
			}
			if code := pg.Code(err); code == pgerrcode.LockNotAvailable || code == pgerrcode.UndefinedTable {
				err = nil
			}
		}
	}
	return err
}

// pinnedFor adds to some settings those without which a source would not show all its rows.
func pinnedFor(sources []staging.Source, settings catalog.Settings) catalog.Settings {
	pinned := maps.Clone(settings)
	for _, source := range sources {
		maps.Copy(pinned, source.Pinned)
	}
	return pinned
}
