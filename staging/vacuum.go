package staging

import (
	"context"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// Vacuum frees the room that drained rows took in an MQT's staging tables, which every refresh reads whole.
func Vacuum(ctx context.Context, db *pg.DB, id catalog.ID) error {
	sources, err := catalog.Sources(ctx, db, id)
	if err != nil || len(sources) == 0 {
		return err
	}
	var tables []string
	for _, source := range sources {
		tables = append(tables, source.StagingTable())
	}
	return pg.Run(ctx, db, "VACUUM (SKIP_LOCKED) "+strings.Join(tables, ", "))
}
