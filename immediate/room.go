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

// Loaded gives a new inline MQT's table and stores their lasting fillfactor, but for those that need more room.
func Loaded(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	if !m.Inline() {
		return nil
	}
	return db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error {
		description, err := catalog.Describe(ctx, tx, m.ID)
		if err != nil {
			return err
		}
		statements, err := pg.Column[string](ctx, tx, `
			SELECT format('ALTER TABLE %s SET (fillfactor = %s)', oid::regclass, $2::text) FROM pg_class
			WHERE oid = ANY ($1::text[]::regclass[]) AND ('fillfactor=' || $3::text = ANY (reloptions)) IS NOT TRUE`,
			append(description.Stores, m.Stored), fillFactor, catalog.ShiftingFillFactor)
		if err != nil {
			return err
		}
		return pg.Run(ctx, tx, statements...)
	})
}
