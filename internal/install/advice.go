package install

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// byChunk ends the advice for a hypertable. TimescaleDB refuses CONCURRENTLY, and with this blocks the writers of one chunk at a time.
const byChunk = " WITH (timescaledb.transaction_per_chunk)"

func adviseByChunk(plan *planner.Plan) {
	for i, advice := range plan.Advice {
		if slices.ContainsFunc(plan.Sources, func(s planner.Source) bool {
			return s.Relation.IsHypertable && strings.HasPrefix(advice, "CREATE INDEX ON "+sqltext.Ident(s.Relation.Schema, s.Relation.Name)+" ")
		}) {
			plan.Advice[i] += byChunk
		}
	}
}

// SplitAdvice parts the statements that --create-indexes can follow from those for hypertables, which the user must run.
func SplitAdvice(advice []string) (concurrent, byHand []string) {
	for _, statement := range advice {
		if strings.HasSuffix(statement, byChunk) {
			byHand = append(byHand, statement)
		} else {
			concurrent = append(concurrent, statement)
		}
	}
	return concurrent, byHand
}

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
