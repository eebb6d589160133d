package lifecycle

import (
	"context"
	_ "embed"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

//go:embed indexes.sql
var indexesSQL string

// indexCopy is how an index or a constraint gets to the new table. Build and Validate are empty once it is there.
type indexCopy struct{ What, Build, Validate, Off, On string }

func (s swap) indexCopies(ctx context.Context, tx pgx.Tx) ([]indexCopy, error) {
	return pg.Rows[indexCopy](ctx, tx, indexesSQL, s.old.Stored, s.table, s.stored(), s.aside+"_")
}

// copyIndexes builds the user's indexes and constraints on the new table, ahead of the swap.
func (s swap) copyIndexes(ctx context.Context, db *pg.DB, id catalog.ID) error {
	var copies []indexCopy
	err := db.Do(ctx, pg.Transaction{Concerns: id}, func(tx pgx.Tx) (err error) {
		if _, err = tx.Exec(ctx, catalog.PortableConstants); err == nil {
			copies, err = s.indexCopies(ctx, tx)
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, c := range copies {
		db.Step("building " + c.What)
		for _, statement := range []string{c.Build, c.Validate} {
			if err := db.Do(ctx, pg.Transaction{Concerns: id}, func(tx pgx.Tx) error { return carry(ctx, tx, c.What, statement) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// indexMoves gives the copies their names, and builds any whose original is newer than copyIndexes.
func (s swap) indexMoves(ctx context.Context, tx pgx.Tx) (moves []move, err error) {
	copies, err := s.indexCopies(ctx, tx)
	for _, c := range copies {
		moves = append(moves, move{What: c.What, Off: c.Build}, move{What: c.What, Off: c.Validate}, move{c.What, c.Off, c.On})
	}
	return moves, err
}
