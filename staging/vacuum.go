package staging

import (
	"context"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// Vacuum frees the room that drained rows took in an MQT's staging tables, which every refresh reads whole.
func Vacuum(ctx context.Context, db *pg.DB, id catalog.ID) error {
	numbers, err := pg.Column[int](ctx, db, "SELECT number FROM mqtd_internal.sources WHERE mqt = $1", int(id))
	if err != nil || len(numbers) == 0 {
		return err
	}
	var tables []string
	for _, number := range numbers {
		tables = append(tables, Table(id, number))
	}
	return pg.Run(ctx, db, "VACUUM (SKIP_LOCKED) "+strings.Join(tables, ", "))
}
