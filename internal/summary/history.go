package summary

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
)

// mendHistory does for an inserts-only MQT what recomputing does for the others.
func mendHistory(ctx context.Context, db *pg.DB, job deferred.Job) error {
	m := job.MQT
	// A deferred table is renewed when its refresh fails, but these fail in their writers' statements.
	if m.Inline() {
		if err := chore(ctx, db, m, func(ctx context.Context) error {
			_, err := renew(ctx, db, m)
			return err
		}); err != nil {
			return err
		}
	}
	if job.Force && job.Method != deferred.Complete {
		return dropFaulty(ctx, db, m)
	}
	return nil
}

// renew gives an inserts-only MQT new functions if the names in its query have changed, as when a
// function or an enum label was renamed. Unlike replan it keeps all that is stored and staged,
// so it does nothing if the new plan would store something else.
func renew(ctx context.Context, db *pg.DB, m *catalog.MQT) (renewed bool, err error) {
	err = db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error {
		all, err := catalog.Load(ctx, tx)
		if err != nil {
			return err
		}
		old, err := catalog.Describe(ctx, tx, m.ID)
		if err != nil {
			return err
		}
		scratch := *m
		p, err := plan(ctx, tx, &scratch)
		if err != nil {
			return err
		}
		program := p.plan.Program
		if slices.Equal(program.Steps, old.Program.Steps) || !storesAlike(program, old.Program) {
			return nil
		}
		sources, err := staging.Sources(ctx, tx, m, p.plan, all)
		if err != nil {
			return err
		}
		for _, statement := range append(p.plan.Code, p.functions(sources)...) {
			if definition, ok := strings.CutPrefix(statement, "CREATE FUNCTION "); ok {
				if _, err := tx.Exec(ctx, "CREATE OR REPLACE FUNCTION "+definition); err != nil {
					return err
				}
			}
		}
		renewed = true
		_, err = tx.Exec(ctx, "UPDATE mqtd_internal.mqts SET plan = $2 WHERE id = $1", int(m.ID), catalog.JSON(p.describe(sources)))
		return err
	})
	return renewed && err == nil, err
}

func storesAlike(a, b planner.Program) bool {
	return slices.Equal(a.Parameters, b.Parameters) && slices.Equal(a.Variables, b.Variables) && slices.Equal(a.Writes, b.Writes)
}

// dropFaulty discards the staged rows on which an inserts-only MQT's query raises an error. No
// later write to the source can take them back, so they would stop every refresh.
func dropFaulty(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	var faults []string
	err := db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Concerns: m.ID}, func(tx pgx.Tx) (err error) {
		if _, err := tx.Exec(ctx, m.Settings.Statements()); err != nil {
			return err
		}
		faults, err = pg.Column[string](ctx, tx, "SELECT mqtd_internal.drop_faulty($1) FROM mqtd_internal.take_turn($1, false)", int(m.ID))
		return err
	})
	for i := 0; i < len(faults) && err == nil; i++ {
		db.Notice(fmt.Sprintf("%s leaves out the row %s", m.Name, faults[i]))
	}
	return err
}
