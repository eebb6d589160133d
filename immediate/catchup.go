package immediate

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// BesideWriters has a job leave an inline MQT's writers alone, if they only stage.
func BesideWriters(job deferred.Job) deferred.Job {
	if job.MQT.Inline() {
		job.Routine = "mqtd_internal.refresh_beside_writers"
	}
	return job
}

// SetDuty waits for an MQT's writers, and tells them what to do from now on.
func SetDuty(ctx context.Context, tx pgx.Tx, id catalog.ID, duty catalog.Duty) error {
	_, err := tx.Exec(ctx, "SELECT mqtd_internal.set_duty($1, $2)", int(id), string(duty))
	return err
}

// StopWriters keeps them out until the transaction ends. It takes no snapshot.
func StopWriters(ctx context.Context, tx pgx.Tx, id catalog.ID) error {
	return pg.Run(ctx, tx, "LOCK "+id.Anchor()+" IN ACCESS SHARE MODE", "LOCK "+id.LocksTable()+" IN EXCLUSIVE MODE")
}

// Suspend has an MQT's writers only stage their changes, if a gap means that it must be recomputed.
// They then go on while it catches up. It tells whether the MQT has catching up to do.
func Suspend(ctx context.Context, db *pg.DB, m *catalog.MQT) (suspended bool, err error) {
	err = db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error {
		standing, err := catalog.FindStanding(ctx, tx, m.ID)
		suspended = standing.Duty == catalog.DutyStage
		if err != nil || suspended || standing.Gap == "" {
			return err
		}
		suspended = true
		return SetDuty(ctx, tx, m.ID, catalog.DutyStage)
	})
	return suspended, err
}

// CatchUp merges what the writers have staged while an MQT was recomputed. It stops them only for the last few changes, and has them merge from then on.
func CatchUp(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	// Each round has only the changes made during the one before.
	const rounds, few = 10, 200
	job := deferred.Job{MQT: m, Method: deferred.Auto, Quiet: true}
	for range rounds {
		runs, err := deferred.Refresh(ctx, db, BesideWriters(job))
		if err != nil {
			return err
		} else if *runs[0].Changes < few {
			break
		}
	}
	_, err := deferred.Refresh(ctx, db, job)
	return err
}
