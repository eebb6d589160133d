package immediate

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// The server tidies a page whenever it has less room than its fillfactor keeps. A page that was loaded to just that
// mark is tidied after every update, which is a tenth of a writer's work. So an inline MQT is loaded more loosely.
const (
	fillFactor      = "90"
	looseFillFactor = "80"
)

// LoadingFillFactor is the one with which to create an MQT's table. Loaded must follow.
func LoadingFillFactor(m *catalog.MQT) string {
	if m.Inline() {
		return looseFillFactor
	}
	return fillFactor
}

// Loaded gives a new inline MQT's table and stores their lasting fillfactor.
func Loaded(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	if !m.Inline() {
		return nil
	}
	return db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error {
		description, err := catalog.Describe(ctx, tx, m.ID)
		if err != nil {
			return err
		}
		var statements []string
		for _, table := range append(description.Stores, m.Stored) {
			statements = append(statements, "ALTER TABLE "+table+" SET (fillfactor = "+fillFactor+")")
		}
		return pg.Run(ctx, tx, statements...)
	})
}
