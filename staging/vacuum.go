package staging

import (
	"context"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
)

// Vacuum frees the room that drained rows took in an MQT's staging tables, which every refresh reads whole.
func Vacuum(ctx context.Context, db *catalog.DB, id catalog.ID) error {
	numbers, err := catalog.Column[int](ctx, db, "SELECT number FROM mqtd_internal.sources WHERE mqt = $1", int(id))
	if err != nil || len(numbers) == 0 {
		return err
	}
	var tables []string
	for _, number := range numbers {
		tables = append(tables, Table(id, number))
	}
	return catalog.Run(ctx, db, "VACUUM (SKIP_LOCKED) "+strings.Join(tables, ", "))
}
