package install

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd"
	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// DropHidden drops the hidden objects of an MQT or a feed, except those whose qualified names are like some patterns.
func DropHidden(ctx context.Context, tx pgx.Tx, prefix string, kept ...string) error {
	_, err := tx.Exec(ctx, "CALL mqtd_internal.drop_hidden($1, $2)", prefix+"_", append([]string{}, kept...))
	return err
}

// Dismantle drops what was installed for an MQT, except some hidden objects.
func Dismantle(ctx context.Context, tx pgx.Tx, id catalog.ID, kept ...string) error {
	logs, err := catalog.LogsOf(ctx, tx, id)
	if err != nil {
		return err
	}
	if err := DropHidden(ctx, tx, id.Prefix(), kept...); err != nil {
		return err
	}
	if err := catalog.ForgetState(ctx, tx, id); err != nil {
		return err
	}
	if _, err := dropIndexes(ctx, tx, id, nil); err != nil {
		return err
	}
	return syncLogs(ctx, tx, logs)
}

// Retire drops the plan of an MQT that can no longer be refreshed. It keeps its rows and its guard.
func Retire(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	plan, err := catalog.LockPlan(ctx, tx, m.ID)
	if err != nil {
		return err
	}
	kept := []string{m.ID.OwnSource()}
	statements := createAll(deferred.Guard(m, deferred.GuardFunction))
	if m.IsDistributed {
		statements = nil
	} else if m.IsView() {
		kept = append(kept, m.ID.StoredTable(), m.ID.TableView(), m.ID.PendingFunction(), m.ID.ChangeType(), m.ID.DomainCasts())
		statements = append(statements, deferred.BrokenPendingFunction(m.ID))
	}
	if err := Dismantle(ctx, tx, m.ID, kept...); err != nil {
		return err
	}
	if err := pg.Run(ctx, tx, statements...); err != nil {
		return err
	}
	plan.Generator, plan.Code = mqtd.Generator(), ""
	return catalog.SavePlan(ctx, tx, m, plan)
}

// DropGuard lets anyone write an MQT's table.
func DropGuard(ctx context.Context, tx pgx.Tx, table string) error {
	return pg.Run(ctx, tx, "DROP TRIGGER IF EXISTS "+catalog.GuardTrigger+" ON "+table, "DROP TRIGGER IF EXISTS "+catalog.ReplicaGuardTrigger+" ON "+table)
}
