package install

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// MissingIndexes returns a CREATE INDEX statement for each index on a source that an MQT lacks now.
// It plans the query again, since indexes come and go.
func MissingIndexes(ctx context.Context, db *pg.DB, m *catalog.MQT) (advice []string, err error) {
	if m.Broken || !m.HasPlan() {
		return nil, nil
	}
	err = db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Rollback: true, Concerns: m.ID}, func(tx pgx.Tx) error {
		scratch := *m
		p, err := Plan(ctx, tx, &scratch)
		if err == nil {
			advice = p.Plan.Advice
		}
		return err
	})
	return advice, err
}
