package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
	"github.com/mqtd/mqtd/staging/wal"
)

// Renewal says how far Renew may go.
type Renewal struct {
	// Invalidates, if set, says why the MQT must be recomputed, whatever its new plan.
	Invalidates string
	// KeepsState has it return ErrNewShape in place of replacing the state.
	KeepsState bool
}

// ErrNewShape means that an MQT's new plan needs other state than it has.
var ErrNewShape = errors.New("its new plan stores other rows than the old one")

// Renewed is what Renew did.
type Renewed struct {
	// Changed is set if the code differs, and Lags if the MQT now needs more than a merge.
	Changed, Lags bool
}

// Renew gives an MQT the code that today's generator makes of its query view, within a transaction that stops its writers.
// It keeps the staging tables and stores if their shape stays the same. Otherwise the MQT keeps its rows, and its next refresh recomputes it.
func Renew(ctx context.Context, tx pgx.Tx, all catalog.MQTs, m *catalog.MQT, renewal Renewal) (renewed Renewed, err error) {
	o, err := regenerate(ctx, tx, all, m)
	if err != nil {
		return renewed, err
	}
	old, err := catalog.LockPlan(ctx, tx, m.ID)
	if err != nil {
		return renewed, err
	}
	if wanted := o.record(); wanted.Code == old.Code && renewal.Invalidates == "" && m.NeedsReplan == "" {
		if m.HasOldCode = false; old.Generator == wanted.Generator {
			return renewed, nil
		}
		return renewed, catalog.SavePlan(ctx, tx, m, wanted)
	}
	oldSources, standing, err := stop(ctx, tx, m)
	if err != nil {
		return renewed, err
	}
	sameSources := slices.EqualFunc(oldSources, o.sources, func(was catalog.Source, is staging.Source) bool {
		return was.Table == is.Table && was.Only == is.Only && was.Capture == is.Capture
	})
	if old.Generator == "" {
		if err := catalog.UnpackFormat1(ctx, tx, m.ID); err != nil {
			return renewed, err
		}
	}
	keepsState := sameSources && old.StateHash == o.stateHash()
	if protected := m.InsertsOnly && m.Filled && renewal.Invalidates == ""; protected && !keepsState {
		if err := o.renameState(ctx, tx, sameSources, old.Description.Stores); err != nil {
			return renewed, err
		}
		keepsState = true
	} else if !keepsState && renewal.KeepsState && m.Filled {
		return renewed, ErrNewShape
	}
	if err := o.dropOld(ctx, tx, old.Description, sameSources, keepsState); err != nil {
		return renewed, err
	}
	needsRecompute, marker := o.lag(standing, renewal, keepsState)
	duty := cmp.Or(standing.Duty, catalog.DutyStage)
	if renewed = (Renewed{Changed: true, Lags: needsRecompute != "" || marker != ""}); renewed.Lags {
		duty = catalog.DutyStage
	}
	if !keepsState {
		err = o.createState(ctx, tx)
	} else if needsRecompute != "" || !slices.EqualFunc(oldSources, o.sources, func(was catalog.Source, is staging.Source) bool { return was.Log == is.Log }) {
		// Its staging tables hold all that was written before, as its writers are stopped. After a gap, its old position may be another server's.
		err = o.joinLogs(ctx, tx)
	}
	if err != nil {
		return renewed, err
	}
	if err := o.createCode(ctx, tx, duty, needsRecompute); err != nil {
		return renewed, err
	}
	logs, err := catalog.LogsOf(ctx, tx, m.ID)
	for _, source := range oldSources {
		logs = append(logs, source.Log)
	}
	if err == nil {
		err = syncLogs(ctx, tx, logs)
	}
	if err != nil {
		return renewed, err
	}
	if err := replaceTriggers(ctx, tx, m); err != nil {
		return renewed, err
	}
	if err := o.mark(ctx, tx, marker, keepsState); err != nil {
		return renewed, err
	}
	if err := o.noteMissedInserts(ctx, tx, standing); err != nil {
		return renewed, err
	}
	// The new triggers are no gap.
	if err := o.startWatching(ctx, tx, needsRecompute); err != nil {
		return renewed, err
	}
	return renewed, pg.Run(ctx, tx, o.view...)
}

// regenerate comes before any lock that writers wait for.
func regenerate(ctx context.Context, tx pgx.Tx, all catalog.MQTs, m *catalog.MQT) (objects, error) {
	// The table's columns may have been renamed, and the plan takes their names from the view.
	if err := CopyColumnNames(ctx, tx, m.Stored, m.ID.QueryView()); err != nil {
		return objects{}, err
	}
	p, err := Plan(ctx, tx, m)
	if err != nil {
		return objects{}, err
	}
	reason, err := p.SourceObstacle(ctx, tx)
	if err == nil && reason != "" {
		err = p.FallBack(reason)
	}
	if err != nil {
		return objects{}, err
	}
	return p.generate(ctx, tx, all)
}

// stop waits for an MQT's refreshes and writers, and only then looks at how it stands.
func stop(ctx context.Context, tx pgx.Tx, m *catalog.MQT) (sources []catalog.Source, standing catalog.Standing, err error) {
	if m.Capture == config.CaptureLogical {
		if err := wal.Lock(ctx, tx); err != nil {
			return nil, standing, err
		}
	}
	if err := catalog.LockStates(ctx, tx, m.ID); err != nil {
		return nil, standing, err
	}
	if err := catalog.LockSources(ctx, tx, m.ID); err != nil {
		return nil, standing, err
	}
	if sources, err = catalog.Sources(ctx, tx, m.ID); err == nil {
		standing, err = catalog.FindStanding(ctx, tx, m.ID)
	}
	return sources, standing, err
}

// lag says why the MQT must be recomputed, if it must. A gap stays one. What is only mqtd's own doing
// is a marker, across which refresh --incremental goes on working.
func (o objects) lag(standing catalog.Standing, renewal Renewal, keepsState bool) (needsRecompute, marker string) {
	const newState = "its plan is new"
	needsRecompute = cmp.Or(renewal.Invalidates, standing.NeedsRecompute)
	switch {
	case !o.HasPlan():
		return "", ""
	case o.InsertsOnly && keepsState:
		return needsRecompute, ""
	case !keepsState && len(o.sources) == 0 || o.shards != nil:
		return cmp.Or(needsRecompute, newState), ""
	case !keepsState:
		marker = newState
	case standing.HasUnstagedRows:
		marker = "a source has changed in a way that no trigger saw"
	}
	return cmp.Or(needsRecompute, standing.Gap), marker
}

func (o objects) mark(ctx context.Context, tx pgx.Tx, reason string, keepsState bool) error {
	if reason == "" {
		return nil
	} else if keepsState {
		_, err := tx.Exec(ctx, "SELECT mqtd_internal.stage_marker($1, $2)", int(o.ID), reason)
		return err
	}
	if err := o.sources[0].MarkForEverySnapshot(ctx, tx); err != nil {
		return err
	}
	return catalog.SetMarkerReason(ctx, tx, o.ID, reason)
}

// noteMissedInserts records the gap of an inserts-only MQT, as its next refresh would have.
func (o objects) noteMissedInserts(ctx context.Context, tx pgx.Tx, standing catalog.Standing) error {
	if !o.InsertsOnly || standing.Gap == "" || standing.NeedsRecompute != "" {
		return nil
	}
	reason, none := "inserts may have been missed: "+standing.Gap, new(int64)
	return catalog.RecordRun(ctx, tx, o.ID, catalog.Run{Method: "incremental", Reason: &reason, Changes: none, Updated: none, Deleted: none, Inserted: none})
}

// dropOld leaves the triggers and their functions to be replaced in place if the sources stay, as dropping a trigger waits for every reader of its table.
func (o objects) dropOld(ctx context.Context, tx pgx.Tx, old catalog.Description, sameSources, keepsState bool) error {
	kept := []string{o.ID.QueryView(), o.ID.OwnSource(), o.ID.StoredTable()}
	if o.IsView() {
		opening, err := viewOpening(ctx, tx, o.MQT)
		if err != nil {
			return err
		}
		if err := pg.Run(ctx, tx, opening+" TABLE "+o.Stored); err != nil {
			return err
		}
	}
	if sameSources {
		if err := pg.Run(ctx, tx, anchor(o.ID, o.ID.QueryView())); err != nil {
			return err
		}
		kept = append(kept, o.ID.Anchor())
		for _, source := range o.sources {
			if source.Log == 0 {
				kept = append(kept, source.ID.CaptureFunction())
			}
		}
	}
	if keepsState {
		for _, table := range o.tables {
			kept = append(kept, table.name)
		}
		for _, source := range o.sources {
			kept = append(kept, source.ChangeType)
		}
	} else if err := catalog.ForgetState(ctx, tx, o.ID); err != nil {
		return err
	}
	if err := DropHidden(ctx, tx, o.ID.Prefix(), kept...); err != nil {
		return err
	}
	same := slices.DeleteFunc(slices.Clone(old.Indexes), func(index planner.Index) bool { return !slices.Contains(o.Plan.Indexes, index) })
	left, err := dropIndexes(ctx, tx, o.ID, same)
	o.Indexed = left == len(o.Plan.Indexes)
	return err
}

// renameState keeps the history of an inserts-only MQT whose state has new names, as after a source's column was renamed.
func (o objects) renameState(ctx context.Context, tx pgx.Tx, sameSources bool, oldStores []string) error {
	refusal := fmt.Errorf("%w, and it holds history that cannot be recomputed; mqtd alter table --as with --force rebuilds it and loses that", ErrNewShape)
	if !sameSources || len(oldStores) != len(o.Plan.Stores) {
		return refusal
	}
	for i, table := range o.tables {
		oldName := table.name
		if i >= len(o.sources) {
			oldName = oldStores[i-len(o.sources)]
		}
		scratch := o.ID.Scratch()
		if err := pg.Run(ctx, tx, staging.CreateTable(scratch, table.columns, "fillfactor = 100")); err != nil {
			return err
		}
		var alike bool
		if err := tx.QueryRow(ctx, `
			SELECT count(DISTINCT types) = 1 FROM (
			  SELECT array_agg(atttypid ORDER BY attnum) FROM pg_attribute WHERE attrelid IN ($1::regclass, $2::regclass) AND attnum > 0 GROUP BY attrelid
			) AS _ (types)`, scratch, oldName).Scan(&alike); err != nil {
			return err
		} else if !alike {
			return refusal
		}
		if err := CopyColumnNames(ctx, tx, scratch, oldName); err != nil {
			return err
		}
		statements := []string{"DROP TABLE " + scratch}
		if i < len(o.sources) {
			statements = append(statements, "DROP TYPE "+o.sources[i].ChangeType+" CASCADE", o.sources[i].CreateChangeType())
		} else if oldName != table.name {
			statements = append(statements, "ALTER TABLE "+oldName+" RENAME TO "+strings.TrimPrefix(table.name, planner.Schema+"."))
		}
		if err := pg.Run(ctx, tx, statements...); err != nil {
			return err
		}
	}
	return nil
}
