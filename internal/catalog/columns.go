package catalog

import (
	"context"

	"github.com/mqtd/mqtd/internal/pg"
)

// Column is a column of a relation, with its type as SQL.
type Column struct{ Name, Type string }

// Columns lists a relation's, in order.
func Columns(ctx context.Context, q pg.Querier, relation string) ([]Column, error) {
	return pg.Rows[Column](ctx, q, `
		SELECT attname::text, pg_catalog.format_type(atttypid, atttypmod)
		       || coalesce(' COLLATE ' || nullif(nullif(attcollation, 0), 100)::pg_catalog.regcollation::text, '')
		FROM pg_catalog.pg_attribute WHERE attrelid = $1::pg_catalog.regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, relation)
}
